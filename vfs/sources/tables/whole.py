"""A whole table as one file, or the part of it that a `?` asks for."""

import errno
import os
from contextlib import aclosing

import xxhash

from backends.tables.model import LoadMode, Query, Staged
from vfs.sources.handles import SavingHandle
from vfs.sources.nodes import SourceFile
from vfs.sources.tables.access import Access
from vfs.sources.tables.changing import overlaid
from vfs.sources.tables.loading import Loader, batches_in
from vfs.sources.tables.names import ROW, key_of
from vfs.sources.tables.state import Tables, row_in
from vfs.sources.tables.streams import Stream, StreamHandle, fetched_as
from vfs.tabular import parse_query
from vfs.workspace import CairnError, Caller, Handle, Process, is_writing

_LOADABLE = (b".csv", b".jsonl", b".json")
# A whole table's one fingerprint.
_DIGEST = "digest"


async def _staged(tables: Tables, access: Access) -> Staged | None:
    without, rows, database = [], [], await tables.database()
    for change in await tables.site.outside.staged(access.path):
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
    records = await database.export(
        table, asked, fetched_as(form), staged=await _staged(tables, access), with_keys=filters
    )
    admits = (lambda key: access.exports(tables.stem_of(key), form)) if filters else None
    return Stream(records, form, table.columns, query, admits)


class _Rows(SavingHandle):
    def __init__(self, file: "TableFile", caller: Caller, saver: Process, mode: LoadMode) -> None:
        super().__init__(file.site, file.path, caller, appends=mode == "insert")
        self._file, self.saver, self._mode = file, saver, mode
        file.site.descriptors.add(self)

    async def save(self) -> None:
        if self.size:
            self.require_finished(successfully=self._mode == "replace")
            await self._file.load(self, self._mode)
        elif self._mode == "replace":
            raise self.site.refusal(
                self.path,
                "an empty file replaces nothing. To delete every row, write just the header.",
                errno.EINVAL,
            )


class TableFile(SourceFile):
    """Like a file in /proc, it shows a size of 0."""

    def __init__(self, tables: Tables, table: bytes, form: bytes, options: bytes | None) -> None:
        super().__init__(tables.site, tables.site.path + b"/" + table + form)
        self._tables, self._table, self._form, self._options = tables, table, form, options
        if options is not None:
            self.inode = tables.site.outside.inode_of(self.path + b"?" + options)

    async def _access(self) -> Access:
        await self.site.refresh()
        access = await self._tables.existing(self._table)
        if not access.shows(self._form):
            raise CairnError(errno.ENOENT, "No such table.")
        return access

    async def _export(self) -> Stream:
        access = await self._access()
        return await export(
            self._tables, access, self._form, parse_query(self._options or b"", access.table.columns)
        )

    def _mode(self, flags: int) -> LoadMode:
        if self._options is not None or self._form not in _LOADABLE:
            raise self.site.refusal(
                self.path, "this is only for reading. Write to the table's .csv or .jsonl.", errno.EPERM
            )
        if not flags & (os.O_APPEND | os.O_TRUNC):
            raise self.site.refusal(
                self.path,
                "a table cannot be changed in place. Add rows with >>, or edit each row's file.",
                errno.EPERM,
            )
        return "replace" if flags & os.O_TRUNC else "insert"

    async def prepare_open(self, flags: int) -> None:
        if is_writing(flags):
            await Loader(self._tables, await self._access(), self._form, os.getpid()).permit(
                self._mode(flags)
            )
        elif self._options:
            parse_query(self._options, (await self._access()).table.columns)

    async def open(self, flags: int, caller: Caller) -> Handle:
        process = await self.site.bases.process_of(caller)
        if is_writing(flags):
            rows = _Rows(self, caller, process, self._mode(flags))
            rows.is_dirty = not rows.appends
            return rows

        def note_read(digest: int) -> None:
            self.site.bases.note_read(self.site.id, self.path, {_DIGEST: str(digest)}, process, lasting={})

        on_end = note_read if self._options is None else None
        return StreamHandle(self.site, self.path, caller, self._export, on_end)

    async def load(self, rows: _Rows, mode: LoadMode) -> None:
        access = await self._access()
        if mode == "replace":
            await self._require_as_read(rows.saver)
        with rows.content() as file:
            loader = Loader(self._tables, access, self._form, rows.caller.pid)
            await loader.load(batches_in(file, self._form, access.table.columns), mode)
        if mode == "replace":
            self.site.bases.forget(self.site.id, self.path)

    async def _require_as_read(self, saver: Process) -> None:
        """Otherwise an edit of the file would delete the rows that have come since."""
        if (read := self.site.bases.for_save(self.site.id, self.path, saver).met.get(_DIGEST)) is None:
            return
        digest = xxhash.xxh3_64()
        async with aclosing(await self._export()) as stream:
            while chunk := await stream.next():
                digest.update(chunk)
        if str(digest.intdigest()) != read:
            raise self.site.refusal(
                self.path,
                "the table has changed since you read it. Read it again, as with cat, and redo your edit.",
                errno.ESTALE,
            )
