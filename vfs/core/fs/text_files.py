"""Turning text into the bytes of a file that may be there already, in its encoding and with its line ends."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

from backends import CairnError
from backends.decoding import BOM, WIDE, Decoder, Encoding, NotTextError, readable
from vfs.core.fs.path_ops import Files
from vfs.formats.paths import display_path

# What a refusal advises where the call takes an `encoding`.
GIVE_ENCODING = (
    "Give its `encoding`, such as windows-1252, or name the workspace's with mountctl encoding NAME."
)

_HEAD = 16 << 10
# How far a file is read for a letter that is not ASCII, without a workspace's encoding and with one.
_FARTHEST, _FARTHEST_WITH_SETTING = 1 << 20, 16 << 20
_BARE_LINE_FEED = re.compile(r"(?<!\r)\n")


@contextmanager
def about(path: bytes) -> Iterator[None]:
    """Puts the path before a refusal of its text."""
    try:
        yield
    except CairnError as error:
        if not (isinstance(error, NotTextError) or error.errno == errno.EILSEQ):
            raise
        raise CairnError(error.errno, f"{display_path(path)}: {error.message}", path) from None


def line_end_of(text: str) -> str:
    """The one that all of its lines have, or else a line feed."""
    if "\n" not in text:
        return "\r" if "\r" in text[:-1] else "\n"
    return "\n" if _BARE_LINE_FEED.search(text) else "\r\n"


def with_line_ends(text: str, end: str) -> str:
    """A carriage return that the text has of its own stays."""
    return text if end == "\n" else text.replace("\r\n", "\n").replace("\n", end)


def whole_file(text: str, encoding: Encoding, fallback: str | None, named: str | None) -> bytes:
    """With the byte order mark. It is refused if it would not be read as the same text again."""
    data = encoding.mark + encoding.encode(text.removeprefix(BOM) if encoding.mark else text)
    if encoding.name == fallback and not named and readable(data, fallback) != text:
        raise CairnError(
            errno.EILSEQ, f"in {fallback} this text would pass for UTF-8. Give `encoding` as utf-8."
        )
    return data


async def bytes_for(files: Files, path: bytes, text: str, *, append: bool, named: str | None = None) -> bytes:
    """`named` is the encoding of the file that is appended to, or the one to replace it in."""
    with about(path):
        encoding, head = await _present_text(files, path, named, append=append, is_ascii=text.isascii())
        text = with_line_ends(text, line_end_of(head or ""))
        if append and head is not None:
            return encoding.encode(text.removeprefix(BOM) if encoding.mark else text)
        if named and (head is None or named != encoding.name):
            encoding = Encoding(named, BOM.encode(named) if named in WIDE else b"")
        return whole_file(text, encoding, files.encoding, named)


async def _present_text(
    files: Files, path: bytes, named: str | None, *, append: bool, is_ascii: bool
) -> tuple[Encoding, str | None]:
    """The file's encoding, and the start of its text. That is None if it has no text to be like."""
    found = await files.find(path)
    if found is None or not (data := await files.peek(found, 0, _HEAD)):
        return Encoding(), None
    size, farthest = found.stat.size, _FARTHEST_WITH_SETTING if files.encoding else _FARTHEST
    # ASCII is the same in every encoding that has no mark, so it suits a file whose own is not known.
    decoder = Decoder(files.encoding, named, fix=GIVE_ENCODING, strict=append and not is_ascii)
    head, at = decoder.decode(data, final=size <= _HEAD), _HEAD
    if "\0" in head:
        if append:
            raise CairnError(
                errno.EILSEQ, "it is binary, or UTF-16 with no byte order mark. Append bytes to it."
            )
        return Encoding(), None
    while not (is_ascii or decoder.is_settled) and at < min(size, farthest):
        decoder.decode(await files.peek(found, at, 4 * at), final=size <= 4 * at)
        at *= 4
    return decoder.encoding, head
