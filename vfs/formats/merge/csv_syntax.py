"""Reads CSV and TSV, keeping the text of every row."""

import csv
import io
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from vfs.formats.merge.sequences import split_lines

_DELIMITERS = ",;\t|"
_SAMPLE_LINES = 200


class Row(NamedTuple):
    """One record, as it was written and as its cells."""

    text: str
    cells: tuple[str, ...]

    @property
    def is_blank(self) -> bool:
        return not any(map(str.strip, self.cells))


@dataclass(frozen=True)
class Table:
    """A CSV or TSV file, cut into its header and rows."""

    delimiter: str
    # The lines above the header, such as a title. In a table with no header, the first row stands for one.
    title: list[Row]
    header: Row
    rows: list[Row]

    @property
    def width(self) -> int:
        return len(self.header.cells)

    @cached_property
    def records(self) -> list[Row]:
        """The rows that hold data and fit the header."""
        return [row for row in self.rows if len(row.cells) == self.width and not row.is_blank]

    @property
    def all_rows(self) -> list[Row]:
        return [*self.title, self.header, *self.rows]

    @property
    def is_ragged(self) -> bool:
        return len(_widths(self.all_rows)) > 1

    def is_key(self, column: int) -> bool:
        """Whether most rows have a value there, and no two the same."""
        values = [value for row in self.records if (value := self.cell(row, column))]
        return len(set(values)) == len(values) and 2 * len(values) >= len(self.records)

    def cell(self, row: Row, column: int) -> str:
        """Empty if the row does not fit the header."""
        return row.cells[column].strip() if len(row.cells) == self.width else ""


def read_table(text: str) -> Table | None:
    """None if the text is blank, or has a quote out of place.

    The delimiter is the one that cuts the most rows into one number of cells, and then into the most.
    """
    lines = [line + "\n" for line in split_lines(text)]

    def fit(delimiter: str) -> tuple[int, int]:
        widths = _widths(_rows(lines[:_SAMPLE_LINES], delimiter)[0])
        return max(((count, width) for width, count in widths.items() if width > 1), default=(0, 1))

    delimiter = max(_DELIMITERS, key=fit)
    rows, is_whole = _rows(lines, delimiter)
    if not is_whole or not (widths := _widths(rows)):
        return None
    width = max(widths, key=lambda width: (widths[width], width))
    at = next(at for at, row in enumerate(rows) if len(row.cells) >= width and not row.is_blank)
    return Table(delimiter, rows[:at], rows[at], rows[at + 1 :])


def _rows(lines: list[str], delimiter: str) -> tuple[list[Row], bool]:
    """The rows up to any error, and whether that is all."""
    reader, rows, done = csv.reader(lines, delimiter=delimiter, strict=True), [], 0
    try:
        for cells in reader:
            rows.append(Row("".join(lines[done : reader.line_num]), tuple(cells)))
            done = reader.line_num
    except csv.Error:
        return rows, False
    return rows, True


def _widths(rows: list[Row]) -> Counter[int]:
    return Counter(len(row.cells) for row in rows if not row.is_blank)


def write_row(cells: tuple[str, ...], delimiter: str, like: Row) -> Row:
    """A new row, with the line end of `like`."""
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerow(cells)
    return Row(text.getvalue()[:-2] + ("\r\n" if like.text.endswith("\r\n") else "\n"), cells)
