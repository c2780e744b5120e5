"""Streams that wait for what happens next. Each outlasts an outage, and goes on where it was."""

import math
from collections import deque
from contextlib import suppress
from typing import NamedTuple

import trio

from backends import OutageError
from backends.postgres.api.history import HistoryCalls
from backends.postgres.replies import Commit
from vfs.core.content.reader import INLINE_LIMIT, ContentReader
from vfs.core.lru import LruDict
from vfs.core.session.lease import Lease
from vfs.core.session.metadata_cache import MetadataCache
from vfs.formats.file_names import is_scratch
from vfs.history.log import Save, save_of

_PAGE = 200
# How long a commit that looks like the start of a save waits for the rest.
_SETTLE = 0.5


class _Gathering(NamedTuple):
    commits: list[Commit]
    due: float


def _is_unfinished(commit: Commit) -> bool:
    return all(
        (change.kind == "create" and not change.is_folder) or is_scratch(change.path.rpartition(b"/")[2])
        for change in commit.changes
    )


class Watch:
    """A stream of saves, ordered by their last commits, so one that resumes from a number misses none."""

    def __init__(self, lease: Lease, calls: HistoryCalls, after: int) -> None:
        self._lease = lease
        self._calls = calls
        self._after = after
        self._gathering: dict[int, _Gathering] = {}
        self._ready: deque[Save] = deque()
        self._told: LruDict[int, bool] = LruDict(1000)

    async def next(self) -> list[Save]:
        """Cancelling it loses nothing."""
        while not self._ready:
            announcement = self._lease.on_announcement.next()
            with suppress(OutageError):
                commits, reached = await self._calls.commits(self._after, _PAGE)
                caught_up, self._after = reached < self._after + _PAGE, max(reached, self._after)
                self._gather(commits)
                due = await self._release(trio.current_time() if caught_up else -math.inf)
                if caught_up and not self._ready:
                    with trio.move_on_at(due):
                        await announcement.wait()
        saves = list(self._ready)
        self._ready.clear()
        return saves

    def _gather(self, commits: list[Commit]) -> None:
        for commit in commits:
            earlier = self._gathering.pop(commit.save, None)
            due = trio.current_time() + _SETTLE if _is_unfinished(commit) else -math.inf
            self._gathering[commit.save] = _Gathering(
                [*earlier.commits, commit] if earlier else [commit], due
            )

    async def _release(self, now: float) -> float:
        """Returns when the next one is due."""
        for number, gathering in list(self._gathering.items()):
            commits, due = gathering
            if due > now:
                return due
            if due > -math.inf and len(commits) == 1:
                # While it waited, a new file may have turned out to be a database, and so quiet.
                commits, _ = await self._calls.commits(commits[0].number - 1, 1)
            del self._gathering[number]
            save = save_of(commits) if commits else None
            if save and not (number in self._told and all(effect.verb == "set" for effect in save.effects)):
                self._told[number] = True
                self._ready.append(save)
        return math.inf


class Tail:
    """A stream of what is appended to the file at a path. A file that is cut short is read from its start."""

    def __init__(self, metadata: MetadataCache, contents: ContentReader, path: bytes, offset: int) -> None:
        self._metadata = metadata
        self._contents = contents
        self._path = path
        self._offset = offset

    async def next(self) -> bytes:
        """Cancelling it loses nothing."""
        while True:
            invalidated = self._metadata.on_invalidations.next()
            with suppress(OutageError):
                stat = await self._metadata.at(self._path)
                if stat is None or stat.size < self._offset:
                    self._offset = 0
                if stat and stat.is_file and stat.size > self._offset:
                    data = bytes(await self._contents.read(stat, self._offset, self._offset + INLINE_LIMIT))
                    self._offset += len(data)
                    return data
                await invalidated.wait()
