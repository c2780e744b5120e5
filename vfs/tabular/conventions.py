"""Settles a cell's decimal mark, or the order of its date, from the rest of the file."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache, partial

from backends.tables.model import Column

from . import numbers
from .cells import CLEAN, READINGS, kind_of
from .copy_format import Cell
from .csv_records import Record
from .refusals import refusal, shown

_NUMERIC = ("integer", "decimal")
_DATED = ("date", "timestamp")
_DATE_FIX = "Write it as YYYY-MM-DD."
_NUMBER_FIX = "Remove a thousands separator, or add a 0 to the decimals."
_may_be_grouped = re.compile(rb"-?[1-9][0-9]{0,2}\.[0-9]{3}").fullmatch


class _AmbiguousError(ValueError):
    """Another value could settle it."""


class Conventions:
    """`rows` starts a new pass over the file. It is called at most once, and not at all for a clean file."""

    def __init__(
        self, columns: Sequence[Column], delimiter: bytes, rows: Callable[[], Iterable[Record]]
    ) -> None:
        self._columns = columns
        self._delimiter = delimiter
        self._rows = rows
        self._kinds = [kind_of(column) for column in columns]
        self._typed = [
            (index, re.compile(CLEAN[kind]).fullmatch, kind == "decimal" and delimiter != b",")
            for index, kind in enumerate(self._kinds)
            if kind in CLEAN
        ]
        self._json = [index for index, kind in enumerate(self._kinds) if kind == "json"]
        self._cached = lru_cache(4096)(self._convert)

    def clean(self, record: Record) -> list[Cell]:
        cells = record.cells
        for index, is_clean, doubts_points in self._typed:
            cell = cells[index]
            if cell is not None and (not is_clean(cell) or (doubts_points and _may_be_grouped(cell))):
                try:
                    cells[index] = self._cached(index, cell)
                except ValueError as error:
                    reason = f"{shown(cell.decode())} {error}"
                    raise refusal(
                        reason,
                        record.line,
                        self._columns[index].name,
                        is_final=not isinstance(error, _AmbiguousError),
                    ) from None
        for index in self._json:
            cells[index] = cells[index] or None
        return cells

    def _convert(self, index: int, cell: bytes) -> Cell:
        kind, text = self._kinds[index], cell.decode().strip()
        if not text:
            return None
        readings = READINGS[kind](text)
        meanings = set(readings.values())
        # Points in a file with commas between cells pass unexamined, so a decimal comma must call the survey.
        if len(meanings) > 1 or (kind == "decimal" and "," in text and self._delimiter == b","):
            settled = self._settled(index, text)
            meanings = {readings[each] for each in settled if each in readings} or meanings
        if len(meanings) > 1:
            fix = _DATE_FIX if kind in _DATED else _NUMBER_FIX
            raise _AmbiguousError(
                f"is ambiguous: it could be {' or '.join(sorted(meanings))}, "
                f"and the other values do not settle it. {fix}"
            )
        meaning = meanings.pop()
        return (numbers.whole(meaning) if kind == "integer" else meaning).encode()

    def _settled(self, index: int, text: str) -> set[str]:
        """The conventions that may apply: the column's own, or for a number the file's."""
        kind = self._kinds[index]
        if self._shown[index] or kind in _DATED:
            return self._shown[index]
        marks = {
            mark
            for each, seen in zip(self._kinds, self._shown, strict=True)
            if each in _NUMERIC
            for mark in seen
        }
        if marks or self._delimiter == b";":
            return marks
        # With no sign of a decimal comma, 1.234 is as Postgres writes it, and the integer 1,234 is 1234.
        return {"."} if ("," in text) == (kind == "integer") else set()

    @cached_property
    def _shown(self) -> list[set[str]]:
        """For each column, the conventions without which one of its values could not be read."""
        seen: list[set[str]] = [set() for _ in self._columns]
        passed: dict[int, tuple[int, bytes]] = {}
        readers = [
            (index, lru_cache(4096)(partial(_only_convention, READINGS[kind])))
            for index, kind in enumerate(self._kinds)
            if kind in _NUMERIC + _DATED
        ]
        for line, cells in self._rows():
            for index, convention in readers:
                if (cell := cells[index]) and not cell.isdigit():
                    if only := convention(cell):
                        seen[index].add(only)
                    elif index not in passed and _may_be_grouped(cell):
                        passed[index] = line, cell
        for index, (line, cell) in passed.items():
            if self._delimiter == b"," and self._kinds[index] == "decimal" and seen[index] == {","}:
                reason = "is ambiguous, as the column also has decimal commas. Use decimal points throughout."
                raise refusal(f"{shown(cell.decode())} {reason}", line, self._columns[index].name)
        return seen


def _only_convention(read: Callable[[str], dict[str, str]], cell: bytes) -> str | None:
    try:
        readings = read(cell.decode().strip())
    except ValueError:
        return None
    return next(iter(readings)) if len(readings) == 1 else None
