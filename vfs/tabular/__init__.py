"""Rows as files: reading them as people save them, comparing them, showing them, and the `?` grammar.

Everything here blocks, and touches nothing but the file that it is given.
"""

from .cells import is_doubtful
from .changes import changed_columns, fingerprint, same_value
from .copy_format import rows_as_csv
from .csv_layout import titles_in
from .csv_load import Load, form_of, load_csv
from .front_matter import front_matter_row
from .json_rows import load_json, parse_row, parse_row_so_far
from .line_screen import LineScreen
from .load_options import NO_OPTIONS, LoadOptions, load_options
from .query import parse_query
from .render import JsonArray, MarkdownTable, SpreadsheetCsv
from .values import read_value

__all__ = [
    "NO_OPTIONS",
    "JsonArray",
    "LineScreen",
    "Load",
    "LoadOptions",
    "MarkdownTable",
    "SpreadsheetCsv",
    "changed_columns",
    "fingerprint",
    "form_of",
    "front_matter_row",
    "is_doubtful",
    "load_csv",
    "load_json",
    "load_options",
    "parse_query",
    "parse_row",
    "parse_row_so_far",
    "read_value",
    "rows_as_csv",
    "same_value",
    "titles_in",
]
