"""Turns CSV as people save it, or a workbook's sheet, into CSV as COPY reads it."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import BinaryIO

from backends import CairnError
from backends.errors import refusal
from backends.tables import copy_csv
from backends.tables.copy_csv import Cell
from backends.tables.model import Column, Format
from vfs.formats.tables.cells import CLEAN, kind_of
from vfs.formats.tables.conventions import Conventions
from vfs.formats.tables.csv_layout import find_layout, padded, sheet_layout, slots_of
from vfs.formats.tables.csv_records import Record, Scanner
from vfs.formats.tables.encoding import BLOCK, Text
from vfs.formats.tables.load_options import NO_OPTIONS, LoadOptions
from vfs.formats.tables.names import Names
from vfs.formats.tables.values import LOCAL, holds, is_read
from vfs.formats.tables.workbooks import is_workbook, sheet_records

# Either mark, unless exactly three digits follow, when it may be a thousands separator.
_EITHER_MARK = rb"-?+[0-9]++(?:[.,](?:[0-9]{4,}+|[0-9][0-9]?+)|)"
_COMMA = rb"-?+[0-9]++(?:,[0-9]++|)"
# An array or a range as COPY writes it, with nothing but ISO dates in it; or money in dollars.
_ISO = rb"[0-9]{4}-[0-9]{2}-[0-9]{2}(?: [0-9]{2}:[0-9:.+]++|)"
_PLAIN_NESTED = rb'(?:"[{\[(](?:%s|""|[,{}\[\]()])*+"|\{(?:%s|)\}|\$[0-9.]++|)' % (_ISO, _ISO)
_LOCAL_NESTED = _PLAIN_NESTED.replace(b"[0-9:.+]", b"[0-9:.]")


class Runs:
    """Passes consecutive records that need no cleaning, at the speed of one regular expression."""

    def __init__(self, columns: Sequence[Column], delimiter: bytes, options: LoadOptions) -> None:
        self._pattern = _pattern(columns, re.escape(delimiter), options.decimal)
        # Text with a comma outside quotes is never in a run, so any such comma is a decimal one.
        self._to_commas = None if delimiter == b"," else bytes.maketrans(b"," + delimiter, b".,")

    def is_run(self, lines: bytes) -> bool:
        return self._pattern.fullmatch(lines) is not None

    def take(self, scanner: Scanner) -> bytes:
        """As COPY reads them, which is with one kind of line end. Empty if the next record needs care."""
        run = scanner.take(self._pattern)
        if not self._to_commas and b"\r" not in run:
            return run
        # Every other piece is outside quotes, and none has NUL.
        pieces = run.split(b'"')
        pieces[::2] = b"\0".join(pieces[::2]).translate(self._to_commas, b"\r").split(b"\0")
        return b'"'.join(pieces)


class Load:
    """The file must stay open and unchanged while this is in use."""

    def __init__(self, file: BinaryIO, columns: Sequence[Column], options: LoadOptions) -> None:
        self._options, self._names = options, Names(columns, options)
        self._source = sheet_records(file, options) if is_workbook(file) else Text(file, options)
        if isinstance(self._source, Text):
            self._layout = find_layout(self._source, self._names)
        else:
            self._layout = sheet_layout(self._source, self._names)
        self._loaded = [column for column in self._layout.slots if column]
        self.columns = [column.name for column in self._loaded]
        # In a lone column of text, its own name is a value like any other.
        self._may_repeat_header = len(self._loaded) > 1 or any(
            kind_of(each) in CLEAN for each in self._loaded
        )

    def chunks(self) -> Iterator[bytes]:
        clean = self._cleaner()
        parts: list[bytes] = []
        size = 0
        for item in self._read(pass_clean=not self._layout.is_spaced):
            parts.append(item if isinstance(item, bytes) else copy_csv.record(clean(item)))
            size += len(parts[-1])
            if size >= BLOCK * 3 // 4:
                yield b"".join(parts)
                parts, size = [], 0
        if parts:
            yield b"".join(parts)

    def records(self) -> Iterator[Record]:
        """One by one, with a clean cell for each of `columns`."""
        clean = self._cleaner()
        return (Record(row.line, clean(row)) for row in self._rows())

    def _cleaner(self) -> Callable[[Record], list[Cell]]:
        """For one pass. An empty row may be NULLs only in an export, and no export has a value to clean."""
        options = self._options
        conventions = Conventions(self._loaded, self._layout.delimiter, self._rows, options)
        empty_line, is_respelled = 0, False

        def clean(record: Record) -> list[Cell]:
            nonlocal empty_line, is_respelled
            given = [*record.cells]
            is_respelled |= conventions.clean(record) != given
            empty_line = empty_line or (record.line if set(given) == {None} else 0)
            if empty_line and (is_respelled or not options.has_exported_nulls):
                reason = "this empty row could be NULLs or left by a spreadsheet. Remove it."
                reason += options.advice("For a row of NULLs", "null-rows")
                # In `cat a.csv >> b.csv`, the export becomes known only once it has been read to its end.
                raise refusal(reason, empty_line, is_final=is_respelled)
            return record.cells

        return clean if self._layout.is_export and not options.null_rows else conventions.clean

    def is_clean(self, lines: bytes) -> bool:
        """Whether these, if they followed, would be rows that leave nothing in doubt."""
        return self._runs.is_run(lines)

    @cached_property
    def _runs(self) -> Runs:
        return Runs(self._loaded, self._layout.delimiter, self._options)

    def line_of(self, record: int) -> int:
        """For a number past the last record, the last record's line."""
        line = self._layout.header_line or 1
        for row in islice(self._rows(), max(record, 0)):
            line = row.line
        return line

    def _rows(self) -> Iterator[Record]:
        return (item for item in self._read(pass_clean=False) if isinstance(item, Record))

    def _read(self, *, pass_clean: bool) -> Iterator[Record | bytes]:
        """Each row with a cell for each loaded column; or, if asked, a run of them that is ready for COPY."""
        layout = self._layout
        source = (
            Scanner(self._source.blocks(), layout.delimiter, skips_spaces=layout.is_spaced)
            if isinstance(self._source, Text)
            else self._source
        )
        slots, widths = layout.slots, layout.widths
        in_order = slots == self._loaded
        for record in source if isinstance(source, Scanner) else padded(source, len(slots)):
            if record.line <= layout.header_line:
                continue
            if self._is_blank(record):
                continue
            if self._is_header(record):
                slots = slots_of(record, self._names)
                widths |= {len(slots), len(record.cells)}
                in_order = slots == self._loaded
            elif in_order and len(record.cells) == len(slots):
                yield record
            elif any((row := self._arranged(record, slots, widths)).cells) or not self._options.ignore_extra:
                yield row
            if pass_clean and in_order and isinstance(source, Scanner) and (run := self._runs.take(source)):
                yield run

    def _is_blank(self, record: Record) -> bool:
        cells = record.cells
        if cells[0] and not cells[0].isspace():
            return False
        if record.filled():
            return False
        if len(cells) != len(self._loaded):
            return True
        # Quotes or spaces are a value in a column of text.
        if all(
            kind_of(column) not in CLEAN
            for column, cell in zip(self._loaded, cells, strict=True)
            if cell is not None
        ):
            may_be_nulls = self._layout.is_export or self._options.null_rows
            return not may_be_nulls and all(cell is None for cell in cells)
        return True

    def _is_header(self, record: Record) -> bool:
        first, headings = next(filter(None, record.cells), b""), self._layout.headings
        if self._options.ignore_extra and first.decode().lstrip("\ufeff") == headings[0]:
            return tuple(record.filled()[1:]) == headings[1:] or self._names_all(record)
        if not self._may_repeat_header or (first.isdigit() and first.decode() not in self.columns):
            return False
        return self._names.find(first.decode()) is not None and self._names_all(record)

    def _names_all(self, record: Record) -> bool:
        named = [self._names.find(text) for text in record.filled()]
        if self._options.ignore_extra and len(self._loaded) > 1:
            named = [column for column in named if column]
        return len(named) == len(self._loaded) and set(named) == set(self._loaded)

    def _arranged(self, record: Record, slots: list[Column | None], widths: frozenset[int]) -> Record:
        if (self._layout.delimiter and len(record.cells) not in widths) or len(record.cells) < len(slots):
            raise self._wrong_width(record, len(slots))
        cells = {}
        for index, cell in enumerate(record.cells):
            if index < len(slots) and (column := slots[index]):
                cells[column.name] = cell
            elif cell and cell.strip() and not self._options.ignore_extra:
                reason = "this cell is under no heading. Name its column in the header, or remove it."
                reason += self._options.advice("To pass over it", "ignore-extra")
                raise refusal(reason, record.line, index + 1)
        return Record(record.line, [cells[name] for name in self.columns])

    def _wrong_width(self, record: Record, width: int) -> CairnError:
        count = len(record.cells)
        found = f"there {'is 1 cell' if count == 1 else f'are {count} cells'}, not {width}."
        if not self._layout.has_header:
            fix = f"Begin with a header, or give every column in order: {', '.join(self.columns)}."
        elif count > width:
            fix = f"Put quotes around a cell that holds {self._layout.delimiter.decode()!r}."
        else:
            fix = "Give a cell for each heading, even if it is empty, and remove lines that are not rows."
        return refusal(f"{found} {fix}", record.line)


def form_of(file: BinaryIO, options: LoadOptions) -> Format:
    """For a file whose name does not say. A workbook counts as CSV."""
    start = b"" if is_workbook(file) else next(Text(file, options).blocks(), b"")
    return "jsonl" if re.match(rb'\s*(?:\[\s*)?(?:\{\s*["}]|\])', start) else "csv"


def load_csv(file: BinaryIO, columns: Sequence[Column], options: LoadOptions = NO_OPTIONS) -> Load:
    return Load(file, columns, options)


def _pattern(columns: Sequence[Column], between: bytes, mark: str | None) -> re.Pattern[bytes]:
    typed = CLEAN if between == b"," else CLEAN | {"decimal": _EITHER_MARK}
    if mark == "comma":
        typed = CLEAN | {"decimal": CLEAN["integer"] if between == b"," else _COMMA}
    elif mark:
        typed = CLEAN
    kinds = [kind_of(column) for column in columns]
    cells = [
        b"(?:%s|)" % typed[kind]
        if kind in typed
        else (_LOCAL_NESTED if holds(column, LOCAL) else _PLAIN_NESTED)
        if is_read(column)
        else _any_text(between, may_be_empty=kind != "json")
        for column, kind in zip(columns, kinds, strict=True)
    ]
    guards = rb'(?![ \t"%s]*+[\r\n]|\\\.[\r\n])' % between
    if not any(kind in typed for kind in kinds):
        # Nothing else would stop at a repeated header, which `Names` finds however it is spaced.
        spellings = (rb"[ _-]*+".join(map(_either_case, re.sub("[ _-]", "", each.name))) for each in columns)
        guards += rb'(?!(?:\xef\xbb\xbf|)[ "]*+(?:%s)[ "]*+[%s\r\n])' % (b"|".join(spellings), between)
    # The atomic group is needed before Python 3.11.5, where a possessive repeat keeps part of a failed turn.
    return re.compile(rb"(?:(?>%s%s\r?+\n))++" % (guards, between.join(cells)))


def _any_text(between: bytes, *, may_be_empty: bool) -> bytes:
    opening = b'"' if may_be_empty else rb'"(?!"[^"])'
    return rb'(?:%s[^"]*+"(?:"[^"]*+")*|[^%s,"\r\n]*+)' % (opening, between)


def _either_case(letter: str) -> bytes:
    return b"(?:%s|%s)" % (re.escape(letter.lower().encode()), re.escape(letter.upper().encode()))
