"""The `Database` that a Postgres URL stands for."""

import json
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from backends.errors import CairnError
from backends.tables.model import Column, Format, Key, Login, Query, Records, Staged, Table, Transaction
from backends.tables.postgres.catalog import Catalog, sql_file
from backends.tables.postgres.connection import Statement, cell, encoded, statement
from backends.tables.postgres.copy_out import Stream, parse_keys
from backends.tables.postgres.errors import RefusalError
from backends.tables.postgres.own_sql import checked
from backends.tables.postgres.pool import Pool
from backends.tables.postgres.queries import select_keys
from backends.tables.postgres.row_security import admitted, default_values, row_security_of
from backends.tables.postgres.session import Session
from backends.tables.postgres.shape import Shape, array_literal, parse_row, record_of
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
