"""One sheet of an .xlsx workbook, as records whose lines are its rows' numbers."""

import datetime
import re
import warnings
import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, BinaryIO

from backends import CairnError
from backends.errors import refusal, shown
from backends.tables.copy_csv import Cell
from vfs.formats.tables.cells import Faulty, Typed
from vfs.formats.tables.csv_records import Record
from vfs.formats.tables.load_options import LoadOptions
from vfs.formats.tables.numbers import EXACT_DIGITS

# A sheet is held in memory. The second limit is on its text too, since cells can share theirs.
MAX_CELLS = 2_000_000
MAX_UNPACKED = 256 << 20

# Real sheets unpack to under 50 times their size.
_MAX_RATIO, _SMALL = 100, 16 << 20
_SPLIT = "Split it, or save it as CSV."
_RECALCULATES = re.compile(rb"""fullCalcOnLoad=["'](?:1|true)""")
_UNCALCULATED = "has a formula with no result. Recalculate the workbook in a spreadsheet, and save it."
_EARLY_1900 = "has a date in early 1900, on which spreadsheets differ by a day. Enter it as text."
_MERGED = "is merged with another cell. Unmerge them, and give each its own value."

# These are about styles and extensions, which hold no values.
warnings.filterwarnings("ignore", module="openpyxl")


def is_workbook(file: BinaryIO) -> bool:
    file.seek(0)
    return file.read(4) == b"PK\x03\x04"


def sheet_records(file: BinaryIO, options: LoadOptions) -> list[Record]:
    """Those that have a value, each up to its last."""
    from openpyxl.reader.excel import ExcelReader

    try:
        _require_modest(file)
        reader = ExcelReader(file, read_only=True, data_only=True, keep_links=False)
        reader.read_strings = lambda: reader.shared_strings.extend(_shared_strings(reader))
        reader.read()
        settings = reader.archive.read(reader.parser.workbook_part_name)
        return _chosen([_Sheet(one, settings) for one in reader.wb.worksheets], options).records()
    except CairnError:
        raise
    except Exception as error:
        # The library raises whatever its parsers happen to meet.
        raise refusal("this is no .xlsx workbook, or is damaged. Save it as .xlsx or CSV.") from error


def _require_modest(file: BinaryIO) -> None:
    """No part is ever unpacked past the size that it declares."""
    with zipfile.ZipFile(file) as archive:
        unpacked = sum(part.file_size for part in archive.infolist())
    if unpacked > min(MAX_UNPACKED, max(_SMALL, _MAX_RATIO * file.seek(0, 2))):
        raise refusal(
            f"this workbook unpacks to {unpacked >> 20:,} MiB. The limit is {MAX_UNPACKED >> 20} MiB, and "
            f"{_MAX_RATIO} times its own size. {_SPLIT}"
        )


def _shared_strings(reader: Any) -> Iterator[str]:
    """With all their escapes. The library drops the one that tells the text `_x0020_` from a space."""
    from openpyxl.cell.text import Text
    from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
    from openpyxl.xml.functions import iterparse

    if part := reader.package.find(SHARED_STRINGS):
        with reader.archive.open(part.PartName[1:]) as source:
            for _, tag in iterparse(source):
                if tag.tag == f"{{{SHEET_MAIN_NS}}}si":
                    yield Text.from_tree(tag).content
                    tag.clear()


def _chosen(sheets: list["_Sheet"], options: LoadOptions) -> "_Sheet":
    if options.sheet:
        found = [one for one in sheets if one.name.casefold().strip() == options.sheet.casefold().strip()]
        if not found:
            names = ", ".join(shown(one.name) for one in sheets)
            raise refusal(f"there is no sheet {shown(options.sheet)}. The sheets are: {names}.")
        return found[0]
    visible = [one for one in sheets if one.is_visible]
    found = [one for one in visible if len(visible) == 1 or next(one.rows(), None)] or visible[:1]
    if len(found) > 1:
        names = ", ".join(shown(one.name) for one in found)
        raise refusal(
            f"this workbook has the sheets {names}.{options.advice('To pick one', 'sheet', 'NAME')}"
        )
    return found[0]


class _Sheet:
    """It drives the library's parser, whose public rows tell neither of formulas nor of merged cells."""

    def __init__(self, sheet: Any, settings: bytes) -> None:
        self.name: str = sheet.title
        self.is_visible = sheet.sheet_state == "visible"
        self._sheet = sheet
        # If so, a program has written it, and may have put 0 for each formula's result.
        self._recalculates = bool(_RECALCULATES.search(settings))
        # Excel takes 1900 for a leap year, so before its March they count days differently.
        self._is_libreoffice = b'appName="Calc"' in settings
        self._merged: list[Any] = []
        self._cells = self._bytes = 0

    def records(self) -> list[Record]:
        records = list(self.rows())
        lines = [record.line for record in records]
        for area in self._merged:
            first, end = bisect_left(lines, area.min_row), bisect_right(lines, area.max_row)
            if first < end and lines[first] == area.min_row:
                self._spread(records[first:end], area.min_col - 1, area.max_col)
        return records

    def _spread(self, records: list[Record], left: int, right: int) -> None:
        """A label that is merged over several rows belongs to each. An amount may not."""
        if not (value := next(iter(records[0].cells[left:]), None)):
            return
        below = Faulty(b"", _MERGED) if isinstance(value, Typed) and value.is_number else value
        beside = [Faulty(b"", _MERGED)] * (right - left - 1)
        for record in records:
            self._count(right, len(value))
            record.cells.extend([None] * (right - len(record.cells)))
            record.cells[left:right] = [value if record is records[0] else below, *beside]

    def rows(self) -> Iterator[Record]:
        from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

        sheet, book = self._sheet, self._sheet.parent
        with sheet._get_source() as source:
            parser = WorkSheetParser(
                source, sheet._shared_strings, True, book.epoch, book._date_formats, book._timedelta_formats
            )
            parse_cell = parser.parse_cell
            parser.parse_cell = lambda tag: (parse_cell(tag), tag.find(FORMULA_TAG) is not None)
            for line, parsed in parser.parse():
                given = {
                    one["column"]: cell for one, is_formula in parsed if (cell := self._cell(one, is_formula))
                }
                self._count(max(given, default=0), sum(map(len, given.values())))
                parser.row_dimensions.clear()
                if given:
                    yield Record(line, [given.get(column) for column in range(1, max(given) + 1)])
        self._merged = parser.merged_cells.mergeCell if parser.merged_cells else []

    def _count(self, cells: int, size: int) -> None:
        self._cells, self._bytes = self._cells + cells, self._bytes + size
        if self._cells > MAX_CELLS or self._bytes > MAX_UNPACKED:
            raise refusal(f"a sheet has at most {MAX_CELLS:,} cells and {MAX_UNPACKED >> 20} MiB. {_SPLIT}")

    def _cell(self, parsed: dict[str, Any], is_formula: bool) -> Cell:
        value, kind = parsed["value"], parsed["data_type"]
        if is_formula and (
            (value is None and kind != "str") or (value == 0 and kind == "n" and self._recalculates)
        ):
            return Faulty(b"=", _UNCALCULATED)
        if value is None:
            return None
        if kind == "e":
            return Faulty(value.encode(), f"has the error {shown(value)}. Correct it, or empty it.")
        if isinstance(value, str):
            return _text(value)
        if isinstance(value, bool):
            return b"true" if value else b"false"
        if isinstance(value, int | float):
            return Typed(self._number(value, parsed["style_id"], is_formula).encode(), is_number=True)
        if self._is_libreoffice and str(value).startswith(("1900-01", "1900-02")):
            return Faulty(str(value).encode(), _EARLY_1900)
        return Typed(_moment(value).encode(), is_number=False)

    def _number(self, value: float, style: int, is_formula: bool) -> str:
        """A formula's result has the digits that a spreadsheet shows, so that 19.99 * 3 is 59.97."""
        from openpyxl.cell.read_only import ReadOnlyCell

        text = format(Decimal(f"{value:.{EXACT_DIGITS}g}" if is_formula else repr(value)), "f").removesuffix(
            ".0"
        )
        if style and text.isdigit():
            # A postcode's zeros are in its format.
            shape = ReadOnlyCell(self._sheet, 1, 1, value, style_id=style).number_format
            return text if shape.strip("0") else text.zfill(len(shape))
        return text


def _text(value: str) -> Cell:
    from openpyxl.utils.escape import unescape

    # An escape is of one half of a surrogate pair.
    text = unescape(value).encode("utf-16", "surrogatepass").decode("utf-16") if "_x" in value else value
    return Faulty(b"?", "has a NUL character. Remove it.") if "\0" in text else text.encode()


def _moment(value: datetime.date | datetime.time | datetime.timedelta) -> str:
    if not isinstance(value, datetime.timedelta):
        return str(value).removesuffix(" 00:00:00")
    minutes, rest = divmod(abs(value), datetime.timedelta(minutes=1))
    return f"{'-' * (value.days < 0)}{minutes // 60}:{minutes % 60:02}:{str(rest).rpartition(':')[2]}"
