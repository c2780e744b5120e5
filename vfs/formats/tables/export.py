"""Rows in memory as the records that Postgres would export."""

from collections.abc import Iterable, Iterator, Sequence

from backends.tables.model import Format
from backends.tables.values import Number, Row, Value, compact
from vfs.formats.tables import copy_format
from vfs.formats.tables.arrays import array_text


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
    yield copy_format.record(name.encode() for name in names)
    for row in rows:
        yield copy_format.record(
            [None if each is None else cell_text(each).encode() for each in row.values()]
        )
