"""Settles a cell's decimal mark, or the order of its date, from the rest of the file."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache, partial

from backends.errors import refusal, shown
from backends.tables.copy_csv import Cell
from backends.tables.model import Column
from vfs.formats.tables import numbers
from vfs.formats.tables.cells import CLEAN, READINGS, Faulty, Typed, kind_of
from vfs.formats.tables.csv_records import Record
from vfs.formats.tables.load_options import LoadOptions
from vfs.formats.tables.values import DATED, NUMERIC, AmbiguousError, is_read, meaning, read_text, usual_marks

_may_be_grouped = re.compile(rb"-?[1-9][0-9]{0,2}\.[0-9]{3}").fullmatch


class Conventions:
    """The decimal marks and date orders that one file uses.

    `rows` starts a new pass over the file. It is called at most once, and not at all for a clean file.

    A workbook has no `delimiter`.
    """

    def __init__(
        self,
        columns: Sequence[Column],
        delimiter: bytes,
        rows: Callable[[], Iterable[Record]],
        options: LoadOptions,
    ) -> None:
        self._columns, self._options = columns, options
        self._delimiter = delimiter
        self._rows = rows
        self._kinds = [kind_of(column) for column in columns]
        clean = CLEAN | ({"decimal": CLEAN["integer"]} if options.decimal else {})
        self._typed = [
            (index, re.compile(clean.get(kind, b"")).fullmatch, kind == "decimal" and delimiter != b",")
            for index, kind in enumerate(self._kinds)
            if is_read(columns[index])
        ]
        self._json = [index for index, kind in enumerate(self._kinds) if kind == "json"]
        self._cached = lru_cache(4096)(self._convert)

    def clean(self, record: Record) -> list[Cell]:
        cells, index = record.cells, 0
        try:
            for index, cell in enumerate(() if self._delimiter else cells):
                cells[index] = self._from_workbook(index, cell)
            for index, is_clean, doubts_points in self._typed:
                cell = cells[index]
                if cell is None or (is_clean(cell) and not (doubts_points and _may_be_grouped(cell))):
                    continue
                if not (isinstance(cell, Typed) and cell.is_number and self._kinds[index] == "decimal"):
                    cells[index] = self._cached(index, bytes(cell))
        except ValueError as error:
            is_final = not isinstance(error, AmbiguousError)
            raise refusal(str(error), record.line, self._columns[index].name, is_final=is_final) from None
        for index in self._json:
            cells[index] = cells[index] or None
        return cells

    def _from_workbook(self, index: int, cell: Cell) -> Cell:
        if isinstance(cell, Faulty):
            raise ValueError(f"this cell {cell.reason}")
        if isinstance(cell, Typed) and cell.is_number and self._kinds[index] != "decimal":
            digits, _, fraction = (text := cell.decode()).partition(".")
            if len(digits.lstrip("-0")) > numbers.EXACT_DIGITS:
                raise ValueError(f"{shown(text)} {numbers.LOST_DIGITS}")
            if fraction and self._kinds[index] == "integer":
                raise ValueError(f"{shown(text)} is not a whole number, which this column needs.")
        return cell

    def _convert(self, index: int, cell: bytes) -> Cell:
        kind, text, options = self._kinds[index], cell.decode().strip(), self._options
        if kind not in CLEAN:
            return read_text(self._columns[index], cell.decode(), options).encode()
        if not text:
            return None
        settle = partial(self._settled, index, text)
        # Points in a file with commas between cells pass unexamined, so a decimal comma must call the survey.
        if kind == "decimal" and "," in text and self._delimiter == b"," and not options.decimal:
            settle()
        try:
            return meaning(kind, text, options, settle).encode()
        except ValueError as error:
            raise type(error)(f"{shown(cell.decode())} {error}") from None

    def _settled(self, index: int, text: str) -> set[str]:
        """The conventions that may apply: the column's own, or for a number the file's."""
        kind = self._kinds[index]
        if self._shown[index] or kind in DATED:
            return self._shown[index]
        marks = {
            mark
            for each, seen in zip(self._kinds, self._shown, strict=True)
            if each in NUMERIC
            for mark in seen
        }
        return marks if marks or self._delimiter == b";" else usual_marks(kind, text)

    @cached_property
    def _shown(self) -> list[set[str]]:
        """For each column, the conventions without which one of its values could not be read."""
        seen: list[set[str]] = [set() for _ in self._columns]
        passed: dict[int, tuple[int, bytes]] = {}
        readers = [
            (index, lru_cache(4096)(partial(_only_convention, READINGS[kind])))
            for index, kind in enumerate(self._kinds)
            if kind in NUMERIC + DATED
        ]
        for line, cells in self._rows():
            for index, convention in readers:
                if (cell := cells[index]) and not cell.isdigit() and not isinstance(cell, Typed):
                    if only := convention(cell):
                        seen[index].add(only)
                    elif index not in passed and _may_be_grouped(cell):
                        passed[index] = line, cell
        for index, (line, cell) in passed.items():
            if self._delimiter == b"," and self._kinds[index] == "decimal" and seen[index] == {","}:
                reason = "is ambiguous, as the column also has decimal commas. Use decimal points throughout."
                reason += self._options.advice("If its points group digits", "decimal", "comma")
                raise refusal(f"{shown(cell.decode())} {reason}", line, self._columns[index].name)
        return seen


def _only_convention(read: Callable[[str], dict[str, str]], cell: bytes) -> str | None:
    try:
        readings = read(cell.decode().strip())
    except ValueError:
        return None
    return next(iter(readings)) if len(readings) == 1 else None
