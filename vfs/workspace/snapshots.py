"""A generated file's bytes at one moment, which give it a size and an mtime."""

import errno
import math
import os
import time
from collections.abc import Callable
from typing import NamedTuple

import xxhash
from msgspec.structs import replace

from backends import CairnError
from backends.postgres.records import Stat
from vfs.workspace.disk_handles import on_disk
from vfs.workspace.nodes import Caller, Node
from vfs.workspace.private import PrivateFile, PrivateFiles
from vfs.workspace.read_effects import ReadEffects
from vfs.workspace.reading import closed_surely
from vfs.workspace.recent import Recent

MAX_SNAPSHOT = 1 << 30

_IN_MEMORY = _CHUNK = 1 << 20
_SECOND = 10**9
_REMEMBERED = 10_000
# For how long a file that was too large is taken to be so still.
_TOO_LARGE_SECONDS = 60


class TooLargeError(CairnError):
    def __init__(self) -> None:
        super().__init__(
            errno.EFBIG,
            f"A table or query of over {MAX_SNAPSHOT >> 30} GiB has no size, and can only be read from start "
            "to end. Pipe it from cat, or narrow it with ?.",
        )


class Snapshot(NamedTuple):
    stat: Stat
    content: bytes | PrivateFile
    effects: ReadEffects

    async def read(self, offset: int, size: int) -> bytes:
        await self.effects.apply(has_ended=offset + size >= self.stat.size)
        if isinstance(self.content, bytes):
            return self.content[offset : offset + size]
        with on_disk():
            return os.pread(self.content.descriptor, size, offset)


class _Version(NamedTuple):
    digest: int
    mtime: int
    # Of every version whose mtime is in the same second.
    sizes: frozenset[int]


class Snapshots:
    def __init__(self, private: PrivateFiles) -> None:
        self._private = private
        self._versions: Recent[int, _Version] = Recent(_REMEMBERED)
        self._too_large_until: Recent[int, float] = Recent(_REMEMBERED)

    async def take(
        self, node: Node, caller: Caller, *, check: Callable[[], None] = lambda: None, not_before: int = 0
    ) -> Snapshot:
        """It counts as a read only once the snapshot is read. `check` may raise, to end a long one.
        Its mtime is at least `not_before`."""
        await node.prepare_open(os.O_RDONLY)
        if self._too_large_until.get(node.inode, -math.inf) > time.monotonic():
            raise TooLargeError
        effects, digest, size = ReadEffects(), xxhash.xxh3_128(), 0
        buffer, spool = bytearray(), None
        with effects.deferring():
            async with closed_surely(await node.open(os.O_RDONLY, caller)) as handle:
                while chunk := await handle.read(size, _CHUNK):
                    digest.update(chunk)
                    buffer += chunk
                    if (size := size + len(chunk)) > MAX_SNAPSHOT:
                        self._too_large_until[node.inode] = time.monotonic() + _TOO_LARGE_SECONDS
                        raise TooLargeError
                    if size > _IN_MEMORY:
                        check()
                        spool = spool or self._private.new_file(0o600, caller)
                        spool.write(size - len(buffer), buffer)
                        buffer = bytearray()
        mtime = self._mtime(node.inode, digest.intdigest(), size, not_before)
        stat = replace(await node.stat(), size=size, atime=mtime, mtime=mtime, ctime=mtime)
        return Snapshot(stat, spool or bytes(buffer), effects)

    def _mtime(self, inode: int, digest: int, size: int, not_before: int) -> int:
        last = self._versions.get(inode)
        if last is None or last.digest != digest or last.mtime < not_before:
            last = _next_version(last, digest, size, max(time.time_ns(), not_before))
        self._versions[inode] = last
        return last.mtime


def _next_version(last: _Version | None, digest: int, size: int, now: int) -> _Version:
    """rsync and git compare sizes and whole seconds, so no two versions may share both."""
    if last is None or now // _SECOND > last.mtime // _SECOND:
        return _Version(digest, now, frozenset([size]))
    mtime = max(now, last.mtime + 1000)
    if size in last.sizes or mtime // _SECOND > last.mtime // _SECOND:
        return _Version(digest, (last.mtime // _SECOND + 1) * _SECOND, frozenset([size]))
    return _Version(digest, mtime, last.sizes | {size})
