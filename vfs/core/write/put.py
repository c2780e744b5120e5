"""Saving a stream of bytes as a stored file, in one commit. A stream that breaks off changes nothing."""

import errno
import os
import stat as modes
import time
from collections.abc import AsyncIterable, AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

from backends import CairnError, UnfinishedError
from backends.postgres.arguments import DryRun, Edit, Op, Update
from backends.postgres.driver.errors import ChangedError, DryRunError
from backends.postgres.replies import Outcome, Receipt, Stat
from vfs.core.commit.committer import Committer
from vfs.core.commit.save_groups import DirEntry, OpenSave
from vfs.core.commit.validation import BrokenRuleError, Rules
from vfs.core.content.blocks import BLOCK_SIZE
from vfs.core.content.reader import ContentReader
from vfs.core.content.write_buffer import WriteBuffer
from vfs.core.local.rejected import Refusals
from vfs.core.programs import Attention
from vfs.core.session.metadata_cache import ROOT, MetadataCache
from vfs.core.write.bulk_save import NewFiles
from vfs.core.write.merge_bases import MergeBase
from vfs.core.write.save import Saver, SaveRequest, version_after
from vfs.core.write.stale_saves import Submission, Target
from vfs.formats.paths import display_path

ANY_VERSION = "*"

# A file of another agent's may have come or gone since the lookup.
_RACES = (errno.EEXIST, errno.ENOENT)
_NO_ROOM = (errno.EDQUOT, errno.ENOSPC)


class UnmetError(CairnError):
    """A file is not as a condition requires."""


class Condition(NamedTuple):
    """What must be at a path for a put or a removal to go ahead."""

    # The versions that may be there. None allows any, or no file.
    versions: tuple[str, ...] | None = None
    is_new: bool = False

    def require(self, path: bytes, version: str | None) -> None:
        """`version` is None if there is no file."""
        if self.is_new and version is not None:
            raise UnmetError(errno.EEXIST, f"{display_path(path)} is already there. Use another name.", path)
        if self.versions is not None and (
            version is None or {version, ANY_VERSION}.isdisjoint(self.versions)
        ):
            how = "is not there" if version is None else "has changed"
            raise UnmetError(
                errno.ESTALE, f"{display_path(path)} {how}. Read it again, and redo your edit.", path
            )


class PutRequest(NamedTuple):
    """How a put is to save its bytes."""

    append: bool = False
    condition: Condition = Condition()
    # What the bytes were made from. With None, that is looked for among what the agent has read and written.
    base: Stat | None = None
    # How they came from it: by someone who `read` it; from a copy that was `fetched`, and may never have been
    # read; or by a `replacement` in the version that the condition names, which showed it to nobody.
    how: Literal["read", "fetched", "replacement"] = "read"
    # If not, a stale save with no `base` is committed as it is, with a conflict.
    merges: bool = True
    # For a copy that fetches have replaced: the commit that wrote the first version that it had.
    fetched_since: int | None = None
    # False for a client that has its own copy, and tries again by itself.
    keeps_refused: bool = True


class Put(NamedTuple):
    """The result of a put."""

    is_new: bool
    version: str | None
    # What became of it, if it was stale.
    outcome: Outcome | None = None
    is_rewritten: bool = False
    summary: str | None = None


def version_of(stat: Stat) -> str:
    """It changes with the bytes, and not with a name or a mode."""
    return f"{stat.inode}-{stat.written}"


async def as_chunks(data: bytes) -> AsyncIterator[bytes]:
    for start in range(0, len(data), BLOCK_SIZE):
        yield data[start : start + BLOCK_SIZE]


async def _chained(first: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    yield first
    async for chunk in rest:
        yield chunk


class _Put(SaveRequest):
    def __init__(
        self, metadata: MetadataCache, path: bytes, place: DirEntry | None, current: Stat | None, edit: Edit
    ) -> None:
        self._metadata, self._path, self._current, self._edit = metadata, path, current, edit
        self.place, self.group = place, OpenSave(os.getpid())
        self.is_conditional = False

    async def commit(self, committer: Committer, merged: Edit | None, stale_op: Sequence[Op]) -> Receipt:
        self._edit = merged or self._edit
        ops = await self._ops(committer.validator.rules())
        return await committer.commit([*ops, *stale_op], self.group, place=self.place)

    async def version(self, metadata: MetadataCache, receipt: Receipt) -> Stat | None:
        if self._current and not receipt.is_rewritten:
            return version_after(self._current, self._edit, receipt)
        above, _, name = self._path.rpartition(b"/")
        if (folder := await metadata.at(above)) is None:
            return None
        self.place = DirEntry(folder.inode, name)
        stat = await metadata.child(*self.place, fresh=False)
        return stat if stat and stat.written == receipt.commit else None

    async def _ops(self, rules: Rules) -> list[Op]:
        current, edit = self._current, self._edit
        if current:
            expect = current.written if self.target or self.is_conditional else None
            return [Update(inode=current.inode, edit=edit, expect=expect, mtime=time.time_ns())]
        new_files = NewFiles(self._metadata)
        op = await new_files.make(self._path, modes.S_IFREG | 0o644)
        op.edit = Edit(0, edit.size, edit.extents, False, edit.database)
        op.scratch = rules.is_scratch(op.name)
        return new_files.ops


@dataclass(eq=False, repr=False)
class Putter:
    """Saves one stream of bytes at a path. Its caller has just caught up with the workspace."""

    _metadata: MetadataCache
    _contents: ContentReader
    _committer: Committer
    _saver: Saver
    _refusals: Refusals
    _path: bytes
    _how: PutRequest

    def __post_init__(self) -> None:
        self._buffer = WriteBuffer(self._contents.blocks, append=self._how.append)
        if not self._how.append:
            self._buffer.truncate(0)

    async def rehearse(self) -> None:
        """Raises what would refuse any content, so that none need be sent."""
        _, current = await self._present()
        edit = WriteBuffer(self._contents.blocks, append=self._how.append).edit()
        with suppress(DryRunError):
            await _Put(self._metadata, self._path, None, current, edit).commit(
                self._committer, None, [DryRun()]
            )

    async def put(self, chunks: AsyncIterable[bytes]) -> Put:
        buffer, is_rehearsed, stream = self._buffer, False, aiter(chunks)
        async for chunk in stream:
            size = buffer.size
            try:
                if chunk:
                    buffer.write(size, chunk)
                if buffer.size >= BLOCK_SIZE and not is_rehearsed:
                    is_rehearsed = True
                    await self.rehearse()
                await buffer.spill(BLOCK_SIZE - 1)
            except CairnError as error:
                if error.errno not in _NO_ROOM:
                    raise
                raise await self._keep(error, _chained(chunk[buffer.size - size :], stream)) from error
        try:
            await buffer.settle()
            return await self._saver.until_unchanged(self._try)
        except CairnError as error:
            if error.errno not in _NO_ROOM:
                raise
            raise await self._keep(error) from error

    async def _keep(self, error: CairnError, rest: AsyncIterable[bytes] | None = None) -> CairnError:
        """Keeps the buffer as refused content, with the `rest` of its stream. Returns what to raise."""
        if not self._how.keeps_refused:
            return CairnError(error.errno, error.message, error.path)
        refusals, (above, _, name) = self._refusals, self._path.rpartition(b"/")
        folder = await self._metadata.at(above)
        place = DirEntry(folder.inode if folder and folder.is_folder else ROOT, name)
        kept = await refusals.keep(place, self._buffer, None, error, rest)
        if error.errno in _NO_ROOM:
            await refusals.drop_repeats(place, kept.file)
        return kept

    async def _try(self) -> Put:
        place, current = await self._present()
        try:
            return await self._save(place, current)
        except ChangedError:
            raise
        except CairnError as error:
            if error.errno in _RACES:
                await self._metadata.catch_up()
                if await self._present() != (place, current):
                    raise ChangedError(errno.ESTALE, error.message, error.path) from error
            if isinstance(error, BrokenRuleError | UnfinishedError) or error.errno == errno.ESTALE:
                kept = await self._keep(error)
                if isinstance(error, BrokenRuleError | UnfinishedError):
                    kept = BrokenRuleError(kept.errno, kept.message, kept.path)
                raise kept from error
            raise

    async def _present(self) -> tuple[DirEntry | None, Stat | None]:
        """The place is None while its folder is missing."""
        metadata, (above, _, name) = self._metadata, self._path.rpartition(b"/")
        folder = await metadata.at(above)
        place = DirEntry(folder.inode, name) if folder and folder.is_folder else None
        current = await metadata.child(*place, fresh=False) if place else None
        if current and not current.is_file:
            raise CairnError(errno.EISDIR, f"{display_path(self._path)} is not a file. Use another name.")
        self._how.condition.require(self._path, version_of(current) if current else None)
        return place, current

    async def _save(self, place: DirEntry | None, current: Stat | None) -> Put:
        how, buffer = self._how, self._buffer
        request = _Put(self._metadata, self._path, place, current, buffer.edit())
        request.is_conditional = how.condition.versions is not None
        if how.append or how.how == "replacement":
            request.changes = current
        elif place and current:
            overwrites = None if how.merges or how.base else "it named no version to merge from"
            request.target = self._target(place, current, request.group)
            read = partial(buffer.read_all, self._contents)
            request.submission = Submission(
                current.inode, buffer.size, read, overwrites, bool(buffer.is_database)
            )
        result = await self._saver.save(request)
        outcome = result.decision.stale_op.outcome if result.decision.stale_op else None
        # A conflict's bytes are usually those that were sent, so one that was merged in part must say
        # otherwise.
        is_rewritten = result.receipt.is_rewritten or (outcome == "conflict" and result.merged is not None)
        return Put(
            current is None, version_of(result.version) if result.version else None, outcome, is_rewritten
        )

    def _target(self, place: DirEntry, current: Stat, group: OpenSave) -> Target:
        how = self._how
        if base := how.base or (current if version_of(current) in (how.condition.versions or ()) else None):
            given = MergeBase(base, Attention.SEEN if how.how == "read" else Attention.READ)
            return Target(place, current, [given], is_base_given=True, fetched_since=how.fetched_since)
        return self._saver.target_of(place, current, group)
