"""Loading CSV: straight into the table where that is enough, and otherwise through a temporary one."""

import errno
import re
from collections.abc import AsyncIterable, Sequence
from contextlib import aclosing
from typing import cast

import msgspec

from backends.errors import CairnError, ProvisionalError
from backends.tables.model import Loaded, LoadError, LoadMode, RowChange
from backends.tables.postgres.cascades import check_cascade, count_changes
from backends.tables.postgres.catalog import sql_file
from backends.tables.postgres.connection import Result, cell, statement
from backends.tables.postgres.errors import RefusalError, untouched
from backends.tables.postgres.incoming import Incoming
from backends.tables.postgres.merging import PROGRESS, STAGE, Merge, Target, fills_gaps
from backends.tables.postgres.pool import local
from backends.tables.postgres.session import Session
from backends.tables.postgres.shape import Shape
from backends.tables.values import Row, parse

# Not null, unique, check, exclusion and row security: these are raised while their row is being stored.
_MISSING_REFERENCE = "23503"
_ABOUT_ONE_ROW = ("23502", "23505", "23514", "23P01", "42501", "44000")


class Load:
    def __init__(
        self,
        session: Session,
        shape: Shape,
        columns: Sequence[str],
        mode: LoadMode,
        cascade: bool,
        details: int,
    ) -> None:
        self._session = session
        self._shape = shape
        self._fields = [shape.field(name) for name in columns]
        self._mode = mode
        self._cascade = cascade
        self._details = details
        name = shape.table.name
        if not columns or len(set(columns)) < len(columns):
            raise LoadError(errno.EINVAL, f"Name the columns of {name} that are given, each once.")
        if mode != "insert" and (absent := [column for column in shape.table.key if column not in columns]):
            raise LoadError(errno.EINVAL, f"Rows of {name} are matched by key, so give {', '.join(absent)}.")

    async def run(self, csv: AsyncIterable[bytes]) -> Loaded:
        shape = self._shape
        incoming = Incoming(csv)
        await incoming.hold_back(self._details)
        _, result = await self._session.run(
            shape.unchanged, statement(sql_file("load_target"), shape.relation)
        )
        target = msgspec.json.decode(cell(result), type=Target)
        try:
            return await self._load(incoming, target)
        except LoadError as error:
            cause = error.__cause__
            if (
                target.refers_to_itself
                and isinstance(cause, RefusalError)
                and cause.state == _MISSING_REFERENCE
            ):
                raise ProvisionalError(error.errno, error.message) from error
            raise

    async def _load(self, incoming: Incoming, target: Target) -> Loaded:
        shape = self._shape
        merge = Merge(shape, self._fields, target, self._mode)
        only_adds = self._mode != "replace" and not merge.by_key
        detailed = bool(shape.key) and not (only_adds and incoming.records > self._details)
        gaps = [n for n, field in enumerate(self._fields) if fills_gaps(field)]
        plain = only_adds and not detailed and merge.stored == self._fields
        if plain and target.copyable and not incoming.starts_with_gaps(gaps):
            names = {field.column.name: field.column.name for field in self._fields}
            columns = ", ".join(field.sql for field in self._fields)
            return Loaded(
                await self._copy(incoming, shape.table.name, f"{shape.relation} ({columns})", names)
            )

        await self._session.run(*map(statement, merge.create()))
        names = {name: field.column.name for field, name in merge.cells.items()}
        await self._copy(incoming, STAGE.partition(".")[2], f"{STAGE} ({', '.join(names)})", names)
        if merge.by_key:
            await self._prepare(merge, small=incoming.records <= self._details)
        return await self._apply(merge, target, detailed)

    async def _copy(self, incoming: Incoming, table: str, into: str, names: dict[str, str]) -> int:
        """`names` has the real name of each column that COPY may mention."""
        session, connection = self._session, self._session.connection
        await session.run(local({"statement_timeout": "0"}))
        try:
            await session.timed(connection.start_copy(f"copy {into} from stdin (format csv)"))
            async with aclosing(incoming.chunks()) as chunks:
                async for chunk in chunks:
                    await session.timed(connection.write_copy(chunk))
            timeout = session.allow_for(incoming.records)
            count = await session.timed(connection.finish_writing())
        except RefusalError as error:
            # The words between these are in the server's language.
            place = re.search(
                rf"^COPY {re.escape(table)}, \D+(\d+)(?:, \S+ (.*))?", error.context, re.MULTILINE
            )
            rest = f"{place[2]}:" if place else ""
            column = next((real for name, real in names.items() if rest.startswith(f"{name}:")), error.column)
            record = incoming.record_at(int(place[1])) if place else None
            raise LoadError(error.errno, error.message, record, column or None) from error
        await session.run(timeout)
        return count

    async def _prepare(self, merge: Merge, *, small: bool) -> None:
        steps = [f"analyze {STAGE}", merge.drop_repeats()]
        if small and self._shape.lockable:
            # So that the rows that are reported as replaced are the ones that were.
            steps.append(merge.lock())
        await self._session.run(*map(statement, steps))
        for field, sql in merge.changed_identities():
            (result,) = await self._session.run(statement(sql))
            if record := cell(result):
                name = field.column.name
                raise LoadError(errno.EINVAL, f"{name} is an identity, and cannot change.", int(record), name)

    async def _apply(self, merge: Merge, target: Target, detailed: bool) -> Loaded:
        shape = self._shape
        guard = [count_changes(shape)] if self._mode == "replace" else []
        await self._session.run(statement(f"select setval('{PROGRESS}', 0)"), statement("savepoint merge"))
        try:
            results = await self._session.run(
                *guard, statement(merge.apply(detailed), str(self._details if detailed else 0)), *guard
            )
        except RefusalError as error:
            record = await self._failed_record(error, target)
            raise LoadError(error.errno, error.message, record, error.column or None) from error
        result = results[len(guard)]
        deleted, updated, inserted, to_delete, to_update = (int(cell(result, n)) for n in range(5))
        if deleted < to_delete or updated < to_update:
            raise untouched(shape.table.name, "deleted" if deleted < to_delete else "updated")
        cascaded = bool(guard and deleted) and check_cascade(
            shape, results[0], results[2], deleted + updated, allowed=self._cascade
        )
        await self._session.run(
            *map(statement, ("release merge", f"drop table {STAGE}", f"drop sequence {PROGRESS}"))
        )
        complete = detailed and inserted + updated + deleted <= self._details
        return Loaded(inserted, updated, deleted, self._changes(result) if complete else None, cascaded)

    async def _failed_record(self, error: RefusalError, target: Target) -> int | None:
        # A context means a trigger, and those may run after the last row, as deferrable constraints do.
        late = error.context or (target.deferrable and error.state in ("23505", "23P01"))
        if late or error.state not in _ABOUT_ONE_ROW:
            return None
        try:
            _, result = await self._session.run(
                statement("rollback to merge"), statement(f"select last_value from {PROGRESS}")
            )
        except CairnError:
            return None
        return int(cell(result)) or None

    def _changes(self, result: Result) -> list[RowChange]:
        pairs = cast(list[list[Row | None]], parse(cell(result, 5)))
        return [
            RowChange(self._shape.key_of(after or before or {}), before, after) for before, after in pairs
        ]
