"""A row as a folder, with a text file for each column."""

import errno
import re

from backends import CairnError
from backends.decoding import NotTextError, decoded, marked
from backends.postgres.arguments import RenameMode
from backends.tables.model import Column, Table
from backends.tables.values import Row, Value, indented, parse
from vfs.core.access.globs import Level
from vfs.core.nodes import Caller, Handle, Node, Page
from vfs.formats.tables import NO_OPTIONS, read_value
from vfs.history.row_masks import column_name
from vfs.sources.common.nodes import SourceFolder
from vfs.sources.tables.access import Access
from vfs.sources.tables.row_writer import Found, find_row
from vfs.sources.tables.rows import RowBuffer, RowFile
from vfs.sources.tables.state import Tables

# How an array with other lower bounds than 1 begins.
_BOUNDS = re.compile(r"(\[-?\d+:-?\d+\])+=")


class ColumnFile(RowFile):
    """One value of a row. NULL reads as an empty file, and any other value ends with a newline."""

    def __init__(
        self, tables: Tables, table: bytes, stem: bytes, path: bytes, found: Found | None, column: Column
    ) -> None:
        self._column = column
        super().__init__(tables, table, stem, path, found)

    def render(self, row: Row) -> bytes:
        value = row.get(self._column.name)
        is_plain = isinstance(value, str) and self._column.kind != "json"
        return b"" if value is None else f"{value if is_plain else indented(value)}\n".encode()

    def level(self, access: Access) -> Level:
        return access.column(self._stem, self._column.name, access.row(self._stem))

    def part_of(self, row: Row) -> Row:
        return {self._column.name: row.get(self._column.name)}

    def values_so_far(self, start: bytes, table: Table, row: Row | None) -> Row:
        """A whole line may be all, unless the column begins with it."""
        if row is not None and start.endswith(b"\n") and not self.render(row).startswith(start):
            try:
                value = self._value(start, row.get(self._column.name))
            except CairnError as error:
                if isinstance(error, NotTextError) and not marked(start):
                    raise
                return {}
            return {self._column.name: read_value(self._column, value, NO_OPTIONS)}
        return {}

    async def save(self, text: bytes, buffer: RowBuffer) -> None:
        if not buffer.is_written:
            raise self.site.refusal(
                self.path, "an empty file sets nothing. For NULL, write null in the row's JSON.", errno.EINVAL
            )
        access = await self._tables.existing(self._table)
        found = await find_row(self._tables, access, self._stem)
        if found.row is None:
            raise self.site.refusal(self.path, "the row has been deleted.", errno.ESTALE)
        value = self._value(text, found.row.get(self._column.name))
        saved = {self._column.name: read_value(self._column, value, NO_OPTIONS)}
        await self._writer(access, buffer.caller).update(found, saved, buffer.saver)

    def _value(self, data: bytes, now: Value) -> Value:
        try:
            text = re.sub(r"\r?\n\Z", "", decoded(data, self.site.source_log.encoding.name))
            is_json = (
                self._column.kind == "json"
                or isinstance(now, dict)
                or (self._column.item and text.startswith("[") and not _BOUNDS.match(text))
            )
            return (
                parse(text)
                if is_json or (now is not None and text == indented(now) and not isinstance(now, str))
                else text
            )
        except (ValueError, RecursionError) as error:
            raise CairnError(errno.EINVAL, f"that is no value for {self._column.name} ({error}).") from None


class RowFolder(SourceFolder):
    """A row as a folder of its columns."""

    def __init__(self, tables: Tables, table: bytes, stem: bytes) -> None:
        super().__init__(tables.site, tables.site.path + b"/" + table + b"/" + stem)
        self._tables, self._table, self._stem = tables, table, stem

    def _columns(self, access: Access) -> dict[bytes, Column]:
        level = access.row(self._stem)
        return {
            column_name(c.name): c for c in access.table.columns if access.column(self._stem, c.name, level)
        }

    async def names(self, after: bytes = b"") -> Page:
        await self.site.refresh()
        return Page(list(self._columns(await self._tables.existing(self._table))))

    async def lookup(self, name: bytes, *, listed: bool = False) -> Node | None:
        async def find(access: Access) -> Node | None:
            column = self._columns(access).get(name)
            found = await find_row(self._tables, access, self._stem) if column and not listed else None
            if column is None or (found and found.row is None):
                return None
            return ColumnFile(self._tables, self._table, self._stem, self.path + b"/" + name, found, column)

        if not listed:
            await self.site.refresh()
        if self.site.has_made_way(self.path + b"/" + name):
            return None
        return await self._tables.with_table(self._table, find)

    async def hosts_scratch(self, name: bytes, targets: list[bytes]) -> bool:
        return self.site.settings.writable and not await self.lookup(name, listed=True)

    async def create(self, name: bytes, mode: int, flags: int, caller: Caller) -> tuple[Node, Handle]:
        return await self.open_existing(name, flags, caller, "the table has no such column.")

    async def remove(self, name: bytes, caller: Caller, *, folder: bool) -> None:
        if not self.site.makes_way(self.path + b"/" + name, caller):
            raise self.read_only()

    async def rename(
        self, name: bytes, new_parent: Node, new_name: bytes, how: RenameMode, caller: Caller
    ) -> None:
        raise self.not_renamed(name)
