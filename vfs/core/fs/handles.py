"""Handles on stored files, and the table of files that have any."""

import errno
import itertools
import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal

import trio
from msgspec.structs import replace

from backends import CairnError, UnfinishedError
from backends.postgres.arguments import LockRequest
from backends.postgres.replies import Holder, Stat
from vfs.core.commit.committer import Committer
from vfs.core.commit.save_groups import DirEntry
from vfs.core.commit.validation import Validator
from vfs.core.content.blocks import BLOCK_SIZE
from vfs.core.content.reader import INLINE_LIMIT
from vfs.core.fs.open_file import OpenFile
from vfs.core.fs.write_checks import QuotaCheck, WriteChecks
from vfs.core.hooks import Hooks
from vfs.core.local.rejected import Refusals
from vfs.core.nodes import Caller, Handle, Observer, is_writing
from vfs.core.processes import Process, Processes, may_still_write, process_of
from vfs.core.session.audit_buffer import AuditBuffer
from vfs.core.session.locks import Locks
from vfs.core.session.metadata_cache import MetadataCache
from vfs.core.session.read_effects import when_read
from vfs.core.write.failed_writes import RefusedWrites
from vfs.core.write.merge_bases import MAX_COUNTER, MergeBases
from vfs.formats.paths import display_path

# What all write buffers together may hold in memory, short of the inline limit each.
_BUFFER_MEMORY = 64 << 20
# The kernel cuts a longer write into pieces of about this size.
_WRITE_PIECE = (1 << 20) - 4096
# A reader that has read this much in a row is expected to go on.
_STREAK = 256 << 10
# An appender's writes within this long of a refused one are the rest of that text, unless it closes first.
_REFUSED_TEXT_SECONDS = 1.0

_numbers = itertools.count()


class FileHandle(Handle):
    """One `open` of a stored file, with what belongs to that descriptor alone."""

    def __init__(
        self,
        files: "OpenFiles",
        locks: Locks,
        bases: MergeBases,
        file: OpenFile,
        flags: int,
        pid: int,
        process: Process,
    ) -> None:
        self._files, self._locks, self._bases = files, locks, bases
        self.file = file
        self._number = next(_numbers)
        self.pid = self._closer = pid
        self.writes = self.flushes = is_writing(flags)
        # The kernel's idea of the end of the file is not to be trusted, so an append must not be cached.
        self.appends = self.direct = self.writes and bool(flags & os.O_APPEND)
        self._rewrites = bool(flags & os.O_TRUNC)
        self.mid_write = False
        self._reads = flags & os.O_ACCMODE != os.O_WRONLY
        # Set while the next read is to be noted as a merge base for that path.
        self._unread: DirEntry | None = None
        self._process = process
        self._begun_with: Stat | None = None
        self._known_refusal = file.recovery.refusal
        # Set from the refusal of an append until the next one is let through.
        self._refused_text_ends: float | None = None
        # "refused" while every write has failed. Then close has no loss to report.
        self._outcome: Literal["accepted", "refused"] | None = None
        self._checks: WriteChecks | None = None
        self._quota: QuotaCheck | None = None
        self._streak = range(0)
        self._ahead_of = -1

    def begin(self, stat: Stat, place: DirEntry) -> None:
        """A program may open a file and read nothing, so an unknown version counts only once it is read.

        With no content version the kernel drops its pages, and that read is sure to come here.
        """
        if self._reads and stat.size and self._bases.is_unknown(place, stat, to_writer=self.writes):
            self._unread = place
            return
        self.content_version, self._begun_with = stat.content_version, stat
        if self._reads:
            self._note_read(place, stat)

    def check_writes(self, metadata: MetadataCache, validator: Validator, size: int) -> None:
        """Holds its writes to the rules and the quota. `size` is the file's once it has been opened."""
        if constraints := validator.write_constraints.get((metadata.calls.tree, self.file.inode)):
            self._checks = WriteChecks(metadata, validator.rules(), self.file, size, constraints)
        if room := validator.quota_rooms.get((metadata.calls.tree, self.file.inode)):
            self._quota = QuotaCheck(metadata, self.file, room)
        if constraints or room:
            # The page cache cuts a write where a page ends, and never sends the rest of one that has failed.
            self.direct = self.direct or not (size or self._reads)

    def cached_bytes(self) -> bytes | None:
        return self.file.cached_bytes(self._begun_with) if self._begun_with and not self.writes else None

    async def read(self, offset: int, size: int) -> bytes | bytearray | memoryview:
        if (place := self._unread) and not self.file.is_dirty:
            self._unread = None
            self._note_read(place, await self.file.stat())
        self._read_ahead(offset, size)
        return await self.file.read(offset, size)

    async def write(self, offset: int, data: bytes) -> None:
        async with self.file.lock:
            start, data = None if self.appends else offset, self._resumed(data)
            if refusal := self._refusal():
                refusal.keep(start, data)
                raise refusal.error()
            self.file.recovery.note_writer(self._number)
            self.mid_write = self.appends and len(data) >= _WRITE_PIECE
            limit = self._files.buffer_allowance()
            try:
                await self.file.write(start, data, self.pid, spill_above=limit, check=self._check)
            except CairnError:
                if self.file.recovery.refusal is not self._known_refusal:
                    self._outcome = self._outcome or "refused"
                    if self.appends and not self._rewrites:
                        self._refused_text_ends = trio.current_time() + _REFUSED_TEXT_SECONDS
                raise
            self._outcome = "accepted"
            if self.direct and not self.appends and self._files.has_cached_handle(self.file.inode):
                self.file.snapshot.drop_cached_pages()

    async def truncate(self, size: int) -> None:
        async with self.file.lock:
            self._report_refusal()
            self.file.recovery.note_writer(self._number)
            if self._checks:
                self._checks.end_run()
            await self.file.truncate(size, self.pid)

    def note_closer(self, pid: int) -> None:
        self._closer = pid

    async def flush(self, lock_owner: int = 0) -> None:
        """Closing any descriptor frees its process's range locks."""
        request = LockRequest(self.file.inode, "range", lock_owner)
        if self._locks.holds(request):
            await self.unlock(request)
        elif self._outcome == "refused":
            if self._refused_text_ends is not None:
                self._refused_text_ends, self._known_refusal = None, self.file.recovery.refusal
        elif self.writes:
            async with self.file.lock:
                try:
                    await self._commit(self.file.commit if self._ends_truncate() else self.file.flush)
                except UnfinishedError as error:
                    # In `{ cat head; cat rest; } > file`, the first cat has done nothing wrong.
                    if process_of(self._closer) == process_of(self.pid):
                        raise await self.file.recovery.keep_early(self.file.unsaved, error) from error

    async def sync(self) -> None:
        async with self.file.lock:
            await self._commit(self.file.commit)
            self.file.recovery.note_synced()

    async def aclose(self) -> None:
        await self._files.close(self)

    async def lock(self, request: LockRequest, give_up: trio.Event | None) -> None:
        async with self.file.lock:
            await self._commit(self.file.flush)
            self.file.end_whole_save()
        await self._locks.acquire(self._own(request), self, self.pid, give_up)
        self._files.drop_snapshots()
        # What is read under the lock is what a save under it is made from.
        self._unread = self.file.place if self._reads else None

    async def unlock(self, request: LockRequest) -> None:
        async with self.file.lock:
            try:
                await self._commit(self.file.commit)
                self.file.end_whole_save()
            finally:
                await self._locks.release(self._own(request))

    async def test_lock(self, request: LockRequest) -> Holder | None:
        return await self._locks.test(self._own(request))

    def _ends_truncate(self) -> bool:
        """Whether no write can follow, as in `: > f`. If that is not known, the release commits."""
        return (
            self.file.is_only_emptied
            and self._closer == self.pid
            and bool(self.kernel_inode)
            and not self._files.has_other_writer(self)
            and not may_still_write(self.pid, self.kernel_inode)
        )

    async def _check(self, offset: int | None, data: bytes) -> None:
        for one in (self._checks, self._quota):
            if one:
                await one.check(offset, data)

    def _note_read(self, place: DirEntry, stat: Stat) -> None:
        under_lock = stat.size <= MAX_COUNTER and self._locks.covers(self.pid, stat.inode)
        self._bases.note_open(place, stat, self._process, is_counter=under_lock)

    def _own(self, request: LockRequest) -> LockRequest:
        """Under `.vfs`, a front end knows the file by another number."""
        return replace(request, inode=self.file.inode)

    async def _commit(self, how: Callable[[], Awaitable[None]]) -> None:
        self._refused_text_ends = None
        if self.writes:
            self.file.recovery.note_writer(self._number)
        try:
            await how()
        except CairnError:
            self._report_refusal()
            raise
        self._report_refusal()

    def _report_refusal(self) -> None:
        if refusal := self._refusal():
            raise refusal.error()

    def _refusal(self) -> RefusedWrites | None:
        """A writer whose earlier bytes were refused must not add the rest. An appender is told once, or for
        as long as it is writing the refused text."""
        refusal = self.file.recovery.refusal
        if not self.writes or refusal is self._known_refusal:
            return None
        if self.appends and not self._rewrites and self._refused_text_ends is None:
            self._known_refusal = refusal
        return refusal

    def _resumed(self, data: bytes) -> bytes:
        """Lets an appender go on once its refused text is over, and returns what is new in its write."""
        ends, refusal = self._refused_text_ends, self.file.recovery.refusal
        if ends is None or refusal is None or trio.current_time() < ends:
            return data
        self._refused_text_ends, self._known_refusal = None, refusal
        return refusal.without_retry(data)

    def _read_ahead(self, offset: int, size: int) -> None:
        # The kernel's own read-ahead sends requests a little out of order.
        in_a_row = abs(offset - self._streak.stop) <= BLOCK_SIZE // 4
        self._streak = range(self._streak.start if in_a_row else offset, offset + size)
        zone = offset // BLOCK_SIZE
        if len(self._streak) >= _STREAK and zone != self._ahead_of:
            self._ahead_of = zone
            self.file.read_ahead((zone + 1) * BLOCK_SIZE)


@dataclass(eq=False, repr=False)
class OpenFiles:
    """The table of one tree's open files and their handles. It passes invalidations on to them."""

    _metadata: MetadataCache
    _committer: Committer
    _locks: Locks
    _bases: MergeBases
    _processes: Processes
    _refusals: Refusals
    _audit: AuditBuffer
    _hooks: Hooks
    _observers: list[Observer]
    _new_file: Callable[[Stat, DirEntry], OpenFile]

    def __post_init__(self) -> None:
        self._files: dict[int, OpenFile] = {}
        self._handles: dict[int, list[FileHandle]] = {}
        # The documents that the branch is known to have on record as read.
        self._read_in_branch: set[int] = set()

    def get(self, inode: int) -> OpenFile | None:
        return self._files.get(inode)

    def in_use(self) -> list[tuple[int, int]]:
        return [(inode, file.oldest_version) for inode, file in self._files.items()]

    def mid_save(self) -> list[int]:
        return [inode for inode, file in self._files.items() if file.is_mid_save]

    async def report_read(self, stat: Stat, place: DirEntry) -> None:
        """A transaction is held to what was read in its branch, so there a read must be on record first."""
        tree = self._metadata.calls.tree
        self._audit.read(tree, *place, stat.document)
        self._audit.read_set.note_version(stat)
        self._committer.recent_reads[stat.inode] = stat.version
        if hook := self._hooks.on_read.get(place.name):
            await hook(self._metadata.calls, stat)
        if tree.branch and stat.document not in self._read_in_branch:
            await self._audit.flush()
            self._read_in_branch.add(stat.document)

    def report_path_read(self, path: bytes) -> None:
        """For what is read by its path alone, such as a generated file."""
        tree = self._metadata.calls.tree
        # Even a size tells of what it measures, so a step's result is withheld for a stat as for a read.
        self._audit.read_set.note_path(tree, path)
        when_read(partial(self._audit.read, tree, None, path))
        when_read(partial(self._committer.recent_reads.update, {path: self._metadata.cursor.commit}))

    def is_written_by(self, inode: int, pid: int) -> bool:
        return any(handle.writes and handle.pid == pid for handle in self._handles.get(inode, ()))

    def has_other_writer(self, handle: FileHandle) -> bool:
        return any(other.writes and other is not handle for other in self._handles[handle.file.inode])

    def has_cached_handle(self, inode: int) -> bool:
        return not all(handle.direct for handle in self._handles[inode])

    @contextmanager
    def unlinking(self, stat: Stat | None) -> Iterator[None]:
        """Marked beforehand, since a commit of the file that is already on its way may meet the removal."""
        file = self._files.get(stat.inode) if stat else None
        if file:
            file.unlinked_here = True
        try:
            yield
        except CairnError:
            if file:
                file.unlinked_here = False
            raise

    def buffer_allowance(self) -> int:
        return max(INLINE_LIMIT, min(BLOCK_SIZE - 1, _BUFFER_MEMORY // len(self._files)))

    async def open(self, stat: Stat, place: DirEntry, flags: int, caller: Caller) -> FileHandle:
        pid = caller.pid
        self._refusals.cleanups.note_open(place, pid)
        file = self._files[stat.inode] = self._files.get(stat.inode) or self._new_file(stat, place)
        handle = FileHandle(self, self._locks, self._bases, file, flags, pid, self._processes.known(pid))
        self._handles.setdefault(stat.inode, []).append(handle)
        if handle.writes:
            file.admit_writer(caller, stat)
            handle.check_writes(
                self._metadata, self._committer.validator, 0 if flags & os.O_TRUNC else stat.size
            )
        try:
            if place.name.endswith(b"-shm"):
                await self._claim_shared_memory(file, pid)
            if flags & os.O_TRUNC:
                async with file.lock:
                    await file.truncate_on_open(pid)
        except CairnError:
            await self.close(handle)
            raise
        if not file.is_dirty:
            handle.begin(file.snapshot.apply(stat), place)
            if not handle.writes:
                file.snapshot.set(stat)
        return handle

    async def close(self, handle: FileHandle) -> None:
        file, handles = handle.file, self._handles[handle.file.inode]
        async with file.lock:
            locks = self._locks.taken_through(handle)
            last_writer = handle.writes and not self.has_other_writer(handle)
            if last_writer or locks:
                await self._unattended(file.commit(last=last_writer))
            elif handle.writes:
                await self._unattended(file.flush())
            if last_writer:
                file.end_save()
            if len(handles) == 1:
                locks += self._locks.taken_through(file)
            for request in locks:
                with suppress(CairnError):
                    await self._locks.release(request)
            handles.remove(handle)
            if all(other.writes for other in handles):
                file.snapshot.drop()
            if not handles:
                del self._files[file.inode], self._handles[file.inode]

    async def commit_all(self) -> None:
        for file in list(self._files.values()):
            async with file.lock:
                await self._unattended(file.commit(last=True))

    async def commit_appends(self) -> None:
        for inode, file in list(self._files.items()):
            handles = self._handles.get(inode, [])
            if any(handle.mid_write for handle in handles):
                for handle in handles:
                    handle.mid_write = False
            elif file.buffer and file.buffer.extents and file.is_dirty and any(h.appends for h in handles):
                async with file.lock:
                    await self._unattended(file.commit())

    def drop_snapshots(self) -> None:
        for file in self._files.values():
            file.snapshot.drop()

    def entry_changed(self, folder: int, name: bytes, inode: int | None) -> None:
        for observer in self._observers:
            observer.entry_changed(folder, name, inode)

    def stat_changed(self, inode: int, stat: Stat | None) -> None:
        for observer in self._observers:
            observer.attributes_changed(inode)
        # Removing a file changes none of its bytes.
        if (file := self._files.get(inode)) and (stat is None or stat.nlink):
            file.stored_changed(stat)

    def everything_changed(self) -> None:
        self._read_in_branch.clear()
        for observer in self._observers:
            observer.everything_changed()
        for file in self._files.values():
            file.stored_changed(None)

    async def _unattended(self, commit: Awaitable[None]) -> None:
        """Nobody is there to be told of a failure, but refused content is kept."""
        try:
            await commit
        except UnfinishedError:
            pass
        except CairnError as error:
            self._refusals.note(error)

    async def _claim_shared_memory(self, file: OpenFile, pid: int) -> None:
        request = LockRequest(file.inode, "open", 0, pid)
        async with file.lock:
            try:
                if not self._locks.holds(request):
                    await self._locks.acquire(request, file, pid, None)
            except CairnError as error:
                if error.errno != errno.EAGAIN:
                    raise
                raise CairnError(
                    errno.EBUSY,
                    f"{display_path(file.place.name)} is open on another mount, and SQLite's WAL mode "
                    "works on only "
                    "one at a time. Wait, or use PRAGMA journal_mode=DELETE.",
                ) from error
