"""Putting many rows into a table, all or none."""

import errno
import uuid
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, closing
from functools import partial
from itertools import groupby, islice
from typing import BinaryIO, NamedTuple

import trio

from backends import CairnError
from backends.postgres.arguments import Logged
from backends.postgres.replies import SourceChange
from backends.tables.copy_csv import cells_in, records
from backends.tables.journal import Journal
from backends.tables.model import (
    Column,
    Format,
    Loaded,
    LoadError,
    LoadMode,
    Query,
    Transaction,
    among,
)
from backends.tables.values import Row, parse
from vfs.core.access.globs import Level
from vfs.formats.paths import display_path
from vfs.formats.tables import NO_OPTIONS, LoadOptions, load_csv, load_json, rows_as_csv
from vfs.formats.tables.names import loose_name
from vfs.formats.tables.row_hashes import RowHasher
from vfs.sources.tables.access import Access
from vfs.sources.tables.names import ALL_ROWS, CASCADE, NO_ROW, counts_text, key_of
from vfs.sources.tables.row_writer import (
    as_staged,
    differing,
    find_row,
    given,
    kept_texts,
    settable,
    texts_of,
)
from vfs.sources.tables.state import Tables, row_text

# A load that changes more rows than this is one entry in the log, which keeps a journal of them.
DETAILED_ROWS = 1000
# One that changes more than this cannot be undone.
UNDOABLE_ROWS, UNDOABLE_BYTES = 250_000, 1 << 30
UNDOABLE = f"up to {UNDOABLE_ROWS:,} changed rows and {UNDOABLE_BYTES >> 30} GiB, and none of a view"

_ROWS_PER_CHUNK = 2000
# Over REST they must fit in a URL.
_KEYS_PER_QUERY = 100


class Batch(NamedTuple):
    """Rows that give the same columns, as clean CSV."""

    columns: list[str]
    chunks: Iterator[bytes]
    # Says where a record came from, such as "line 7".
    origin: Callable[[int], str]
    # Whether it was made from JSON, which does not show arrays' bounds.
    is_json: bool = False
    # Gives the file that a record came from, if a refusal is to name that.
    file: Callable[[int], bytes] | None = None

    def refusal(self, error: LoadError) -> CairnError:
        """Says where the refused record is."""
        if not error.record:
            return CairnError(error.errno, error.message)
        path = self.file(error.record) if self.file else None
        named = f"{display_path(path)}: " if path else ""
        return CairnError(error.errno, f"{named}{self.origin(error.record)}: {error.message}", path)


def batches_in(
    file: BinaryIO, form: bytes, columns: tuple[Column, ...], options: LoadOptions
) -> Iterator[Batch]:
    if form == b".csv":
        load = load_csv(file, columns, options)
        yield Batch(load.columns, load.chunks(), lambda record: f"line {load.line_of(record)}")
    else:
        rows = load_json(file, columns, options)
        yield from batches_of(((f"line {line}", row) for line, row in rows), columns)


def read_through(batches: Iterator[Batch]) -> None:
    """Raises what is wrong with their text. It blocks."""
    for batch in batches:
        deque(batch.chunks, maxlen=0)


def count_cells(batches: Iterator[Batch]) -> int:
    """It blocks."""
    return sum(len(cells_in(chunk)) for batch in batches for chunk in batch.chunks)


def batches_of(rows: Iterable[tuple[str, Row]], columns: tuple[Column, ...]) -> Iterator[Batch]:
    """Each row comes with where it is from. A batch must be read to its end before the next."""
    for names, alike in groupby(rows, key=lambda item: frozenset(item[1])):
        present = [column for column in columns if column.name in names]
        origins: list[str] = []

        def chunks(
            alike: Iterator[tuple[str, Row]] = alike,
            present: list[Column] = present,
            origins: list[str] = origins,
        ) -> Iterator[bytes]:
            while part := list(islice(alike, _ROWS_PER_CHUNK)):
                origins += (origin for origin, _ in part[: 100 * _ROWS_PER_CHUNK - len(origins)])
                yield rows_as_csv((row for _, row in part), present)

        def origin(record: int, origins: list[str] = origins) -> str:
            return origins[record - 1] if record <= len(origins) else f"record {record:,}"

        yield Batch([column.name for column in present], chunks(), origin, is_json=True)


async def _in_thread(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    while (chunk := await trio.to_thread.run_sync(next, chunks, None)) is not None:
        yield chunk


class Loading:
    """A load's open transaction."""

    def __init__(self, loader: "Loader", transaction: Transaction, mode: LoadMode, journal: Journal) -> None:
        self._loader, self._transaction, self._mode = loader, transaction, mode
        self.table, self.journal = loader.access.table, journal
        self.total = Loaded(0, changes=[])
        # Those that any row gives.
        self.columns: set[str] = set()

    async def add(self, batches: Iterator[Batch]) -> None:
        tables, access = self._loader.tables, self._loader.access
        takes_many = (await tables.database()).atomic and self._mode != "replace"
        # With no key, only all of its columns tell which row was loaded. Such rows are never shown.
        table = access.table if access.table.key else access.whole_table
        load = partial(
            self._transaction.load, table, cascade=tables.site.settings.allow_cascade, details=DETAILED_ROWS
        )
        while batch := await trio.to_thread.run_sync(next, batches, None):
            if self.columns and not takes_many:
                raise CairnError(errno.EINVAL, "its rows must all give the same columns.")
            try:
                csv = _in_thread(batch.chunks)
                done = await load(batch.columns, csv, self._mode, journal=self.journal, is_json=batch.is_json)
            except LoadError as error:
                raise await trio.to_thread.run_sync(batch.refusal, error) from error
            self.total = _together(self.total, done)
            self.columns.update(batch.columns)

    async def export(self, form: Format) -> RowHasher:
        """Of the table as the transaction has it."""
        hasher = RowHasher(
            form, [column.name for column in self.table.columns], self.table.key, is_whole=True
        )
        await self._transaction.export(self.table, form, hasher.feed)
        return hasher

    async def check(self, *, is_whole: bool) -> None:
        """Raises what the view refuses of the rows so far, and at the end what deferred constraints do."""
        self._loader.entries(self.total, self._mode, self.columns)
        if is_whole:
            await self._transaction.check()


class Loader:
    """Checks and makes the loads into one table."""

    def __init__(
        self, tables: Tables, access: Access, form: bytes, pid: int, options: LoadOptions = NO_OPTIONS
    ) -> None:
        self._options = options
        self.tables, self._site, self.access, self._form, self._pid = tables, tables.site, access, form, pid
        self._path = access.path + form
        self._all_rows = access.path + ALL_ROWS

    def _through(self, row_path: bytes, needed: Level) -> bytes:
        """Postgres knows nothing of tables, so it is given the name that the view allows."""
        return self._path if self._site.source_log.view.covering(self._path) >= needed else row_path

    async def permit(self, mode: LoadMode) -> bool:
        """Returns whether the rows have to wait."""
        site, level = self._site, self.access.whole(self._form)
        needed = Level.APPEND if mode == "insert" else Level.WRITE
        site.require_writable(self._path)
        site.require_level(self._path, level, needed)
        await self._require_fitting_options(mode)
        if mode == "replace" and not site.settings.allow_delete:
            raise site.refusal(
                self._path,
                "replacing a whole table needs a source with --allow-delete. Add rows with >>, or edit "
                "each row's file.",
                errno.EPERM,
            )
        if mode == "replace" and self.access.exceptions - {Level.WRITE}:
            raise site.refusal(
                self._path, "your view keeps you from some of its rows or columns. Edit each row's file."
            )
        if site.source_log.tree.branch or level == Level.PROPOSE:
            if mode != "insert" or not self.access.table.key or not (await self.tables.database()).atomic:
                raise site.refusal(
                    self._path,
                    "only single rows of a Postgres table with a key can wait in a branch or a request. "
                    "Add them with >>, or edit each row's file.",
                )
            await site.source_log.check(site.id, self._all_rows, needed, staged=True)
            return True
        await site.source_log.check(site.id, self._through(self._all_rows, needed), needed)
        return False

    async def _require_fitting_options(self, mode: LoadMode) -> None:
        options, key, reason = self._options, self.access.table.key, None
        if options.upsert and mode != "upsert":
            reason = "an upsert updates and adds rows, so it goes with neither > nor --append."
        elif options.upsert and set(map(loose_name, options.upsert.split(","))) != set(map(loose_name, key)):
            fix = f"Load with {options.spelled('upsert', ','.join(key))}." if key else "This one has none."
            reason = f"a table's rows are matched by its key. {fix}"
        elif options.dry_run and not (await self.tables.database()).atomic:
            reason = "a dry run needs a transaction, which REST lacks. Add the source by its Postgres URL."
        if reason:
            raise self._site.refusal(self._path, reason, errno.EINVAL)

    async def require_shown(self, batches: Iterator[Batch]) -> None:
        """Refuses rows that match a hidden row or cell, even if they would leave it as it is. Otherwise an
        upsert's success would confirm a guess at its value."""
        access, table = self.access, self.access.table
        if Level.HIDE not in access.exceptions:
            return
        database = await self.tables.database()
        while batch := await trio.to_thread.run_sync(next, batches, None):
            keys = filter(None, (key_of(row, table) for row in _rows_in(iter([batch]), table.columns)))
            while some := await trio.to_thread.run_sync(list, islice(keys, _KEYS_PER_QUERY)):
                for key in await database.keys(table, Query((among(table, some),)), None):
                    stem = self.tables.stem_of(key)
                    if Level.HIDE in access.levels(stem, batch.columns, access.row(stem, self._form)):
                        self._require(Level.HIDE, Level.WRITE)

    async def load(self, batches: Iterator[Batch], mode: LoadMode) -> Loaded:
        if await self.permit(mode):
            changes = await self.changes_to_stage(batches)
            if not self._options.dry_run:
                await self._site.source_log.stage(changes, self._pid)
            return Loaded(len(changes))
        async with self.loading(mode) as loading:
            await loading.add(batches)
        return loading.total

    @asynccontextmanager
    async def loading(self, mode: LoadMode) -> AsyncIterator[Loading]:
        """For a load that `permit` lets through at once. It commits if it is left without an error."""
        is_dry_run = self._options.dry_run
        with closing(Journal(self.access.table.key, UNDOABLE_ROWS, UNDOABLE_BYTES)) as journal:
            async with self.tables.writing(self._pid, is_dry_run=is_dry_run) as (transaction, log):
                loading = Loading(self, transaction, mode, journal)
                yield loading
                log.extend(self.entries(loading.total, mode, loading.columns))
                if log and loading.total.changes is None and journal.is_whole and not is_dry_run:
                    log[0].kept = await self._site.source_log.kept.store(journal.finish())
                if loading.total.cascaded:
                    path = self.access.path + CASCADE
                    log.append(Logged(self._site.id, path, NO_ROW, None, self._through(path, Level.WRITE)))

    def entries(self, loaded: Loaded, mode: LoadMode, columns: set[str]) -> list[Logged]:
        site, access = self._site, self.access
        if loaded.changes is None:
            if access.table.key and access.exceptions - {Level.WRITE}:
                raise site.refusal(
                    self._path,
                    f"under a view with rules for single rows, load at most {DETAILED_ROWS:,} at once.",
                )
            self._require(access.inserting(None, columns, access.whole(self._form)), Level.APPEND)
            before, needed = (None, Level.APPEND) if mode == "insert" else (NO_ROW, Level.WRITE)
            entry = Logged(
                site.id, self._all_rows, before, counts_text(loaded), self._through(self._all_rows, needed)
            )
            entry.kind = "append" if mode == "insert" else None
            return [entry] if any(loaded[:3]) else []
        entries = []
        for key, before_row, after_row, texts in loaded.changes:
            stem, needed = self.tables.stem_of(key), Level.WRITE if before_row else Level.APPEND
            level = access.row(stem, self._form)
            after = after_row or {}
            changed = differing(before_row, after) if before_row else columns.intersection(given(after))
            for own in sorted(access.levels(stem, changed, level)):
                self._require(own, needed)
            path = access.row_path(stem)
            entries.append(
                Logged(
                    site.id,
                    path,
                    *texts_of(access.table, before_row, after_row),
                    self._through(path, needed),
                    kept=kept_texts(texts, changed if after_row else before_row or ()),
                )
            )
        return entries

    def _require(self, level: Level, needed: Level) -> None:
        """A load that is under way cannot become a proposal."""
        self._site.require_level(self._path, Level.READ if level == Level.PROPOSE else level, needed)

    async def changes_to_stage(self, batches: Iterator[Batch]) -> list[SourceChange]:
        table, database = self.access.table, await self.tables.database()
        rows = await trio.to_thread.run_sync(
            lambda: list(islice(_rows_in(batches, table.columns), DETAILED_ROWS + 1))
        )
        if len(rows) > DETAILED_ROWS:
            raise CairnError(
                errno.EFBIG, f"at most {DETAILED_ROWS:,} rows at once can wait in a branch or a request."
            )
        changes: dict[bytes, SourceChange] = {}
        for values in rows:
            row = await as_staged(database, table, settable(values, table))
            stem = (
                self.tables.stem_of(key)
                if (key := key_of(row, table))
                else b"new-" + uuid.uuid4().hex[:8].encode()
            )
            path = self.access.row_path(stem)
            level = self.access.inserting(stem, given(row), self.access.row(stem))
            self._site.require_level(self._path, level, Level.APPEND)
            if path in changes or (key and (await find_row(self.tables, self.access, stem)).row):
                raise CairnError(errno.EINVAL, f"there is already a row with the key {', '.join(key or ())}.")
            changes[path] = SourceChange(self._site.id, path, None, row_text(row))
        return list(changes.values())


def _together(one: Loaded, other: Loaded) -> Loaded:
    changes = None if one.changes is None or other.changes is None else one.changes + other.changes
    counts = (one.inserted + other.inserted, one.updated + other.updated, one.deleted + other.deleted)
    detailed = changes if changes is not None and len(changes) <= DETAILED_ROWS else None
    return Loaded(*counts, detailed, one.cascaded or other.cascaded)


def _rows_in(batches: Iterator[Batch], columns: tuple[Column, ...]) -> Iterator[Row]:
    by_name = {column.name: column for column in columns}
    for batch in batches:
        if not batch.columns:
            raise CairnError(errno.EINVAL, "a row names no column. Give at least one.")
        for chunk in batch.chunks:
            for cells in records(chunk.decode()):
                yield _row(dict(zip((by_name[name] for name in batch.columns), cells, strict=True)))


def _row(cells: dict[Column, str | None]) -> Row:
    """An empty cell in a column that cannot be NULL asks for its default."""
    try:
        return {
            column.name: parse(text) if text is not None and column.kind == "json" else text
            for column, text in cells.items()
            if text is not None or column.nullable
        }
    except ValueError as error:
        raise CairnError(errno.EINVAL, f"a cell of a JSON column is not JSON ({error}).") from None
