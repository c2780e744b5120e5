"""What this client has read and been refused: gathered here, and sent to Postgres in batches."""

import errno
import itertools
import logging
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

import trio

from backends import CairnError
from backends.postgres.api.upkeep import UpkeepCalls
from backends.postgres.arguments import Report, Tree
from vfs.core.session.read_set import ReadSet
from vfs.core.tasks import Mutex, Signal
from vfs.formats.paths import display_path

log = logging.getLogger(__name__)

_INTERVAL = 1.0
_BATCH = 2000
_REMEMBERED = 100
# Programs meet these in the normal course of their work, and the errno says it all.
_ROUTINE = {
    *(errno.ENOENT, errno.EEXIST, errno.ENOTEMPTY, errno.ENOTDIR, errno.EISDIR),
    *(errno.EOPNOTSUPP, errno.EAGAIN, errno.EINTR),
}


class Refusal(NamedTuple):
    """One entry of `.vfs/errors`."""

    time: datetime
    message: str
    # If the content was kept, the reason that was stored with it.
    kept_for: str | None


def as_text(message: str) -> str:
    return message.encode(errors="backslashreplace").decode().replace("\0", " ")


class AuditBuffer:
    """Gathers this client's reads and refusals, and sends them to the audit trail in batches."""

    def __init__(self, calls: UpkeepCalls) -> None:
        self._calls = calls
        self.read_set = ReadSet()
        self.refusals: deque[Refusal] = deque(maxlen=_REMEMBERED)
        # Of all, and not only of those that are remembered.
        self.refusal_count = 0
        # Each with when it first happened. A repeat within one batch is one entry.
        self._waiting: dict[Report, float] = {}
        # Taken from those, and sent under the same number until the database has it.
        self._sending: dict[Report, float] = {}
        self._batch = 0
        self._lock = Mutex()
        self._added = Signal()
        self._later: list[Callable[[], Report]] = []
        self._urgent = trio.Event()
        self._last_refusal: Report | None = None

    def read(self, tree: Tree, folder: int | None, name: bytes, document: int | None = None) -> None:
        if folder is None:
            self.read_set.note_path(tree, name)
        detail = None if tree.at is None else f"at commit {tree.at}"
        self._add(Report("read", 0, str(tree), folder, name, document, detail))

    def add_later(self, report: Callable[[], Report], *, is_urgent: bool) -> None:
        """For a report that is best worked out just before it is sent."""
        self._later.append(report)
        if is_urgent:
            self._urgent.set()
        self._added.fire()

    def refused(self, tree: Tree, error: CairnError, *, kept_for: str | None = None) -> None:
        if error.errno in _ROUTINE:
            return
        is_repeat = bool(self.refusals) and self.refusals[-1].message == error.message
        if is_repeat:
            kept_for = self.refusals.pop().kept_for or kept_for
        else:
            self.refusal_count += 1
            details = {
                "errno": errno.errorcode.get(error.errno),
                "path": error.path and display_path(error.path),
            }
            log.info("refused: %s", error.message, extra=details)
        self.refusals.append(Refusal(datetime.now(UTC), error.message, kept_for))
        # mv answers EXDEV by copying. One refusal also comes here from each layer that it passes.
        if error.errno == errno.EXDEV or (is_repeat and self._last_refusal in self._waiting):
            return
        if tree.branch:
            self._urgent.set()
        self._last_refusal = Report("refused", 0, str(tree), None, error.path, None, as_text(error.message))
        self._add(self._last_refusal)

    def take_back(self, error: CairnError) -> None:
        if self.refusals and self.refusals[-1].message == error.message:
            self.refusals.pop()
            self.refusal_count -= 1

    async def flush(self) -> None:
        async with self._lock:
            later, self._later = self._later, []
            self._waiting.update({report(): time.monotonic() for report in later})
            left = len(self._waiting)
            while self._sending or left > 0:
                if not self._sending:
                    taken = list(itertools.islice(self._waiting, _BATCH))
                    self._sending = {report: self._waiting.pop(report) for report in taken}
                    self._batch, left = self._batch + 1, left - _BATCH
                now = time.monotonic()
                entries = [report._replace(seconds_ago=now - at) for report, at in self._sending.items()]
                await self._calls.report(self._batch, entries)
                self._sending = {}

    async def flush_forever(self) -> None:
        while True:
            while not (self._waiting or self._sending or self._later):
                await self._added.next().wait()
            with trio.move_on_after(_INTERVAL):
                await self._urgent.wait()
            self._urgent = trio.Event()
            with suppress(CairnError):
                await self.flush()

    def _add(self, report: Report) -> None:
        self._waiting.setdefault(report, time.monotonic())
        self._added.fire()
