"""Content that is kept with an entry of a source's log, so that the change can be undone."""

import errno
from collections.abc import AsyncIterator
from typing import BinaryIO

import trio

from backends import CairnError
from backends.postgres.api.sources import SourceCalls
from backends.postgres.replies import Kept, SourceChange
from vfs.core.content.blocks import BLOCK_SIZE, Blocks
from vfs.core.content.reader import INLINE_LIMIT


class KeptContent:
    """Stores and reads the bytes that go with entries of a source's log."""

    def __init__(self, calls: SourceCalls, blocks: Blocks) -> None:
        self._calls, self._blocks = calls, blocks

    async def store(self, file: BinaryIO) -> Kept:
        """Uploads the rest of a file. Unless a `Logged` with the result is committed, gc frees it."""
        uploads = []
        while len(data := await trio.to_thread.run_sync(file.read, BLOCK_SIZE)) > INLINE_LIMIT:
            uploads.append(await self._blocks.upload(data))
            # A failed upload holds on to its bytes.
            if error := next((upload.error for upload in uploads if upload.error), None):
                raise error
        for upload in uploads:
            await upload.wait()
        return Kept([upload.block for upload in uploads], data)

    async def read(self, change: SourceChange) -> AsyncIterator[bytes]:
        """What is kept with a change on record, a block at a time. The view's masks have not been applied."""
        async for chunk in self.chunks(await self.of(change)):
            yield chunk

    async def of(self, change: SourceChange) -> Kept:
        kept = await self._calls.kept(change.kept)
        if kept is None:
            raise CairnError(errno.ENODATA, "What the change replaced has been removed by gc or purge.")
        return kept

    async def chunks(self, kept: Kept) -> AsyncIterator[bytes]:
        for block in kept.blocks:
            yield await self._blocks.get(block)
        if kept.tail:
            yield kept.tail
