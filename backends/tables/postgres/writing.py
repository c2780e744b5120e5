"""The calls of one transaction."""

import errno
from collections.abc import AsyncIterable, Callable, Iterator, Sequence
from contextlib import contextmanager

from backends.errors import CairnError, OutageError
from backends.tables.model import Format, Key, Loaded, LoadMode, Query, Table
from backends.tables.postgres.cascades import check_cascade, count_changes
from backends.tables.postgres.catalog import Catalog
from backends.tables.postgres.connection import Statement, encoded, statement
from backends.tables.postgres.errors import RefusalError, commit_unknown, untouched
from backends.tables.postgres.loading import Load
from backends.tables.postgres.pool import local
from backends.tables.postgres.queries import Settings, copy_out
from backends.tables.postgres.reading import BATCH_BYTES
from backends.tables.postgres.session import Session
from backends.tables.postgres.shape import Shape, record_of
from backends.tables.values import Row, compact

_SAVEPOINT = statement("savepoint attempt")
_RELEASE = statement("release attempt")
_UNDO = statement("rollback to attempt")


class PostgresTransaction:
    """Once a call has failed, so does every later one and the commit: its changes may be half made."""

    def __init__(self, session: Session, catalog: Catalog) -> None:
        self._session = session
        self._catalog = catalog
        self._failure: CairnError | None = None

    async def row(self, table: Table, key: Key) -> Row | None:
        with self._call():
            shape = await self._shape(table)
            try:
                values = shape.key_values(key)
            except CairnError:
                return None
            if not await self._is_key(shape, values):
                return None
            if shape.lockable:
                (result,) = await self._session.run(
                    Statement(shape.select_row + b" for no key update", values)
                )
                if result.ntuples:
                    return shape.only_row(result)
            # Row security leaves out of a locking read the rows that may be read but not updated.
            (result,) = await self._session.run(Statement(shape.select_row, values))
            return shape.only_row(result)

    async def insert(self, table: Table, values: Row) -> tuple[Key, Row]:
        with self._call():
            shape = await self._shape(table)
            into, returning = f"insert into {shape.relation} as t", f"returning {shape.json()}"
            if fields := [field for field in map(shape.field, values) if not field.column.generated]:
                names = ", ".join(field.sql for field in fields)
                source = f"overriding system value select * from {record_of(fields, '$1')} v"
                insert = statement(f"{into} ({names}) {source} {returning}", compact(values))
            else:
                insert = statement(f"{into} default values {returning}")
            _, result = await self._session.run(shape.unchanged, insert)
            if (row := shape.only_row(result)) is None:
                raise untouched(table.name, "inserted")
            return shape.key_of(row), row

    async def update(self, table: Table, key: Key, values: Row, expected: Row) -> Row:
        with self._call():
            shape = await self._shape(table)
            fixed = {c.name for c in table.columns if c.generated or c.always_identity} & expected.keys()
            given = shape.key_values(key)
            # Postgres refuses to set such a column even to the value that it has.
            if fields := [shape.field(n) for n in values if n not in fixed or values[n] != expected[n]]:
                given.append(encoded(compact(values)))
                sql = encoded(
                    f"update {shape.relation} t set {', '.join(f'{f.sql} = v.{f.sql}' for f in fields)} "
                    f"from {record_of(fields, f'${len(given)}')} v "
                    f"where {shape.has_key} returning {shape.json()}"
                )
            else:
                sql = shape.select_row
            _, result = await self._session.run(shape.unchanged, Statement(sql, given))
            if (row := shape.only_row(result)) is None:
                raise untouched(table.name, "updated")
            return row

    async def delete(self, table: Table, key: Key, *, cascade: bool) -> bool:
        with self._call():
            shape = await self._shape(table)
            sql = f"delete from {shape.relation} t where {shape.has_key} returning '{{}}'"
            delete = Statement(encoded(sql), shape.key_values(key))
            count = count_changes(shape)
            _, before, result, after = await self._session.run(shape.unchanged, count, delete, count)
            if shape.only_row(result) is None:
                raise untouched(table.name, "deleted")
            return check_cascade(shape, before, after, 1, allowed=cascade)

    async def load(
        self,
        table: Table,
        columns: Sequence[str],
        csv: AsyncIterable[bytes],
        mode: LoadMode,
        *,
        cascade: bool,
        details: int,
    ) -> Loaded:
        with self._call():
            load = Load(self._session, await self._shape(table), columns, mode, cascade, details)
            return await load.run(csv)

    async def export(self, table: Table, form: Format, take: Callable[[list[bytes]], None]) -> None:
        with self._call():
            session, shape, is_over = self._session, await self._shape(table), False
            await session.run(shape.unchanged, local({"statement_timeout": "0"}))
            sql = copy_out(shape, Query(), form, Settings(), None, with_keys=False)
            await session.timed(session.connection.start_copy(sql))
            while not is_over:
                records, is_over = await session.connection.read_copy(BATCH_BYTES, session.timeout)
                take(records)
            await session.run(session.allow_for(0))

    async def check(self) -> None:
        with self._call():
            # Undoing it leaves the constraints deferred for the calls that follow.
            await self._session.run(_SAVEPOINT, statement("set constraints all immediate"), _UNDO, _RELEASE)

    async def commit(self) -> None:
        with self._call():
            try:
                await self._session.run(statement("commit"))
            except OutageError as error:
                raise commit_unknown(error) from error

    def end(self) -> None:
        self._failure = CairnError(errno.EBADF, "The transaction is over.")

    @contextmanager
    def _call(self) -> Iterator[None]:
        if self._failure:
            raise self._failure
        # This stands if the call is cancelled.
        self._failure = CairnError(errno.EIO, "A change was cut short, so nothing was saved.")
        try:
            yield
        except CairnError as error:
            self._failure = error
            raise
        self._failure = None

    async def _shape(self, table: Table) -> Shape:
        return await self._catalog.shape(table, self._session.run)

    async def _is_key(self, shape: Shape, values: list[bytes]) -> bool:
        cast = Statement(encoded(f"select {shape.key_slots}"), values)
        try:
            await self._session.run(shape.unchanged, _SAVEPOINT, cast, _RELEASE)
        except RefusalError as error:
            if not error.bad_value:
                raise
            await self._session.run(_UNDO, _RELEASE)
            return False
        return True
