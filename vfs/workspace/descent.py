"""Guessing which folders a walk through the tree will list next, so that one trip can bring several."""

import time
from itertools import islice

from backends.postgres.records import Listed
from vfs.workspace.prefetching import PAUSE_SECONDS
from vfs.workspace.recent import Recent

# Someone who only looks around lists a few folders in a row too.
_STEPS_BEFORE_GUESSING = 2
_MOST_GUESSES = 64
_MOST_UNVISITED = 10_000


class Descent:
    def __init__(self) -> None:
        # Folders that have been seen in a listing. The last is the one that a depth-first walk comes to next.
        self._unvisited: Recent[int, None] = Recent(_MOST_UNVISITED)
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
        doublings = min(self._steps - _STEPS_BEFORE_GUESSING, _MOST_GUESSES.bit_length() - 1)
        return list(islice(reversed(self._unvisited), 1 << doublings))

    def note_pages(self, pages: dict[int, list[Listed]]) -> None:
        for folder, entries in reversed(pages.items()):
            self._unvisited.pop(folder, None)
            for entry in reversed(entries):
                if entry.stat.is_folder and entry.stat.source is None:
                    self._unvisited[entry.stat.inode] = None
