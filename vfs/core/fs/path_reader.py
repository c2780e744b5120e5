"""One version of a file, for a front end that reads by path."""

import errno
import os
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple

import trio
import xxhash

from backends import CairnError
from backends.postgres.replies import Stat
from vfs.core.content.blocks import BLOCK_SIZE
from vfs.core.content.encoding import legacy_as_utf8
from vfs.core.content.reader import ContentReader, forgotten
from vfs.core.content.write_buffer import MAX_FILE_SIZE
from vfs.core.nodes import Caller, Handle, Node
from vfs.core.write.put import version_of

_CHUNK = 1 << 20


class PathReader(NamedTuple):
    """One version of a file, open for reading without a mount."""

    read: Callable[[int, int], Awaitable[bytes | bytearray | memoryview]]
    # Both are None for what is made as it is read, like a large table. That is read from its start.
    size: int | None
    version: str | None
    # To be called once the agent has been given all of it, and so means whatever its next save leaves out.
    note_seen: Callable[[], None] = lambda: None
    is_legacy_text: bool = False

    async def chunks(self, start: int = 0, stop: int | None = None) -> AsyncGenerator[bytes, None]:
        at, stop = 0 if self.size is None else start, MAX_FILE_SIZE if stop is None else stop
        while at < stop and (chunk := await self.read(at, min(_CHUNK, stop - at))):
            if at + len(chunk) > start:
                yield bytes(chunk[max(start - at, 0) :])
            at += len(chunk)

    async def part(self, start: int = 0, stop: int | None = None) -> bytes:
        return b"".join([chunk async for chunk in self.chunks(start, stop)])

    async def for_text(self, setting: str | None, named: str | None = None) -> "PathReader":
        """To decode. Legacy text comes as UTF-8, unless the caller has `named` its encoding."""
        if named or not self.is_legacy_text:
            return self
        data = legacy_as_utf8(await self.part(), setting)

        async def read(offset: int, size: int) -> bytes:
            return data[offset : offset + size]

        return self._replace(read=read, size=len(data), is_legacy_text=False)


def stored_reader(contents: ContentReader, stat: Stat) -> PathReader:
    if stat.forgotten:
        raise forgotten()
    read = partial(_read_stored, contents, stat)
    return PathReader(read, stat.size, version_of(stat), is_legacy_text=stat.is_legacy_text)


async def _read_stored(
    contents: ContentReader, stat: Stat, offset: int, size: int
) -> bytes | bytearray | memoryview:
    if size == _CHUNK and offset % BLOCK_SIZE < _CHUNK:
        contents.read_ahead(stat, (offset // BLOCK_SIZE + 1) * BLOCK_SIZE)
    return await contents.read(stat, offset, offset + size)


@asynccontextmanager
async def closed_surely(handle: Handle) -> AsyncIterator[Handle]:
    try:
        yield handle
    finally:
        with trio.CancelScope(shield=True):
            await handle.aclose()


@asynccontextmanager
async def node_reader(node: Node, *, is_glance: bool = False) -> AsyncIterator[PathReader]:
    """For a node that is not stored, whose size may be known only once it has been read."""
    await node.prepare_open(os.O_RDONLY)
    caller = Caller.myself()._replace(is_glance=is_glance)
    async with closed_surely(await node.open(os.O_RDONLY, caller)) as handle:
        if handle.streaming:
            raise CairnError(
                errno.EINVAL, "That stream never ends, so it needs a mount. Follow the events instead."
            )
        if (stat := await node.stat()).size > _CHUNK:
            yield PathReader(handle.read, stat.size, f"s{stat.size}-{stat.mtime}", handle.note_seen)
            return
        head = bytearray()
        while len(head) <= _CHUNK and (chunk := await handle.read(len(head), _CHUNK)):
            head += chunk
        is_whole = len(head) <= _CHUNK

        async def read(offset: int, size: int) -> bytes | bytearray | memoryview:
            if is_whole or offset < len(head):
                return head[offset : offset + size]
            return await handle.read(offset, size)

        yield (
            PathReader(read, len(head), f"h{xxhash.xxh3_64_hexdigest(head)}", handle.note_seen)
            if is_whole
            else PathReader(read, None, None)
        )
