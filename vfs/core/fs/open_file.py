"""A stored file while it is open on this mount. All its handles share one write buffer."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from enum import Enum, auto
from stat import S_ISGID, S_ISUID, S_IXGRP

import trio
from msgspec.structs import asdict, replace

from backends import CairnError, UnfinishedError
from backends.postgres.arguments import Attributes
from backends.postgres.replies import Stat
from vfs.core.commit.save_groups import DirEntry, OpenSave, SaveGroups
from vfs.core.content.reader import ContentReader
from vfs.core.content.write_buffer import WriteBuffer, check_size
from vfs.core.fs.read_snapshot import ReadSnapshot
from vfs.core.nodes import Caller
from vfs.core.session.metadata_cache import MetadataCache
from vfs.core.tasks import Mutex
from vfs.core.write.failed_writes import Recovery, Unsaved
from vfs.core.write.flush import Flusher, FlushRequest, PreviousFlush
from vfs.formats.merge import MERGE_LIMIT

# Takes a write's offset and bytes, and raises if it must be refused.
WriteCheck = Callable[[int | None, bytes], Awaitable[None]]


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


class OpenFile:
    """A stored file that is open on this mount, with the one write buffer that all its handles share.

    `snapshot` has what its readers see, and `recovery` ends a save that is refused.
    A method that changes the buffer or the state needs `lock` to be held.
    """

    def __init__(
        self,
        metadata: MetadataCache,
        contents: ContentReader,
        groups: SaveGroups,
        flusher: Flusher,
        snapshot: ReadSnapshot,
        recovery: Recovery,
        place: DirEntry,
    ) -> None:
        self._metadata, self._contents, self._groups, self._flusher = metadata, contents, groups, flusher
        self.snapshot, self.recovery = snapshot, recovery
        self.inode, self.place = recovery.inode, place
        self.lock = Mutex()
        self._state = WriteState.IDLE
        # Once this mount has removed the file, its buffer is all that is left and is never committed.
        self.unlinked_here = False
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

    @property
    def is_dirty(self) -> bool:
        return self._state in _UNCOMMITTED

    @property
    def is_only_emptied(self) -> bool:
        return self._state is WriteState.TRUNCATED and self.recovery.is_rewrite

    @property
    def is_saving(self) -> bool:
        return self.is_dirty or (self._save is not None and self._save.made is not None)

    @property
    def is_mid_save(self) -> bool:
        """Whether more commits may join the last one."""
        return self._state is not WriteState.IDLE

    @property
    def unsaved(self) -> Unsaved:
        return Unsaved(self.place, self._save, self.buffer, self._changed_at)

    @property
    def oldest_version(self) -> int:
        """gc must keep this one and all later ones."""
        stat = self._metadata.cached_stat(self.inode)
        if stat is None or self.recovery.parts or (self.buffer and not self.buffer.append):
            return self.recovery.opened.version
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
        save = self._save
        return save is not None and await self._flusher.may_merge(
            self.inode, self.place, save, self._previous
        )

    def admit_writer(self, caller: Caller, stat: Stat) -> None:
        """As on Linux: root's writes keep the set-id bits, and the group's keep one that grants nothing."""
        if caller.uid != 0:
            self._spares &= S_ISGID if caller.gid == stat.gid and not stat.mode & S_IXGRP else 0

    def begin_new(self, save: OpenSave, previous: PreviousFlush | None) -> None:
        """For a file just made. With `previous`, what is written to it is a whole-file save."""
        self._save, self._previous = save, previous
        if self._state is WriteState.IDLE:
            self._state = WriteState.COMMITTED
        self.recovery.note_made(self.place, save, is_whole=previous is not None)
        if previous:
            self.buffer = WriteBuffer(self._contents.blocks)
            self.buffer.truncate(0)
            self.buffer.dirty_from = None

    async def truncate_on_open(self, pid: int) -> None:
        was_empty = not (await self.stat()).size
        if not self.is_dirty:
            self.end_save()
        await self.truncate(0, pid)
        self._state = WriteState.TRUNCATED
        self.recovery.begin(is_rewrite=not was_empty)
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
        recovery, earlier_refusal = self.recovery, self.recovery.refusal
        try:
            buffer, start = await self._buffer_for(offset)
            is_first = self._state is WriteState.TRUNCATED and self._previous is None
            await self._touch(pid)
            new = self._save if is_first and not self.unlinked_here else None
            await self._flusher.require_acceptable(self.inode, self.place, pid, new)
            if not self.unlinked_here:
                await check(offset, data)
            buffer.require_no_failed_upload()
            buffer.write(start, data)
        except CairnError as error:
            if await self._is_orphan():
                raise
            if recovery.refusal is earlier_refusal:
                await self._refuse(error, has_more=True)
            assert recovery.refusal
            recovery.refusal.keep(offset, data)
            raise recovery.refusal.error() from error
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
        if last and (early := self.recovery.early_refusal(self._changed_at)):
            raise await self._refuse(UnfinishedError(early.errno, early.message))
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
        self._groups.remember(self.inode, self._save)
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

    def end_save(self) -> None:
        """What is written from now on is a new save, made of byte ranges."""
        if not self.is_dirty:
            self.end_whole_save()
            self._state, self._save = WriteState.IDLE, None

    def end_whole_save(self) -> None:
        """Like `end_save`, but what is written from now on still joins this save in the log."""
        if not self.is_dirty:
            self.buffer = self._previous = None
            self.recovery.begin()

    def stored_changed(self, stat: Stat | None) -> None:
        """`stat` is None if it is not known."""
        if self._state is not WriteState.COMMITTING:
            self.snapshot.stored_changed(stat)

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
            self._save = self._groups.for_writing(await self._metadata.stat(self.inode), pid)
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
            self._save.backed_up = None
            self.recovery.begin()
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
        if buffer := self._visible_buffer():
            request = FlushRequest(
                self.inode,
                self.place,
                buffer,
                attributes,
                self._changed_at,
                save,
                self._previous,
                self._spares,
            )
            seen, self._previous = await self._flusher.flush(request, self.snapshot.seen)
            self.snapshot.seen = seen or (0, 0)
        else:
            await self._flusher.flush_attributes(self.inode, attributes, save, self._changed_at)
        self.recovery.note_flushed(
            self.place, save, buffer, self._previous.target if self._previous else None
        )

    async def _refuse(self, cause: CairnError, *, has_more: bool = False) -> CairnError:
        """Ends the save: its content is kept as refused, and the file is left as it was before."""
        error = await self.recovery.end(self.unsaved, cause, has_more=has_more)
        self._state, self._pending = WriteState.COMMITTED, None
        self.end_save()
        self.snapshot.show_stored()
        return error
