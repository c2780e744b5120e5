"""Reading the bytes of a version. They never change, so nothing cached here can go stale."""

import errno
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

import trio

from backends import CairnError
from backends.postgres.api.calls import Calls
from backends.postgres.replies import Block, Extent, Stat
from vfs.core.content.blocks import BLOCK_SIZE, Blocks
from vfs.core.content.encoding import legacy_as_utf8
from vfs.core.content.extents import touching

# A commit with at most this many new bytes keeps them in the database.
INLINE_LIMIT = 128 << 10

_READ_AHEAD = 4 * BLOCK_SIZE
_CACHE_BYTES = 32 << 20
_SPANS_PER_VERSION = 16
_EXTENT_OVERHEAD = 300


class _Span(NamedTuple):
    """Every extent that a version has between two offsets."""

    start: int
    stop: int
    extents: list[Extent]
    weight: int


def forgotten() -> CairnError:
    return CairnError(
        errno.ENODATA, "This version's content has been removed by gc or purge. Use another version."
    )


async def lay(
    extents: list[Extent], start: int, into: bytearray, fetch: Callable[[Block], Awaitable[bytes]]
) -> None:
    """Copies the extents' bytes over `into`, which stands for the file from `start` on."""
    for extent in extents:
        first, last = max(start, extent.start), min(start + len(into), extent.stop)
        source = await fetch(extent.block) if extent.block else extent.data or b""
        shift = extent.skip - extent.start
        into[first - start : last - start] = memoryview(source)[first + shift : last + shift]


class ContentReader:
    """Reads the bytes of stored versions, and caches their extents."""

    def __init__(self, calls: Calls, blocks: Blocks, nursery: trio.Nursery) -> None:
        self._calls = calls
        self.blocks = blocks
        self._nursery = nursery
        self._spans: OrderedDict[tuple[int, int], list[_Span]] = OrderedDict()
        self._weight = 0

    def has(self, stat: Stat) -> bool:
        return not stat.size or stat.content_version in self._spans

    def cached_bytes(self, stat: Stat) -> bytes | None:
        """A version that is one cached run of bytes."""
        spans = self._spans.get(stat.content_version)
        if not spans or len(spans[0].extents) != 1 or stat.forgotten:
            return None
        only = spans[0].extents[0]
        return only.data if (only.start, only.length) == (0, stat.size) else None

    def forget(self) -> None:
        self._spans.clear()
        self._weight = 0

    def keep(self, stat: Stat, extents: list[Extent]) -> None:
        """Caches all of a version's extents."""
        self._add(stat, 0, stat.size, extents)

    async def read(self, stat: Stat, start: int, stop: int) -> bytes | bytearray | memoryview:
        if stat.forgotten:
            raise forgotten()
        stop = min(stop, stat.size)
        if start >= stop:
            return b""
        extents = await self._extents(stat, start, stop)
        if len(extents) == 1 and (only := extents[0]).start <= start and stop <= only.stop:
            source = await self.blocks.get(only.block) if only.block else only.data or b""
            shift = only.skip - only.start
            return memoryview(source)[start + shift : stop + shift]
        data = bytearray(stop - start)
        await lay(extents, start, data, self.blocks.get)
        return data

    async def read_all(self, stat: Stat) -> bytes:
        return bytes(await self.read(stat, 0, stat.size))

    async def read_for_text(self, stat: Stat, start: int, stop: int, setting: str | None) -> bytes:
        """Bytes to decode. Legacy text comes as UTF-8, and a `stop` at its stored size means its end."""
        if not stat.is_legacy_text:
            return bytes(await self.read(stat, start, stop))
        data = legacy_as_utf8(await self.read_all(stat), setting)
        return data[start:] if stop >= stat.size else data[start:stop]

    async def are_same(self, one: Stat, other: Stat) -> bool:
        if one.content_version == other.content_version:
            return True
        if one.size != other.size:
            return False
        for start in range(0, one.size, BLOCK_SIZE):
            if await self.read(one, start, start + BLOCK_SIZE) != await self.read(
                other, start, start + BLOCK_SIZE
            ):
                return False
        return one.forgotten == other.forgotten

    def read_ahead(self, stat: Stat, start: int) -> None:
        if start < stat.size:
            self._nursery.start_soon(self._read_ahead, stat, start)

    async def _read_ahead(self, stat: Stat, start: int) -> None:
        # The read that needs these bytes will report any failure.
        with suppress(CairnError):
            for offset in range(start, min(start + _READ_AHEAD, stat.size), BLOCK_SIZE):
                extents = await self._extents(stat, offset, min(offset + BLOCK_SIZE, stat.size))
                for extent in extents[:2]:
                    if extent.block:
                        self.blocks.prefetch(extent.block, stat.size)

    async def _extents(self, stat: Stat, start: int, stop: int) -> list[Extent]:
        for span in self._spans.get(stat.content_version, ()):
            if span.start <= start and stop <= span.stop:
                self._spans.move_to_end(stat.content_version)
                break
        else:
            until = min(max(stop, start + INLINE_LIMIT), stat.size)
            span = self._add(stat, start, until, await self._calls.read(stat, start, until))
        return span.extents[touching(span.extents, start, stop)]

    def _add(self, stat: Stat, start: int, stop: int, extents: list[Extent]) -> _Span:
        extents = sorted(extents, key=lambda extent: extent.start)  # Also a copy: a buffer goes on changing.
        if extents:
            start, stop = min(start, extents[0].start), max(stop, extents[-1].stop)
        weight = sum(len(extent.data or b"") + _EXTENT_OVERHEAD for extent in extents) + _EXTENT_OVERHEAD
        span = _Span(start, stop, extents, weight)
        spans = self._spans.setdefault(stat.content_version, [])
        spans.insert(0, span)
        self._weight += weight
        if len(spans) > _SPANS_PER_VERSION:
            self._weight -= spans.pop().weight
        while self._weight > _CACHE_BYTES:
            self._weight -= sum(old.weight for old in self._spans.popitem(last=False)[1])
        return span
