"""Arithmetic on runs of bytes. Every list of extents here is in order, and none overlap."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from operator import attrgetter

from backends.postgres.replies import Extent

_start = attrgetter("start")
_stop = attrgetter("stop")


def clip(extent: Extent, start: int, stop: int) -> Extent:
    start, stop = max(start, extent.start), min(stop, extent.stop)
    if stop - start == extent.length:
        return extent
    cut = start - extent.start
    if extent.data is None:
        return Extent(start, stop - start, None, extent.block, extent.skip + cut)
    return Extent(start, stop - start, extent.data[cut : cut + stop - start])


def touching(extents: list[Extent], start: int, stop: int) -> slice:
    return slice(bisect_right(extents, start, key=_stop), bisect_left(extents, stop, key=_start))


def carve(extents: list[Extent], start: int, stop: int, filling: Iterable[Extent] = ()) -> list[Extent]:
    """Puts `filling` in place of a range, and returns what was there."""
    where = touching(extents, start, stop)
    hit = extents[where]
    before = [clip(e, e.start, start) for e in hit[:1] if e.start < start]
    after = [clip(e, stop, e.stop) for e in hit[-1:] if e.stop > stop]
    extents[where] = [*before, *filling, *after]
    return [clip(e, start, stop) for e in hit]


def joined(extents: Iterable[Extent]) -> list[Extent]:
    """Makes one of each series of neighbours that are all in memory, or all in a row in one block."""
    series: list[list[Extent]] = []
    for extent in extents:
        last = series[-1][-1] if series else None
        if (
            last
            and last.stop == extent.start
            and last.block is extent.block
            and (last.block is None or last.skip + last.length == extent.skip)
        ):
            series[-1].append(extent)
        else:
            series.append([extent])
    return [_join(run) for run in series]


def _join(run: list[Extent]) -> Extent:
    first = run[0]
    if len(run) == 1:
        return first
    data = None if first.block else b"".join(extent.data or b"" for extent in run)
    return Extent(first.start, run[-1].stop - first.start, data, first.block, first.skip)
