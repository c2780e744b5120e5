"""CSV as Postgres's COPY writes and reads it. Rows travel in this form to and from every kind of table."""

import errno
import re
from collections.abc import Iterable, Iterator

from backends.errors import CairnError

# None is NULL: a cell with nothing in it, not even quotes.
Cell = bytes | None
TextCells = list[str | None]

_needs_quotes = re.compile(rb'[,"\r\n]').search
# The cells of whole records, each as it is written. NULL is empty.
cells_in = re.compile(rb'((?:"[^"]*")+|[^,\r\n"]*)(?:,|\r?\n)').findall
_CELL = re.compile(r'([^",\r\n]*(?:"[^"]*"[^",\r\n]*)*)(,|\r?\n|\Z)')
_QUOTED = re.compile(r'"([^"]*(?:""[^"]*)*)"')


def quoted(cell: bytes) -> bytes:
    return b'"' + cell.replace(b'"', b'""') + b'"'


def record(cells: Iterable[Cell]) -> bytes:
    line = b",".join(
        [b"" if cell is None else quoted(cell) if not cell or _needs_quotes(cell) else cell for cell in cells]
    )
    # Unquoted, this line would end the data.
    return b'"\\."\n' if line == b"\\." else line + b"\n"


def text_record(cells: Iterable[str | None]) -> bytes:
    return record([None if cell is None else cell.encode() for cell in cells])


def records(text: str) -> Iterator[TextCells]:
    position = 0
    cells: TextCells = []
    while position < len(text) or cells:
        match = _CELL.match(text, position)
        if not match:
            line = text.count("\n", 0, position) + 1
            raise CairnError(errno.EINVAL, f"Line {line} has an unclosed quote or a stray carriage return.")
        written, end = match.groups()
        cells.append(_QUOTED.sub(_unquoted, written) if '"' in written else written or None)
        position = match.end()
        if end != ",":
            yield cells
            cells = []


def _unquoted(part: re.Match[str]) -> str:
    return part[1].replace('""', '"')
