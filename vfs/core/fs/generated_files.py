"""A generated file's bytes at one moment, which give it a size and an mtime."""

import errno
import math
import os
import time
from collections.abc import Callable
from typing import NamedTuple

import trio
import xxhash
from msgspec.structs import replace

from backends import CairnError
from backends.postgres.replies import Stat
from vfs.core.fs.path_reader import closed_surely
from vfs.core.local.disk_handle import on_disk
from vfs.core.local.private_files import PrivateFile, PrivateFiles
from vfs.core.lru import LruDict
from vfs.core.nodes import Caller, Node
from vfs.core.session.read_effects import ReadEffects

MAX_SNAPSHOT = 1 << 30

_IN_MEMORY = _CHUNK = 1 << 20
_SECOND = 10**9
_REMEMBERED = 10_000
# For how long a file that was too large is taken to be so still.
_TOO_LARGE_SECONDS = 60


class TooLargeError(CairnError):
    """A generated file is too large for a snapshot."""

    def __init__(self) -> None:
        super().__init__(
            errno.EFBIG,
            f"A table or query of over {MAX_SNAPSHOT >> 30} GiB has no size, and can only be read from start "
            "to end. Pipe it from cat, or narrow it with ?.",
        )


class Snapshot(NamedTuple):
    """A generated file's bytes and attributes at one moment."""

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
    # Whether it was dated for a program that syncs, which then holds that second.
    is_synced: bool


class Snapshots:
    """Takes snapshots of generated files, and gives each version an mtime."""

    def __init__(self, private: PrivateFiles) -> None:
        self._private = private
        self._versions: LruDict[int, _Version] = LruDict(_REMEMBERED)
        # By inode and size, the second and the digest that were last compared.
        self._compared: LruDict[tuple[int, int], tuple[int, int]] = LruDict(_REMEMBERED)
        self._synced_mtime = 0
        self._too_large_until: LruDict[int, float] = LruDict(_REMEMBERED)

    async def take(
        self,
        node: Node,
        caller: Caller,
        *,
        check: Callable[[], None] = lambda: None,
        is_compared: bool = False,
        is_synced: bool = False,
    ) -> Snapshot:
        """It counts as a read only once the snapshot is read. `check` may raise, to end a long one.

        Many programs compare only sizes and whole seconds. No two versions that are `is_compared` here share
        both, nor do two that are `is_synced` by any clients, one after the other.
        """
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
        mtime = self._mtime(node.inode, digest.intdigest(), is_synced=is_synced)
        while is_compared and self._is_ambiguous(node.inode, size, digest.intdigest(), mtime):
            await _end_of_second(mtime)
            mtime = self._mtime(node.inode, digest.intdigest(), is_synced=is_synced, after=mtime)
        stat = replace(await node.stat(), size=size, atime=mtime, mtime=mtime, ctime=mtime)
        return Snapshot(stat, spool or bytes(buffer), effects)

    async def hold_synced_second(self) -> None:
        """A sync that copies a file outlasts its mtime's second, so the next sync is given a later one."""
        await _end_of_second(self._synced_mtime)

    def _mtime(self, inode: int, digest: int, *, is_synced: bool, after: int = 0) -> int:
        """It is never ahead of the clock, since a later client would then date newer bytes earlier."""
        last = self._versions.get(inode)
        if last is None or last.digest != digest or is_synced > last.is_synced or last.mtime <= after:
            last = _Version(digest, time.time_ns(), is_synced)
        self._versions[inode] = last
        if is_synced:
            self._synced_mtime = max(self._synced_mtime, last.mtime)
        return last.mtime

    def _is_ambiguous(self, inode: int, size: int, digest: int, mtime: int) -> bool:
        """If not, these bytes now have that size and second."""
        second, other = self._compared.get((inode, size), (0, digest))
        if second == mtime // _SECOND and other != digest:
            return True
        self._compared[inode, size] = mtime // _SECOND, digest
        return False


async def _end_of_second(mtime: int) -> None:
    if (left := (mtime // _SECOND + 1) * _SECOND - time.time_ns()) > 0:
        await trio.sleep(min(left / _SECOND, 1))
