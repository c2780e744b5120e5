"""A table as CSV or JSON lines. Each page is a snapshot of its own."""

from backends.supabase.grammar import as_text, cell, column_of, plain, quoted
from backends.supabase.pages import Pages
from backends.supabase.rest import Rest
from backends.tables.copy_csv import text_record
from backends.tables.model import Format, Key, Query, Table
from backends.tables.values import Value, compact


class Export:
    def __init__(self, rest: Rest, table: Table, query: Query, form: Format, *, with_keys: bool) -> None:
        shown = query.select or [(column.name, column.name) for column in table.columns]
        self._names = [name for name, _ in shown]
        self._csv = form == "csv"
        self._header_due = self._csv
        self._with_keys = with_keys
        self._keys: list[Key] = []
        fields = [as_text(column_of(table, name)) if self._csv else quoted(name) for _, name in shown]
        if with_keys:
            fields += map(quoted, table.key)
        self._pages = Pages(rest, table, query, fields)

    async def next(self) -> list[bytes]:
        rows = await self._pages.next()
        width = len(self._names)
        records = [self._record(row[:width]) for row in rows]
        self._keys = [tuple(map(plain, row[width:])) for row in rows]
        if self._header_due:
            self._header_due = False
            records.insert(0, text_record(self._names))
            self._keys.insert(0, ())
        return records

    def keys(self) -> list[Key]:
        return self._keys if self._with_keys else []

    async def aclose(self) -> None:
        """Nothing is held between pages."""

    def _record(self, values: list[Value]) -> bytes:
        if self._csv:
            return text_record(map(cell, values))
        return f"{compact(dict(zip(self._names, values, strict=True)))}\n".encode()
