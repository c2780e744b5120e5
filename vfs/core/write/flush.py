"""Flushing: an open file's write buffer becomes a commit, against whatever the file has become."""

import errno
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from msgspec.structs import asdict, replace

from backends import CairnError
from backends.postgres.arguments import Attributes, Edit, Op, Update
from backends.postgres.driver.errors import ChangedError
from backends.postgres.replies import Receipt, Stat
from vfs.core.commit.committer import Committer
from vfs.core.commit.save_groups import DirEntry, OpenSave
from vfs.core.content.reader import ContentReader
from vfs.core.content.write_buffer import WriteBuffer
from vfs.core.session.locks import Locks
from vfs.core.session.metadata_cache import MetadataCache
from vfs.core.write.save import Saver, SaveRequest, version_after
from vfs.core.write.stale_saves import Submission, Target


@dataclass(slots=True)
class PreviousFlush:
    """What an earlier commit of the same whole-file save left. A later one takes its place."""

    version: Stat
    as_written: bool
    # None if the save made a new file.
    target: Target | None
    is_rewritten: bool = False


class FlushRequest(NamedTuple):
    """What an open file gives a flush to commit."""

    inode: int
    place: DirEntry
    buffer: WriteBuffer
    attributes: Attributes
    now: int
    group: OpenSave
    previous: PreviousFlush | None
    # The set-id bits that its writers may leave on the file.
    spares: int


class FlushResult(NamedTuple):
    """What a flush tells the open file."""

    # The stored content version, if it is exactly what the file's writers on this mount have seen.
    seen: tuple[int, int] | None
    previous: PreviousFlush | None = None


class _Flush(SaveRequest):
    def __init__(self, request: FlushRequest, current: Stat, edit: Edit) -> None:
        self._request, self._current, self._edit = request, current, edit
        self.place, self.group = request.place, request.group

    async def commit(self, committer: Committer, merged: Edit | None, stale_op: Sequence[Op]) -> Receipt:
        request, self._edit = self._request, merged or self._edit
        op = Update(
            inode=self._current.inode, edit=self._edit, spares=request.spares, **asdict(request.attributes)
        )
        op.expect = self._current.written if self.target or request.buffer.is_whole else None
        return await committer.commit(
            [op, *stale_op], request.group, inode=request.inode, now=request.now, place=request.place
        )

    async def version(self, metadata: MetadataCache, receipt: Receipt) -> Stat | None:
        if not receipt.is_rewritten:
            return version_after(self._current, self._edit, receipt)
        stat = await metadata.stat(self._current.inode)
        return stat if stat.written == receipt.commit else None


@dataclass(eq=False, repr=False)
class Flusher:
    """Turns the write buffers of one tree's open files into saves."""

    _metadata: MetadataCache
    _contents: ContentReader
    _committer: Committer
    _locks: Locks
    _saver: Saver

    async def require_acceptable(self, inode: int, place: DirEntry, pid: int, new: OpenSave | None) -> None:
        """Refuses at a write what its flush is sure to refuse. `new` is a whole-file save that it begins."""
        self._locks.require_none_lost(pid, inode)
        if new:
            await self._saver.require_acceptable(place, await self._metadata.stat(inode), new)

    async def may_merge(
        self, inode: int, place: DirEntry, group: OpenSave, previous: PreviousFlush | None
    ) -> bool:
        theirs = await self._metadata.stat(inode)
        is_own = previous and previous.version.content_version == theirs.content_version
        target = previous.target if previous and is_own else self._saver.target_of(place, theirs, group)
        return target is not None and await self._saver.stale.has_outdated_base(target)

    async def flush_attributes(self, inode: int, attributes: Attributes, group: OpenSave, now: int) -> None:
        # Attributes of a file that is gone are nobody's loss.
        with suppress(ChangedError):
            op = Update(inode=inode, **asdict(attributes))
            await self._committer.commit([op], group, inode=inode, now=now)

    async def flush(self, request: FlushRequest, seen: tuple[int, int]) -> FlushResult:
        """`seen` is the content version that this mount's readers have been given."""
        await request.buffer.settle()
        if request.buffer.is_whole:
            return await self._saver.until_unchanged(partial(self._flush_whole, request))
        return await self._saver.until_unchanged(partial(self._flush_part, request, seen))

    async def _current(self, request: FlushRequest) -> Stat:
        """If another agent has saved by rename, the save goes to the file that now has the name."""
        current = await self._metadata.stat(request.inode)
        if current.nlink:
            return current
        successor = await self._metadata.child(*request.place, fresh=True)
        if successor and successor.is_file and (request.buffer.is_whole or request.buffer.append):
            return successor
        raise CairnError(errno.ESTALE, "Another agent removed or replaced the file while you had it open.")

    def _rewritten_in_place(self, request: FlushRequest, current: Stat) -> Target | None:
        """For byte ranges from the file's start that replace most of what their writer had read."""
        buffer = request.buffer
        if buffer.append or current.quiet or sum(extent.length for extent in buffer.extents) != buffer.size:
            return None
        target = self._saver.target_of(request.place, current, request.group)
        read = [base.version.size for base in target.bases if base.is_read]
        return target if read and 0 < read[-1] < 2 * buffer.size else None

    async def _flush_part(self, request: FlushRequest, seen: tuple[int, int]) -> FlushResult:
        current, buffer = await self._current(request), request.buffer
        attempt = _Flush(request, current, buffer.edit())
        attempt.changes = current
        if target := self._rewritten_in_place(request, current):
            # It is not merged, since more writes or a truncate may follow at offsets of its own text.
            reason = "it was written in place, with no truncate"
            attempt.target = target
            attempt.submission = Submission(
                current.inode, buffer.size, partial(buffer.read_all, self._contents), reason
            )
        result = await self._saver.save(attempt)
        is_undisturbed = result.receipt.replaced == current.written and current.content_version == seen
        as_seen = is_undisturbed and not (buffer.append or result.receipt.is_rewritten)
        return FlushResult(result.version.content_version if as_seen and result.version else None)

    async def _flush_whole(self, request: FlushRequest) -> FlushResult:
        current, buffer, previous = await self._current(request), request.buffer, request.previous
        if previous and previous.version.content_version != current.content_version:
            previous = None

        edit = buffer.edit_since_commit() if previous and previous.as_written else buffer.edit()
        attempt = _Flush(request, current, edit)
        target = previous.target if previous else self._saver.target_of(request.place, current, request.group)
        if target and previous and not previous.version.size:
            # `sed … f.orig > f` reads the old text only once it has made the new file.
            bases = self._saver.target_of(request.place, target.theirs, request.group).bases
            target.bases = [base for base in bases if base.version.version <= target.theirs.version]
        if target:
            read = partial(buffer.read_all, self._contents)
            submission = self._saver.submission_of(target, request.group, current.inode, buffer.size, read)
            attempt.target = target
            attempt.submission = replace(submission, is_quiet=bool(buffer.is_database))
        result = await self._saver.save(attempt)
        if result.receipt.is_rewritten or result.version is None:
            version = result.version or await self._metadata.stat(current.inode)
            return FlushResult(None, PreviousFlush(version, False, target, is_rewritten=True))
        self._contents.keep(result.version, result.merged.extents if result.merged else buffer.extents)
        as_written = result.merged is None
        seen = result.version.content_version if as_written and current.inode == request.inode else None
        return FlushResult(seen, PreviousFlush(result.version, as_written, target))
