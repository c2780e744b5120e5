"""A stored file while it is open on this mount. All its handles share one write buffer."""

import errno
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from enum import Enum, auto
from stat import S_ISGID, S_ISUID, S_IXGRP
from typing import NamedTuple

import trio
from msgspec.structs import asdict, replace

from backends import CairnError, UnfinishedError
from backends.postgres.arguments import Attributes, Update
from backends.postgres.driver.errors import ChangedError
from backends.postgres.replies import Stat
from vfs.core.commit.committer import Committer
from vfs.core.commit.save_groups import DirEntry, OpenSave
from vfs.core.commit.validation import BrokenRuleError
from vfs.core.content.reader import ContentReader
from vfs.core.content.write_buffer import WriteBuffer, check_size
from vfs.core.fs.read_snapshot import ReadSnapshot
from vfs.core.local.rejected import KeptError, Refusals
from vfs.core.nodes import Caller, Observer
from vfs.core.session.locks import Locks
from vfs.core.session.metadata_cache import MetadataCache
from vfs.core.tasks import Mutex
from vfs.core.write.failed_writes import IncompleteFiles, RefusedWrites, Remains
from vfs.core.write.flush import Flusher, FlushRequest, PreviousFlush
from vfs.core.write.rollback import CommittedParts, Rollback
from vfs.core.write.save import Saver
from vfs.formats.file_names import is_scratch
from vfs.formats.merge import MERGE_LIMIT

# Takes a write's offset and bytes, and raises if it must be refused.
WriteCheck = Callable[[int | None, bytes], Awaitable[None]]

_MAY_STOP_SHORT = "What is kept may lack the end, if the program stopped at the write that failed."


class WriteState(Enum):
    """How far an open file's save has come. `echo hi > f` goes through these in order, and back to IDLE."""

    # No save is under way.
    IDLE = auto()
    # Opened with O_TRUNC and not yet written. Shells close a descriptor at just this point, so a flush
    # commits nothing, and nobody sees the file empty.
    TRUNCATED = auto()
    # It has bytes or attributes to commit.
    DIRTY = auto()
    # Its commit is on its way. The reply's invalidations tell of that commit, and are ignored.
    COMMITTING = auto()
    # All is committed, but more commits may join the save until the last writer closes the file.
    COMMITTED = auto()


_UNCOMMITTED = (WriteState.DIRTY, WriteState.TRUNCATED, WriteState.COMMITTING)


class _EarlyCopy(NamedTuple):
    """A NAME.rejected that was made of a write buffer which more bytes could still put right."""

    changed_at: int
    refusal: CairnError


class OpenFile:
    """A stored file that is open on this mount, with the one write buffer that all its handles share.

    A method that changes the buffer or the state needs `lock` to be held.
    """

    def __init__(
        self,
        metadata: MetadataCache,
        contents: ContentReader,
        committer: Committer,
        locks: Locks,
        saver: Saver,
        flusher: Flusher,
        rollback: Rollback,
        refusals: Refusals,
        observers: list[Observer],
        nursery: trio.Nursery,
        incomplete: IncompleteFiles,
        stat: Stat,
        place: DirEntry,
    ) -> None:
        self._metadata, self._contents, self._committer, self._locks = metadata, contents, committer, locks
        self._saver, self._flusher, self._rollback = saver, flusher, rollback
        self._refusals, self._incomplete, self._observers = refusals, incomplete, observers
        self.inode, self.place = stat.inode, place
        self.lock = Mutex()
        self._state = WriteState.IDLE
        # Once this mount has removed the file, its buffer is all that is left and is never committed.
        self.unlinked_here = False
        # The latest refusal. Each handle reports it to its writer.
        self.refusal: RefusedWrites | None = None

        # The file as it was opened, which gc must keep and a failed save is compared with.
        self._opened_at, self._had_content = stat.version, stat.size > 0
        # How long its content had been at rest by then.
        self._idle_seconds = (time.time_ns() - stat.ctime) / 1e9 if stat.size else 0

        # For readers: the version that they are held to, and the one whose pages the kernel may have.
        self.snapshot = ReadSnapshot(nursery, self._show_stored)
        self._seen = stat.content_version
        # The reads that are under way, and their offsets.
        self._reads: dict[trio.Event, int] = {}

        # What is to be committed. `_pending` is set exactly while `is_dirty`.
        self.buffer: WriteBuffer | None = None
        self._pending: Attributes | None = None
        self._changed_at = self._size_before_append = 0
        # The set-id bits that its writers may leave on the file.
        self._spares = S_ISUID | S_ISGID

        # The save that is under way, in every state but IDLE, and what its last flush left.
        self._save: OpenSave | None = None
        self._previous: PreviousFlush | None = None
        # Whether it began by emptying or replacing the file.
        self._is_rewrite = False
        # What its failure must take back, and the number of the handle whose work that is.
        self._parts: CommittedParts | None = None
        self._writer: int | None = None
        self._kept: _EarlyCopy | None = None

    @property
    def is_dirty(self) -> bool:
        return self._state in _UNCOMMITTED

    @property
    def is_only_emptied(self) -> bool:
        return self._state is WriteState.TRUNCATED and self._is_rewrite

    @property
    def is_saving(self) -> bool:
        return self.is_dirty or (self._save is not None and self._save.made is not None)

    @property
    def is_mid_save(self) -> bool:
        """Whether more commits may join the last one."""
        return self._state is not WriteState.IDLE

    @property
    def oldest_version(self) -> int:
        """gc must keep this one and all later ones."""
        stat = self._metadata.cached_stat(self.inode)
        if stat is None or self._parts or (self.buffer and not self.buffer.append):
            return self._opened_at
        return self.snapshot.apply(stat).version

    def _visible_buffer(self) -> WriteBuffer | None:
        return self.buffer if self.buffer and self.buffer.dirty_from is not None else None

    async def stat(self) -> Stat:
        stat = self.snapshot.apply(await self._metadata.stat(self.inode))
        if self._pending is None:
            return stat
        changes = {name: value for name, value in asdict(self._pending).items() if value is not None}
        if "mode" in changes:
            changes["mode"] = stat.mode & ~0o7777 | changes["mode"] & 0o7777
        if "xattrs" in changes:
            xattrs = (stat.xattrs or {}) | changes["xattrs"]
            changes["xattrs"] = {name: value for name, value in xattrs.items() if value is not None}
        if buffer := self._visible_buffer():
            # An append's invalidation can overtake its reply, and it must not be counted twice.
            size = max(stat.size, self._size_before_append + buffer.size)
            changes["size"] = size if buffer.append else buffer.size_over(stat.size)
        return replace(stat, ctime=self._changed_at, **changes)

    async def read(self, offset: int, size: int) -> bytes | bytearray | memoryview:
        """The kernel takes the first short answer to its read-ahead for the end of the file, and fills the
        others with zeros. So a read past the end does not overtake one that may find the true end."""
        self._reads[answered := trio.Event()] = offset
        try:
            if not (data := await self._read(offset, size)):
                for earlier in [read for read, start in self._reads.items() if start < offset]:
                    await earlier.wait()
            return data
        finally:
            del self._reads[answered]
            answered.set()

    async def _read(self, offset: int, size: int) -> bytes | bytearray | memoryview:
        if self.buffer and self.buffer.append:
            # Where an append lies is settled only by its commit.
            async with self.lock:
                await self._commit_append()
        stored = self.snapshot.apply(await self._metadata.stat(self.inode))
        if (buffer := self._visible_buffer()) and not buffer.append:
            return await buffer.read(self._contents, stored, offset, offset + size)
        return await self._contents.read(stored, offset, offset + size)

    def cached_bytes(self, version: Stat) -> bytes | None:
        return self._contents.cached_bytes(version)

    def read_ahead(self, start: int) -> None:
        if stat := self._metadata.cached_stat(self.inode):
            self._contents.read_ahead(stat, start)

    async def read_before(self, offset: int | None, size: int) -> bytes:
        """Up to `size` bytes before an offset, or before the end. Unlike `read`, it commits nothing."""
        contents, stored = self._contents, await self._metadata.stat(self.inode)
        buffer = self._visible_buffer() or WriteBuffer(self._contents.blocks)
        if buffer.append:
            data = bytes(await contents.read(stored, max(stored.size - size, 0), stored.size))
            return (data + await buffer.read(contents, None, max(buffer.size - size, 0), buffer.size))[-size:]
        stop = buffer.size_over(stored.size) if offset is None else offset
        return bytes(await buffer.read(contents, stored, max(stop - size, 0), stop))

    async def may_be_merged(self) -> bool:
        """Whether the save that is under way may be committed as other bytes than its own."""
        if self._save is None:
            return False
        theirs = await self._metadata.stat(self.inode)
        if self._previous and self._previous.version.content_version == theirs.content_version:
            target = self._previous.target
        else:
            target = self._saver.target_of(self.place, theirs, self._save)
        return target is not None and await self._saver.stale.has_outdated_base(target)

    def admit_writer(self, caller: Caller, stat: Stat) -> None:
        """As on Linux: root's writes keep the set-id bits, and the group's keep one that grants nothing."""
        if caller.uid != 0:
            self._spares &= S_ISGID if caller.gid == stat.gid and not stat.mode & S_IXGRP else 0

    def begin_new(self, save: OpenSave, previous: PreviousFlush | None) -> None:
        """For a file just made. With `previous`, what is written to it is a whole-file save."""
        self._save, self._previous = save, previous
        if self._state is WriteState.IDLE:
            self._state = WriteState.COMMITTED
        self._incomplete.note_made(self.place, self.inode, is_whole=previous is not None)
        if save.displaced:
            self._is_rewrite = True
            self._parts = CommittedParts(self.inode, save)
            self._parts.add(save.last_commit, None)
        if previous:
            self.buffer = WriteBuffer(self._contents.blocks)
            self.buffer.truncate(0)
            self.buffer.dirty_from = None

    def note_writer(self, handle_number: int) -> None:
        """One descriptor's failure must not take back what another has committed."""
        if self._writer not in (None, handle_number):
            self._parts = None
        self._writer = handle_number

    def note_synced(self) -> None:
        """A database or a log counts on what it has synced. Half of a rewrite is still only half."""
        if not self._is_rewrite:
            self._parts = None

    async def truncate_on_open(self, pid: int) -> None:
        was_empty = not (await self.stat()).size
        if not self.is_dirty:
            self.end_save()
        await self.truncate(0, pid)
        self._state, self._is_rewrite, self._parts = WriteState.TRUNCATED, not was_empty, None
        if self.buffer and was_empty and not (await self._metadata.stat(self.inode)).size:
            self.buffer.dirty_from = None

    async def truncate(self, size: int, pid: int) -> None:
        await self._commit_append()
        try:
            check_size(size)
        except CairnError as error:
            # A program that cannot set its file's size gives up on the rest of its save.
            if self.is_dirty and not await self._is_orphan():
                raise await self._refuse(error) from error
            raise
        buffer = self._positional_buffer()
        await self._touch(pid)
        buffer.truncate(size)

    async def write(
        self, offset: int | None, data: bytes, pid: int, *, spill_above: int, check: WriteCheck
    ) -> None:
        """An append has no offset. If it fails, the whole buffer is kept as refused, with these bytes."""
        earlier_refusal = self.refusal
        try:
            buffer, start = await self._buffer_for(offset)
            is_first = self._state is WriteState.TRUNCATED and self._previous is None
            await self._touch(pid)
            self._locks.require_none_lost(pid, self.inode)
            if is_first and self._save and not self.unlinked_here:
                theirs = await self._metadata.stat(self.inode)
                await self._saver.require_acceptable(self.place, theirs, self._save)
            if not self.unlinked_here:
                await check(offset, data)
            buffer.require_no_failed_upload()
            buffer.write(start, data)
        except CairnError as error:
            if await self._is_orphan():
                raise
            if self.refusal is earlier_refusal:
                await self._refuse(error, has_more=True)
            assert self.refusal
            self.refusal.keep(offset, data)
            raise self.refusal.error() from error
        await buffer.spill(spill_above)

    async def set_attributes(self, attributes: Attributes, pid: int) -> None:
        """They are committed with the content."""
        save = await self._own_save(pid)
        save.dated = save.dated or attributes.mtime is not None
        self._pending = pending = self._pending or Attributes()
        if not self.is_dirty:
            self._state = WriteState.DIRTY
        for name, value in asdict(attributes).items():
            if value is not None:
                setattr(pending, name, (pending.xattrs or {}) | value if name == "xattrs" else value)
        self._changed_at = time.time_ns()

    async def flush(self) -> None:
        if self._state is not WriteState.TRUNCATED:
            await self.commit()

    async def commit(self, *, last: bool = False) -> None:
        """If it fails, the content is kept as refused and the buffer is gone. But until the `last`, a buffer
        that more bytes could put right stays as it is."""
        if self._pending is None or self._save is None or await self._is_orphan():
            return
        if last and self._kept and self._kept.changed_at == self._changed_at:
            refusal = self._kept.refusal
            raise await self._refuse(UnfinishedError(refusal.errno, refusal.message, refusal.path))
        before, self._state = self._state, WriteState.COMMITTING
        try:
            await self._commit_pending(self._pending, self._save)
        except CairnError as error:
            if await self._is_orphan():
                return
            if isinstance(error, UnfinishedError) and not last:
                raise
            raise await self._refuse(error) from error
        finally:
            # A refusal has moved it on already.
            if self._state is WriteState.COMMITTING:
                self._state = before
        self._take_back_kept()
        if (written := self._visible_buffer()) and not written.append:
            self._incomplete.discard(self.inode)
            if written.is_whole and written.size:
                self._refusals.note_saved(self.place)
        self._saver.groups.remember(self.inode, self._save)
        self._state, self._pending = WriteState.COMMITTED, None
        buffer = self.buffer
        # More of this save may come, and could not be laid over what a function has made of the first part.
        is_needed = self._previous is not None and self._previous.is_rewritten
        if (
            buffer
            and buffer.is_whole
            and (is_needed or (buffer.size <= MERGE_LIMIT and not buffer.is_database))
        ):
            buffer.dirty_from = None
        else:
            self.buffer = self._previous = None
            if buffer and buffer.append:
                # A log may stay open for ever, and its readers must not wait for that.
                self._state, self._save = WriteState.IDLE, None
        self.stored_changed(self._metadata.cached_stat(self.inode))

    async def keep_unfinished(self, error: UnfinishedError) -> CairnError:
        """Saves the buffer as NAME.rejected now. FUSE's release is asynchronous, and can return no error."""
        self._kept = _EarlyCopy(self._changed_at, await self._keep(error))
        return self._kept.refusal

    def end_save(self) -> None:
        """What is written from now on is a new save, made of byte ranges."""
        if not self.is_dirty:
            self.buffer = self._previous = self._save = self._parts = None
            self._state, self._is_rewrite = WriteState.IDLE, False

    def end_whole_save(self) -> None:
        """Like `end_save`, but what is written from now on still joins this save in the log."""
        if not self.is_dirty:
            self.buffer = self._previous = self._parts = None
            self._is_rewrite = False

    def stored_changed(self, stat: Stat | None) -> None:
        """`stat` is None if it is not known."""
        if self._state is WriteState.COMMITTING or (stat and stat.content_version == self._seen):
            return
        if stat is None or not self.snapshot.holds_back(stat):
            self._show_stored()

    def drop_cached_pages(self) -> None:
        for observer in self._observers:
            observer.content_changed(self.inode)

    def _show_stored(self) -> None:
        stat = self._metadata.cached_stat(self.inode)
        self._seen = stat.content_version if stat else (0, 0)
        self.drop_cached_pages()

    async def _is_orphan(self) -> bool:
        with suppress(CairnError):
            return self.unlinked_here and not (await self._metadata.stat(self.inode)).nlink
        return False

    async def _commit_append(self) -> None:
        if self.buffer and self.buffer.append:
            await self.commit()
        if self.buffer and self.buffer.append:
            # The file is an orphan, so its end can no longer move.
            self.buffer.place_at((await self._metadata.stat(self.inode)).size)

    def _positional_buffer(self) -> WriteBuffer:
        self.buffer = self.buffer or WriteBuffer(self._contents.blocks)
        return self.buffer

    async def _own_save(self, pid: int) -> OpenSave:
        if self._save is None:
            self._save = self._saver.groups.for_writing(await self._metadata.stat(self.inode), pid)
        return self._save

    async def _touch(self, pid: int) -> None:
        (await self._own_save(pid)).dated = False
        self.snapshot.drop()
        self._pending = self._pending or Attributes()
        self._pending.mtime = self._changed_at = time.time_ns()
        self._state = WriteState.DIRTY

    async def _buffer_for(self, offset: int | None) -> tuple[WriteBuffer, int]:
        """The buffer that takes a write, and where in it. An append has no offset."""
        if offset is not None:
            await self._commit_append()
            return self._positional_buffer(), offset
        if self._save and self._save.backed_up:
            # A log that is begun anew does not stand in for the one that was moved aside.
            self._save.backed_up, self._parts, self._is_rewrite = None, None, False
        if self.buffer and not self.buffer.append:
            if self.unlinked_here or (self.buffer.is_whole and self.buffer.dirty_from is not None):
                return self.buffer, (await self.stat()).size
            await self.commit()
            self.buffer = self._previous = None
        if self.buffer is None:
            self._size_before_append = (await self._metadata.stat(self.inode)).size
            self.buffer = WriteBuffer(self._contents.blocks, append=True)
        return self.buffer, self.buffer.size

    async def _commit_pending(self, attributes: Attributes, save: OpenSave) -> None:
        buffer = self._visible_buffer()
        if buffer is None:
            # Attributes of a file that is gone are nobody's loss.
            with suppress(ChangedError):
                op = Update(inode=self.inode, **asdict(attributes))
                await self._committer.commit([op], save, inode=self.inode, now=self._changed_at)
            return
        request = FlushRequest(
            self.inode, self.place, buffer, attributes, self._changed_at, save, self._previous, self._spares
        )
        parts = self._parts or (None if buffer.append else CommittedParts(self.inode, save))
        result = await self._flusher.flush(request, self._seen)
        if parts:
            self._parts = parts
            parts.add(save.last_commit, result.previous.target if result.previous else None)
        self._previous, self._seen = result.previous, result.seen or (0, 0)

    async def _keep(self, error: CairnError, *, has_more: bool = False) -> CairnError:
        """`has_more` says that there are bytes to keep beside the buffer's."""
        if self._kept and self._kept.changed_at == self._changed_at:
            return self._kept.refusal
        self._take_back_kept()
        buffer = self.buffer if has_more else self._visible_buffer()
        if buffer and (buffer.extents or has_more):
            if has_more:
                error = CairnError(error.errno, f"{error.message} {_MAY_STOP_SHORT}", error.path)
            stored = self._metadata.cached_stat(self.inode)
            if (folder := self._metadata.cached_path(self.place.folder)) is not None:
                self._refusals.folder_paths[self.place.folder] = folder
            return await self._refusals.keep(self.place, buffer, stored, error)
        if error.errno == errno.ENOENT:
            return CairnError(errno.ESTALE, "The file has left your view.")
        return CairnError(error.errno, error.message, error.path)

    def _take_back_kept(self) -> None:
        if self._kept:
            self._refusals.take_back(self.place, self._kept.refusal)
        self._kept = None

    async def _refuse(self, cause: CairnError, *, has_more: bool = False) -> CairnError:
        """Ends the save: its content is kept as refused, and the file is left as it was before."""
        error, self._kept = await self._keep(cause, has_more=has_more), None
        self._refusals.note(error)
        left = await self._roll_back(cause)
        self._incomplete.note_failure(self.place, self.inode, left, self._idle_seconds)
        self._guard_old_content(left)
        self._state, self._pending = WriteState.COMMITTED, None
        self.end_save()
        self._show_stored()
        self.refusal = RefusedWrites(cause, error, error.file if isinstance(error, KeptError) else None)
        return error

    async def _roll_back(self, cause: CairnError) -> Remains:
        save, metadata = self._save, self._metadata
        is_whole = self._is_rewrite or (self.buffer is not None and self.buffer.is_whole)
        is_empty = (stored := metadata.cached_stat(self.inode)) is None or not stored.size
        if isinstance(cause, BrokenRuleError | UnfinishedError) and save and save.made and is_empty:
            is_back = await self._rollback.unmake(self.place, self.inode, save)
            return Remains.OLD_CONTENT if is_back else Remains.NOTHING
        if self._parts and not await self._rollback.roll_back(self._parts, self.place, cause):
            return Remains.PART
        if self._parts and self._parts.has_removed_file:
            return Remains.NOTHING
        if not is_whole:
            return Remains.EARLIER_WRITES
        stored = metadata.cached_stat(self.inode)
        has_content = stored.size if stored else self._had_content
        return Remains.OLD_CONTENT if has_content else Remains.PART

    def _guard_old_content(self, left: Remains) -> None:
        """What is quiet is left to git and SQLite, which count on removing their locks and journals."""
        save, metadata = self._save, self._metadata
        place: tuple[int, bytes] | None = None
        if save is None or is_scratch(self.place.name):
            return
        if left is Remains.OLD_CONTENT:
            stored = metadata.cached_stat(self.inode)
            place = None if stored and stored.quiet else self.place
        elif save.backed_up:
            place = metadata.cached_place(save.backed_up.inode)
        if place:
            self._refusals.cleanups.add(DirEntry(*place), save.pid)
