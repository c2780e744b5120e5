"""Works out a file's delimiter and header from its first records and the table's columns."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import BinaryIO, NamedTuple

from backends import CairnError
from backends.errors import refusal
from backends.tables import copy_csv
from backends.tables.model import Column
from vfs.formats.tables.cells import could_hold
from vfs.formats.tables.csv_records import Record, Scanner
from vfs.formats.tables.encoding import Text
from vfs.formats.tables.load_options import LoadOptions
from vfs.formats.tables.names import Names

_DELIMITERS = (b",", b";", b"\t", b"|")
_DECLARED = re.compile(rb'"?sep=([,;\t|^~])"?[,;\t]*[\r\n]', re.IGNORECASE)
# The header must be among this many records that are not blank.
_HEAD = 30


class Layout(NamedTuple):
    """How a CSV file or a sheet maps onto a table's columns."""

    # Empty for a workbook.
    delimiter: bytes
    # The column of each cell, and None under a heading that is empty or ignored.
    slots: list[Column | None]
    # How many cells a record may have.
    widths: frozenset[int]
    # Records that begin on this line or before it are not data.
    header_line: int
    has_header: bool
    # Whether it begins as COPY would have written it, so that a record of empty cells may be a row of NULLs.
    is_export: bool = False
    headings: tuple[str, ...] = ()
    # Whether its header has a space after each delimiter, so that such spaces are no part of a value.
    is_spaced: bool = False


class _Head(NamedTuple):
    delimiter: bytes
    records: list[Record]


def find_layout(text: Text, names: Names) -> Layout:
    start = next(text.blocks(), b"")
    layout = _layout(*_heads(text, start), names)
    header = copy_csv.record(column.name.encode() for column in names.columns)
    all_nullable = all(column.nullable for column in names.columns)
    is_export = layout.has_header and not text.has_mark and all_nullable and start.startswith(header)
    own = {column.name for column in names.columns}
    later = [heading for heading in layout.headings[1:] if heading]
    is_spaced = bool(later) and all(heading.startswith(" ") and heading not in own for heading in later)
    return layout._replace(is_export=is_export, is_spaced=is_spaced)


def sheet_layout(records: Sequence[Record], names: Names) -> Layout:
    """A sheet's rows end at their last value, so one that is short and above the header is a title."""
    head = [Record(one.line, one.cells[: _filled_width(one)]) for one in records[:_HEAD]]
    layout = _layout([_Head(b"", head)], 0, names)
    if layout.has_header:
        return layout
    width = max((len(record.cells) for record in head), default=0)
    return _without_header(_Head(b"", list(padded(head, width))), 0, names)


def padded(records: Iterable[Record], width: int) -> Iterator[Record]:
    """Copies, which may be changed."""
    return (Record(line, cells + [None] * (width - len(cells))) for line, cells in records)


def _filled_width(record: Record) -> int:
    return max((place for place, cell in enumerate(record.cells, 1) if cell), default=0)


def _layout(heads: list[_Head], skipped: int, names: Names) -> Layout:
    # Of equals `max` takes the first: commas before the others, and the header before its repeats.
    candidates = [(head, index) for head in heads for index in range(len(head.records))]
    if candidates:
        head, index = max(candidates, key=lambda each: _header_rank(each[0].records[each[1]], names))
        if _header_rank(head.records[index], names)[0] and (layout := _with_header(head, index, names)):
            return layout
        if names.options.ignore_extra:
            reason = f"{names.options.spelled('ignore-extra')} needs a header that names a column."
            raise refusal(f"{reason} {names.listing()}", head.records[0].line, is_final=False)
    return _without_header(max(heads, key=lambda head: _data_rank(head, names)), skipped, names)


def titles_in(file: BinaryIO, columns: Sequence[Column], options: LoadOptions) -> list[list[str]]:
    """The cells of its records, if they could all be titles above a header that is yet to come."""
    text, names = Text(file, options), Names(columns, options)
    heads, _ = _heads(text, next(text.blocks(), b""))
    if any(_header_rank(record, names)[0] for head in heads for record in head.records):
        return []
    records = max(heads, key=lambda head: _data_rank(head, names)).records
    are_titles = len(records) < _HEAD and all(_is_title(one, names.columns, names) for one in records)
    return [record.filled() for record in records] if are_titles else []


def _heads(text: Text, start: bytes) -> tuple[list[_Head], int]:
    """One for each delimiter that it may have, and how many lines declare that."""
    declared = _DECLARED.match(start)
    skipped = 1 if declared else 0
    delimiters = [declared[1]] if declared else [b",", *(each for each in _DELIMITERS[1:] if each in start)]
    return [_head(text, delimiter, skipped) for delimiter in delimiters], skipped


def slots_of(header: Record, names: Names) -> list[Column | None]:
    headings = [text if text.strip() and not names.is_ignored(text) else None for text in header.texts()]
    columns = iter(names.match(filter(None, headings), header.line))
    slots = [next(columns) if text else None for text in headings]
    while not header.texts()[len(slots) - 1].strip():
        slots.pop()
    return slots


def _head(text: Text, delimiter: bytes, skipped: int) -> _Head:
    records: list[Record] = []
    # A wrong delimiter makes quotes look misplaced. A real fault is met again when the file is loaded.
    with suppress(CairnError):
        for record in islice(Scanner(text.blocks(), delimiter), skipped, 100 * _HEAD):
            if record.filled():
                records.append(record)
            if len(records) == _HEAD:
                break
    return _Head(delimiter, records)


def _header_rank(record: Record, names: Names) -> tuple[int, int]:
    """How many columns it names, if it can be taken for a header at all."""
    filled = record.filled()
    named = sum(names.find(text) is not None for text in filled)
    if names.options.ignore_extra:
        return (0 if named < len(filled) and _is_surely_row(record, names) else named), 0
    if named < len(filled) and (2 * named < len(filled) or _is_surely_row(record, names)):
        return 0, 0
    return named, named - len(filled)


def _with_header(head: _Head, index: int, names: Names) -> Layout | None:
    """None if the file begins with rows, so that this is at most the header of a second file."""
    header, above = head.records[index], head.records[:index]
    if above and len(above[0].filled()) > 1 and _fits_table(above[0], names):
        return None
    slots = slots_of(header, names)
    for record in above:
        if not _is_title(record, slots, names):
            raise refusal(
                f"this could be a row or a header, but line {header.line} is the header. "
                "Remove it if it is a title, or move it below the header.",
                record.line,
            )
    widths = {len(slots), len(header.cells)} | _padded_width(head.records[index + 1 :], len(slots))
    headings = tuple(header.filled())
    return Layout(head.delimiter, slots, frozenset(widths), header.line, has_header=True, headings=headings)


def _is_title(record: Record, slots: Sequence[Column | None], names: Names) -> bool:
    filled = record.filled()
    if _fits(record, slots) or _fits_table(record, names) or True in _verdicts(record, slots)[:1]:
        return False
    if len(filled) == 1:
        return True
    if 2 * sum(map(names.resembles, filled)) > len(filled):
        return False
    return len(filled) < len(slots) or True not in _verdicts(record, slots)


def _without_header(head: _Head, skipped: int, names: Names) -> Layout:
    for record in head.records:
        if _is_surely_row(record, names):
            break
        if any(map(names.resembles, record.filled())):
            try:
                names.match(record.filled(), record.line)
            except CairnError as error:
                raise refusal(f"{error.message} If this line is a row, put a header above it.") from None
        if len(record.filled()) >= min(2, len(names.columns)) and _fits_table(record, names):
            break
    width = len(head.records[0].cells) if head.records else 0
    columns = next((order for order in _orders(names) if len(order) == width), names.columns)
    widths = {len(columns)} | _padded_width(head.records, len(columns))
    return Layout(head.delimiter, list(columns), frozenset(widths), skipped, has_header=False)


def _padded_width(records: list[Record], width: int) -> set[int]:
    """One record with an empty cell too many may have an unquoted delimiter. If all have, it is padding."""
    widths = {len(record.cells) for record in records}
    if len(records) > 1 and len(widths) == 1 and not any(chain(*(each.cells[width:] for each in records))):
        return {max(width, *widths)}
    return set()


def _data_rank(head: _Head, names: Names) -> tuple[bool, bool, int, int]:
    if not head.records:
        return False, False, 0, 0
    first = head.records[0]
    right_width = any(len(first.cells) == len(order) for order in _orders(names))
    resembling = sum(map(names.resembles, first.filled()))
    return _fits_table(first, names), right_width, resembling, len(first.cells)


def _orders(names: Names) -> list[Sequence[Column]]:
    """The columns that a file with no header may hold."""
    stored = [column for column in names.columns if not column.generated]
    return [names.columns, stored, [column for column in stored if not column.always_identity]]


def _verdicts(record: Record, slots: Sequence[Column | None]) -> list[bool | None]:
    return [column and could_hold(column, text) for column, text in zip(slots, record.texts(), strict=False)]


def _fits(record: Record, slots: Sequence[Column | None]) -> bool:
    if len(record.cells) < len(slots) or any(record.cells[len(slots) :]) or False in _verdicts(record, slots):
        return False
    pairs = zip(slots, record.cells, strict=False)
    return all(
        cell is not None or not column or column.nullable or column.generated for column, cell in pairs
    )


def _fits_table(record: Record, names: Names) -> bool:
    return any(_fits(record, order) for order in _orders(names))


def _is_surely_row(record: Record, names: Names) -> bool:
    return any(_fits(record, order) and True in _verdicts(record, order) for order in _orders(names))
