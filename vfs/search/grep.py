"""Indexed grep: signatures rule most files out in Postgres, and grep itself reads the rest."""

import errno
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Literal, NamedTuple

import trio

from backends import CairnError
from backends.decoding import Decoder, escaped, marked
from backends.postgres.api.calls import StoredFile
from backends.postgres.api.search import SearchCalls
from backends.postgres.replies import Stat
from vfs.core.fs.tree_reader import TreeReader
from vfs.formats.paths import display_path, is_within
from vfs.search.patterns.outlines import Pattern
from vfs.search.patterns.process import check_pattern, first_match, matching
from vfs.search.patterns.trigrams import needed
from vfs.sources import settings_of
from vfs.sources.common.source_log import SourceLog

# Up to this size, a NUL anywhere makes a file binary. In a larger one, only this much is looked at for that.
_PIECE = 32 << 20
_SYNTAXES: dict[str, Literal["extended", "fixed", "perl"]] = {"E": "extended", "F": "fixed", "P": "perl"}


class Line(NamedTuple):
    """A line that grep has found."""

    path: bytes
    number: int
    text: bytes

    def as_bytes(self) -> bytes:
        return b"%b:%d: %b\n" % (self.path, self.number, self.text)


def pattern_with(text: bytes, flags: str) -> Pattern:
    """`flags` are grep's letters."""
    syntaxes = [_SYNTAXES[flag] for flag in set(flags) if flag in _SYNTAXES]
    if len(syntaxes) > 1 or not set(flags) <= {*_SYNTAXES, "i", "w"}:
        raise CairnError(
            errno.EINVAL, "Those flags cannot be used. Give any of i and w, and one of E, F and P."
        )
    return Pattern(text, syntaxes[0] if syntaxes else "basic", "i" in flags, "w" in flags)


@asynccontextmanager
async def grep(
    reader: TreeReader, pattern: Pattern, path: bytes, seconds: float
) -> AsyncIterator[AsyncIterator[Line]]:
    """The matching lines of stored text files, by path.

    `seconds` limits the processor time that matching takes.
    """
    await check_pattern(pattern)
    await require_place(reader, path)
    files = await SearchCalls(reader.calls).may_match(path, await trio.to_thread.run_sync(needed, pattern))
    async with (
        aclosing(_texts(reader, files)) as texts,
        matching(pattern, texts, seconds) as found,
        aclosing(_noted(reader, found)) as lines,
    ):
        yield lines


async def _noted(
    reader: TreeReader, found: AsyncIterator[tuple[bytes, int, bytes]]
) -> AsyncGenerator[Line, None]:
    last = None
    async for path, number, text in found:
        if path != last:
            reader.note_read(last := path)
        yield Line(path, number, text)


async def _texts(
    reader: TreeReader, files: list[StoredFile]
) -> AsyncGenerator[tuple[bytes, AsyncIterator[bytes]], None]:
    async with aclosing(reader.fetch(files)) as versions:
        for file in files:
            if version := await anext(versions):
                yield file.path, _pieces(reader, version)


async def _pieces(reader: TreeReader, version: Stat) -> AsyncGenerator[bytes, None]:
    decoder = Decoder(reader.encoding, strict=False)
    for start in range(0, version.size, _PIECE):
        piece = await reader.read(version, start, start + _PIECE)
        text = as_grep_reads(piece, decoder, final=start + _PIECE >= version.size)
        if not start and b"\0" in text:
            return
        yield text


def as_grep_reads(piece: bytes, decoder: Decoder, *, final: bool) -> bytes:
    """In UTF-8. Bytes in no known encoding stay as they are, so the ASCII among them is still found."""
    if not decoder.has_started and b"\0" in piece and not marked(piece):
        return piece
    return decoder.decode(piece, final=final).encode(errors="surrogateescape")


async def sources_under(reader: TreeReader, path: bytes) -> list[bytes]:
    """Those whose files are not stored, and so are left out."""
    await SourceLog.of(reader.opened).refresh()
    return [
        source.path
        for source in SourceLog.of(reader.opened).sources.values()
        if (is_within(source.path, path) or is_within(path, source.path))
        and not (settings_of(source).is_file and settings_of(source).every)
    ]


class Excerpt(NamedTuple):
    """A long line that grep has found, cut so that its match is kept."""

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


async def require_place(reader: TreeReader, path: bytes) -> None:
    """Refuses to limit a search to a path that is not there."""
    if not await reader.exists(path):
        raise CairnError(errno.ENOENT, f"There is no {display_path(path)} in your view. Check the path.")
