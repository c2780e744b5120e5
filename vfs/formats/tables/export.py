"""Rows in memory as the records that Postgres would export, or would load."""

from collections.abc import Iterable, Iterator, Sequence

from backends.errors import refusal, shown
from backends.tables.arrays import text_of
from backends.tables.copy_csv import Cell, record, text_record
from backends.tables.model import Column, Format
from backends.tables.values import Number, Row, Value, compact
from vfs.formats.tables.literals import array_text


def cell_text(value: Value) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, Number):
        return value.text
    if isinstance(value, bool):
        return "t" if value else "f"
    return array_text(map(cell_text, value)) if isinstance(value, list) else compact(value)


def exported(rows: Iterable[Row], names: Sequence[str], form: Format) -> Iterator[bytes]:
    """Each row has those names, in that order. In CSV the first record is the header."""
    if form == "jsonl":
        yield from (f"{compact(row)}\n".encode() for row in rows)
        return
    yield text_record(names)
    for row in rows:
        yield record([None if each is None else cell_text(each).encode() for each in row.values()])


def rows_as_csv(rows: Iterable[Row], columns: Sequence[Column]) -> bytes:
    return b"".join(record([_cell(row[column.name], column) for column in columns]) for row in rows)


def _cell(value: Value, column: Column) -> Cell:
    if value is None:
        return None
    text = text_of(value, column)
    if "\0" in text:
        raise refusal(
            f"the column {shown(column.name)} has a NUL character, which cannot be stored. Remove it."
        )
    return text.encode()
