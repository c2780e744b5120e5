"""Prefetch: which small files and which folders to fetch before they are asked for."""

import time
from itertools import islice

from backends.postgres.replies import Listed, Stat
from vfs.core.content.reader import ContentReader
from vfs.core.lru import LruDict

PAUSE_SECONDS = 2.0

# These two must agree with `prefetch_cost` in core/reads.sql.
_LARGEST = 64 << 10
_OVERHEAD = 4096

_EARNED_PER_BYTE = 8
_MAX_CREDIT = 4 << 20
# Less is not worth a trip.
_LEAST_CREDIT = 24 * _OVERHEAD
_MISSES_BEFORE_BATCH = 3
_MAX_FOLDERS = 100
_MAX_UNOPENED = 10_000
# Someone who only looks around lists a few folders in a row too.
_STEPS_BEFORE_GUESSING = 2
_MAX_GUESSES = 64
_MAX_UNVISITED = 10_000


def _prefetch_cost(stat: Stat) -> int:
    return stat.size + _OVERHEAD if 0 < stat.size <= _LARGEST else 0


class Prefetch:
    """Decides which small files to fetch with a listing. Reading files earns the credit for more."""

    def __init__(self, contents: ContentReader) -> None:
        self.contents = contents
        self._credit = 0
        self._last_read = 0.0
        # The inodes that were brought along and have not been opened since.
        self._unopened: LruDict[int, None] = LruDict(_MAX_UNOPENED)
        # The name after which each folder's next batch starts.
        self._reached: LruDict[int, bytes] = LruDict(_MAX_FOLDERS)
        # How many of each folder's files were not here when they were read.
        self._misses: LruDict[int, int] = LruDict(_MAX_FOLDERS)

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
        self._credit = min(self._credit + _EARNED_PER_BYTE * _prefetch_cost(stat), _MAX_CREDIT)
        self._last_read = time.monotonic()

    def credit_for_listing(self, folder: int) -> int:
        """A folder that is already being read would be sent much of it twice."""
        return 0 if folder in self._misses else self.credit

    def batch_for(self, folder: int, name: bytes, stat: Stat) -> tuple[bytes, int] | None:
        """After which name to fetch, and how many, for a reader who has come to a file that is not here."""
        misses = self._misses[folder] = self._misses.get(folder, 0) + 1
        if misses < _MISSES_BEFORE_BATCH or not self.credit or not _prefetch_cost(stat):
            return None
        reached = self._reached.get(folder)
        # The first batch starts just before this file. The others go on from there, and round the folder.
        after = name[:-1] if reached is None else reached
        return after, max(self._credit // _prefetch_cost(stat), 2)

    def keep(self, folder: int, entries: list[Listed], *, is_last: bool) -> None:
        brought = None
        for entry in entries:
            if entry.extents is not None:
                brought = entry
                self._credit -= _prefetch_cost(entry.stat)
                if not self.contents.has(entry.stat):
                    self.contents.keep(entry.stat, entry.extents)
                    self._unopened[entry.stat.inode] = None
        if brought:
            self._reached[folder] = b"" if is_last and brought is entries[-1] else brought.name
        else:
            self._reached.pop(folder, None)


class Descent:
    """Guesses which folders a depth-first walk will list next."""

    def __init__(self) -> None:
        # Folders that have been seen in a listing. The last is the one that a depth-first walk comes to next.
        self._unvisited: LruDict[int, None] = LruDict(_MAX_UNVISITED)
        self._steps = 0
        self._last_step = 0.0

    def guess_after(self, folder: int) -> list[int]:
        """For a folder that must be fetched. The guesses double for as long as the walk goes on."""
        now = time.monotonic()
        goes_on = folder in self._unvisited and now - self._last_step < PAUSE_SECONDS
        self._steps, self._last_step = self._steps + 1 if goes_on else 0, now
        self._unvisited.pop(folder, None)
        if self._steps < _STEPS_BEFORE_GUESSING:
            return []
        doublings = min(self._steps - _STEPS_BEFORE_GUESSING, _MAX_GUESSES.bit_length() - 1)
        return list(islice(reversed(self._unvisited), 1 << doublings))

    def note_pages(self, pages: dict[int, list[Listed]]) -> None:
        for folder, entries in reversed(pages.items()):
            self._unvisited.pop(folder, None)
            for entry in reversed(entries):
                if entry.stat.is_folder and entry.stat.source is None:
                    self._unvisited[entry.stat.inode] = None
