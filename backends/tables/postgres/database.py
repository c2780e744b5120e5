"""The `Database` that a Postgres URL stands for."""

import json
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import msgspec

from backends.errors import CairnError
from backends.tables.model import Column, Format, Key, Login, Query, Records, Staged, Table, Transaction
from backends.tables.postgres.catalog import Catalog, checked, sql_file
from backends.tables.postgres.connection import Statement, cell, encoded, statement
from backends.tables.postgres.copy_out import Stream, parse_keys
from backends.tables.postgres.errors import RefusalError
from backends.tables.postgres.pool import Pool
from backends.tables.postgres.queries import select_keys
from backends.tables.postgres.session import Session
from backends.tables.postgres.shape import Shape, array_literal, parse_row, quoted, record_of
from backends.tables.postgres.transaction import PostgresTransaction
from backends.tables.values import Row, compact


class PostgresDatabase:
    atomic = True

    def __init__(self, url: str, login: Login) -> None:
        self._pool = Pool(url, login)
        self._catalog = Catalog(login.schemas)

    async def tables(self) -> list[Table]:
        return await self._catalog.tables(self._pool.read)

    async def definition(self, table: Table, shown: Sequence[Table] | None = None) -> str:
        shape = await self._shape(table)
        columns = array_literal(column.name for column in table.columns)
        others = shown and {
            (await self._shape(other)).relation: [column.name for column in other.columns] for other in shown
        }
        sql = statement(sql_file("definition"), shape.relation, columns, json.dumps(others or None))
        _, result = await self._pool.read(shape.unchanged, sql)
        return cell(result)

    async def row(self, table: Table, key: Key) -> tuple[Key, Row] | None:
        shape = await self._shape(table)
        try:
            values = shape.key_values(key)
        except CairnError:
            return None
        try:
            _, result = await self._pool.read(shape.unchanged, Statement(shape.select_row, values))
        except RefusalError as error:
            # The bad value may also be one that a policy made of a claim.
            if error.bad_value and not await self._is_key(shape, values):
                return None
            raise
        row = shape.only_row(result)
        return None if row is None else (shape.table.key_of(row), row)

    async def keys(self, table: Table, query: Query, after: Key | None) -> list[Key]:
        shape = await self._shape(table)
        if not shape.key:
            return []
        _, result = await self._pool.read(shape.unchanged, select_keys(shape, query, after))
        return parse_keys(shape, cell(result))

    async def typed(self, table: Table, values: Row) -> Row:
        shape = await self._shape(table)
        if not (fields := [shape.field(name) for name in values]):
            return {}
        sql = f"select {shape.json('v', fields)} from {record_of(fields, '$1')} v"
        _, result = await self._pool.read(shape.unchanged, statement(sql, compact(shape.given(values))))
        return parse_row(cell(result))

    async def defaults(self, table: Table) -> Row:
        return await default_values(self._pool, await self._shape(table))

    async def could_read(self, table: Table, rows: Sequence[Row]) -> list[bool]:
        shape = await self._shape(table)
        security = await row_security_of(self._pool, shape)
        if security.is_table:
            return await admitted(self._pool, shape, security, rows)
        # A view has no policies to ask, so it vouches only for the rows that it shows.
        return [
            all(name in row for name in table.key)
            and await self.row(table, shape.table.key_of(row)) is not None
            for row in rows
        ]

    async def export(
        self,
        table: Table,
        query: Query,
        form: Format,
        *,
        staged: Staged | None = None,
        with_keys: bool = False,
    ) -> Records:
        shape = await self._shape(table)
        stream = Stream(self._pool, shape, form, with_keys)
        await stream.start(query, staged, [shape.unchanged])
        return stream

    async def run(self, sql: str, form: Format, query: Query) -> Records:
        stream = Stream(self._pool, await checked(sql, self._pool.read), form, with_keys=False)
        await stream.start(query, None, [])
        return stream

    async def columns_of(self, sql: str) -> tuple[Column, ...]:
        return (await checked(sql, self._pool.read)).table.columns

    async def mark(self) -> str | None:
        (result,) = await self._pool.read(statement("select pg_catalog.txid_current_snapshot()::text"))
        return cell(result)

    async def bypasses_views(self) -> bool:
        (result,) = await self._pool.read(statement(sql_file("bypasses_views")))
        return cell(result) == "t"

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Transaction]:
        pool = self._pool
        connection, _ = await pool.take(pool.for_transaction, pool.start_transaction)
        transaction = PostgresTransaction(Session(connection, pool.timeout), self._catalog)
        try:
            yield transaction
            await transaction.commit()
        except BaseException:
            await pool.roll_back(connection, pool.for_transaction)
            raise
        else:
            pool.give_back(connection, pool.for_transaction)
        finally:
            transaction.end()

    async def aclose(self) -> None:
        await self._pool.aclose()

    async def _shape(self, table: Table) -> Shape:
        return await self._catalog.shape(table, self._pool.read)

    async def _is_key(self, shape: Shape, values: list[bytes]) -> bool:
        try:
            await self._pool.read(Statement(encoded(f"select {shape.key_slots}"), values))
        except RefusalError as error:
            if not error.bad_value:
                raise
            return False
        return True


class RowSecurity(msgspec.Struct):
    """What `row_security.sql` finds."""

    name: str
    is_table: bool
    is_active: bool
    # Whether each is permissive, and its condition as SQL.
    policies: list[tuple[bool, str]]
    rewrites_inserts: bool
    # As SQL, by column.
    defaults: dict[str, str]


async def row_security_of(pool: Pool, shape: Shape) -> RowSecurity:
    _, result = await pool.read(shape.unchanged, statement(sql_file("row_security"), shape.relation))
    return msgspec.json.decode(cell(result), type=RowSecurity)


async def default_values(pool: Pool, shape: Shape) -> Row:
    security = await row_security_of(pool, shape)
    values: Row = {}
    for field in shape.fields if security.is_active and not security.rewrites_inserts else ():
        if default := security.defaults.get(field.column.name):
            source = f"(select ({default})::{field.column.type} as {field.sql})"
            # The connection is read-only, so a default that writes, as nextval does, is refused.
            with suppress(RefusalError):
                (result,) = await pool.read(statement(f"select {shape.json('v', [field])} from {source} v"))
                values |= parse_row(cell(result))
    return values


async def admitted(pool: Pool, shape: Shape, security: RowSecurity, rows: Sequence[Row]) -> list[bool]:
    """Whether each row, which need not be stored, passes any permissive policy and all restrictive ones."""
    if not security.is_active:
        return [True] * len(rows)
    by_columns: dict[frozenset[str], list[int]] = defaultdict(list)
    for number, row in enumerate(rows):
        by_columns[frozenset(row)].append(number)
    allowed: set[int] = set()
    denied: set[int] = set()
    for numbers in by_columns.values():
        for is_permissive, condition in security.policies:
            passes = await _passes(pool, shape, security.name, condition, [rows[n] for n in numbers])
            passing = {number for number, passed in zip(numbers, passes, strict=True) if passed}
            if is_permissive:
                allowed |= passing
            else:
                denied |= set(numbers) - passing
    return [number in allowed and number not in denied for number in range(len(rows))]


async def _passes(pool: Pool, shape: Shape, name: str, condition: str, rows: list[Row]) -> list[bool]:
    """For rows with the same columns. None passes a condition that needs another column, or that fails."""
    fields = [field for field in shape.fields if field.column.name in rows[0]]
    # The outer query's names are odd so that the condition cannot take one for a column that is missing.
    sql = f"""select json_agg((select ({condition}) is true
                                 from {record_of(fields, '"cairnfs row"')} {quoted(name)})
                              order by "cairnfs number")
                from json_array_elements($1) with ordinality
                     "cairnfs rows" ("cairnfs row", "cairnfs number")"""
    try:
        (result,) = await pool.read(statement(sql, compact([shape.given(row) for row in rows])))
    except RefusalError:
        return [False] * len(rows)
    return msgspec.json.decode(cell(result), type=list[bool])
