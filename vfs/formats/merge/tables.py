"""CSV and TSV, merged by rows. A row is spelled as its author left it, unless its columns change."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from vfs.formats.merge.choice import Attempt, UnmergeableError, prefer
from vfs.formats.merge.identity import Identity, doubled
from vfs.formats.merge.keys import is_reordered_twice, key_order, merge_keys
from vfs.formats.merge.sequences import Rules, merge_lines, merge_sequence, split_lines

_DELIMITERS = ",;\t|"
_SAMPLE_LINES = 200

_KEY_COLUMN = re.compile(r"(.*[-_ ])?(id|uuid|key|sku)", re.IGNORECASE)
_NAME_COLUMN = re.compile(r"(user|file)?[-_ ]?name|e-?mail|slug|code|path|url", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[\d.,]+")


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


def merge_table(base: str, ours: str, theirs: str, attempt: Attempt) -> str:
    our, their = read_table(ours), read_table(theirs)
    old = read_table(base) if base.strip() else our and replace(our, rows=[])
    if old and our and their and (base.strip() or our.header.cells == their.header.cells):
        merged = _merge_rows(old, our, their, attempt)
    else:
        merged = merge_lines(base, ours, theirs, Rules(is_code=True), attempt)
    if merged.strip() and (sides := [table for table in (our, their) if table]):
        result = read_table(merged)
        if not result or (result.is_ragged and not any(table.is_ragged for table in sides)):
            raise UnmergeableError
        if our and their:
            return _without_doubled_names(result, our, their, attempt)
    return merged


def _without_doubled_names(merged: Table, ours: Table, theirs: Table, attempt: Attempt) -> str:
    """Two sides can add one person under two ids, so a column of names is held to be unique as well."""
    rows = merged.all_rows
    only_theirs = {row.cells for row in theirs.records} - {row.cells for row in ours.records}
    for at, column in enumerate(merged.header.cells):
        if (
            _NAME_COLUMN.fullmatch(column.strip())
            and column in ours.header.cells
            and column in theirs.header.cells
        ):
            for name in doubled(*(_names(table, column) for table in (merged, ours, theirs))):
                attempt.clash(str(name))
                rows = [
                    row for row in rows if merged.cell(row, at) != name.value or row.cells not in only_theirs
                ]
    return "".join(row.text for row in rows)


def _names(table: Table, column: str) -> list[Identity]:
    at = table.header.cells.index(column)
    return [Identity(column.strip(), value) for row in table.records if (value := table.cell(row, at))]


def _merge_rows(old: Table, our: Table, their: Table, attempt: Attempt) -> str:
    tables = old, our, their
    if not (_has_same_columns(old, our) and _has_same_columns(old, their)):
        old, our, their = tables = _with_merged_columns(old, our, their, attempt)
    column = _key_column(our, their)
    if (
        column is None
        or not old.is_key(column)
        or not old.header.cells == our.header.cells == their.header.cells
    ):
        return _by_place(tables, column, attempt)
    return (
        "".join(row.text for row in attempt.choose(old.title, our.title, their.title, "the title"))
        + prefer(old.header, our.header, their.header).text
        + _ByKey(tables, column, attempt).merged()
    )


def _key_column(ours: Table, theirs: Table) -> int | None:
    """A column that is named like an id, or else the first, if neither side repeats a value in it."""
    named = [at for at, name in enumerate(ours.header.cells) if _KEY_COLUMN.fullmatch(name.strip())]
    return next((at for at in [*named, 0] if ours.is_key(at) and theirs.is_key(at)), None)


def _has_same_columns(base: Table, side: Table) -> bool:
    """They may have new names. If most rows are as they were, so are the columns."""
    if (base.delimiter, base.width) != (side.delimiter, side.width):
        return False
    old, new = ({row.cells for row in table.records} for table in (base, side))
    if base.header.cells in (side.header.cells, *new) or side.header.cells in old:
        return True
    return 2 * len(old & new) > len(old)


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def _with_merged_columns(
    base: Table, ours: Table, theirs: Table, attempt: Attempt
) -> tuple[Table, Table, Table]:
    """All three with the columns that the two sides leave, in which new cells are empty."""
    tables = base, ours, theirs
    old, our, their = headers = [table.header.cells for table in tables]
    for table, names in zip(tables, headers, strict=True):
        misfits = any(len(row.cells) != table.width and not row.is_blank for row in table.rows)
        if misfits or len(set(names)) < len(names) or _is_number(names[0]) or set(names).isdisjoint(old):
            raise UnmergeableError
    columns = [
        name for name in key_order(old, our, their) if name not in old or (name in our and name in their)
    ]
    kept = [name for name in columns if name in old]
    for name in (name for name in old if name not in columns):
        if not kept or _fills_column(ours, base, name, kept[0]):
            raise UnmergeableError
        if _fills_column(theirs, base, name, kept[0]):
            attempt.clash(f"column {name}")
        # Both sides may have renamed it.
        if name not in our + their and set(our) - set(old + their) and set(their) - set(old + our):
            raise UnmergeableError
    delimiter = prefer(*(table.delimiter for table in tables))

    def reshaped(table: Table) -> Table:
        if (table.delimiter, table.header.cells) == (delimiter, tuple(columns)):
            return table
        rows = []
        for row in table.rows:
            cells = dict(zip(table.header.cells, row.cells, strict=False))
            wanted = tuple(cells.get(name, "") for name in columns)
            rows.append(write_row(wanted, delimiter, row) if len(row.cells) == table.width else row)
        return Table(delimiter, table.title, write_row(tuple(columns), delimiter, table.header), rows)

    return reshaped(base), reshaped(ours), reshaped(theirs)


def _fills_column(side: Table, base: Table, name: str, beside: str) -> bool:
    """Whether the side has put a value in a column, as told by the values in the column `beside`."""

    def pairs(table: Table) -> Counter[tuple[str, str]]:
        at, other = table.header.cells.index(name), table.header.cells.index(beside)
        return Counter((row.cells[other], row.cells[at]) for row in table.records if row.cells[at])

    return name in side.header.cells and not pairs(side) <= pairs(base)


def _by_place(tables: tuple[Table, Table, Table], column: int | None, attempt: Attempt) -> str:
    """Merges rows as lines of prose are."""
    rows = {repr(row.cells): row for table in tables for row in table.all_rows}
    old, our, their = ([repr(row.cells) for row in table.all_rows] for table in tables)

    def identity(item: str) -> Identity | None:
        row = rows[item]
        if column is None:
            return None if row.is_blank else Identity("row", row.text.strip())
        return Identity("row", key) if (key := tables[1].cell(row, column)) else None

    rules = Rules(identity=identity, name=lambda number, item: f"row {number}: {rows[item].text.strip()}")
    merged = merge_sequence((old, our, their), rules, attempt)
    spellings = [{repr(row.cells): row.text for row in table.all_rows} for table in tables]

    def spelled(item: str) -> str:
        was, mine, other = (texts.get(item) for texts in spellings)
        return prefer(was, mine or was, other or was) or rows[item].text

    return "".join(map(spelled, merged))


class _ByKey:
    """Merges rows by their keys, wherever they are."""

    def __init__(self, tables: tuple[Table, Table, Table], column: int, attempt: Attempt) -> None:
        self._base, self._column, self._attempt = tables[0], column, attempt
        self._versions = self._keyed(tables[0]), self._keyed(tables[1]), self._keyed(tables[2])
        self._empty_columns = {
            at for at in range(self._base.width) if not any(row.cells[at] for row in self._base.records)
        }
        self._old_values = {self._values(row) for row in self._base.records}

    def merged(self) -> str:
        if is_reordered_twice(*self._versions):
            self._attempt.clash("the order of the rows")
        rows = merge_keys(self._versions, self._row, lambda row: row.cells, _row_name, self._attempt)
        return "".join(row.text for row in rows)

    def _keyed(self, table: Table) -> dict[str, Row]:
        """A row with no key goes by its text, and by how many like it came before."""
        keyed, seen = {}, Counter[str]()
        for row in table.rows:
            if key := table.cell(row, self._column):
                keyed[key] = row
            else:
                seen[text := row.text.strip()] += 1
                keyed[f"{text}\0{seen[text]}"] = row
        return keyed

    def _row(self, key: str, base: Row, ours: Row, theirs: Row) -> Row:
        if ours.cells == theirs.cells:
            return prefer(base, ours, theirs)
        if base.cells in (ours.cells, theirs.cells):
            return theirs if base.cells == ours.cells else ours
        # The key is a guess, so one row's edits are joined only if one of them just fills a new column.
        # And if the other has given it the values of another row, the rows have been numbered anew.
        edits = [values for side in (ours, theirs) if (values := self._values(side)) != self._values(base)]
        if len(edits) > 1 or not self._old_values.isdisjoint(edits):
            self._attempt.clash(_row_name(key))
            return ours
        cells = zip(base.cells, ours.cells, theirs.cells, strict=True)
        merged = tuple(self._attempt.choose(*three, _row_name(key)) for three in cells)
        return write_row(merged, self._base.delimiter, ours)

    def _values(self, row: Row) -> tuple[str, ...]:
        """Without the key, and without the columns that had no values."""
        return tuple(
            cell for at, cell in enumerate(row.cells) if at != self._column and at not in self._empty_columns
        )


def _row_name(key: str) -> str:
    return "row " + key.partition("\0")[0]
