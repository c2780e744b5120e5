"""Reads a file as UTF-8, however it was saved."""

import codecs
import io
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

from backends import CairnError

from .refusals import refusal

BLOCK = 1 << 20
# One record is held whole, so without a limit an unclosed quote would bring the whole file into memory.
RECORD_LIMIT = 256 << 20

_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class Text:
    """Each pass over it keeps its own place in the file, so passes may be interleaved."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        head = self._read(0, 4096)
        if head.startswith(_WORKBOOKS):
            raise refusal("this is a workbook or an archive, not text. Save it as CSV.")
        self.mark = next((mark for mark in _MARKS if head.startswith(mark)), b"")
        self.encoding = _MARKS.get(self.mark) or _unmarked_utf16(head) or self._narrow_encoding()
        self.is_plain_utf8 = self.encoding == "utf-8" and not self.mark

    def blocks(self) -> Iterator[bytes]:
        """Valid UTF-8 without NUL, in whole characters."""
        decoder = codecs.getincrementaldecoder(self.encoding)()
        for offset, raw in self._raw():
            held = len(decoder.getstate()[0])
            if self.encoding == "utf-8" and not held and raw.isascii():
                block = raw
            else:
                try:
                    block = decoder.decode(raw, final=not raw).encode()
                except UnicodeDecodeError as error:
                    reason = f"this is not valid {self.encoding.upper()}. Save the whole file as UTF-8."
                    raise self._refusal_at(offset - held + error.start, reason) from None
            if b"\0" in block:
                before = block[: block.index(b"\0")].decode().encode(self.encoding)
                reason = "a NUL character cannot be stored. Remove it, and save the file as UTF-8."
                raise self._refusal_at(offset - held + len(before), reason)
            if block:
                yield block

    def _read(self, offset: int, size: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(size)

    def _raw(self) -> Iterator[tuple[int, bytes]]:
        """The last is empty."""
        offset = len(self.mark)
        while raw := self._read(offset, BLOCK):
            yield offset, raw
            offset += len(raw)
        yield offset, b""

    def _narrow_encoding(self) -> str:
        """Damaged or mixed UTF-8 is still called UTF-8, so that it is refused and not garbled."""
        decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        for _, raw in self._raw():
            text = decoder.decode(raw, final=not raw)
            if not text.isascii():
                stray = len(text) - len(text.encode(errors="ignore").decode())
                sound = len(text) - len(text.encode("ascii", "ignore")) - stray
                return "windows-1252" if stray > sound else "utf-8"
        return "utf-8"

    def _refusal_at(self, end: int, reason: str) -> CairnError:
        decode = partial(bytes.decode, encoding=self.encoding, errors="replace")
        before = (decode(raw[: end - offset]) for offset, raw in self._raw() if offset < end)
        return refusal(reason, 1 + sum(text.count("\n") or text.count("\r") for text in before))


def marked_encoding(head: bytes) -> str | None:
    """The encoding that a byte order mark names, if the bytes start with one."""
    return next((encoding for mark, encoding in _MARKS.items() if head.startswith(mark)), None)


def _unmarked_utf16(head: bytes) -> str | None:
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) < max(2, len(head) // 16) or 4 * min(even, odd) > max(even, odd):
        return None
    return "utf-16-le" if odd > even else "utf-16-be"


def decoded(data: bytes) -> str:
    if data.isascii() and b"\0" not in data and not data.startswith(_WORKBOOKS):
        return data.decode()
    return b"".join(Text(io.BytesIO(data)).blocks()).decode()
