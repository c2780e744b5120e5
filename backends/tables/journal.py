"""The rows that a load changed, in the form that `Transaction.revert` takes.

It is compressed lines. The first is the names of the key's columns, as JSON. Each other is a row's key, the
row before and the row after, with `DELIMITER` between them. A row is a JSON object of its columns' exact
text, and is empty where there is none. Of an update it has only the key and what changed.
"""

import sys
import tempfile
import zlib
from collections.abc import AsyncIterable, AsyncIterator, Sequence
from typing import BinaryIO, cast

import msgspec

# JSON holds no raw control characters.
DELIMITER = b"\x02"

_IN_MEMORY = 1 << 20
_UNPACKED_AT_ONCE = 1 << 20


class Journal:
    """What one load changed. Past its limits, or if a change cannot be told, it gives up the undo."""

    def __init__(self, key: Sequence[str], max_rows: int = sys.maxsize, max_bytes: int = sys.maxsize) -> None:
        # How many more rows it takes.
        self.room = max_rows
        self.is_whole = True
        self._bytes_left = max_bytes
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._packer = zlib.compressobj(1)
        self._file.write(self._packer.compress(header_for(key)))

    def add(self, lines: list[bytes]) -> None:
        data = b"".join(lines)
        self.room, self._bytes_left = self.room - len(lines), self._bytes_left - len(data)
        if self.room < 0 or self._bytes_left < 0:
            self.give_up()
        if self.is_whole:
            self._file.write(self._packer.compress(data))

    def give_up(self) -> None:
        self.is_whole, self.room = False, 0
        self.close()

    def finish(self) -> BinaryIO:
        self._file.write(self._packer.flush())
        self._file.seek(0)
        return cast(BinaryIO, self._file)

    def close(self) -> None:
        self._file.close()


def header_for(key: Sequence[str]) -> bytes:
    return msgspec.json.encode(key) + b"\n"


async def lines_in(journal: AsyncIterable[bytes]) -> AsyncIterator[list[bytes]]:
    """Some at a time, each with its newline. The header is the first."""
    unpacker, rest = zlib.decompressobj(), b""
    async for chunk in journal:
        packed = chunk
        while data := unpacker.decompress(packed, _UNPACKED_AT_ONCE):
            packed = unpacker.unconsumed_tail
            whole, end, rest = (rest + data).rpartition(b"\n")
            if end:
                yield (whole + end).splitlines(keepends=True)
