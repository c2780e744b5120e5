"""What a statement really did, by the session's counts of changed rows.

Postgres reports no row for an insert that a trigger or a rule routed elsewhere, nor for one that it dropped.
A delete may reach other rows. It is made, measured, and rolled back if it may not.
"""

import errno
from typing import NamedTuple

import msgspec

from backends.errors import CairnError
from backends.tables.model import RevealingError
from backends.tables.postgres.catalog import sql_file
from backends.tables.postgres.connection import Result, Statement, cell, rows_in, statement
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


def count_changes(shape: Shape) -> Statement:
    return statement(sql_file("cascades"), shape.relation)


def _changes_by_table(result: Result) -> dict[tuple[str, bool], int]:
    return {
        (cell(result, 0, n), cell(result, 1, n) == "t"): int(cell(result, 2, n))
        for n in range(result.ntuples)
    }


def check_cascade(shape: Shape, before: Result, after: Result, meant: int, *, allowed: bool) -> bool:
    """Returns whether it may have cascaded. `meant` is how many of the table's own rows it changed."""
    earlier = _changes_by_table(before)
    grown = {table: count - earlier.get(table, 0) for table, count in _changes_by_table(after).items()}
    reached = {name for (name, own), count in grown.items() if count and not own}
    if sum(count for (_, own), count in grown.items() if own) > meant:
        reached.add(shape.table.name)
    if after.ntuples and cell(after, 3) != "t":
        reason = "may change other rows, and with track_counts off that cannot be checked"
    elif reached:
        reason = f"would cascade: it would also delete or change rows of {', '.join(sorted(reached))}"
    else:
        return False
    if not allowed:
        refusal = RevealingError(errno.EPERM, f"Deleting from {shape.table.name} {reason}.")
        if reached:
            refusal.unnamed = f"Deleting from {shape.table.name} would cascade to other rows."
        raise refusal
    return True
