"""Cutting a long line that grep has found, so that its match is kept."""

from typing import NamedTuple

from backends.decoding import escaped
from vfs.search.patterns import Pattern, first_match


class Excerpt(NamedTuple):
    text: str
    # Where the part that is kept starts in the line, in characters from 1.
    column: int


def _left_out(count: int) -> str:
    return f"[… {count:,} character{'s' * (count != 1)} …]" if count else ""


async def excerpt_of(line: bytes, pattern: Pattern, width: int, seconds: float) -> Excerpt:
    """At most `width` of its characters, with a mark for each cut. A longer match keeps both of its ends."""
    text = line.decode(errors="surrogateescape").removesuffix("\r")
    if len(text) <= width:
        return Excerpt(escaped(text), 1)
    start, stop = (
        min(len(line[:place].decode(errors="surrogateescape")), len(text))
        for place in await first_match(pattern, line, seconds)
    )
    if (spare := width - (stop - start)) >= 0:
        start = max(min(start - spare // 2, len(text) - width), 0)
        kept = text[start : (stop := start + width)]
    else:
        half = width // 2
        kept = text[start : start + half] + _left_out(stop - start - 2 * half) + text[stop - half : stop]
    return Excerpt(_left_out(start) + escaped(kept) + _left_out(len(text) - stop), start + 1)
