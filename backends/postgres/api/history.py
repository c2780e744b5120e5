"""The functions that read history, and name its commits."""

from datetime import datetime

from backends.postgres.api.leased import NOTHING, SubjectCalls, as_json
from backends.postgres.arguments import Selection
from backends.postgres.replies import Commit, Moment, Revised, State, Tag

_BATCH = 2000


def _batches(documents: list[int]) -> list[str]:
    return [as_json(documents[first : first + _BATCH]) for first in range(0, len(documents), _BATCH)]


class HistoryCalls(SubjectCalls):
    async def log(
        self, path: bytes, before: int | None, limit: int, with_quiet: bool, selection: Selection
    ) -> tuple[list[list[Commit]], int | None]:
        return await self._slow_call(
            tuple[list[list[Commit]], int | None],
            "api_log",
            path,
            before,
            limit,
            with_quiet,
            as_json(selection),
        )

    async def commits(self, after: int, limit: int) -> tuple[list[Commit], int]:
        return await self._slow_call(tuple[list[Commit], int], "api_commits", after, limit)

    async def changed(self, selection: Selection, path: bytes) -> list[int]:
        return await self._slow_call(list[int], "api_changed", as_json(selection), path)

    async def revisions(self, selection: Selection, documents: list[int], for_undo: bool) -> list[Revised]:
        found = []
        for some in _batches(documents):
            found += await self._slow_call(list[Revised], "api_revisions", as_json(selection), some, for_undo)
        return found

    async def states(self, documents: list[int]) -> list[State | None]:
        """A removed document has no links, and its last spots."""
        shape = list[State | None]
        return [s for some in _batches(documents) for s in await self._slow_call(shape, "api_states", some)]

    async def timeline(self, document: int, before: int, limit: int) -> list[Moment]:
        return await self._slow_call(list[Moment], "api_timeline", document, before, limit)

    async def commit_at(self, time: datetime | None, seconds_ago: float | None) -> int:
        return await self._call(int, "api_commit_at", time.isoformat() if time else None, seconds_ago)

    async def tags(self, name: str | None = None) -> list[Tag]:
        return await self._call(list[Tag], "api_tags", name)

    async def put_tag(self, name: str, commit: int) -> None:
        await self._call(NOTHING, "api_put_tag", name, commit)

    async def remove_tag(self, name: str) -> None:
        await self._call(NOTHING, "api_remove_tag", name)
