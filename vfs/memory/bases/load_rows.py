"""Reads CSV, JSON or a workbook as rows for a base, and finds the record that each row means.

Everything here blocks.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from msgspec.structs import replace

from backends.errors import refusal, shown
from backends.tables.copy_csv import Cell
from backends.tables.model import Column, Format
from backends.tables.values import Number, Row, Value, compact, parse
from vfs.formats.tables import LoadOptions, load_csv, load_json
from vfs.formats.tables.cells import Typed
from vfs.formats.tables.literals import array_items
from vfs.formats.tables.names import loose_name
from vfs.formats.tables.values import read_text
from vfs.memory.bases.base import Base, column_of
from vfs.rules.field_values import value_of
from vfs.rules.records import keys_of
from vfs.rules.schema import FILE, Field, Schema

ROWS_LIMIT = 50_000
# What people type around a delimiter.
PADDING = " \t"

# Being `generated`, it may be left out of a file with no header.
_BODY = Column("body", "text", "text", generated=True)
_GROUPED = re.compile(r"-?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")
_SEPARATORS = [re.compile(rf"(?>\[\[[^\[\]]*+\]\]|[^{marks}])++") for marks in (r";\r\n", ",")]


class Incoming(NamedTuple):
    """One row of a load, as a change to a record."""

    line: int
    file: str | None
    # The fields that it gives, as a record reads them, and as they are to be written. None empties one.
    values: Row
    written: Row
    body: str | None


def incoming_rows(file: BinaryIO, form: Format, base: Base, options: LoadOptions) -> list[Incoming]:
    columns = base.columns if base.schema.field(_BODY.name) else (*base.columns, _BODY)
    rows: list[Incoming] = []
    for line, row in (_csv_rows if form == "csv" else load_json)(file, columns, options):
        if len(rows) == ROWS_LIMIT:
            raise refusal(f"a load takes at most {ROWS_LIMIT:,} rows. Split the file.", line)
        if any(value not in (None, "") for value in row.values()):
            rows.append(_incoming(line, row, base, options, splits=form == "csv"))
    return rows


def _csv_rows(file: BinaryIO, columns: Sequence[Column], options: LoadOptions) -> Iterator[tuple[int, Row]]:
    load = load_csv(file, columns, options)
    for line, cells in load.records():
        yield line, dict(zip(load.columns, map(_cell_value, cells), strict=True))


def _cell_value(cell: Cell) -> Value:
    if isinstance(cell, Typed) and cell.is_number:
        return Number(cell.decode())
    return cell.decode().strip(PADDING) if cell else None


def _incoming(line: int, row: Row, base: Base, options: LoadOptions, *, splits: bool) -> Incoming:
    values: Row = {}
    written: Row = {}
    others: dict[str, str] = {}
    for name, given in row.items():
        try:
            if field := base.schema.field(name):
                values[name], written[name] = _field(field, given, options, splits)
            else:
                others[name] = _text(given)
        except ValueError as error:
            raise refusal(str(error), line, name) from None
    return Incoming(line, others.get(FILE, "").strip() or None, values, written, others.get("body") or None)


def _field(field: Field, given: Value, options: LoadOptions, splits: bool) -> tuple[Value, Value]:
    items = [given]
    if field.type == "list" and isinstance(given, list):
        items = given
    elif field.type == "list" and splits and isinstance(given, str):
        items = _items(field, given.strip(), options)
    if field.type == "list" and field.item_type in ("date", "number"):
        # A single value has been read with its column.
        column = column_of(Field(field.name, field.item_type))
        items = [read_text(column, item, options) if isinstance(item, str) else item for item in items]
    texts = [text for text in map(_text, items) if text.strip()]
    values = [value_of(field, text) for text in texts]
    # These two have more to them than a table shows: a time, a label.
    written: list[Value] = [*map(str.strip, texts)] if field.item_type in ("date", "relation") else values
    if not texts:
        return None, None
    return (values, written) if field.type == "list" else (values[0], written[0])


def _text(value: Value) -> str:
    if isinstance(value, list | dict):
        raise ValueError(f"{shown(compact(value))} is not a single value. Give text, a number or null.")
    text = compact(value) if isinstance(value, bool | Number) else value or ""
    if "\0" in text:
        raise ValueError("a NUL character cannot be stored. Remove it.")
    return text


def _items(field: Field, cell: str, options: LoadOptions) -> list[Value]:
    """A list as an export has it, as JSON, or as people type one."""
    if cell.startswith("{"):
        try:
            return [*array_items(cell)]
        except ValueError as error:
            raise ValueError(f"{shown(cell)} {error}") from None
    if cell.startswith("[") and cell.endswith("]") and not re.match(r"\[\[[^\[]", cell):
        with suppress(ValueError, RecursionError):
            if isinstance(items := parse(cell), list):
                compact(items).encode()
                return items
        cell = cell[1:-1]
    if field.item_type in ("date", "choice"):
        with suppress(ValueError):
            value_of(field, cell)
            return [cell]
    if field.item_type == "number" and options.decimal == "comma":
        return [*re.split(r"[;\r\n]|, ", cell)]
    if field.item_type == "number" and _GROUPED.fullmatch(cell):
        raise ValueError(f"{shown(cell)} could be one number or several. Put semicolons between them.")
    parts = next((found for each in _SEPARATORS if (found := each.findall(cell)) != [cell]), [cell])
    return [part.strip() for part in parts]


def keyed_by(base: Base, key: str) -> Schema:
    """The base's schema with only that key, whose fields are between commas."""
    wanted = set(map(loose_name, key.split(",")))
    for names in base.schema.unique:
        if set(map(loose_name, names)) == wanted:
            return replace(base.schema, unique=(names,))
    keys = " or ".join(",".join(names) for names in base.schema.unique)
    fix = f"Upsert on {keys}." if keys else "List its fields under `unique` in BASE.yaml."
    raise refusal(f"{shown(key)} is not a unique key of this base. {fix}")


def with_files(rows: Iterable[Incoming], records: Iterable[Row], schema: Schema) -> list[Incoming]:
    """A row that has a record's key gets that record's name. `schema` is from `keyed_by`."""
    files = {key: str(record[FILE]) for record in records for key in keys_of(record, schema)}
    found = []
    for row in rows:
        keys = keys_of(row.values, schema)
        if not keys and not row.file:
            raise refusal(f"rows are matched by {' and '.join(schema.unique[0])}, so give that.", row.line)
        matches = [row.file] if row.file else sorted({files[key] for key in keys if key in files})
        if len(matches) > 1:
            raise refusal(
                f"this row matches {' and '.join(matches)}. Give one of them under `{FILE}`.", row.line
            )
        found.append(row._replace(file=matches[0]) if matches else row)
    return found
