"""The calls of one transaction."""

import errno
from collections.abc import AsyncIterable, Callable, Iterator, Sequence
from contextlib import contextmanager

from backends.errors import CairnError, OutageError
from backends.tables.journal import Journal
from backends.tables.model import Format, Key, Loaded, LoadMode, Query, Reverted, Table, Texts
from backends.tables.postgres.catalog import Catalog
from backends.tables.postgres.connection import Statement, cell, encoded, statement
from backends.tables.postgres.errors import RefusalError, commit_unknown, untouched
from backends.tables.postgres.load import Load
from backends.tables.postgres.queries import Settings, copy_out
from backends.tables.postgres.revert import Reversal
from backends.tables.postgres.row_counts import Arrivals, Target, check_cascade, count_changes, target_of
from backends.tables.postgres.session import Session
from backends.tables.postgres.shape import Shape, parse_texts, record_of
from backends.tables.values import Row, compact, parse

_SAVEPOINT = statement("savepoint attempt")
_RELEASE = statement("release attempt")
_UNDO = statement("rollback to attempt")


class PostgresTransaction:
    """A `Transaction`. Once a call fails, so do later ones and the commit: its changes may be half made."""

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

    async def texts(self, table: Table, key: Key) -> Texts:
        with self._call():
            return await self._texts(await self._shape(table), key)

    async def insert(self, table: Table, values: Row, texts: Texts | None = None) -> tuple[Key, Row] | None:
        with self._call():
            session, shape = self._session, await self._shape(table)
            target = await target_of(session, shape)
            values = shape.given(values, texts) | (
                await self._made_key(shape, target, values) if target.routes else {}
            )
            sql, given = f"insert into {shape.relation} as t default values", []
            if fields := [field for field in map(shape.field, values) if not field.column.generated]:
                names = ", ".join(field.sql for field in fields)
                source = f"overriding system value select * from {record_of(fields, '$1', texts)} v"
                sql, given = f"insert into {shape.relation} as t ({names}) {source}", [compact(values)]
            is_findable = target.routes and all(values.get(name) is not None for name in table.key)
            find = (
                Statement(shape.select_row, shape.key_values(shape.table.key_of(values)))
                if is_findable
                else None
            )
            if find and (await session.run(find))[0].ntuples:
                # No constraint spans a table's children, and the key would then name two rows.
                key = ", ".join(shape.table.key_of(values))
                raise CairnError(errno.EINVAL, f"{table.name} already has a row with the key {key}.")
            arrivals = Arrivals(session, shape, target)
            await arrivals.begin()
            returning = "" if target.has_rules else f" returning {shape.json()}"
            (result,) = await session.run(statement(sql + returning, *given))
            row = shape.only_row(result) or (shape.only_row(*await session.run(find)) if find else None)
            await arrivals.require(1, 1 if row else result.command_tuples or 0)
            return (shape.table.key_of(row), row) if row else None

    async def update(
        self, table: Table, key: Key, values: Row, expected: Row, texts: Texts | None = None
    ) -> Row:
        with self._call():
            shape = await self._shape(table)
            fixed = {c.name for c in table.columns if c.generated or c.always_identity} & expected.keys()
            given = shape.key_values(key)
            find = Statement(shape.select_row, given)
            # Postgres refuses to set such a column even to the value that it has.
            fields = [shape.field(n) for n in values if n not in fixed or values[n] != expected[n]]
            update = find
            if fields:
                own = await self._texts(shape, key) if any(field.array for field in fields) else {}
                sql = (
                    f"update {shape.relation} t set {', '.join(f'{f.sql} = v.{f.sql}' for f in fields)} "
                    f"from {record_of(fields, f'${len(given) + 1}', texts)} v where {shape.has_key}"
                )
                update = Statement(encoded(sql), [*given, encoded(compact(shape.given(values, texts, own)))])
            _, result, after = await self._session.run(shape.unchanged, update, find)
            row = shape.only_row(after)
            # A trigger that does the work itself, as by moving the row to another child, reports none.
            if row is None or not (result.command_tuples or any(row[n] != expected.get(n) for n in values)):
                raise untouched(table.name, "updated")
            return row

    async def delete(self, table: Table, key: Key, *, cascade: bool) -> bool:
        with self._call():
            shape = await self._shape(table)
            given = shape.key_values(key)
            delete = Statement(encoded(f"delete from {shape.relation} t where {shape.has_key}"), given)
            count, find = count_changes(shape), Statement(shape.select_row, given)
            _, found, before, result, after, left = await self._session.run(
                shape.unchanged, find, count, delete, count, find
            )
            if shape.only_row(found) is None or (left.ntuples and not result.command_tuples):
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
        journal: Journal | None = None,
        is_json: bool = False,
    ) -> Loaded:
        with self._call():
            load = Load(self._session, await self._shape(table), columns, mode, cascade, details, journal)
            return await load.run(csv, is_json=is_json)

    async def revert(
        self,
        table: Table,
        lines: AsyncIterable[bytes],
        journal: Journal | None,
        *,
        may_delete: bool,
        cascade: bool,
    ) -> Reverted:
        with self._call():
            reversal = Reversal(self._session, await self._shape(table))
            found = await reversal.plan(lines, locks=journal is not None)
            if journal:
                found = found._replace(
                    loaded=await reversal.apply(journal, may_delete=may_delete, cascade=cascade)
                )
            await reversal.end()
            return found

    async def export(self, table: Table, form: Format, take: Callable[[list[bytes]], None]) -> None:
        with self._call():
            shape = await self._shape(table)
            await self._session.run(shape.unchanged)
            await self._session.copy_out(
                copy_out(shape, Query(), form, Settings(), None, with_keys=False), take
            )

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

    async def _texts(self, shape: Shape, key: Key) -> Texts:
        if not any(field.structured for field in shape.fields):
            return {}
        sql = f"select {shape.texts()} from {shape.relation} t where {shape.has_key}"
        _, result = await self._session.run(shape.unchanged, Statement(encoded(sql), shape.key_values(key)))
        return parse_texts(cell(result)) if result.ntuples else {}

    async def _made_key(self, shape: Shape, target: Target, values: Row) -> Row:
        """The defaults of the key's columns that are not given."""
        made: Row = {}
        for field in shape.key:
            if field.column.name not in values and (default := target.default_of(field.column.name)):
                (result,) = await self._session.run(statement(f"select to_json(({default})::{field.plain})"))
                made[field.column.name] = parse(cell(result) or "null")
        return made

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
