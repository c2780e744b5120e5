"""SQL that reads what a load has changed: as rows' JSON for the log, and as the lines of a journal."""

from collections.abc import Sequence

from backends.tables.postgres.merge_sql import ADDED, GONE, REPLACED
from backends.tables.postgres.shape import Field, Shape, text_literal

# With these COPY never quotes JSON, and reads and writes a journal's lines.
JOURNAL_FORMAT = r"(format csv, quote e'\x01', delimiter e'\x02')"


def imaged(shape: Shape) -> list[Field]:
    """The columns that a journal holds."""
    return [field for field in shape.fields if not field.column.generated or field in shape.key]


def image(fields: Sequence[Field], alias: str) -> str:
    names = ", ".join(text_literal(field.column.name) for field in fields)
    texts = ", ".join(f"{alias}.{field.sql}::text" for field in fields)
    return f"jsonb_object(array[{names}]::text[], array[{texts}]::text[])"


def value_in(field: Field, row: str) -> str:
    """From an image. A cast to the column's own type would cut short what no longer fits."""
    return f"({row} ->> {text_literal(field.column.name)})::{field.bare}"


def _parts(shape: Shape) -> tuple[str, str, str]:
    """The replaced rows `o` beside what they are now, whether they still are, and the added rows."""
    return (
        f"{REPLACED} o left join {shape.relation} t on not o.{GONE} and {shape.same_key('o')}",
        f"t.{shape.key[0].sql}::text is not null",
        f"{ADDED} a join {shape.relation} t on {shape.same_key('a')}",
    )


def details(shape: Shape) -> str:
    """For a table with a key: each row before and after, and the texts that it had."""
    replaced, stays, added = _parts(shape)
    return (
        f"select {shape.json('o')}, case when {stays} then {shape.json()} end, {shape.texts('o')} "
        f"from {replaced} union all select null, {shape.json()}, null from {added}"
    )


def journal_lines(shape: Shape) -> str:
    fields = imaged(shape)
    if not shape.key:
        # Equal rows cannot be told apart, so only how their number has changed counts.
        counted = (
            f"select {image(fields, 'o')} as image, -1 as n from {REPLACED} o "
            f"union all select {image(fields, 'a')}, 1 from {ADDED} a"
        )
        return (
            "select null, case when n < 0 then image end, case when n > 0 then image end "
            f"from (select image, sum(n) as n from ({counted}) c group by image) net, "
            "generate_series(1, abs(n))"
        )
    replaced, stays, added = _parts(shape)
    same = ", ".join(
        f'case when o.{f.sql}::text collate "C" is not distinct from t.{f.sql}::text '
        f"then {text_literal(f.column.name)} end"
        for f in fields
        if f not in shape.key
    )
    old_key = f"json_build_array({', '.join(field.shown('o') for field in shape.key)})"
    return (
        f"select {old_key}, {image(fields, 'o')} - u.same, "
        f"case when {stays} then {image(fields, 't')} - u.same end "
        f"from {replaced}, "
        f"lateral (select case when {stays} then array[{same}]::text[] else '{{}}' end) u (same) "
        f"union all select {shape.key_json}, null, {image(fields, 't')} from {added}"
    )
