"""An object as a file, and the two ways of having it open."""

import errno
import os
import time
from contextlib import aclosing

import trio
from msgspec.structs import replace

from backends import CairnError
from backends.buckets.model import Object
from backends.postgres.arguments import LockRequest
from backends.postgres.replies import Stat
from vfs.core.access.globs import Level
from vfs.core.nodes import Caller, Handle, is_writing
from vfs.core.tasks import Mutex
from vfs.formats.paths import display_path
from vfs.sources.buckets.objects import MAX_FETCH_SIZE, Objects
from vfs.sources.buckets.stale_saves import MAX_HASHED
from vfs.sources.buckets.write_buffer import ObjectBuffer, buffer_at, is_unsaved
from vfs.sources.common.handles import SourceHandle
from vfs.sources.common.nodes import SourceFile

_SMALLEST_FETCH = 256 << 10
_LISTED_SECONDS = 1.0
_PEEK_TRIES = 20


class BucketFile(SourceFile):
    """An object as a file. Without `found`, it exists only as a write buffer."""

    def __init__(self, objects: Objects, key: str, found: Object | None, *, listed: bool = False) -> None:
        super().__init__(objects.site, objects.path_of(key))
        self._objects, self._key, self._found = objects, key, found
        self._seen_ns = time.time_ns()
        # So that the stat which follows a listing sends no request. An open always asks.
        self.steady_seconds = _LISTED_SECONDS if listed else 0.0

    async def stat(self) -> Stat:
        found = self._objects.known.get(self._key, self._found)
        size, mtime = (found.size, found.modified_ns) if found else (0, self._seen_ns)
        if self.site.settings.kind == "bucket":
            # S3's HEAD knows no finer, and editors take a time that differs from a listing's for a change.
            mtime -= mtime % 10**9
        if (buffer := buffer_at(self._objects, self._key)) and buffer.is_unsaved:
            size = buffer.size
        return replace(await super().stat(), size=size, atime=mtime, mtime=mtime, ctime=mtime)

    async def prepare_open(self, flags: int) -> None:
        objects, shown_as = self._objects, self._found
        await objects.refresh()
        if not objects.level(self._key):
            raise CairnError(errno.ENOENT, f"There is no {display_path(self.path)}.")
        if is_writing(flags):
            await objects.require(self._key, needed_to_open(flags), to_replace=not flags & os.O_APPEND)
        if is_unsaved(objects, self._key):
            return
        self._found = await objects.head(self._key)
        was_cached, self.steady_seconds = self.steady_seconds, 0.0
        # The kernel answers ESTALE by looking the name up again, which also corrects the size it has cached.
        if self._found is None or (was_cached and shown_as and shown_as.etag != self._found.etag):
            raise CairnError(errno.ESTALE, f"{display_path(self.path)} has changed. Open it again.")

    async def open(self, flags: int, caller: Caller) -> Handle:
        if is_writing(flags) or is_unsaved(self._objects, self._key) or self._found is None:
            return await open_buffer(self._objects, self._key, self._found, flags, caller)
        self.site.note_read(self.path, caller)
        return _Reading(self._objects, self._found, caller)

    async def peek(self) -> bytes | None:
        await self.prepare_open(os.O_RDONLY)
        if (found := self._found) is None:
            return None
        return b"".join([chunk async for chunk in self._objects.chunks(found, 0, found.size)])

    async def peek_part(self, start: int, stop: int) -> bytes:
        tries = _PEEK_TRIES
        while (found := await self._objects.head(self._key)) and start < found.size:
            try:
                return await self._objects.fetch(found, start, min(stop, found.size))
            except CairnError as error:
                # Another agent's append has replaced it since the first request.
                if error.errno != errno.ESTALE or not (tries := tries - 1):
                    raise
        return b""

    async def truncate(self, size: int, caller: Caller, handle: Handle | None) -> None:
        if isinstance(handle, _Writing):
            await handle.buffer.truncate(size)
            return
        await self.prepare_open(os.O_WRONLY)
        async with aclosing(
            await open_buffer(self._objects, self._key, self._found, os.O_WRONLY, caller)
        ) as own:
            await own.buffer.truncate(size)
            await own.sync()


def needed_to_open(flags: int) -> Level:
    """An existing object, for writing."""
    return Level.APPEND if flags & os.O_APPEND and not flags & os.O_TRUNC else Level.WRITE


async def open_buffer(
    objects: Objects, key: str, found: Object | None, flags: int, caller: Caller, *, makes: bool = False
) -> "_Writing":
    reads = flags & os.O_ACCMODE != os.O_WRONLY and not flags & os.O_TRUNC
    process = await objects.site.bases.process_of(caller)
    shared = buffer_at(objects, key)
    if reads:
        objects.site.note_read(objects.path_of(key), caller)
    buffer = shared or ObjectBuffer(objects, key, found, caller)
    if makes or is_writing(flags):
        buffer.saver = process
    handle = _Writing(objects, buffer, flags, caller, makes=makes)
    try:
        if shared:
            await buffer.catch_up()
        if flags & os.O_TRUNC:
            await buffer.truncate(0)
        elif buffer.found is None:
            buffer.begin()
    except BaseException:
        with trio.CancelScope(shield=True):
            await buffer.release()
        raise
    return handle


class _Reading(SourceHandle):
    """Every byte is of one version. The longer it is read in order, the further ahead it fetches."""

    def __init__(self, objects: Objects, found: Object, caller: Caller) -> None:
        super().__init__(objects.site, objects.path_of(found.key), caller)
        self._objects, self._found = objects, found
        self._start, self._held = 0, b""
        self._is_read = False
        self._mutex = Mutex()

    async def read(self, offset: int, size: int) -> memoryview:
        async with self._mutex:
            if not self._is_read:
                found, content = self._found, None
                if found.size <= MAX_HASHED:
                    content = self._held = await self._objects.fetch(found, 0, found.size)
                await self._objects.saves.note_read(found, self.caller, content)
                self._is_read = True
            stop, end = min(offset + size, self._found.size), self._start + len(self._held)
            if offset >= stop:
                return memoryview(b"")
            if offset < self._start or stop > end:
                follows = self._start <= offset <= end
                ahead = min(4 * len(self._held), MAX_FETCH_SIZE) if follows else 0
                until = min(max(stop, offset + max(ahead, _SMALLEST_FETCH)), self._found.size)
                self._start, self._held = offset, await self._objects.fetch(self._found, offset, until)
            return memoryview(self._held)[offset - self._start : stop - self._start]

    def note_seen(self) -> None:
        self.site.source_log.versions.note_seen(self.site.id, self.path, self._found.etag)

    async def lock(self, request: LockRequest, give_up: trio.Event | None) -> None:
        """Taking a lock shows what was written under it before."""
        await super().lock(request, give_up)
        async with self._mutex:
            found = await self._objects.head(self._found.key)
            if found and found.etag != self._found.etag:
                self._found, self._start, self._held = found, 0, b""
                self._is_read = False


class _Writing(SourceHandle):
    def __init__(
        self, objects: Objects, buffer: ObjectBuffer, flags: int, caller: Caller, *, makes: bool
    ) -> None:
        super().__init__(buffer.site, buffer.path, caller)
        self._objects, self.buffer = objects, buffer
        # The version that was last read through it.
        self._read: Object | None = None
        buffer.users += 1
        self._appends, self._makes = bool(flags & os.O_APPEND), makes
        self._reads = flags & os.O_ACCMODE != os.O_WRONLY
        self._writes = makes or is_writing(flags)
        if self._writes:
            buffer.caller = caller
            self.site.descriptors.add(self)

    async def read(self, offset: int, size: int) -> bytes:
        # Not what a process reads back of its own writes, or the namespace copies for an editor's backup.
        found = self.buffer.found
        if self._reads and found and found != self._read and not self.buffer.is_unsaved:
            self._read = found
            await self._objects.saves.note_read(found, self.caller, await self.buffer.read(0, MAX_HASHED + 1))
        return await self.buffer.read(offset, size)

    async def write(self, offset: int, data: bytes) -> None:
        await (self.buffer.append(data) if self._appends else self.buffer.write(offset, data))

    async def sync(self) -> None:
        await self.buffer.sync()

    async def flush(self, lock_owner: int = 0) -> None:
        """Saves when the process that opened it has closed it. A bare truncation waits for the last close."""
        is_due = self._writes and self.buffer.is_unsaved and (self.buffer.is_written or self._makes)
        try:
            if is_due and not self.is_still_open():
                await self.buffer.sync()
        finally:
            await super().flush(lock_owner)

    async def lock(self, request: LockRequest, give_up: trio.Event | None) -> None:
        await super().lock(request, give_up)
        await self.buffer.catch_up()

    async def unlock(self, request: LockRequest) -> None:
        try:
            if self._writes and self.buffer.is_written:
                await self.buffer.sync()
        finally:
            await super().unlock(request)

    async def aclose(self) -> None:
        try:
            await self.buffer.release()
        finally:
            await super().aclose()
