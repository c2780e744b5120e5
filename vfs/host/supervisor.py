"""Telling systemd that a service is ready, alive or stopping, as sd_notify(3) describes."""

import logging
import math
import os
import socket
from collections.abc import Awaitable, Callable

import trio

log = logging.getLogger(__name__)

# So one late proof, or two, is not yet fatal.
_FEEDS_PER_PERIOD = 4


class Supervisor:
    """Does nothing where none listens. It takes its variables out of the environment, away from children."""

    def __init__(self) -> None:
        address = os.environ.pop("NOTIFY_SOCKET", "")
        microseconds, watched = os.environ.pop("WATCHDOG_USEC", ""), os.environ.pop("WATCHDOG_PID", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        is_watched = microseconds.isdecimal() and int(microseconds) and watched in ("", str(os.getpid()))
        self._pause = int(microseconds) / 1e6 / _FEEDS_PER_PERIOD if is_watched else math.inf
        self._feeding = trio.CancelScope()

    def ready(
        self,
        prove: Callable[[], Awaitable[None]] | None = None,
        *,
        until: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """The watchdog is fed each time `prove` returns, and not while it hangs or raises OSError.

        It must not depend on the database: a restart mends no outage, and would lose what is open.
        `until` returns when the service begins to stop.
        """
        if not self._address:
            return
        self._send("READY=1")
        if prove and self._pause < math.inf:
            trio.lowlevel.spawn_system_task(self._feed, prove)
        if until:
            trio.lowlevel.spawn_system_task(self._await_stop, until)

    def stopping(self) -> None:
        self._feeding.cancel()
        self._send("STOPPING=1")

    async def _await_stop(self, until: Callable[[], Awaitable[None]]) -> None:
        await until()
        self.stopping()

    async def _feed(self, prove: Callable[[], Awaitable[None]]) -> None:
        with self._feeding:
            while True:
                await trio.sleep(self._pause)
                try:
                    await prove()
                except OSError as error:
                    log.warning("the watchdog was not fed: %s", error)
                else:
                    self._send("WATCHDOG=1")

    def _send(self, message: str) -> None:
        if not self._address:
            return
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                # A supervisor that has stopped reading must not hold the service up for long.
                sender.settimeout(1)
                sender.sendto(message.encode(), self._address)
        except OSError as error:
            log.warning("%s did not reach NOTIFY_SOCKET: %s", message, error)
