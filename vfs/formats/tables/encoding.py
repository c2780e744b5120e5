"""A load's file as blocks of UTF-8."""

from collections.abc import Iterator
from typing import BinaryIO

from backends.decoding import marked
from backends.errors import refusal
from vfs.formats.tables.load_options import LoadOptions

BLOCK = 1 << 20
# One record is held whole, so without a limit an unclosed quote would bring the whole file into memory.
RECORD_LIMIT = 256 << 20

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class Text:
    """A load's file. Each pass over it keeps its own place in the file, so passes may be interleaved."""

    def __init__(self, file: BinaryIO, options: LoadOptions) -> None:
        self._file, self._options = file, options
        head = self._read(0, 4)
        if head.startswith(_WORKBOOKS):
            raise refusal("this is a workbook or an archive, not text. Save it as CSV.")
        self.has_mark = marked(head) is not None

    def blocks(self) -> Iterator[bytes]:
        """Valid UTF-8 without NUL, in whole characters."""
        decoder, offset = self._options.decoder(), 0
        while True:
            raw = self._read(offset, BLOCK)
            offset += len(raw)
            # A short block ends the file, and the decoder then judges its last bytes with the rest.
            is_last = len(raw) < BLOCK and not self._read(offset, 1)
            if block := decoder.decode(raw, final=is_last).encode():
                yield block
            if is_last:
                return

    def _read(self, offset: int, size: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(size)


def more_than(size: int, blocks: Iterator[bytes]) -> bytes:
    """The next blocks. At least doubling what a reader has left lets it scan a long record in linear time."""
    parts = []
    while size >= 0 and (block := next(blocks, None)):
        parts.append(block)
        size -= len(block)
    return b"".join(parts)
