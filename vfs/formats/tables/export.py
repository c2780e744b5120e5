"""Rows as the records that Postgres would export or load, and those records in other forms."""

import codecs
import re
from collections.abc import Iterable, Iterator, Sequence

from backends.errors import refusal, shown
from backends.tables.arrays import text_of
from backends.tables.copy_csv import Cell, quoted, record, text_record
from backends.tables.model import Column, Format
from backends.tables.values import Number, Row, Value, compact
from vfs.formats.tables.cells import kind_of
from vfs.formats.tables.csv_records import Splitter
from vfs.formats.tables.literals import array_text
from vfs.formats.tables.numbers import EXACT_DIGITS

_split = Splitter(b",").split
# An underscore inside a word is never emphasis, so names such as first_name are left readable.
_MARKUP = re.compile(r"[\\|`*\[\]~$]|(?<![^\W_])_|_(?![^\W_])|[<>]|&(?=#?\w+;)|\r\n|[\r\n]")
_ESCAPES = {"<": "&lt;", ">": "&gt;", "&": "&amp;", "\r\n": "<br>", "\r": "<br>", "\n": "<br>"}
# Some spreadsheets take the full-width signs for the usual ones.
_formula = re.compile(r"[\s\ufeff\u200b]*[=+\-@\t\r\uff1d\uff0b\uff0d\uff20]").match
_number = re.compile(r"\s*-?(?=\.?\d)(\d*)(?:\.(\d*))?(?:[eE][+-]?\d+)?\s*", re.ASCII).fullmatch
# Other locales split at semicolons and tabs.
_needs_quotes = re.compile(rb'[,;\t"\r\n]').search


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


def _cells(record: bytes) -> list[Cell]:
    found = _split(record)
    if found is None:
        raise ValueError("not a whole CSV record")
    return found[0]


class Rendering:
    """Passes on whole records, with their newlines. A subclass turns them into another form."""

    _started = False

    def feed(self, records: list[bytes]) -> bytes:
        return b"".join(records)

    def finish(self) -> bytes:
        return b""


class JsonArray(Rendering):
    """Turns JSON lines into one array."""

    def feed(self, records: list[bytes]) -> bytes:
        if not records:
            return b""
        opening = b",\n" if self._started else b"[\n"
        self._started = True
        return opening + b",\n".join(record.rstrip(b"\r\n") for record in records)

    def finish(self) -> bytes:
        return b"\n]\n" if self._started else b"[]\n"


class MarkdownTable(Rendering):
    """Turns COPY's CSV into a Markdown table."""

    def feed(self, records: list[bytes]) -> bytes:
        lines = []
        for row in records:
            cells = [_MARKUP.sub(_escaped, (cell or b"").decode()) for cell in _cells(row)]
            lines.append(f"| {' | '.join(cells)} |\n")
            if not self._started:
                lines.append("|" + " --- |" * len(cells) + "\n")
                self._started = True
        return "".join(lines).encode()


def _escaped(found: re.Match[str]) -> str:
    return _ESCAPES.get(found[0], "\\" + found[0])


class SpreadsheetCsv(Rendering):
    """Turns COPY's CSV into CSV in which a spreadsheet runs no formula and rounds no number."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._numeric = [kind_of(column) in ("integer", "decimal") for column in columns]

    def feed(self, records: list[bytes]) -> bytes:
        lines = []
        for row in records:
            pairs = zip(_cells(row), self._numeric, strict=True)
            line = b",".join(_inert(cell, numeric and self._started) for cell, numeric in pairs)
            lines.append((b"" if self._started else codecs.BOM_UTF8) + line + b"\r\n")
            self._started = True
        return b"".join(lines)


def _inert(cell: Cell, numeric: bool) -> bytes:
    if cell is None:
        return b""
    text = cell.decode()
    number = _number(text)
    is_long = number and len((number[1] + (number[2] or "").rstrip("0")).lstrip("0")) > EXACT_DIGITS
    if is_long or (_formula(text) and not (numeric and number)):
        cell = b"'" + cell
    return quoted(cell) if not cell or _needs_quotes(cell) else cell
