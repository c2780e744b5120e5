"""A table's row security, applied to rows that are not stored, such as those that a request proposes."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from backends.tables.postgres.catalog import sql_file
from backends.tables.postgres.connection import cell, statement
from backends.tables.postgres.errors import RefusalError
from backends.tables.postgres.pool import Pool
from backends.tables.postgres.shape import Shape, parse_row, quoted, record_of
from backends.tables.values import Row, compact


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
    """Whether each row passes any permissive policy and all restrictive ones."""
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
