"""Telling an insert that a trigger or a rule routed elsewhere from one that it dropped.

Postgres reports no row for either, so the session's counts of stored rows decide.
"""

import errno
from typing import NamedTuple

import msgspec

from backends.errors import CairnError
from backends.tables.postgres.catalog import sql_file
from backends.tables.postgres.connection import cell, rows_in, statement
from backends.tables.postgres.session import Session
from backends.tables.postgres.shape import Shape


class Target(msgspec.Struct):
    """What decides how rows get into a table. `load_target.sql` explains the fields."""

    copyable: bool
    deferrable: bool
    refers_to_itself: bool
    identities: list[str]
    defaults: dict[str, str]
    next_identities: dict[str, str]
    computed: list[str]
    has_places: bool
    is_secured: bool
    may_stage: bool
    has_rules: bool
    has_children: bool
    intercepts: bool

    @property
    def routes(self) -> bool:
        """Whether a row may be stored in it without being returned, and so must be looked for by its key."""
        return self.has_rules or (self.intercepts and self.has_children)

    def default_of(self, column: str) -> str | None:
        return self.defaults.get(column) or self.next_identities.get(column)


async def target_of(session: Session, shape: Shape) -> Target:
    _, result = await session.run(shape.unchanged, statement(sql_file("load_target"), shape.relation))
    return msgspec.json.decode(cell(result), type=Target)


class _Count(NamedTuple):
    is_own: bool
    inserted: int
    updated: int


class Arrivals:
    """Counts the arrival of the rows that are inserted after `begin`."""

    def __init__(self, session: Session, shape: Shape, target: Target) -> None:
        self._session, self._shape, self._target = session, shape, target
        self._before: dict[str, _Count] = {}

    async def begin(self) -> None:
        if self._target.intercepts:
            self._before = await self._counts()

    async def require(self, due: int, reported: int, updated: int = 0) -> None:
        """Raises unless `due` rows were stored somewhere. `updated` others were changed on purpose."""
        if reported >= due or (self._target.intercepts and due in await self._totals(updated)):
            return
        rows = "the row" if due == 1 else f"some of the {due:,} new rows"
        raise CairnError(
            errno.EACCES,
            f"A trigger or a rule on {self._shape.table.name} dropped {rows}, so nothing was saved.",
        )

    async def _totals(self, updated: int) -> set[int]:
        """Each way to count. A table of history has copies of rows, and a view may split one."""
        after, totals = await self._counts(), set()
        for with_updates in (False, True):
            own: list[int] = []
            others: list[int] = []
            for table, now in after.items():
                was = self._before.get(table, _Count(now.is_own, 0, 0))
                grown = now.inserted - was.inserted + with_updates * (now.updated - was.updated)
                (own if now.is_own else others).append(grown)
            at_home = sum(own) - with_updates * updated
            totals |= {at_home + elsewhere for elsewhere in (0, sum(others), *others)}
            totals.update(() if with_updates else own)
        return totals

    async def _counts(self) -> dict[str, _Count]:
        (result,) = await self._session.run(statement(sql_file("stored_rows"), self._shape.relation))
        return {name: _Count(is_own == "t", *map(int, counts)) for name, is_own, *counts in rows_in(result)}
