"""A project's tables, over its REST API."""

import errno
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext

from backends.errors import CairnError
from backends.supabase.catalog import as_sql, describe
from backends.supabase.client import Client
from backends.supabase.errors import needs_postgres
from backends.supabase.grammar import (
    URL_BUDGET,
    Parameters,
    column_of,
    comparable,
    equals,
    key_literals,
    query_string,
    quoted,
)
from backends.supabase.pages import Export, Pages
from backends.supabase.rest import Rest
from backends.supabase.writes import Writes
from backends.tables.arrays import text_of
from backends.tables.model import Column, Format, Key, Login, Query, Records, Staged, Table, Transaction
from backends.tables.values import Row, key_text


class SupabaseDatabase:
    atomic = False

    def __init__(self, url: str, key: str, login: Login, jwt_secret: str | None = None) -> None:
        self._client = Client(url, key, login, jwt_secret)
        self._rest = Rest(self._client, login.schemas)
        self._schemas = [None if name == "public" else name for name in login.schemas or ("public",)]

    async def tables(self) -> list[Table]:
        return [found.table for schema in self._schemas for found in await describe(self._rest, schema)]

    async def definition(self, table: Table, shown: Sequence[Table] | None = None) -> str:
        for found in await describe(self._rest, table.schema):
            if found.table.name == table.name:
                seen = {(t.name, c.name) for t in shown or () if t.schema == table.schema for c in t.columns}
                keys = [k for k in found.references if not shown or (k.parent, k.parent_column) in seen]
                return as_sql(found._replace(references=keys))
        raise CairnError(errno.ENOENT, f"The project no longer shows a table {table.name}.")

    async def row(self, table: Table, key: Key) -> tuple[Key, Row] | None:
        row = await self._rest.one(table, key)
        return None if row is None else (table.key_of(row), row)

    async def keys(self, table: Table, query: Query, after: Key | None) -> list[Key]:
        if not table.key:
            return []
        place = key_literals(table, after) if after else None
        rows = await Pages(self._rest, table, query, [quoted(name) for name in table.key], place).all()
        return [tuple(map(key_text, row)) for row in rows]

    async def typed(self, table: Table, values: Row) -> Row:
        """Postgres checks each value as a filter's operand, but cannot be asked how it would spell it."""
        filters: Parameters = []
        for name, value in values.items():
            column = column_of(table, name)
            if (
                value is None
                or column.kind in ("text", "json")
                or isinstance(value, dict)
                or not comparable(column)
            ):
                continue
            check = equals(name, text_of(value, column))
            if len(query_string([*filters, check])) <= URL_BUDGET:
                filters.append(check)
        if filters:
            await self._rest.read(table, [*filters, ("limit", "0")])
        return dict(values)

    async def defaults(self, table: Table) -> Row:
        raise needs_postgres("show changes that are not yet applied")

    async def could_read(self, table: Table, rows: Sequence[Row]) -> list[bool]:
        raise needs_postgres("show changes that are not yet applied")

    async def export(
        self,
        table: Table,
        query: Query,
        form: Format,
        *,
        staged: Staged | None = None,
        with_keys: bool = False,
    ) -> Records:
        if staged and (staged.without or staged.rows):
            raise needs_postgres("show a table with changes that are not yet applied")
        return Export(self._rest, table, query, form, with_keys=with_keys)

    async def run(self, sql: str, form: Format, query: Query) -> Records:
        raise needs_postgres("run SQL")

    async def columns_of(self, sql: str) -> tuple[Column, ...]:
        raise needs_postgres("run SQL")

    async def mark(self) -> str | None:
        return None

    async def bypasses_views(self) -> bool:
        return "cairnfs" in self._schemas

    def transaction(self) -> AbstractAsyncContextManager[Transaction]:
        return nullcontext(Writes(self._rest))

    async def aclose(self) -> None:
        self._client.close()
