"""Tables, keys and comments, from PostgREST's OpenAPI document.

It does not show generated columns, type modifiers, or most defaults that are expressions.
Of foreign keys it shows those of one column, within one schema.
"""

import re
from typing import NamedTuple

import msgspec

from backends.supabase.rest import Rest
from backends.tables.model import KINDS, Column, Kind, Nesting, Table

# Newer versions give the integer types OpenAPI's names.
_TYPES = {"int32": "integer", "int64": "bigint"}
_KIND_OF: dict[str, Kind] = KINDS | dict.fromkeys(
    ("text", "character varying", "character", "name", "citext"), "text"
)
_BOUNDS = {"date": "date", "ts": "timestamp without time zone", "tstz": "timestamp with time zone"}
_NOTES = re.compile(
    r"(?:\A|\n\n)Note:(?P<key>\n[^\n]*<pk/>)?"
    r"(?:\n[^\n]*<fk table='(?P<table>.*)' column='(?P<column>.*)'/>)?\Z"
)


class _Property(msgspec.Struct):
    format: str = "text"
    type: str | None = None
    description: str = ""
    default: msgspec.Raw = msgspec.Raw()


class _Definition(msgspec.Struct):
    properties: dict[str, _Property] = {}
    required: list[str] = []
    description: str = ""


class _Document(msgspec.Struct):
    swagger: str
    definitions: dict[str, _Definition] = {}


class Reference(NamedTuple):
    """A foreign key."""

    column: str
    parent: str
    parent_column: str


class Described(NamedTuple):
    """A table, with its foreign keys and comments."""

    table: Table
    references: list[Reference]
    comment: str
    column_comments: dict[str, str]


async def describe(rest: Rest, schema: str | None, *, as_key: bool = False) -> list[Described]:
    document = (await rest.document(schema, as_key=as_key)).decoded(_Document)
    # A gateway would take those two names for steps in the path.
    return [
        _described(schema, name, definition)
        for name, definition in sorted(document.definitions.items())
        if name not in (".", "..")
    ]


def _described(schema: str | None, table: str, definition: _Definition) -> Described:
    columns, key, references, comments = [], [], [], {}
    for name, shown in definition.properties.items():
        columns.append(_column(name, shown, nullable=name not in definition.required))
        notes = _NOTES.search(shown.description)
        if notes and notes["key"]:
            key.append(name)
        if notes and notes["table"]:
            references.append(Reference(name, notes["table"], notes["column"]))
        if comment := shown.description[: notes.start() if notes else None]:
            comments[name] = comment
    return Described(
        Table(schema, table, tuple(columns), tuple(key)), references, definition.description, comments
    )


def _column(name: str, shown: _Property, *, nullable: bool) -> Column:
    spelled = _TYPES.get(shown.format, shown.format)
    # Only for strings is every default shown. Others may have a sequence, so Postgres is left to judge.
    has_default = bool(shown.default) or (not nullable and shown.type != "string")
    return Column(
        name, spelled, _KIND_OF.get(spelled, "other"), nullable, has_default, nesting=_nesting(spelled)
    )


def _nesting(spelled: str) -> Nesting | None:
    """As far as a type's name tells."""
    if (item := spelled.removesuffix("[]")) != spelled:
        return Nesting("array", (_column("", _Property(item), nullable=True),))
    if found := re.fullmatch("(date|ts|tstz)(multi)?range", spelled):
        bound = _column("", _Property(_BOUNDS[found[1]]), nullable=True)
        return Nesting("multirange" if found[2] else "range", (bound,))
    return None


def as_sql(described: Described) -> str:
    table = described.table
    name = ".".join(_name(part) for part in (table.schema, table.name) if part)
    parts = [
        f"{_name(column.name)} {column.type}{' not null' * (not column.nullable)}" for column in table.columns
    ]
    if table.key:
        parts.append(f"primary key ({', '.join(map(_name, table.key))})")
    within = f"{_name(table.schema)}." if table.schema else ""
    parts += [
        f"foreign key ({_name(column)}) references {within}{_name(parent)} ({_name(parent_column)})"
        for column, parent, parent_column in described.references
    ]
    lines = [
        "-- As Supabase's REST API shows it: without defaults, checks, indexes or composite foreign keys.",
        f"create table {name} (\n    " + ",\n    ".join(parts) + "\n);",
    ]
    if described.comment:
        lines.append(f"comment on table {name} is {_string(described.comment)};")
    lines += [
        f"comment on column {name}.{_name(column)} is {_string(comment)};"
        for column, comment in described.column_comments.items()
    ]
    return "\n".join(lines) + "\n"


def _name(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def _string(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
