"""The conflicts that stale saves leave: showing both sides, and settling them."""

import errno
from collections.abc import AsyncIterator
from typing import Literal

import trio
from msgspec.structs import replace

from backends import CairnError
from backends.postgres.replies import Conflict, Policy
from vfs.core.access.globs import compile_glob
from vfs.core.commit.committer import CommitQueue
from vfs.core.content.blocks import BLOCK_SIZE
from vfs.core.content.reader import ContentReader
from vfs.core.fs.path_ops import Files
from vfs.core.session.metadata_cache import MetadataCache
from vfs.core.write.put import Condition, PutRequest, UnmetError, version_of
from vfs.core.write.stale_saves import StaleSaves
from vfs.formats.diff import FieldDiff, field_diff, is_text, line_diff
from vfs.formats.merge import MERGE_LIMIT
from vfs.formats.paths import display_path

# Ours is what the stale save submitted, and theirs is what it found.
Side = Literal["ours", "theirs"]


def at_version(conflict: Conflict, version: int) -> Conflict:
    """The conflict with one of the versions that it lists as `theirs`."""
    for one in conflict.overwritten:
        if one.version.version == version:
            return replace(conflict, theirs=one.version, other_agent=one.other_agents[0])
    raise CairnError(
        errno.ENOENT, f"Conflict {conflict.id} has no version {version}. Showing the conflict lists them."
    )


class Conflicts:
    """The conflicts that one agent can see, and the rules for what a stale save does."""

    def __init__(
        self,
        metadata: MetadataCache,
        contents: ContentReader,
        stale: StaleSaves,
        line: CommitQueue,
        files: Files,
    ) -> None:
        self._metadata, self._stale, self._line, self._files = metadata, stale, line, files
        self._calls, self._contents = metadata.calls, contents
        self._encoding = metadata.encoding
        # As of the last `unreported`: the commit, how many conflicts this client had left, and each one's
        # latest commit.
        self._checked = -2, 0
        self._told: dict[int, int] = {}

    async def set_policy(self, glob: str, policy: Policy | None) -> None:
        """The rule goes after the others. None removes it."""
        await self._calls.set_conflict_rule(compile_glob(glob), policy)

    async def policies(self) -> list[tuple[bytes, Policy]]:
        return await self._calls.conflict_rules()

    async def recent(self, *, every: bool = False) -> list[Conflict]:
        """The open ones; or with `every`, merges and settled ones too."""
        return await self._calls.conflicts(None, "all" if every else "open")

    async def own(self) -> list[Conflict]:
        """The open ones in which this agent saved, or was overwritten."""
        return await self._calls.conflicts(None, "own")

    async def unreported(self) -> list[Conflict]:
        """Those of `own` that this has not given before. It asks only if there can be any."""
        (commit, made), head = self._checked, self._metadata.cursor.commit
        is_quiet = head == commit or head == commit + 1 == self._line.last_commit
        checked = head, self._stale.conflicts
        if is_quiet and made == checked[1]:
            self._checked = checked
            return []
        found = await self.own()
        told, self._told, self._checked = self._told, {one.id: one.commit for one in found}, checked
        return [one for one in found if told.get(one.id) != one.commit]

    async def own_merges(self) -> list[Conflict]:
        """The last ten in which this agent had a part."""
        return await self._calls.conflicts(None, "merged")

    async def get(self, conflict_id: int) -> Conflict:
        found = await self._calls.conflicts(conflict_id, "all") if 0 < conflict_id < 1 << 63 else []
        if not found:
            raise CairnError(errno.ENOENT, f"There is no conflict {conflict_id}.")
        return found[0]

    def size(self, conflict: Conflict, side: Side) -> int:
        if side == "theirs":
            return conflict.theirs.size
        return conflict.landed.size if conflict.submitted is None else len(conflict.submitted)

    async def read(self, conflict: Conflict, side: Side, offset: int, size: int) -> bytes:
        if side == "ours" and conflict.submitted is not None:
            return conflict.submitted[offset : offset + size]
        version = conflict.landed if side == "ours" else conflict.theirs
        return bytes(await self._contents.read(version, offset, offset + size))

    async def diff(self, conflict: Conflict) -> bytes:
        """From their side to ours."""
        theirs, ours = [await self.read(conflict, side, 0, MERGE_LIMIT + 1) for side in ("theirs", "ours")]
        if not is_text(theirs) or not is_text(ours):
            return b"The two sides are binary, or too large to compare here.\n"
        hunks = await trio.to_thread.run_sync(line_diff, theirs, ours)
        return f"--- theirs ({conflict.other_agent})\n+++ ours ({conflict.agent})\n".encode() + hunks

    async def by_fields(self, conflict: Conflict) -> FieldDiff | None:
        """From their side to ours, or None if fields cannot tell it all."""
        if max(self.size(conflict, "theirs"), self.size(conflict, "ours")) > MERGE_LIMIT:
            return None
        theirs, ours = [await self.read(conflict, side, 0, MERGE_LIMIT) for side in ("theirs", "ours")]
        return await trio.to_thread.run_sync(field_diff, conflict.path, theirs, ours, self._encoding.name)

    async def resolve(self, conflict_id: int, keep: Side | None) -> None:
        """Saves one side as the file, or with None leaves the file as it is."""
        conflict = await self.get(conflict_id)
        if conflict.resolved:
            who = f" by {conflict.resolved_by}" if conflict.resolved_by else ""
            raise CairnError(
                errno.EINVAL,
                f"Conflict {conflict.id} has already been resolved{who}. To change the file, edit it.",
            )
        if keep:
            await self._save_side(conflict, keep)
        await self._calls.resolve_conflict(conflict_id)

    async def _save_side(self, conflict: Conflict, side: Side) -> None:
        async def chunks() -> AsyncIterator[bytes]:
            for offset in range(0, self.size(conflict, side), BLOCK_SIZE):
                yield await self.read(conflict, side, offset, BLOCK_SIZE)

        found = await self._files.find(conflict.path)
        if found is None:
            raise CairnError(
                errno.ESTALE, f"{display_path(conflict.path)} has been removed. Copy the side you want."
            )
        changed = CairnError(
            errno.ESTALE,
            f"{display_path(conflict.path)} has changed since the conflict, and keeping a side would lose "
            f"that. Edit the file, then resolve {conflict.id} without naming a side.",
        )
        if found.stat.content_version != conflict.landed.content_version:
            raise changed
        how = PutRequest(condition=Condition((version_of(found.stat),)), how="replacement")
        try:
            await self._files.write(conflict.path, chunks(), how)
        except UnmetError as error:
            raise changed from error
