"""A whole table as one file, or the part of it that a `?` asks for."""

import errno
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import BinaryIO

import trio

from backends import CairnError
from backends.tables.model import Loaded, LoadMode, Query, Staged
from vfs.core.nodes import Caller, Handle, is_writing
from vfs.core.processes import Process
from vfs.formats.tables import parse_query
from vfs.formats.tables.load_options import listing
from vfs.sources.tables.access import Access
from vfs.sources.tables.load_files import Extent, LoadableFile, LoadHandle
from vfs.sources.tables.loader import UNDOABLE, Batch, Loader, Loading, batches_in, read_through
from vfs.sources.tables.names import ROW, key_of
from vfs.sources.tables.open_load import OpenLoad
from vfs.sources.tables.row_writer import overlaid
from vfs.sources.tables.stale_loads import StaleCheck, hasher_for, note_export
from vfs.sources.tables.state import CATALOG_SECONDS, DryRunError, FromTables, Tables, row_in
from vfs.sources.tables.streams import Stream, StreamHandle, fetched_as

_LOADABLE = (b".csv", b".jsonl", b".json")
# Unless it is forced, a replacement may delete this many rows, or one in so many.
_FEW_ROWS, _SMALL_SHARE = 5, 5
# Up to this size, an upsert meets the table before it is whole.
_TRIED_UPSERT = 64 << 10


async def _staged(tables: Tables, access: Access) -> Staged | None:
    without, rows, database = [], [], await tables.database()
    for change in await tables.site.source_log.staged(access.path):
        key = key_of(row_in(change.before or None) or {}, access.table)
        stored = await database.row(access.table, key) if key else None
        without += [key] if key else []
        if change.path.endswith(ROW) and (
            row := overlaid(stored[1] if stored else None, change, access.table)
        ):
            rows.append(row)
    return Staged(without, rows) if without or rows else None


async def export(tables: Tables, access: Access, form: bytes, query: Query) -> Stream:
    table, database = access.table, await tables.database()
    filters = access.filters(form) and bool(table.key)
    asked = query._replace(limit=None, offset=0) if filters else query
    if not table.key and not access.whole(form):
        asked = query._replace(limit=0)
    staged = await _staged(tables, access)
    records = await database.export(table, asked, fetched_as(form), staged=staged, with_keys=filters)
    admits = (lambda key: access.exports(tables.stem_of(key), form)) if filters else None
    hasher = hasher_for(fetched_as(form), table.columns, table.key, query)
    if hasher:
        hasher.is_staged = staged is not None
    return Stream(records, form, table.columns, query, admits, hasher)


def _counts(done: Loaded) -> str:
    return f"{done.inserted:,} inserted, {done.updated:,} updated, {done.deleted:,} deleted"


class _Rows(LoadHandle):
    """What `>` and `>>` share."""

    def __init__(self, file: "TableFile", access: Access, caller: Caller, saver: Process) -> None:
        form, columns, appends = fetched_as(file.form), access.table.columns, not self.refuses_empty
        super().__init__(
            file.site, file.path, caller, saver, form, columns, file.load_options, appends=appends
        )
        self._file = file
        self.is_dirty = not appends

    async def load(self, content: BinaryIO, *, is_dry_run: bool) -> Loaded:
        raise NotImplementedError

    async def prepare(
        self, content: BinaryIO, *, is_dry_run: bool = False
    ) -> tuple[Access, Loader, Callable[[], Iterator[Batch]]]:
        """For the table as it is now. The last reads the content from its start."""
        file, access = self._file, await self._file.access()
        options = replace(self.options, dry_run=self.is_dry_run or is_dry_run)
        options = await file.tables.options_for(access.table, options)
        loader = Loader(file.tables, access, file.form, self.caller.pid, options)
        return access, loader, partial(batches_in, content, file.form, access.table.columns, options)

    async def read_through(self, content: BinaryIO) -> None:
        await trio.to_thread.run_sync(read_through, (await self.prepare(content))[2]())

    async def save_rows(self, content: BinaryIO) -> str:
        return _counts(await self.load(content, is_dry_run=self.is_dry_run))


class _Insert(_Rows):
    keeps_tried_rows = True

    @cached_property
    def _load(self) -> OpenLoad:
        return OpenLoad()

    async def try_rows(self, file: BinaryIO, size: int, extent: Extent) -> None:
        _, loader, read = await self.prepare(file)
        is_whole = extent is not Extent.LINES
        if await loader.permit("insert"):
            await loader.changes_to_stage(read())
        elif (await self._file.tables.database()).atomic and (is_whole or not self._load.has_expired):
            await self._load.extend(loader, read, size, is_whole=is_whole)
        else:
            await trio.to_thread.run_sync(read_through, read())

    async def load(self, content: BinaryIO, *, is_dry_run: bool) -> Loaded:
        _, loader, read = await self.prepare(content)
        if self._load.is_open and not await loader.permit("insert"):
            return await self._load.commit(loader, read, self.size)
        return await loader.load(read(), "insert")

    async def end_save(self) -> None:
        await self._load.aclose()


class _Replacement(_Rows):
    """Its rows are tried by dry runs."""

    refuses_empty = True

    async def try_rows(self, file: BinaryIO, size: int, extent: Extent) -> None:
        if extent is Extent.WHOLE:
            await self.load(file, is_dry_run=True)
        elif extent is Extent.LINES:
            await self.read_through(file)
        else:
            await self._try_if_stale(file)

    async def _try_if_stale(self, file: BinaryIO) -> None:
        access, loader, read = await self.prepare(file)
        check = StaleCheck(self.site, access.path, self.path, self.saver)
        async with loader.loading("replace") as loading:
            await check.look_before(loading.export)
            try:
                if check.is_outdated:
                    await _replace(loading, read(), check, is_dry_run=self.is_dry_run)
            except CairnError as error:
                # If many rows are missing, more may follow.
                few = max((check.rows_before or 0) / _SMALL_SHARE, 1)
                if error.errno == errno.ESTALE and loading.total.deleted <= few:
                    raise
            raise DryRunError

    async def load(self, content: BinaryIO, *, is_dry_run: bool) -> Loaded:
        if not self.size:
            reason = "an empty file replaces nothing. To delete every row, write just the header."
            raise self.site.refusal(self.path, reason, errno.EINVAL)
        access, loader, read = await self.prepare(content, is_dry_run=is_dry_run)
        await loader.permit("replace")
        check = StaleCheck(self.site, access.path, self.path, self.saver)
        async with loader.loading("replace") as loading:
            await check.look_before(loading.export)
            await _replace(loading, read(), check, is_dry_run=self.is_dry_run)
        if not is_dry_run:
            check.note_saved()
        return loading.total


class _Upsert(_Rows):
    """Its rows are tried by dry runs."""

    async def try_rows(self, file: BinaryIO, size: int, extent: Extent) -> None:
        is_worth_trying = extent is not Extent.LINES or size <= _TRIED_UPSERT
        if is_worth_trying and (await self._file.tables.database()).atomic:
            await self.load(file, is_dry_run=True)
        else:
            await self.read_through(file)

    async def load(self, content: BinaryIO, *, is_dry_run: bool) -> Loaded:
        access, loader, read = await self.prepare(content, is_dry_run=is_dry_run)
        await loader.permit("upsert")
        if access.filters(self._file.form):
            # Its counts would tell whether a guess at a hidden value is right.
            reason = "your view hides some of its rows or columns. Edit each row's file."
            raise self.site.refusal(self.path, reason)
        check = StaleCheck(self.site, access.path, self.path, self.saver)
        done = await check.upsert(loader, read)
        if not is_dry_run:
            check.note_changes_saved()
        return done


async def _replace(
    loading: Loading, batches: Iterator[Batch], check: StaleCheck, *, is_dry_run: bool
) -> None:
    """`check` has had its look before."""
    await loading.add(batches)
    left = await check.look_after(loading.export, loading.columns)
    done = loading.total
    if check.is_forced:
        return
    had = left + done.deleted - done.inserted
    # The load has met rows that the look before it did not.
    is_raced = check.rows_before is not None and had > check.rows_before
    if is_raced or (check.rows_changed is not None and done.updated > check.rows_changed):
        raise check.refusal("the table changed while it was being saved. Read it again, and redo your edit.")
    # With no key, a row that comes in place of another is an update.
    deleted = done.deleted if loading.table.key else had - left
    counts = f" That is {_counts(done)}." * is_dry_run
    if deleted > max(_FEW_ROWS, had / _SMALL_SHARE):
        raise check.refusal(f"it would delete {deleted:,} of the table's {had:,} rows.{counts}", errno.EPERM)
    if done.changes is None and not loading.journal.is_whole:
        raise check.refusal(f"it could not be undone. A load keeps {UNDOABLE}.{counts}", errno.EPERM)


class TableFile(LoadableFile, FromTables):
    is_generated = True

    def __init__(self, tables: Tables, table: bytes, form: bytes, options: bytes | None) -> None:
        super().__init__(tables.site, tables.site.path + b"/" + table + form)
        self.tables, self._table, self.form, self._options = tables, table, form, options
        if options is not None:
            self.inode = tables.site.source_log.inode_of(self.path + b"?" + options)

    async def access(self) -> Access:
        await self.site.refresh()
        access = await self.tables.existing(self._table)
        if not access.shows(self.form):
            raise CairnError(errno.ENOENT, "No such table.")
        return access

    async def _export(self) -> Stream:
        access = await self.access()
        query = parse_query(self._options or b"", access.table.columns)
        return await export(self.tables, access, self.form, query)

    def _mode(self, flags: int) -> LoadMode:
        if self._options is not None or self.form not in _LOADABLE:
            raise self.site.refusal(
                self.path,
                f"this is only for reading. Write to the table's .csv or .jsonl. {listing('name')}",
                errno.EPERM,
            )
        if not flags & (os.O_APPEND | os.O_TRUNC):
            raise self.site.refusal(
                self.path,
                "a table cannot be changed in place. Add rows with >>, or edit each row's file.",
                errno.EPERM,
            )
        return "replace" if flags & os.O_TRUNC else "upsert" if self.load_options.upsert else "insert"

    async def prepare_open(self, flags: int) -> None:
        if is_writing(flags):
            loader = Loader(self.tables, await self.access(), self.form, os.getpid(), self.load_options)
            await loader.permit(self._mode(flags))
        elif self._options:
            parse_query(self._options, (await self.access()).table.columns)

    async def open(self, flags: int, caller: Caller) -> Handle:
        process = await self.site.bases.process_of(caller)
        if not is_writing(flags):
            table = self.site.path + b"/" + self._table
            handle = StreamHandle(self.site, self.path, caller, self._export)
            handle.note_end = partial(note_export, self.site, table, self.path, process=process)
            return handle
        access = await self.tables.existing(self._table, CATALOG_SECONDS)
        handles = {"insert": _Insert, "upsert": _Upsert, "replace": _Replacement}
        return handles[self._mode(flags)](self, access, caller, process)
