"""Queries in PostgREST's terms, as SQL. No operand is ever part of the text."""

import errno
from collections.abc import Sequence

from backends.errors import CairnError
from backends.tables.model import Filter, Format, Group, Key, Order, Query, Staged
from backends.tables.postgres.connection import Statement, encoded
from backends.tables.postgres.shape import Field, Shape, array_literal, quoted
from backends.tables.values import Value, compact

_COMPARISONS = {"eq": "=", "neq": "<>", "gt": ">", "gte": ">=", "lt": "<", "lte": "<=", "in": "="}
_PATTERNS = {"like": "like", "ilike": "ilike", "match": "~", "imatch": "~*"}
_OPERATORS = (
    _COMPARISONS
    | _PATTERNS
    | {"isdistinct": "is distinct from", "cs": "@>", "cd": "<@", "ov": "&&"}
    | {"sl": "<<", "sr": ">>", "nxr": "&<", "nxl": "&>", "adj": "-|-"}
)
_SEARCHES = {
    "fts": "to_tsquery",
    "plfts": "plainto_tsquery",
    "phfts": "phraseto_tsquery",
    "wfts": "websearch_to_tsquery",
}
_TRUTHS = {"null": "null", "not_null": "not null", "true": "true", "false": "false", "unknown": "unknown"}

# JSON holds no raw control characters, so with these COPY never quotes it.
JSON_DELIMITER = b"\x02"
_COPY_OPTIONS = {"csv": "format csv, header", "jsonl": r"format csv, quote e'\x01', delimiter e'\x02'"}


class Parameters:
    """The operands of a statement that is being put together."""

    def __init__(self, values: Sequence[bytes] = ()) -> None:
        self.values = list(values)

    def bind(self, text: str, type_name: str) -> str:
        self.values.append(encoded(text))
        return f"${len(self.values)}::{type_name}"

    def once(self, expression: str, type_name: str) -> str:
        """For what is too costly to work out again for each row."""
        return f"(select {expression})::{type_name}"


class Settings(Parameters):
    """Operands for COPY, which takes no parameters. They travel in settings of its transaction."""

    def bind(self, text: str, type_name: str) -> str:
        self.values.append(encoded(text))
        return f"current_setting('cairnfs.operand{len(self.values)}')::{type_name}"

    def statements(self) -> list[Statement]:
        return [
            Statement(b"select set_config('cairnfs.operand%d', $1, true) is null" % n, (value,))
            for n, value in enumerate(self.values, 1)
        ]


def _subject(field: Field, test: Filter, given: Parameters) -> tuple[str, str]:
    """What is tested, and the type that its operand takes."""
    column = f"t.{field.sql}"
    if test.json_path:
        document = column if field.bare == "jsonb" else f"to_jsonb({column})"
        path = given.once(given.bind(array_literal(test.json_path), "text[]"), "text[]")
        return (f"({document} #>> {path})", "text") if test.as_text else (f"({document} #> {path})", "jsonb")
    # `json` has no operators.
    return (f"{column}::jsonb", "jsonb") if field.bare == "json" else (column, field.bare)


def _search(subject: str, type_name: str, test: Filter, given: Parameters) -> str:
    language = f"{given.bind(test.modifier, 'regconfig')}, " if test.modifier else ""
    if type_name != "tsvector":
        subject = f"to_tsvector({language}{subject}{'' if type_name == 'jsonb' else '::text'})"
    words = f"{_SEARCHES[test.operator]}({language}{given.bind(str(test.operand), 'text')})"
    return f"{subject} @@ {given.once(words, 'tsquery')}"


def _filter(shape: Shape, test: Filter, given: Parameters) -> str:
    field = shape.field(test.column)
    subject, type_name = _subject(field, test, given)
    if test.operator in _SEARCHES:
        return _search(subject, type_name, test, given)
    if test.operator == "is" and (truth := _TRUTHS.get(str(test.operand).lower())):
        return f"{subject} is {truth}"
    if not (operator := _OPERATORS.get(test.operator)):
        raise CairnError(errno.EINVAL, f"{test.operator}.{test.operand} is not a filter.")

    operands = [test.operand] if isinstance(test.operand, str) else list(test.operand)
    if test.operator in _PATTERNS and (test.json_path or field.column.kind != "text"):
        subject, type_name = f"{subject}::text", "text"
    if test.operator in ("like", "ilike"):
        operands = [operand.replace("*", "%") for operand in operands]
    if isinstance(test.operand, str):
        return f"{subject} {operator} {given.bind(operands[0], type_name)}"

    every = test.modifier == "all"
    if type_name.endswith("[]") or test.operator == "isdistinct":
        # There are no arrays of arrays.
        tests = [f"{subject} {operator} {given.bind(operand, type_name)}" for operand in operands]
        return _joined("and" if every else "or", tests)
    items = given.once(given.bind(array_literal(operands), f"{type_name}[]"), f"{type_name}[]")
    return f"{subject} {operator} {'all' if every else 'any'} ({items})"


def _joined(operator: str, tests: Sequence[str]) -> str:
    return (" and ".join(tests) or "true") if operator == "and" else (" or ".join(tests) or "false")


def _condition(shape: Shape, test: Filter | Group, given: Parameters) -> str:
    if isinstance(test, Group):
        sql = _joined(test.operator, [_condition(shape, part, given) for part in test.conditions])
    else:
        sql = _filter(shape, test, given)
    return f"(not ({sql}))" if test.negated else f"({sql})"


def _ordering(shape: Shape, order: Order) -> str:
    field = shape.field(order.column)
    nulls = {None: "", True: " nulls first", False: " nulls last"}[order.nulls_first]
    return f"t.{field.sql}{'::jsonb' * (field.bare == 'json')}{' desc' * order.descending}{nulls}"


def _clauses(shape: Shape, query: Query, given: Parameters, *tests: str) -> str:
    sql = "where " + _joined("and", [*tests, *(_condition(shape, test, given) for test in query.where)])
    if order := [*(_ordering(shape, o) for o in query.order), *([shape.key_columns] if shape.key else [])]:
        sql += f" order by {', '.join(order)}"
    if query.limit is not None:
        sql += f" limit {given.bind(str(query.limit), 'bigint')}"
    if query.offset:
        sql += f" offset {given.bind(str(query.offset), 'bigint')}"
    return sql


def select_keys(shape: Shape, query: Query, after: Key | None) -> Statement:
    given = Parameters(shape.key_values(after) if after else ())
    later = [f"({shape.key_columns}) > ({shape.key_slots})"] if after else []
    keys = f"select {shape.key_json} from {shape.relation} t {_clauses(shape, query, given, *later)}"
    return Statement(encoded(f"select to_json(array({keys}))"), given.values)


def _with_staged(shape: Shape, staged: Staged, given: Parameters) -> str:
    def records(rows: list[Value], fields: Sequence[Field]) -> str:
        types = ", ".join(f"{field.sql} {field.plain}" for field in fields)
        return f"json_to_recordset({given.bind(compact(rows), 'json')}) as s ({types})"

    sql = f"select {', '.join(field.sql for field in shape.fields)} from {shape.relation} t"
    if staged.without:
        keys: list[Value] = [
            {field.column.name: field.from_key(text) for field, text in zip(shape.key, key, strict=True)}
            for key in staged.without
        ]
        same = " and ".join(f"s.{field.sql} = t.{field.sql}" for field in shape.key)
        sql += f" where not exists (select from {records(keys, shape.key)} where {same})"
    if staged.rows:
        sql += f" union all select * from {records([shape.given(row) for row in staged.rows], shape.fields)}"
    return f"({sql})"


def copy_out(
    shape: Shape, query: Query, form: Format, given: Settings, staged: Staged | None, with_keys: bool
) -> str:
    """With keys, each record starts with its key's JSON in hex, which no format has to quote."""
    chosen = [(name, shape.field(column)) for name, column in query.select]
    chosen = chosen or [(field.column.name, field) for field in shape.fields]
    source = f"{_with_staged(shape, staged, given) if staged and any(staged) else shape.relation} t"
    if form == "csv":
        output = ", ".join(f"t.{field.sql} as {quoted(name)}" for name, field in chosen)
    else:
        shown = ", ".join(f"{field.shown('t')} as {quoted(name)}" for name, field in chosen)
        source += f", lateral (select {shown}) r"
        output = "row_to_json(r.*)"
        if any(field.structured and field.bare != "jsonb" for _, field in chosen):
            # `json` keeps the line breaks that it was written with.
            output = rf"replace(replace({output}::text, e'\n', ' '), e'\r', ' ')"
    if with_keys:
        output = f"encode(convert_to({shape.key_json}::text, 'UTF8'), 'hex'), {output}"
    select = f"select {output} from {source} {_clauses(shape, query, given)}"
    return f"copy ({select}) to stdout ({_COPY_OPTIONS[form]})"
