"""Keeping a program from removing the old content when it cleans up after a failed write.

Node's `copyFile` and gzip remove the file that they could not write, which on a local disk would be partial.
Here it holds the old content.
"""

import time

from vfs.core.commit.save_groups import DirEntry
from vfs.core.lru import LruDict
from vfs.core.processes import process_of

_CLEANUP_SECONDS = 60
_MAX_GUARDS = 1024


class CleanupGuards:
    """The files that a process probably takes for the remains of its failed write."""

    def __init__(self) -> None:
        # The process, and when its write failed.
        self._guards: LruDict[DirEntry, tuple[int, float]] = LruDict(_MAX_GUARDS)

    def add(self, place: DirEntry, pid: int) -> None:
        self._guards[place] = process_of(pid), time.monotonic()

    def note_open(self, place: DirEntry, pid: int) -> None:
        """A process that looks at the file again knows what it removes."""
        self.take(place, pid)

    def note_listing(self, folder: int, pid: int) -> None:
        for place in [place for place in self._guards if place.folder == folder]:
            self.take(place, pid)

    def take(self, place: DirEntry, pid: int) -> bool:
        """Whether the file is guarded from this process. That ends the guard, so a second try succeeds."""
        if (guard := self._guards.get(place)) is None:
            return False
        is_recent = time.monotonic() - guard[1] < _CLEANUP_SECONDS
        if is_recent and guard[0] != process_of(pid):
            return False
        del self._guards[place]
        return is_recent
