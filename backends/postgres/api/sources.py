"""The functions for sources' settings, and for the changes to them that are on record or wait."""

from collections.abc import Sequence
from typing import Any

from backends.postgres.api.leased import NOTHING, SubjectCalls, as_json
from backends.postgres.arguments import Logged, Selection
from backends.postgres.replies import Kept, Reply, Source, SourceChange, SourceVersion, StoredSourceBase

# The agent in whose name a survey logs what it finds.
OUTSIDE = "outside"


class PendingChange(Reply, frozen=True):
    """A change to an object that was stored before the bucket was written, and is not yet in the log."""

    # Its `kept` is also its own number, and its `after` has no tag.
    change: SourceChange
    run: int
    # Whether its writer still has the turn.
    is_under_way: bool
    is_writer_gone: bool
    # Whether a request that was sent for it can no longer reach the bucket.
    is_old: bool


class SourceCalls(SubjectCalls):
    async def all(self) -> list[Source]:
        return await self._call(list[Source], "api_sources")

    async def claims(self, agent: str) -> dict[str, str]:
        return await self._call(dict[str, str], "api_claims", agent)

    async def change(self, source: int, settings: dict[str, Any], secret: str | None) -> None:
        await self._call(NOTHING, "api_set_source", source, as_json(settings), secret)

    async def claim_refresh(self, source: int) -> bool:
        return await self._call(bool, "api_note_refresh", source, None, True)

    async def note_refresh(self, source: int, problem: str | None) -> None:
        await self._call(bool, "api_note_refresh", source, problem, False)

    async def check(
        self, source: int, path: bytes, needed: int, staged: bool, base: bytes | None, with_writers: bool
    ) -> StoredSourceBase | None:
        return await self._call(
            StoredSourceBase | None, "api_check_outside", source, path, needed, staged, base, with_writers
        )

    async def versions(
        self, source: int, path: bytes, had: dict[int, SourceVersion], *, of_others: bool = False
    ) -> dict[int, SourceVersion]:
        """By their ids, oldest first. Those in `had` are not sent again."""
        found = await self._call(
            list[tuple[int, SourceVersion | None]],
            "api_source_versions",
            source,
            path,
            as_json([*had]),
            of_others,
        )
        return {number: version or had[number] for number, version in found}

    async def has_exported_nulls(self, header: str) -> bool:
        return await self._call(bool, "api_has_exported_nulls", header)

    async def staged(self, path: bytes) -> list[SourceChange]:
        return await self._call(list[SourceChange], "api_staged", path)

    async def changes(self, selection: Selection, path: bytes) -> list[SourceChange]:
        return await self._slow_call(list[SourceChange], "api_outside_changes", as_json(selection), path)

    async def kept(self, number: int) -> Kept | None:
        return await self._call(Kept | None, "api_kept", number)

    async def pending(self, path: bytes) -> list[PendingChange]:
        """Those under a path that this agent may settle, oldest first."""
        return await self._call(list[PendingChange], "api_pending_changes", path)

    async def prepare(self, bucket: bytes, ops: Sequence[Logged]) -> tuple[list[int], list[PendingChange]]:
        """Their numbers; or none, and the earlier changes that must be settled first."""
        return await self._call(
            tuple[list[int], list[PendingChange]], "api_prepare_changes", bucket, as_json(ops)
        )

    async def settle(self, run: int, dropped: list[int], applied: list[tuple[int, bytes | None]]) -> None:
        """Drops some of a run's pending changes, and logs others in its name, each with its `after`."""
        await self._call(NOTHING, "api_settle_changes", run, as_json(dropped), as_json(applied))
