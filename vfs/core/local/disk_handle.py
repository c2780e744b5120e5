"""An open file on this host's disk. Its locks are the disk's own, so they bind this host's other mounts."""

import errno
import fcntl
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager

import trio
from msgspec.structs import replace

from backends import CairnError
from backends.postgres.arguments import LAST_BYTE, LockRequest
from backends.postgres.replies import Holder, Stat
from vfs.core.nodes import Handle

_RANGE = struct.Struct("hhqqi4x")
_RETRY_SECONDS = 0.02


@contextmanager
def on_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CairnError(
            error.errno or errno.EIO, f"The mounting host's disk refused a file ({error.strerror})."
        ) from error


def stat_on_disk(inode: int, found: os.stat_result, *, links: int) -> Stat:
    stat = Stat(inode, found.st_mode, links, found.st_uid, found.st_gid, size=found.st_size)
    return replace(stat, atime=found.st_atime_ns, mtime=found.st_mtime_ns, ctime=found.st_ctime_ns)


def write_all(descriptor: int, offset: int, data: bytes | bytearray | memoryview) -> None:
    with on_disk():
        done = 0
        while done < len(data):
            done += os.pwrite(descriptor, memoryview(data)[done:], offset + done)


def _range(kind: int, request: LockRequest) -> bytes:
    length = 0 if request.last == LAST_BYTE else request.last - request.first + 1
    return _RANGE.pack(kind, os.SEEK_SET, request.first, length, 0)


class DiskHandle(Handle):
    """An open file at a local path."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor, self.is_open = descriptor, True
        stat = os.fstat(descriptor)
        self.content_version = stat.st_ctime_ns, stat.st_size
        # Each owner of ranges has the file open for itself.
        self._lockers: dict[int, int] = {}

    async def read(self, offset: int, size: int) -> bytes:
        with on_disk():
            return os.pread(self.descriptor, size, offset)

    async def write(self, offset: int, data: bytes) -> None:
        write_all(self.descriptor, offset, data)

    async def flush(self, lock_owner: int = 0) -> None:
        if lock_owner in self._lockers:
            os.close(self._lockers.pop(lock_owner))

    async def sync(self) -> None:
        with on_disk():
            await trio.to_thread.run_sync(os.fsync, self.descriptor)

    async def aclose(self) -> None:
        self.is_open = False
        for descriptor in (self.descriptor, *self._lockers.values()):
            os.close(descriptor)

    def _locker(self, owner: int) -> int:
        if owner not in self._lockers:
            access = fcntl.fcntl(self.descriptor, fcntl.F_GETFL) & os.O_ACCMODE
            self._lockers[owner] = os.open(f"/proc/self/fd/{self.descriptor}", access)
        return self._lockers[owner]

    def _set(self, request: LockRequest, whole: int, ranged: int) -> None:
        with on_disk():
            if request.kind == "flock":
                fcntl.flock(self.descriptor, whole | fcntl.LOCK_NB)
            else:
                fcntl.fcntl(self._locker(request.owner), fcntl.F_OFD_SETLK, _range(ranged, request))

    async def lock(self, request: LockRequest, give_up: trio.Event | None) -> None:
        kinds = (fcntl.LOCK_EX, fcntl.F_WRLCK) if request.exclusive else (fcntl.LOCK_SH, fcntl.F_RDLCK)
        while True:
            try:
                self._set(request, *kinds)
                return
            except CairnError as error:
                if error.errno != errno.EAGAIN or give_up is None:
                    raise
            await trio.sleep(_RETRY_SECONDS)
            if give_up.is_set() or not self.is_open:
                raise CairnError(errno.EINTR, "The wait for a lock was interrupted.")

    async def unlock(self, request: LockRequest) -> None:
        if self.is_open:
            self._set(request, fcntl.LOCK_UN, fcntl.F_UNLCK)

    async def test_lock(self, request: LockRequest) -> Holder | None:
        wanted = _range(fcntl.F_WRLCK if request.exclusive else fcntl.F_RDLCK, request)
        with on_disk():
            kind, _, first, length, _ = _RANGE.unpack(
                fcntl.fcntl(self._locker(request.owner), fcntl.F_OFD_GETLK, wanted)
            )
        last = first + length - 1 if length else LAST_BYTE
        return None if kind == fcntl.F_UNLCK else Holder("", kind == fcntl.F_WRLCK, first, last, 0)
