"""Deciding how many small files to fetch before they are opened.

Each small file that is read for the first time earns credit for several more, and a pause ends it. It is
spent in folders that are listed, or read from again. So scattered reads fetch nothing else, `grep -r` soon
gets hundreds of files in a trip, and little is ever wasted.
"""

import time

from backends.postgres.records import Listed, Stat
from vfs.workspace.contents import Contents
from vfs.workspace.recent import Recent

PAUSE_SECONDS = 2.0

# These two must agree with `freight` in 40_news.sql.
_LARGEST = 64 << 10
_OVERHEAD = 4096

_EARNED_PER_BYTE = 8
_MOST_CREDIT = 4 << 20
# Less is not worth a trip.
_LEAST_CREDIT = 24 * _OVERHEAD
_MISSES_BEFORE_BATCH = 3
_MOST_FOLDERS = 100
_MOST_UNOPENED = 10_000


def _freight(stat: Stat) -> int:
    return stat.size + _OVERHEAD if 0 < stat.size <= _LARGEST else 0


class Prefetch:
    def __init__(self, contents: Contents) -> None:
        self.contents = contents
        self._credit = 0
        self._last_read = 0.0
        # The inodes that were brought along and have not been opened since.
        self._unopened: Recent[int, None] = Recent(_MOST_UNOPENED)
        # The name after which each folder's next batch starts.
        self._reached: Recent[int, bytes] = Recent(_MOST_FOLDERS)
        # How many of each folder's files were not here when they were read.
        self._misses: Recent[int, int] = Recent(_MOST_FOLDERS)

    @property
    def is_going(self) -> bool:
        return time.monotonic() - self._last_read < PAUSE_SECONDS

    @property
    def credit(self) -> int:
        return self._credit if self.is_going and self._credit >= _LEAST_CREDIT else 0

    def note_reading(self, stat: Stat) -> None:
        if stat.inode not in self._unopened and self.contents.has(stat):
            return
        self._unopened.pop(stat.inode, None)
        if not self.is_going:
            self._credit = 0
            for remembered in (self._unopened, self._reached, self._misses):
                remembered.clear()
        self._credit = min(self._credit + _EARNED_PER_BYTE * _freight(stat), _MOST_CREDIT)
        self._last_read = time.monotonic()

    def credit_for_listing(self, folder: int) -> int:
        """A folder that is already being read would be sent much of it twice."""
        return 0 if folder in self._misses else self.credit

    def batch_for(self, folder: int, name: bytes, stat: Stat) -> tuple[bytes, int] | None:
        """After which name to fetch, and how many, for a reader who has come to a file that is not here."""
        misses = self._misses[folder] = self._misses.get(folder, 0) + 1
        if misses < _MISSES_BEFORE_BATCH or not self.credit or not _freight(stat):
            return None
        reached = self._reached.get(folder)
        # The first batch starts just before this file. The others go on from there, and round the folder.
        after = name[:-1] if reached is None else reached
        return after, max(self._credit // _freight(stat), 2)

    def keep(self, folder: int, entries: list[Listed], *, is_last: bool) -> None:
        brought = None
        for entry in entries:
            if entry.extents is not None:
                brought = entry
                self._credit -= _freight(entry.stat)
                if not self.contents.has(entry.stat):
                    self.contents.keep(entry.stat, entry.extents)
                    self._unopened[entry.stat.inode] = None
        if brought:
            self._reached[folder] = b"" if is_last and brought is entries[-1] else brought.name
        else:
            self._reached.pop(folder, None)
