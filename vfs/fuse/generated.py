"""Tables, queries and reports for the kernel, which keeps one size and one set of pages for each inode.

So each lookup of such a file gives an inode of its own, an `Alias`, as if the file had just been replaced.
The alias takes a snapshot when its size is first needed, and all that is read through it is of that snapshot.
Programs see only the file's own number, which `getattr` gives.
"""

import errno
import time
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import trio
from msgspec.structs import replace

from backends import CairnError
from backends.postgres.arguments import Attributes, LockRequest
from backends.postgres.replies import Holder, Stat
from vfs.core.fs.generated_files import Snapshot, TooLargeError
from vfs.core.lru import LruDict
from vfs.core.nodes import Caller, Handle, Node, is_writing, virtual_inode
from vfs.core.processes import process_of
from vfs.core.programs import compares_seconds, ignores_size, is_copier, lists_only_names
from vfs.core.tasks import Mutex
from vfs.fuse.libfuse import read_pid
from vfs.fuse.syscalls import Purpose, is_dying, program_of, purpose_of, read_length
from vfs.workspace import Workspace

# The size of a file that streams. sendfile stops at the size, or else at the first short read.
OVERSTATED = 1 << 40

# For how long a snapshot waits to be opened, and one that an archiver may have measured.
_KEPT_SECONDS, _ARCHIVER_SECONDS = 2.0, 20.0
_SLOW_SECONDS = 0.25
_REMEMBERED = 10_000
_COMPARED = 1 << 20


class _Measured(NamedTuple):
    """A thread's latest snapshot."""

    alias: "Alias"
    snapshot: Snapshot
    purpose: Purpose
    began: float
    ended: float
    # As they were when it began.
    view: int
    commit: int
    writes: int
    mark: str | None
    # For an open: the thread's lstat before it.
    listed: "_Measured | None"


class GeneratedFiles:
    """Takes the snapshots for one mount, and keeps each from a thread's `stat` to its `open`."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._measured: dict[int, _Measured] = {}
        # By process and file, the size that a stat last gave, until the process reads the file.
        self.sizes_told: LruDict[tuple[int, int], int] = LruDict(_REMEMBERED)
        # How many writes the mount has had, to any file.
        self.writes = 0

    async def take(self, file: Node, caller: Caller, *, is_compared: bool = False) -> Snapshot:
        def check() -> None:
            if is_dying(caller.pid):
                raise CairnError(errno.EINTR, "The program has been stopped.")

        is_synced = is_compared and compares_seconds(program_of(caller.pid))
        snapshots = self._workspace.snapshots
        return await snapshots.take(file, caller, check=check, is_compared=is_compared, is_synced=is_synced)

    async def before_open(self, caller: Caller) -> None:
        if compares_seconds(program_of(caller.pid)):
            await self._workspace.snapshots.hold_synced_second()

    async def measure(self, alias: "Alias", caller: Caller, purpose: Purpose) -> Snapshot:
        """For an alias that is not open."""
        workspace = self._workspace
        # Every thread of another container has the number 0.
        thread = caller.pid or -alias.inode
        last = self._last(alias.file, caller)
        if last and last.snapshot.effects.has_begun:
            last = None
        if earlier := self._measured.pop(thread, None):
            earlier.alias.drop_unless_open()
        if last and is_copier(program_of(caller.pid)):
            self._measured[thread] = last._replace(alias=alias)
            return last.snapshot
        began, before = trio.current_time(), (workspace.view_number, workspace.reader().commit, self.writes)
        mark = await alias.file.outside_mark() if purpose == Purpose.STAT else None
        snapshot = await self.take(alias.file, caller, is_compared=purpose in (Purpose.LSTAT, Purpose.OTHER))
        listed = None
        if purpose == Purpose.OPEN_TO_READ and last:
            # bsdtar and its like first open a file for its xattrs.
            listed = last if last.purpose == Purpose.LSTAT else last.listed
        self._measured[thread] = _Measured(
            alias, snapshot, purpose, began, trio.current_time(), *before, mark, listed
        )
        return snapshot

    async def listed(self, file: Node, caller: Caller) -> Snapshot | None:
        """That of the thread's lstat before its open, unless a mount has changed the file since."""
        listed = last.listed if (last := self._last(file, caller)) else None
        is_unread = listed and not listed.snapshot.effects.has_begun
        return listed.snapshot if listed and is_unread and await self._is_unwritten(listed) else None

    async def recent_stat(self, file: Node, caller: Caller) -> Stat | None:
        """DuckDB stats a file six times a query. A slow snapshot's stat serves until anything is written."""
        last = self._last(file, caller)
        if last is None or last.mark is None or last.ended - last.began < _SLOW_SECONDS:
            return None
        is_current = await self._is_unwritten(last) and await file.outside_mark() == last.mark
        return last.snapshot.stat if is_current else None

    def _last(self, file: Node, caller: Caller) -> _Measured | None:
        last = self._measured.get(caller.pid)
        is_same = last and (last.alias.file.inode, last.view) == (file.inode, self._workspace.view_number)
        return last if is_same else None

    async def _is_unwritten(self, last: _Measured) -> bool:
        """Whether no mount has changed the file since the snapshot began."""
        is_quiet = (last.writes, last.commit) == (self.writes, await self._workspace.head())
        return is_quiet or await last.alias.file.is_unwritten_since(last.commit)

    async def expire_forever(self) -> None:
        while True:
            await trio.sleep(_KEPT_SECONDS / 2)
            for thread, last in list(self._measured.items()):
                may_be_archived = last.purpose == Purpose.LSTAT or last.listed
                if trio.current_time() - last.ended > (
                    _ARCHIVER_SECONDS if may_be_archived else _KEPT_SECONDS
                ):
                    self._measured.pop(thread).alias.drop_unless_open()


class Alias(Node):
    is_generated = True

    def __init__(self, file: Node, files: GeneratedFiles) -> None:
        self.inode, self.file, self._files = virtual_inode(), file, files
        self.snapshot: Snapshot | None = None
        self._turn = Mutex()
        self._readers = self._writers = 0
        self._has_been_read = False
        # Whether the kernel has been given a snapshot's size, or else `OVERSTATED`.
        self._is_sized = self._is_streamed = False

    async def stat(self) -> Stat:
        if self.snapshot:
            return self.snapshot.stat
        stat = await self.file.stat()
        if self._writers or not self._is_streamed:
            return stat
        now = time.time_ns()
        return replace(stat, size=OVERSTATED, atime=now, mtime=now, ctime=now)

    async def stat_for(self, caller: Caller) -> Stat:
        """With the true size, unless the caller is known to have no use for it."""
        async with self._turn:
            if self._readers and self.snapshot is None:
                await self._measure_open(caller)
            elif not (self._readers or self._writers):
                purpose = await purpose_of(caller.pid)
                if purpose != Purpose.MODE and not lists_only_names(program_of(caller.pid)):
                    recent = (
                        await self._files.recent_stat(self.file, caller) if purpose == Purpose.STAT else None
                    )
                    stat = recent or await self._measure_closed(caller, purpose)
                    if purpose in (Purpose.STAT, Purpose.LSTAT):
                        self._files.sizes_told[process_of(caller.pid), self.file.inode] = stat.size
                    return stat
            return await self.stat()

    async def _measure_closed(self, caller: Caller, purpose: Purpose) -> Stat:
        snapshot = None
        if not ignores_size(program_of(caller.pid), is_open=False):
            with suppress(TooLargeError):
                snapshot = await self._files.measure(self, caller, purpose)
        self.snapshot, self._is_sized, self._is_streamed = snapshot, bool(snapshot), not snapshot
        return await self.stat()

    async def _measure_open(self, caller: Caller) -> None:
        """Given `OVERSTATED`, tar would pad the file with zeros and `wc -c` would print it."""
        if not self._is_sized and ignores_size(program_of(caller.pid), is_open=True):
            return
        if self._has_been_read:
            raise TooLargeError
        self.snapshot = await self._files.take(self.file, caller)

    async def prepare_open(self, flags: int) -> None:
        if is_writing(flags) or self.snapshot is None:
            await self.file.prepare_open(flags)

    async def open(self, flags: int, caller: Caller) -> Handle:
        if is_writing(flags):
            self.drop_unless_open()
            handle = await self.file.open(flags, caller)
            self._writers += 1
            return handle
        if self.snapshot is None and not (self._is_streamed or self._readers):
            # The kernel has a size that nothing stands behind. This makes it ask again.
            raise CairnError(errno.ESTALE, "The file changed while it was being opened. Open it again.")
        snapshot = self.snapshot
        if snapshot and not snapshot.stat.size:
            # The kernel sends no read for an empty file.
            await snapshot.read(0, 0)
        await self._files.before_open(caller)
        own = await self.file.open(flags, caller)
        self.snapshot, self._readers = snapshot, self._readers + 1
        told = self._files.sizes_told.get((process_of(caller.pid), self.file.inode))
        if snapshot and told is not None and told != snapshot.stat.size:
            listed = await self._files.listed(self.file, caller)
            if listed or told < snapshot.stat.size:
                return _ResizedReader(self, own, caller, told, listed)
        return _Reader(self, own, caller, is_cached=self._is_sized)

    async def read(self, stream: Handle, caller: Caller, offset: int, size: int) -> bytes | bytearray:
        """The kernel takes the first short answer for the end, so reads are whole, and answered in order."""
        async with self._turn:
            if self.snapshot is None and self._is_sized:
                self.snapshot = await self._files.take(self.file, caller)
            self.note_read(caller)
            if self.snapshot:
                return await self.snapshot.read(offset, size)
            data = bytearray()
            while len(data) < size and (part := await stream.read(offset + len(data), size - len(data))):
                data += part
            return data

    def note_read(self, caller: Caller) -> None:
        if not self._has_been_read:
            self._files.sizes_told.pop((process_of(caller.pid), self.file.inode), None)
        self._has_been_read = True

    def note_lock(self) -> None:
        """What is read under a lock must be fetched under it."""
        if not self._has_been_read:
            self.snapshot = None

    def note_closed(self, handle: Handle) -> None:
        if isinstance(handle, _Reader):
            self._readers -= 1
        else:
            self._writers -= 1
        self.drop_unless_open()

    def drop_unless_open(self) -> None:
        if not self._readers:
            self.snapshot, self._has_been_read = None, False

    async def set_attributes(self, attributes: Attributes, caller: Caller) -> None:
        await self.file.set_attributes(attributes, caller)

    async def truncate(self, size: int, caller: Caller, handle: Handle | None) -> None:
        await self.file.truncate(size, caller, handle)


class _Reader(Handle):
    """A snapshot is read through the kernel's pages, which mmap needs. Locks go to the file's own handle."""

    def __init__(self, alias: Alias, own: Handle, caller: Caller, *, is_cached: bool) -> None:
        self._alias, self._own, self._read = alias, own, partial(alias.read, own, caller)
        self.direct = not is_cached

    async def read(self, offset: int, size: int) -> bytes | bytearray:
        return await self._read(offset, size)

    async def flush(self, lock_owner: int = 0) -> None:
        await self._own.flush(lock_owner)

    async def lock(self, request: LockRequest, give_up: trio.Event | None) -> None:
        await self._own.lock(request, give_up)
        self._alias.note_lock()

    async def unlock(self, request: LockRequest) -> None:
        await self._own.unlock(request)

    async def test_lock(self, request: LockRequest) -> Holder | None:
        return await self._own.test_lock(request)

    async def aclose(self) -> None:
        await self._own.aclose()


class _ResizedReader(_Reader):
    """For a process that was told another size by a stat, and may read only that many bytes.

    Nothing says so beforehand, so its reads bypass the kernel's pages, and it fails once they show that it
    would be misled. After an lstat it is more likely an archiver, which is given the bytes that it measured.
    """

    def __init__(self, alias: Alias, own: Handle, caller: Caller, told: int, listed: Snapshot | None) -> None:
        super().__init__(alias, own, caller, is_cached=False)
        self._caller, self._told, self._listed = caller, told, listed
        self._reached, self._wants_all, self._may_buffer = 0, False, False

    async def read(self, offset: int, size: int) -> bytes | bytearray:
        whole = self._alias.snapshot.stat.size if self._alias.snapshot else OVERSTATED
        if not self._reached:
            length = await read_length(read_pid())
            # It has the size from fstat, and may ask for a byte more to find the end.
            self._wants_all, self._may_buffer = length in (whole, whole + 1), length is not None
            if self._wants_all or length is None:
                self._listed = None
        if self._listed and offset >= self._told:
            # It reads to the end, so it needs the new version, which must begin with what it has had.
            if not (self._alias.snapshot and await _begins_with(self._alias.snapshot, self._listed)):
                raise _resized()
            self._listed, self._wants_all = None, True
        if self._listed:
            self._reached = offset + size
            self._alias.note_read(self._caller)
            return await self._listed.read(offset, size)
        self._wants_all |= offset >= whole or offset + size == whole or whole <= self._told
        if offset + size == self._told and not self._wants_all:
            raise _resized()
        self._reached = max(self._reached, offset + size)
        return await super().read(offset, size)

    async def flush(self, lock_owner: int = 0) -> None:
        await super().flush(lock_owner)
        # A buffer has hidden where it stopped, and it has not looked for the end.
        if self._may_buffer and self._reached > self._told and not (self._listed or self._wants_all):
            raise _resized()

    async def lock(self, request: LockRequest, give_up: trio.Event | None) -> None:
        await super().lock(request, give_up)
        if not self._reached:
            self._listed = None


async def _begins_with(whole: Snapshot, start: Snapshot) -> bool:
    for offset in range(0, start.stat.size, _COMPARED):
        if not (await whole.read(offset, _COMPARED)).startswith(await start.read(offset, _COMPARED)):
            return False
    return True


def _resized() -> CairnError:
    return CairnError(errno.ESTALE, "The file's size changed between its stat and its open. Read it again.")
