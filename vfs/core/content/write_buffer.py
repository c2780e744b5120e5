"""What has been written to a file and not yet committed."""

import errno

from msgspec.structs import replace

from backends import CairnError
from backends.postgres.arguments import Edit
from backends.postgres.replies import Block, Extent, Stat
from vfs.core.content.blocks import BLOCK_SIZE, Blocks, Transfer
from vfs.core.content.extents import carve, clip, joined, touching
from vfs.core.content.reader import INLINE_LIMIT, ContentReader, lay

MAX_FILE_SIZE = 1 << 40

_SQLITE_HEADER = b"SQLite format 3\0"


def check_size(size: int) -> None:
    if size > MAX_FILE_SIZE:
        raise CairnError(errno.EFBIG, "A file can hold at most 1 TiB. Split it.")


class WriteBuffer:
    """A file's uncommitted writes.

    They are extents laid over the first `keep` bytes of the stored file, or in an append after its end. New
    bytes gather in memory and leave for the store a block at a time, so a buffer of any size takes little
    memory. One task at a time may change it.
    """

    def __init__(self, blocks: Blocks, *, append: bool = False) -> None:
        self._blocks = blocks
        self.append = append
        self.keep: int | None = None
        self.size = 0
        self.extents: list[Extent] = []
        self.buffered = 0
        # The first offset that has changed since the last commit; None if nothing has.
        self.dirty_from: int | None = None
        self._uploads: list[Transfer] = []
        self.is_database: bool | None = None

    @property
    def is_whole(self) -> bool:
        return self.keep == 0

    def size_over(self, stored_size: int) -> int:
        if self.append:
            return stored_size + self.size
        return max(self.size, stored_size if self.keep is None else min(self.keep, stored_size))

    def write(self, offset: int, data: bytes) -> None:
        stop = offset + len(data)
        check_size(stop)
        if (most := self._blocks.most_bytes) is not None and stop > max(most, self.size):
            self._require_within(most, len(data))
        extent = Extent(offset, len(data), data)
        if offset >= self.size:
            self.extents.append(extent)
        else:
            self._drop(carve(self.extents, offset, stop, [extent]))
        self.buffered += len(data)
        self.size = max(self.size, stop)
        if offset == 0 and not self.append and len(data) >= len(_SQLITE_HEADER):
            self.is_database = data.startswith(_SQLITE_HEADER)
        self._touch(offset)

    def truncate(self, size: int) -> None:
        check_size(size)
        self._drop(carve(self.extents, size, MAX_FILE_SIZE + 1))
        self.keep = size if self.keep is None else min(self.keep, size)
        # Writing from the start and cutting off the rest leaves nothing of the old file either.
        if self.keep and sum(extent.length for extent in self.extents) == size:
            self.keep = self.dirty_from = 0
        self._touch(min(size, self.size) if self.is_whole else 0)
        self.size = size
        if not size:
            self.is_database = False

    def place_at(self, offset: int) -> None:
        """Turns an append into a write at a known offset."""
        self.extents = [replace(extent, start=offset + extent.start) for extent in self.extents]
        self.size += offset
        self.append = False

    def require_no_failed_upload(self) -> None:
        for upload in self._uploads:
            if upload.error:
                raise upload.error

    async def spill(self, above: int) -> None:
        """Starts uploads until no more than `above` bytes are left in memory."""
        self.require_no_failed_upload()
        while self.buffered > above:
            chosen, room = [], BLOCK_SIZE
            for extent in self.extents:
                if extent.data is not None:
                    chosen.append(clip(extent, extent.start, extent.start + room))
                    if not (room := room - chosen[-1].length):
                        break
            upload = await self._blocks.upload(b"".join(extent.data or b"" for extent in chosen))
            self._uploads = [*(u for u in self._uploads if u.data is not None), upload]
            placed, skip = [], 0
            for extent in chosen:
                placed.append(Extent(extent.start, extent.length, None, upload.block, skip))
                skip += extent.length
            for extent in joined(placed):
                carve(self.extents, extent.start, extent.stop, [extent])
            self.buffered -= skip

    async def settle(self) -> None:
        """Afterwards the buffer can be committed: its blocks are in the store, and the rest is small."""
        await self.spill(INLINE_LIMIT)
        for upload in self._uploads:
            await upload.wait()
        self._uploads.clear()
        self.extents = joined(self.extents)

    def edit(self) -> Edit:
        return Edit(self.keep, self.size, self.extents, self.append, self.is_database)

    def edit_since_commit(self) -> Edit:
        """For a whole buffer whose last commit is still the stored version."""
        start = self.size if self.dirty_from is None else self.dirty_from
        changed = [clip(e, start, self.size) for e in self.extents[touching(self.extents, start, self.size)]]
        return Edit(start, self.size, changed, append=False, database=self.is_database)

    async def read(self, contents: ContentReader, stored: Stat | None, start: int, stop: int) -> bytearray:
        """Without `stored`, what it leaves out reads as zeros. An append counts from its own start."""
        keep = 0 if stored is None or self.append else stored.size if self.keep is None else self.keep
        data = bytearray(max(0, min(stop, self.size_over(stored.size if stored and keep else 0)) - start))
        stop = start + len(data)
        own = self.extents[touching(self.extents, start, stop)]
        if stored and start < keep and sum(min(e.stop, stop) - max(e.start, start) for e in own) < len(data):
            beneath = await contents.read(stored, start, min(stop, keep))
            data[: len(beneath)] = beneath
        await lay(own if data else [], start, data, self._fetch)
        return data

    async def read_all(self, contents: ContentReader) -> bytes:
        """What has been written, without the stored bytes around it."""
        return bytes(await self.read(contents, None, 0, self.size))

    def held_in_memory(self, extent: Extent) -> bytes | None:
        """An extent's bytes, unless they are only in the store."""
        if extent.block and (data := self._unsent(extent.block)):
            return data[extent.skip : extent.skip + extent.length]
        return extent.data

    def _require_within(self, most: int, more: int) -> None:
        """The commit has the last word. This stops a runaway writer before it fills the store."""
        if sum(extent.length for extent in self.extents) + more > most:
            raise CairnError(
                errno.EDQUOT, f"That file alone is over your quota of {most:,} bytes. Ask the owner for more."
            )

    def _unsent(self, block: Block) -> bytes | None:
        return next((upload.data for upload in self._uploads if upload.block is block), None)

    async def _fetch(self, block: Block) -> bytes:
        return self._unsent(block) or await self._blocks.get(block)

    def _drop(self, extents: list[Extent]) -> None:
        self.buffered -= sum(extent.length for extent in extents if extent.data is not None)

    def _touch(self, offset: int) -> None:
        self.dirty_from = offset if self.dirty_from is None else min(self.dirty_from, offset)


async def edit_of(blocks: Blocks, data: bytes, *, append: bool = False) -> Edit:
    """Makes `data` a file's whole content, or adds it to the end."""
    buffer = WriteBuffer(blocks, append=append)
    if not append:
        buffer.truncate(0)
    if data:
        buffer.write(0, data)
    await buffer.settle()
    return buffer.edit()
