"""Giving the arrays of a load from JSON the bounds of those that they replace, which JSON does not show."""

from backends.errors import CairnError
from backends.tables.arrays import holds_lists, text_of
from backends.tables.model import LoadError
from backends.tables.postgres.connection import rows_in, statement
from backends.tables.postgres.merge_sql import STAGE, Merge
from backends.tables.postgres.session import Session
from backends.tables.postgres.shape import Field, array_literal
from backends.tables.values import parse

_ROWS_AT_ONCE = 2000


def _is_unusual(field: Field, array: str) -> str:
    """Whether its JSON would read back with other bounds."""
    if holds_lists(field.column):
        return rf"array_dims({array}) !~ '^\[1:\d+\]$'"
    return rf"array_dims({array}) !~ '^(\[1:\d+\])+$'"


async def keep_bounds(session: Session, merge: Merge) -> None:
    for field in merge.stored:
        if field.structured and field not in merge.shape.key:
            await _keep_unchanged(session, merge, field)
            if field.array:
                await _reshape(session, merge, field)


async def _keep_unchanged(session: Session, merge: Merge, field: Field) -> None:
    """A value whose JSON is the same stays as it is, though it may hold JSON's null for NULL."""
    given, stored = f"s.{merge.cells[field]}", f"t.{field.sql}"
    shown = [f"coalesce(to_json({one}{field.json_cast})::text, 'null')" for one in (given, stored)]
    is_plain = f"({_is_unusual(field, given)}) is not true" if field.array else "true"
    await session.run(
        statement(
            f"update {STAGE} s set {merge.cells[field]} = {stored} from {merge.shape.relation} t "
            f"where {merge.same_key} and {is_plain} and {given}::text is distinct from {stored}::text "
            f"and {shown[0]} = {shown[1]}"
        )
    )


async def _reshape(session: Session, merge: Merge, field: Field) -> None:
    given, stored = f"s.{merge.cells[field]}", f"t.{field.sql}"
    is_json = field.column.item and field.column.item.kind == "json"
    has_null = f"""strpos({stored}::text, '"null"') > 0""" if is_json else "false"
    items = f"to_json({given}{'' if is_json else '::text[]'})"
    await session.run(
        statement(
            f"declare cairnfs_arrays cursor for select s.ctid, s.n, {items}, {stored}::text "
            f"from {STAGE} s, {merge.shape.relation} t where {merge.same_key} "
            f"and ({_is_unusual(field, stored)} or {has_null}) and not {_is_unusual(field, given)}"
        )
    )
    while (found := (await session.run(statement(f"fetch {_ROWS_AT_ONCE} from cairnfs_arrays")))[0]).ntuples:
        places, texts = [], []
        for place, record, value, replaced in rows_in(found):
            places.append(place)
            try:
                texts.append(text_of(parse(value), field.column, replaced))
            except CairnError as error:
                raise LoadError(error.errno, error.message, int(record), field.column.name) from error
        update = (
            f"update {STAGE} s set {merge.cells[field]} = v.text::{field.bare} "
            "from unnest($1::tid[], $2::text[]) v (place, text) "
            "where s.ctid = v.place and s.ctid = any($1::tid[])"
        )
        await session.run(statement(update, array_literal(places), array_literal(texts)))
    await session.run(statement("close cairnfs_arrays"))
