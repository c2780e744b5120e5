"""Telling whether a delete reached other rows. It is made, measured, and rolled back if it may not."""

import errno

from backends.tables.postgres.catalog import sql_file
from backends.tables.postgres.connection import Result, Statement, cell, statement
from backends.tables.postgres.shape import Shape
from backends.tables.refusals import RevealingError


def count_changes(shape: Shape) -> Statement:
    return statement(sql_file("cascades"), shape.relation)


def _counts(result: Result) -> dict[tuple[str, bool], int]:
    return {
        (cell(result, 0, n), cell(result, 1, n) == "t"): int(cell(result, 2, n))
        for n in range(result.ntuples)
    }


def check_cascade(shape: Shape, before: Result, after: Result, meant: int, *, allowed: bool) -> bool:
    """Returns whether it may have cascaded. `meant` is how many of the table's own rows it changed."""
    earlier = _counts(before)
    grown = {table: count - earlier.get(table, 0) for table, count in _counts(after).items()}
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
