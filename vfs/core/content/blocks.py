"""Large content: immutable, checksummed blocks in the store, and their cache on the local disk."""

import errno
import gc
import os
import threading
import uuid
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from weakref import WeakValueDictionary

import trio
import xxhash

from backends import CairnError
from backends.blobs.store import Store, open_store
from backends.meters import measuring
from backends.postgres.api.calls import Calls
from backends.postgres.replies import Block
from backends.retry import retry_in_thread
from vfs.core.lru import LruDict

# What an empty file counts as, so that there are never very many.
_MARK_SIZE = 64 << 10

BLOCK_SIZE = 4 << 20

# Together these bound the memory that blocks take.
_UPLOADS = 6
_DOWNLOADS = 16
_KEPT_IN_MEMORY = 10
# Uploads that have come to nothing are reported when gc asks, or once there are this many ids to remember.
_MAX_UNREPORTED = 10_000


class BlockCache:
    """The blocks that are cached on this host's disk.

    Several mounts may share the folder. Whoever reads a block checks it, so a torn file does no harm.
    It is kept up to a size. Its methods block, and a fault in it only makes a miss.
    """

    def __init__(self, folder: Path, limit: int) -> None:
        self._folder = folder
        self._limit = limit
        self._lock = threading.Lock()
        self._room = 0

    def get(self, name: str) -> bytes | None:
        try:
            data = (self._folder / name).read_bytes()
            os.utime(self._folder / name)
        except OSError:
            return None
        return data

    def is_crowded_by(self, size: int) -> bool:
        return size > self._limit // 8

    def put(self, name: str, data: bytes, *, on_trial: bool = False) -> None:
        """A block on trial leaves only an empty file the first time, and is kept if it comes again."""
        try:
            if on_trial and not (self._folder / name).exists():
                data = b""
            size = len(data) or _MARK_SIZE
            with self._lock:
                if self._room < size:
                    self._room = self._trim(max(self._limit // 8, size))
                if self._room < size:
                    return
                self._room -= size
            (self._folder / name).write_bytes(data)
        except OSError:
            with suppress(OSError):
                (self._folder / name).unlink()

    def discard(self, name: str) -> None:
        with suppress(OSError):
            (self._folder / name).unlink()

    def _trim(self, wanted: int) -> int:
        """Removes the least recently used blocks to make room, and returns how much there is of `wanted`."""
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        blocks = []
        for file in self._folder.iterdir():
            with suppress(FileNotFoundError):
                stat = file.stat()
                blocks.append((stat.st_mtime_ns, stat.st_size or _MARK_SIZE, file))
        used = sum(size for _, size, _ in blocks)
        for _, size, file in sorted(blocks):
            if used + wanted <= self._limit:
                break
            file.unlink(missing_ok=True)
            used -= size
        return min(wanted, self._limit - used)


def _checksum(data: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(data)


class BlockStore:
    """One workspace's part of a store. Its methods block."""

    def __init__(self, url: str, installation: uuid.UUID, workspace_id: int) -> None:
        self.url = url
        self.prefix = f"{installation.hex}/{workspace_id}/"

    @cached_property
    def store(self) -> Store:
        """Opened on first use, since most commands never need it."""
        return open_store(self.url)

    def key(self, block: Block) -> str:
        return f"{self.prefix}{block.id.hex[:2]}/{block.id.hex}"

    def put(self, block: Block, data: bytes) -> None:
        self.store.put(self.key(block), data)

    def get(self, block: Block) -> bytes:
        try:
            data = self.store.get(self.key(block))
        except CairnError as error:
            if error.errno != errno.ENOENT:
                raise
            raise self._unusable(block, "missing") from error
        if _checksum(data) != block.checksum:
            raise self._unusable(block, "damaged")
        return data

    def _unusable(self, block: Block, how: str) -> CairnError:
        return CairnError(
            errno.EIO,
            f"The block {self.key(block)} is {how} in {self.store.url}. Put it back from a backup; "
            "mountctl fsck lists all such blocks.",
        )


class _NewBlock(Block, frozen=True, weakref=True):
    """A block that this lease uploads. A commit names it through this very object, and so does its upload."""


class Transfer:
    """A block on its way to or from the store."""

    def __init__(self, block: Block, data: bytes | None = None) -> None:
        self.block = block
        # An upload that failed keeps its bytes, which are then the only copy.
        self.data = data
        self.error: CairnError | None = None
        self.done = trio.Event()

    async def wait(self) -> None:
        await self.done.wait()
        if self.error:
            raise self.error


class Blocks:
    """Uploads and downloads a lease's blocks in the background, through caches in memory and on disk."""

    def __init__(self, calls: Calls, store: BlockStore, cache: BlockCache, nursery: trio.Nursery) -> None:
        self._calls = calls
        self._store = store
        self._cache = cache
        self._nursery = nursery
        # The agent's quota, which no one write buffer may pass.
        self.most_bytes: int | None = None
        # This lease's uploads, and those of them that a commit could still name.
        self._uploaded: set[uuid.UUID] = set()
        self._nameable: WeakValueDictionary[uuid.UUID, Block] = WeakValueDictionary()
        self._upload_slots = trio.Semaphore(_UPLOADS)
        self._download_slots = trio.Semaphore(_DOWNLOADS)
        self._downloads: dict[uuid.UUID, Transfer] = {}
        self._memory: LruDict[uuid.UUID, bytes] = LruDict(_KEPT_IN_MEMORY)

    async def upload(self, data: bytes) -> Transfer:
        """Returns once the upload has begun, so a fast writer waits here."""
        if len(self._uploaded) - len(self._nameable) > _MAX_UNREPORTED:
            await self.abandon_unnameable()
        deadline = self._deadline()
        await self._upload_slots.acquire()
        block = _NewBlock(uuid.uuid4(), len(data), _checksum(data))
        self._uploaded.add(block.id)
        self._nameable[block.id] = block
        transfer = Transfer(block, data)
        self._nursery.start_soon(self._upload, transfer, data, deadline)
        return transfer

    async def abandon_unnameable(self) -> None:
        """Lets gc have the uncommitted uploads that nothing in this process refers to any more.

        That covers every way in which one comes to nothing: a refusal, a merge, a request that broke off,
        bytes that were written over. And a block that anything could still commit is never among them.
        """
        if self._nameable:
            # An error and its traceback form a cycle, which may hold a write buffer.
            gc.collect()
        if ids := [block_id for block_id in self._uploaded if block_id not in self._nameable]:
            await self._calls.upkeep.abandon_blocks(ids)
            self._uploaded.difference_update(ids)

    async def get(self, block: Block) -> bytes:
        if (data := self._memory.get(block.id)) is not None:
            self._memory.move_to_end(block.id)
            return data
        transfer = self._download_once(block)
        await transfer.wait()
        return transfer.data or b""

    def prefetch(self, block: Block, file_size: int) -> None:
        """Leaves half the downloads to reads that someone is waiting for. One pass over a huge file must not
        push everything else out of the disk cache."""
        if block.id not in self._memory and len(self._downloads) < _DOWNLOADS // 2:
            self._download_once(block, on_trial=self._cache.is_crowded_by(file_size))

    def forget(self) -> None:
        self._memory.clear()

    def _deadline(self) -> float:
        return trio.current_time() + self._calls.database.retry_timeout

    async def _upload(self, transfer: Transfer, data: bytes, deadline: float) -> None:
        try:
            await self._calls.intend_block(transfer.block)
            with measuring("store", "put"):
                await retry_in_thread(partial(self._store.put, transfer.block, data), deadline)
            transfer.data = None
        except CairnError as error:
            transfer.error = error
        finally:
            self._upload_slots.release()
            transfer.done.set()

    def _download_once(self, block: Block, *, on_trial: bool = False) -> Transfer:
        if block.id not in self._downloads:
            self._downloads[block.id] = Transfer(block)
            self._nursery.start_soon(self._download, self._downloads[block.id], self._deadline(), on_trial)
        return self._downloads[block.id]

    async def _download(self, transfer: Transfer, deadline: float, on_trial: bool) -> None:
        block = transfer.block
        try:
            data = await trio.to_thread.run_sync(self._read_cache, block)
            if data is None:
                async with self._download_slots:
                    with measuring("store", "get"):
                        data = await retry_in_thread(partial(self._read_store, block, on_trial), deadline)
            transfer.data = self._memory[block.id] = data
        except CairnError as error:
            transfer.error = error
        finally:
            del self._downloads[block.id]
            transfer.done.set()

    def _read_cache(self, block: Block) -> bytes | None:
        data = self._cache.get(block.id.hex)
        return data if data is not None and _checksum(data) == block.checksum else None

    def _read_store(self, block: Block, on_trial: bool) -> bytes:
        data = self._store.get(block)
        self._cache.put(block.id.hex, data, on_trial=on_trial)
        return data
