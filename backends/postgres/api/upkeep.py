"""The functions for the audit trail, retention, gc and purge. All but `report` and `abandon_blocks` are
the owner's."""

from collections.abc import Sequence
from datetime import datetime
from uuid import UUID

from msgspec import Struct

from backends.postgres.api.leased import NOTHING, SubjectCalls, as_json
from backends.postgres.arguments import Glob, Report
from backends.postgres.replies import AuditEntry, Block

# A version's branch, inode and commit.
VersionKey = tuple[int, int, int]


class AuditFilter(Struct, omit_defaults=True, frozen=True):
    path: bytes
    # Empty for all.
    actions: Sequence[str]
    agent: str | None = None
    run: int | None = None
    since: datetime | None = None


class GivenName(Struct, array_like=True, frozen=True):
    folder: int
    path: bytes
    time: datetime


class Neighbour(Struct, array_like=True, frozen=True):
    """A file that has been at or under a purged path, or has shared a folder or a name with one that has."""

    document: int
    is_at_path: bool
    changed: datetime
    # Oldest first.
    names: list[GivenName]
    # Where main has it.
    paths: list[bytes]
    has_content: bool


class Neighbours(Struct, array_like=True, frozen=True):
    # The inodes of the folders that are at or under the path or ended there, and of the one that it is in.
    folders: frozenset[int]
    home: int | None
    # Where hosts have mounted the workspace.
    mounts: frozenset[str]
    files: list[Neighbour]


class UpkeepCalls(SubjectCalls):
    is_always_live = True

    async def report(self, batch: int, entries: list[Report]) -> None:
        await self._call(NOTHING, "api_report", batch, as_json(entries))

    async def audit(
        self, wanted: AuditFilter, before: tuple[datetime, int] | None, limit: int
    ) -> list[AuditEntry]:
        return await self._slow_call(list[AuditEntry], "api_audit", as_json(wanted), as_json(before), limit)

    async def commit_time(self, commit: int) -> datetime:
        return await self._call(datetime, "api_commit_time", commit)

    async def call_roll(self) -> int:
        return await self._call(int, "api_call_roll")

    async def count_absent(self, roll_call: int) -> int:
        return await self._call(int, "api_count_absent", roll_call)

    async def set_encoding(self, name: str | None) -> None:
        await self._call(NOTHING, "api_set_encoding", name)

    async def set_retention(self, glob: Glob, seconds: float | None) -> None:
        await self._call(NOTHING, "api_set_retention", as_json(glob), seconds)

    async def retention(self) -> list[tuple[bytes, float | None]]:
        return await self._call(list[tuple[bytes, float | None]], "api_retention")

    async def end_abandoned(self) -> int:
        return await self._slow_call(int, "api_end_abandoned")

    async def forget_expired(self, after: VersionKey) -> tuple[int, VersionKey | None]:
        return await self._slow_call(tuple[int, VersionKey | None], "api_forget_expired", as_json(after))

    async def purge(self, path: bytes, copies: list[int], dry_run: bool) -> tuple[int, list[bytes]]:
        return await self._slow_call(tuple[int, list[bytes]], "api_purge", path, dry_run, as_json(copies))

    async def purge_neighbours(self, path: bytes) -> Neighbours:
        return await self._slow_call(Neighbours, "api_purge_neighbours", path, path.rpartition(b"/")[0])

    async def purge_samples(self, documents: list[int]) -> list[bytes]:
        return await self._slow_call(list[bytes], "api_purge_samples", as_json(documents))

    async def sweep_extents(self) -> int:
        return await self._slow_call(int, "api_sweep_extents")

    async def abandon_blocks(self, ids: list[UUID]) -> None:
        await self._slow_call(NOTHING, "api_abandon_blocks", as_json(ids))

    async def doom_blocks(self) -> list[Block] | None:
        """None while a backup is being made."""
        return await self._slow_call(list[Block] | None, "api_doom_blocks")

    async def drop_blocks(self, blocks: list[Block]) -> None:
        await self._slow_call(NOTHING, "api_drop_blocks", as_json([block.id for block in blocks]))
