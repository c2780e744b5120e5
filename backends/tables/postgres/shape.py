"""A table with what SQL must know of its types, and the pieces of SQL that follow from that."""

import errno
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple, cast

from backends.errors import CairnError
from backends.tables.arrays import quoted_item, with_arrays, with_texts
from backends.tables.model import Column, Key, Table, Texts
from backends.tables.postgres.connection import Result, Statement, cell, encoded
from backends.tables.postgres.errors import changed
from backends.tables.values import Row, Value, compact, parse

# Each column's name, type and modifier, as the server describes a result.
Signature = list[tuple[bytes | None, int, int]]


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def text_literal(text: str) -> str:
    """For a name in a statement that takes no parameters."""
    return "e'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def array_literal(items: Iterable[str]) -> str:
    return "{" + ",".join(map(quoted_item, items)) + "}"


def signature_of(result: Result) -> Signature:
    return [(result.fname(n), result.ftype(n), result.fmod(n)) for n in range(result.nfields)]


def parse_row(text: str) -> Row:
    return cast(Row, parse(text))


def parse_texts(text: str) -> Texts:
    """Of what `Shape.texts` gives."""
    return {name: value for name, value in parse_row(text or "{}").items() if isinstance(value, str)}


class Field(NamedTuple):
    """A column, with what SQL must know of its type."""

    column: Column
    # Its name in SQL.
    sql: str
    # Its type without domains; and without its modifier too, since a cast to that would truncate.
    plain: str
    bare: str
    array: bool
    # JSON shows it as more than one string or number.
    structured: bool
    # The cast that keeps a type's own way to JSON, which has no way back, from being used.
    json_cast: str

    def shown(self, alias: str) -> str:
        return f"{alias}.{self.sql}{self.json_cast}"

    def from_key(self, text: str) -> Value:
        try:
            return parse(text) if self.structured else text
        except ValueError:
            return text


class Shape:
    """A table and its fields. In its SQL the table is called `t`."""

    def __init__(
        self, table: Table, relation: str, fields: Sequence[Field], signature: Signature, *, lockable: bool
    ) -> None:
        self.table = table
        self.relation = relation
        self.fields = fields
        self.lockable = lockable
        self.outdated = False
        self._signature = signature
        self._named = {field.column.name: field for field in fields}
        self.key = [self._named[name] for name in table.key]

    def narrowed(self, table: Table) -> "Shape | None":
        """For the same table with some of its columns left out."""
        fields = [field for field in self.fields if field.column in table.columns]
        if len(fields) != len(table.columns) or table.key != self.table.key:
            return None
        return Shape(table, self.relation, fields, self._signature, lockable=self.lockable)

    def field(self, name: str) -> Field:
        try:
            return self._named[name]
        except KeyError:
            raise CairnError(errno.EINVAL, f"{self.table.name} has no column {quoted(name)}.") from None

    @cached_property
    def unchanged(self) -> Statement:
        """Fails if the columns are no longer these. It is never run, so it needs no privilege on them."""
        return Statement(encoded(f"select * from {self.relation}"), (), self._compare)

    def _compare(self, description: Result) -> None:
        if signature_of(description) != self._signature:
            self.outdated = True
            raise changed(self.table.name)

    def json(self, alias: str = "t", fields: Sequence[Field] | None = None) -> str:
        shown = ", ".join(f"{f.shown(alias)} as {f.sql}" for f in (self.fields if fields is None else fields))
        return f"(select row_to_json(r.*) from (select {shown}) r)"

    def texts(self, alias: str = "t") -> str:
        texts = ", ".join(
            f"{alias}.{f.sql}::text as {f.sql}"
            if f.column.kind != "json"
            else f"case when {alias}.{f.sql}::text = 'null' then 'null' end as {f.sql}"
            for f in self.fields
            if f.structured
        )
        return f"(select row_to_json(r.*) from (select {texts}) r)"

    def given(self, row: Row, texts: Texts | None = None, replaced: Texts | None = None) -> Row:
        """As `record_of` needs it."""
        return with_arrays(with_texts(row, self.table.columns, texts), self.table.columns, replaced)

    def same_key(self, alias: str) -> str:
        return " and ".join(f"t.{field.sql} = {alias}.{field.sql}" for field in self.key)

    @cached_property
    def key_json(self) -> str:
        return f"json_build_array({', '.join(field.shown('t') for field in self.key)})"

    @cached_property
    def key_columns(self) -> str:
        return ", ".join(f"t.{field.sql}" for field in self.key)

    @cached_property
    def key_slots(self) -> str:
        """The first parameters, which `key_values` fills."""
        return ", ".join(
            f"(select k from json_to_record(${n}) as x (k {field.bare}))"
            if field.structured
            else f"${n}::{field.bare}"
            for n, field in enumerate(self.key, 1)
        )

    @cached_property
    def has_key(self) -> str:
        return f"({self.key_columns}) = ({self.key_slots})"

    @cached_property
    def select_row(self) -> bytes:
        return encoded(f"select {self.json()} from {self.relation} t where {self.has_key}")

    def key_values(self, key: Key) -> list[bytes]:
        if not self.key or len(key) != len(self.key):
            raise CairnError(errno.EINVAL, f"That is no key of {self.table.name}.")
        return [
            encoded(compact({"k": field.from_key(text)}) if field.structured else text)
            for field, text in zip(self.key, key, strict=True)
        ]

    def only_row(self, result: Result) -> Row | None:
        if result.ntuples > 1:
            self.outdated = True
            raise CairnError(errno.ESTALE, f"Several rows of {self.table.name} have that key.")
        return parse_row(cell(result)) if result.ntuples else None


def record_of(fields: Sequence[Field], parameter: str, texts: Texts | None = None) -> str:
    """A JSON object as one row. Each value goes through its type's input, which refuses what is too long."""
    values = ", ".join(
        # JSON has one null for two things, and a column that cannot be NULL holds only one of them.
        f"coalesce({f.sql}, 'null') as {f.sql}"
        if f.column.kind == "json" and (not f.column.nullable or f.column.name in (texts or ()))
        else f.sql
        for f in fields
    )
    types = ", ".join(f"{field.sql} {field.column.type}" for field in fields)
    return f"(select {values} from json_to_record({parameter}) as given ({types}))"
