"""CSV on its way into COPY: a look at its start, and which record an error is about."""

import re
import tempfile
from array import array
from bisect import bisect_left
from collections.abc import AsyncGenerator, AsyncIterable, Iterator, Sequence
from itertools import islice

_QUOTED = re.compile(rb'"[^"]*"')
_IN_MEMORY = 1 << 20
_RECORDS_LOOKED_AT = 20_000


class Incoming:
    def __init__(self, csv: AsyncIterable[bytes]) -> None:
        self._source = aiter(csv)
        self._held = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._held_sizes: list[int] = []
        # Of those that have been seen so far.
        self.records = 0
        # COPY's line numbers also count line breaks inside quotes. This is the line before each of those.
        self._breaks = array("q")

    async def hold_back(self, records: int) -> None:
        """Reads until it has more than so many, or all."""
        while self.records <= records and (chunk := await self._next()):
            self._held_sizes.append(self._held.write(chunk))

    def close(self) -> None:
        self._held.close()

    def starts_with_gaps(self, positions: Sequence[int]) -> bool:
        """Whether one of the first records, which are held back, has NULL at one of these."""
        chunks = self._held_chunks() if positions else ()
        lines = (line for chunk in chunks for line in _QUOTED.sub(b"q", chunk).splitlines())
        records = (line.split(b",") for line in islice(lines, _RECORDS_LOOKED_AT))
        return any(n < len(cells) and not cells[n] for cells in records for n in positions)

    def _held_chunks(self) -> Iterator[bytes]:
        self._held.seek(0)
        return map(self._held.read, self._held_sizes)

    async def chunks(self) -> AsyncGenerator[bytes, None]:
        for chunk in self._held_chunks():
            yield chunk
        while chunk := await self._next():
            yield chunk

    def record_at(self, line: int) -> int:
        return line - bisect_left(self._breaks, line)

    async def _next(self) -> bytes:
        async for chunk in self._source:
            if chunk:
                self._count(chunk)
                return chunk
        return b""

    def _count(self, chunk: bytes) -> None:
        parts = chunk.split(b'"')
        inside = b"".join(parts[1::2])
        if b"\n" in inside or b"\r" in inside:
            for n, part in enumerate(parts):
                if n % 2 == 0:
                    self.records += part.count(b"\n")
                    continue
                # Until it has seen how a line ends, COPY counts carriage returns instead.
                for _ in range(part.count(b"\n" if self.records else b"\r")):
                    self._breaks.append(self.records + len(self._breaks) + 1)
        else:
            self.records += chunk.count(b"\n")
        self.records += not chunk.endswith(b"\n")
