"""One client's live connection as an agent: its heartbeat, and the notifications that wake it."""

import logging
import os
import socket
from collections.abc import Awaitable, Callable
from datetime import datetime

import trio

from backends import CairnError
from backends.postgres.api.calls import Calls
from backends.postgres.arguments import InUse
from backends.postgres.driver.errors import EndedError
from backends.postgres.replies import Identity
from vfs.core.content.encoding import WorkspaceEncoding
from vfs.core.tasks import Mutex, Signal

log = logging.getLogger(__name__)

_BEATS_PER_LEASE = 4


class Lease:
    """One client's session as an agent. Heartbeats keep it alive, and its locks end with it."""

    identity: Identity

    def __init__(self, calls: Calls, seconds: float, mount: str | None) -> None:
        self.calls = calls
        self.encoding = WorkspaceEncoding()
        self._seconds = seconds
        self._mount = mount
        self._renewing = Mutex()
        self._beat_now = Signal()
        # The newest commit that has been announced. It only says when to ask: commits are the truth.
        self.announced = 0
        self.on_announcement = Signal()
        self.on_lock_granted = Signal()
        self.on_git_request = Signal()
        self.on_renewal: list[Callable[[Identity], None]] = []
        self.on_end: list[Callable[[], None]] = []
        self.in_use: Callable[[], InUse] = InUse
        # What must be done before this lease says that it has answered the owner's roll call.
        self.on_roll_call: list[Callable[[], Awaitable[None]]] = []
        self._answered = 0
        self.has_ended = False
        # What the last heartbeat said, and what the last poll found.
        self._reported = InUse()
        self._last_granted: datetime | None = None
        self._last_saves: tuple[int, tuple[int, ...]] = 0, ()

    async def renew(self) -> None:
        async with self._renewing:
            in_use = self.in_use()._replace(roll_call=self._answered)
            self.identity = await self.calls.renew(
                self._seconds, socket.gethostname(), os.getpid(), self._mount, in_use
            )
            self._reported = in_use
            self.encoding.learn(self.identity.view, self.identity.encoding)
            for callback in self.on_renewal:
                callback(self.identity)
            self._announce(self.identity.head)

    async def keep_alive(self) -> None:
        """Also how a change is noticed when its notification was lost."""
        beat_now = self._beat_now.next()
        while True:
            with trio.move_on_after(self._seconds / _BEATS_PER_LEASE):
                await beat_now.wait()
            beat_now = self._beat_now.next()
            try:
                await self.renew()
                await self._answer_roll_call()
            except EndedError as error:
                log.info("%s", error.message)
                self.has_ended = True
                for callback in self.on_end:
                    callback()
                self.on_announcement.fire()
                return
            except CairnError as error:
                log.warning("no heartbeat: %s", error.message)

    async def _answer_roll_call(self) -> None:
        while (number := self.identity.roll_call) > self._answered:
            for callback in self.on_roll_call:
                await callback()
            self._answered = number
            await self.renew()

    def hear(self, payloads: list[bytes]) -> None:
        if b"leases" in payloads or b"saving %d" % self.identity.lease in payloads:
            self._beat_now.fire()
        if b"lock %d" % self.identity.lease in payloads:
            self.on_lock_granted.fire()
        if b"git" in payloads:
            self.on_git_request.fire()
        if commits := [int(payload) for payload in payloads if payload.isdigit()]:
            self._announce(commits[-1])

    async def poll(self) -> bool:
        """In place of `hear`. Returns whether more is likely to happen soon."""
        try:
            pulse = await self.calls.pulse()
        except EndedError:
            self._beat_now.fire()
            return False
        known, in_use = self.identity, self.in_use()
        # Postgres learns from a heartbeat that a save is over. One is enough for a run of saves.
        saves = in_use.saved, in_use.saving
        if (pulse.view, pulse.epoch, pulse.roll_call) != (known.view, known.epoch, known.roll_call) or (
            saves == self._last_saves != (self._reported.saved, self._reported.saving)
        ):
            self._beat_now.fire()
        if pulse.last_granted != self._last_granted:
            self.on_lock_granted.fire()
        self._last_granted, self._last_saves = pulse.last_granted, saves
        is_new = pulse.head > self.announced
        if is_new:
            self._announce(pulse.head)
        return is_new or pulse.is_waiting

    def hear_after_silence(self) -> None:
        """Anything may have happened while there was no connection to listen on."""
        self._beat_now.fire()
        self.on_lock_granted.fire()

    def _announce(self, head: int) -> None:
        self.announced = head
        self.on_announcement.fire()
