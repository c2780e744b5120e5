"""CSV as Postgres's COPY writes and reads it."""

import re
from collections.abc import Iterable, Sequence

from backends.tables.arrays import text_of
from backends.tables.model import Column
from backends.tables.values import Row, Value
from vfs.formats.tables.refusals import refusal, shown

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
    text = text_of(value, column)
    if "\0" in text:
        raise refusal(
            f"the column {shown(column.name)} has a NUL character, which cannot be stored. Remove it."
        )
    return text.encode()
