"""A result on its way from the database to a reader, in any format and in bounded memory."""

import errno
import itertools
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial

import trio

from backends import CairnError
from backends.tables.model import Column, Format, Key, Query, Records
from vfs.core.nodes import Caller
from vfs.core.session.read_effects import when_read_whole
from vfs.core.tasks import Mutex
from vfs.formats.tables import JsonArray, MarkdownTable, Rendering, SpreadsheetCsv
from vfs.formats.tables.row_hashes import RowHasher
from vfs.sources.common.handles import SourceHandle
from vfs.sources.common.site import Site
from vfs.sources.tables.names import SPREADSHEET

_RECORDS_AT_ONCE = 1000


class LocalRecords:
    """Records that are made here, as if they were a database's."""

    def __init__(self, records: Iterator[bytes]) -> None:
        self._records = records

    async def next(self) -> list[bytes]:
        await trio.lowlevel.checkpoint()
        return list(itertools.islice(self._records, _RECORDS_AT_ONCE))

    def keys(self) -> list[Key]:
        return []

    async def aclose(self) -> None:
        pass


def fetched_as(form: bytes) -> Format:
    return "jsonl" if form in (b".json", b".jsonl") else "csv"


def _renderer(form: bytes, columns: Sequence[Column], query: Query) -> Rendering:
    if form == SPREADSHEET:
        by_name = {column.name: column for column in columns}
        return SpreadsheetCsv([by_name[name] for _, name in query.select] or columns)
    return JsonArray() if form == b".json" else MarkdownTable() if form == b".md" else Rendering()


class Stream:
    """A result's bytes, a piece at a time."""

    def __init__(
        self,
        records: Records,
        form: bytes,
        columns: Sequence[Column],
        query: Query,
        admits: Callable[[Key], bool] | None = None,
        hasher: RowHasher | None = None,
    ) -> None:
        """With `admits`, the query's limit and offset are applied here, so that hidden rows count for
        nothing."""
        self._records = records
        self._renderer = _renderer(form, columns, query)
        self._admits, self.hasher = admits, hasher
        self._skip, self._left = query.offset, query.limit
        self._is_over = False

    async def next(self) -> bytes:
        """Empty at the end."""
        while not self._is_over:
            batch = await self._records.next()
            self._is_over = not batch
            if batch and self._admits:
                batch = self._admitted(batch, self._admits)
            if self.hasher:
                self.hasher.feed(batch)
            text = self._renderer.feed(batch) if batch else b""
            if self._is_over:
                await self.aclose()
                return text + self._renderer.finish()
            if text:
                return text
        return b""

    async def aclose(self) -> None:
        await self._records.aclose()

    def _admitted(self, batch: list[bytes], admits: Callable[[Key], bool]) -> list[bytes]:
        keys = self._records.keys()
        header = batch[:1] if keys[0] == () else []
        rows = [record for record, key in zip(batch, keys, strict=True) if key and admits(key)]
        rows, self._skip = rows[self._skip :], max(0, self._skip - len(rows))
        if self._left is not None:
            rows, self._left = rows[: self._left], max(0, self._left - len(rows))
            self._is_over = not self._left
        return header + rows


class StreamHandle(SourceHandle):
    """An open result. The query runs at the first read, and again if a later one is from the start."""

    def __init__(
        self, site: Site, path: bytes, caller: Caller, start: Callable[[], Awaitable[Stream]]
    ) -> None:
        super().__init__(site, path, caller)
        self._start = start
        # For an export: it is called once all has been read.
        self.note_end: Callable[[RowHasher], Awaitable[None]] | None = None
        self._stream: Stream | None = None
        self._mutex = Mutex()
        self._buffer, self._at = b"", 0
        self._failure: CairnError | None = None

    async def read(self, offset: int, size: int) -> memoryview:
        async with self._mutex:
            if self._stream is None or offset < self._at:
                if offset and (self._buffer or self._at):
                    # The rest of a new result would not fit what has been read of the old.
                    raise self._failure or CairnError(
                        errno.ESPIPE, "This result streams, so it cannot be read backwards. Open it again."
                    )
                await self._stop()
                self.site.note_read(self.path, self.caller)
                self._stream, self._buffer, self._at = await self._start(), b"", 0
            try:
                while offset >= self._at + len(self._buffer) and (chunk := await self._stream.next()):
                    self._buffer, self._at = chunk, self._at + len(self._buffer)
            except BaseException as error:
                self._failure = error if isinstance(error, CairnError) else None
                await self._stop()
                raise
            data = memoryview(self._buffer)[offset - self._at :][:size]
            if not data and (hasher := self._stream.hasher) and self.note_end:
                self._stream.hasher = None
                await when_read_whole(partial(self.note_end, hasher))
            return data

    async def aclose(self) -> None:
        await self._stop()
        await super().aclose()

    async def _stop(self) -> None:
        stream, self._stream = self._stream, None
        if stream:
            await stream.aclose()
