"""A tool's answer as a model can take it: text in small pages, or an image of a kind that models know."""

import errno
import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import NamedTuple

from backends import CairnError
from backends.decoding import Decoder
from vfs.core.fs.path_reader import PathReader

MAX_ANSWER_LENGTH = 40_000

_FIX = (
    "Give its `encoding`, such as windows-1252, or have the owner run mountctl encoding NAME. "
    "For its bytes, give base64=true."
)
# In base64 that is 5 MiB, the most that models take.
MAX_IMAGE_SIZE = 15 << 18

_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a.{0,7}[\x00-\x08\x80-\xff]", re.DOTALL),
    "image/webp": re.compile(rb"RIFF.{4}WEBPVP8", re.DOTALL),
}


class Place(NamedTuple):
    """A place in a text. Both count from 1. Only a line feed ends a line, as for grep."""

    line: int = 1
    column: int = 1


def bounded(text: str) -> str:
    if len(text) > MAX_ANSWER_LENGTH + 1000:
        text = f"{text[:MAX_ANSWER_LENGTH]}\n[Cut short at {MAX_ANSWER_LENGTH:,} characters. Ask for less.]"
    return text.encode(errors="backslashreplace").decode()


def page(lines: Sequence[str], offset: int, limit: int, nothing: str) -> str:
    """`lines` start at `offset`. One more than `limit` shows that there are more."""
    kept, size = list[str](), 0
    for line in lines[:limit]:
        if kept and (size + len(line) > MAX_ANSWER_LENGTH):
            break
        kept.append(line)
        size += len(line) + 1
    more = [f"[More with offset={offset + len(kept)}.]"] * (len(kept) < len(lines))
    return "\n".join([*kept, *more]) or nothing


async def _parts(reading: PathReader, decoder: Decoder) -> AsyncGenerator[str, None]:
    """Each is a line with its end, or as much of a line as one chunk has."""
    size = 0
    async with aclosing(reading.chunks()) as chunks:
        async for chunk in chunks:
            size += len(chunk)
            *lines, rest = decoder.decode(chunk, final=size == reading.size).split("\n")
            for line in lines:
                yield line + "\n"
            if rest:
                yield rest
    if size != reading.size and (rest := decoder.decode(b"", final=True)):
        yield rest


async def lines_of(
    reading: PathReader, first: Place, limit: int, fallback: str | None, named: str | None
) -> tuple[str, Place | None]:
    """The text from a place on, and the place to go on from. Only a line too long for one answer is cut."""
    kept, size, line, column = list[str](), 0, 1, 1
    reading = await reading.for_text(fallback, named)
    async with aclosing(_parts(reading, Decoder(fallback, named, fix=_FIX))) as parts:
        async for part in parts:
            if line >= first.line + limit:
                return "".join(kept), Place(line)
            if line >= first.line:
                kept.append(part[max(first.column - column, 0) :] if line == first.line else part)
                if (size := size + len(kept[-1])) > MAX_ANSWER_LENGTH:
                    text = "".join(kept)[:MAX_ANSWER_LENGTH]
                    if line == first.line:
                        return text, Place(line, first.column + MAX_ANSWER_LENGTH)
                    return text[: text.rindex("\n") + 1], Place(line)
            line, column = (line + 1, 1) if part.endswith("\n") else (line, column + len(part))
    if (count := line - (column == 1)) < first.line > 1:
        raise CairnError(errno.EINVAL, f"The file has {count:,} lines. Start at one of those.")
    return "".join(kept), None


class Image(NamedTuple):
    """An image that `read` gives as such."""

    media_type: str
    data: bytes


async def image_in(reading: PathReader) -> Image | None:
    if reading.size is None:
        return None
    head = await reading.part(0, 16)
    for media_type, signature in _SIGNATURES.items():
        if signature.match(head):
            if reading.size > MAX_IMAGE_SIZE:
                raise CairnError(
                    errno.EFBIG,
                    f"That image is over {MAX_IMAGE_SIZE / (1 << 20)} MiB. Have a smaller copy made, or get "
                    "its bytes with base64=true.",
                )
            return Image(media_type, await reading.part())
    return None
