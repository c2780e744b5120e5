"""CSV as Postgres's COPY writes and reads it."""

import re
from collections.abc import Iterable, Sequence

from backends.tables.model import Column
from backends.tables.values import Row, Value, compact

from .refusals import refusal, shown

# None is NULL: a cell with nothing in it, not even quotes.
Cell = bytes | None

_needs_quotes = re.compile(rb'[,"\r\n]').search
# The cells of whole records, each as it is written. NULL is empty.
cells_in = re.compile(rb'((?:"[^"]*")+|[^,\r\n"]*)(?:,|\r?\n)').findall


def quoted(cell: bytes) -> bytes:
    return b'"' + cell.replace(b'"', b'""') + b'"'


def record(cells: Iterable[Cell]) -> bytes:
    line = b",".join(
        [b"" if cell is None else quoted(cell) if not cell or _needs_quotes(cell) else cell for cell in cells]
    )
    # Unquoted, this line would end the data.
    return b'"\\."\n' if line == b"\\." else line + b"\n"


def rows_as_csv(rows: Iterable[Row], columns: Sequence[Column]) -> bytes:
    return b"".join(record([_cell(row[column.name], column) for column in columns]) for row in rows)


def _cell(value: Value, column: Column) -> Cell:
    if value is None:
        return None
    if column.type.endswith("[]"):
        of_json = column.type in ("json[]", "jsonb[]")
        text = _array(value, of_json) if isinstance(value, list) else _text(value)
    else:
        text = compact(value) if column.kind == "json" else _text(value)
    if "\0" in text:
        raise refusal(
            f"the column {shown(column.name)} has a NUL character, which cannot be stored. Remove it."
        )
    return text.encode()


def _text(value: Value) -> str:
    return value if isinstance(value, str) else compact(value)


def _array(items: list[Value], of_json: bool) -> str:
    return "{" + ",".join(_element(item, of_json) for item in items) + "}"


def _element(item: Value, of_json: bool) -> str:
    if item is None:
        return "NULL"
    if isinstance(item, list) and not of_json:
        return _array(item, of_json)
    text = compact(item) if of_json else _text(item)
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
