"""Reading past a project's row cap, as rows, CSV or JSON lines.

The cap is not known, so only an empty page ends a result. Each page is a snapshot of its own.
"""

from collections.abc import Sequence

from backends.supabase.grammar import (
    URL_BUDGET,
    as_text,
    cell,
    column_of,
    comparable,
    ordering,
    query_string,
    quoted,
    where,
)
from backends.supabase.rest import Rest
from backends.tables.copy_csv import text_record
from backends.tables.model import Filter, Format, Group, Key, Order, Query, Table
from backends.tables.values import Row, Value, compact, key_text

_PAGE = 1000

# A row's text in each column of the order.
Place = Sequence[str | None]


class Pages:
    """Gives the values of `fields` for each row. The state changes only once a page has arrived."""

    def __init__(
        self, rest: Rest, table: Table, query: Query, fields: Sequence[str], after: Place | None = None
    ) -> None:
        self._rest = rest
        self._table = table
        self._where = query.where
        self._fields = fields
        self._order = _extended(query.order, table.key)
        self._by_place = bool(table.key)
        self._after = self._beyond(after) if after else []
        self._skip = query.offset
        self._left = query.limit

    async def next(self) -> list[list[Value]]:
        if self._left == 0:
            return []
        rows = await self._fetch()
        if self._by_place and len(rows) > 1 and len(rows) != self._left:
            # A view may show a key that repeats, so rows in the last place wait for the next page.
            last = self._place(rows[-1])
            while rows and self._place(rows[-1]) == last:
                rows.pop()
            if not rows:
                self._by_place = False
                rows = await self._fetch()
        self._advance(rows)
        names = [f"f{number}" for number in range(len(self._fields))]
        return [[row[name] for name in names] for row in rows]

    async def all(self) -> list[list[Value]]:
        rows = []
        while page := await self.next():
            rows += page
        return rows

    async def _fetch(self) -> list[Row]:
        select = [f"f{number}:{field}" for number, field in enumerate(self._fields)]
        order = self._order
        if self._by_place:
            select += [f"p{n}:{as_text(column_of(self._table, by.column))}" for n, by in enumerate(order)]
        else:
            order = _extended(order, [column.name for column in self._table.columns if comparable(column)])
        parameters = [("select", ",".join(select)), *where([*self._where, *self._after]), *ordering(order)]
        parameters += [("limit", str(min(self._left or _PAGE, _PAGE))), ("offset", str(self._skip))]
        return await self._rest.read(self._table, parameters)

    def _advance(self, rows: list[Row]) -> None:
        if not rows:
            self._left = 0
            return
        if self._left is not None:
            self._left -= len(rows)
        self._skip += len(rows)
        if self._by_place:
            after = self._beyond(self._place(rows[-1]))
            # A place that is too long for a URL is reached by counting from the last one that fitted.
            if len(query_string(where(after))) <= URL_BUDGET:
                self._after, self._skip = after, 0

    def _place(self, row: Row) -> Place:
        return [cell(row[f"p{number}"]) for number in range(len(self._order))]

    def _beyond(self, place: Place) -> list[Filter | Group]:
        same: list[Filter] = []
        ways: list[Filter | Group] = []
        bound: list[Filter | Group] = []
        for by, text in zip(self._order, place, strict=True):
            null = Filter(by.column, "is", "null")
            nulls_first = by.descending if by.nulls_first is None else by.nulls_first
            if text is None:
                later = [null._replace(negated=True)] if nulls_first else []
            else:
                later = [Filter(by.column, "lt" if by.descending else "gt", text)]
                if column_of(self._table, by.column).nullable and not nulls_first:
                    later.append(null)
                elif not same and len(place) > 1:
                    # Redundant, but an index can start from it.
                    bound = [Filter(by.column, "lte" if by.descending else "gte", text)]
            ways += [Group("and", (*same, step)) for step in later]
            same.append(null if text is None else Filter(by.column, "eq", text))
        # Only NULLs sort last with nothing beyond them.
        return [*bound, Group("or", tuple(ways))] if ways else [same[0], same[0]._replace(negated=True)]


def _extended(order: Sequence[Order], columns: Sequence[str]) -> list[Order]:
    named = {by.column for by in order}
    return [*order, *(Order(name) for name in columns if name not in named)]


class Export:
    """The `Records` of one query."""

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
        self._keys = [tuple(map(key_text, row[width:])) for row in rows]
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
