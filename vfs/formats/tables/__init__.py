"""Rows as files: reading them as people save them, comparing them, showing them, and the `?` grammar.

Everything here blocks, and touches nothing but the file that it is given.
"""

from vfs.formats.tables.cells import is_doubtful
from vfs.formats.tables.changes import changed_columns, fingerprint, same_value
from vfs.formats.tables.csv_layout import titles_in
from vfs.formats.tables.csv_load import Load, form_of, load_csv
from vfs.formats.tables.export import JsonArray, MarkdownTable, Rendering, SpreadsheetCsv, rows_as_csv
from vfs.formats.tables.line_screen import LineScreen
from vfs.formats.tables.load_options import NO_OPTIONS, LoadOptions, load_options
from vfs.formats.tables.named_rows import front_matter_row, load_json, parse_row, parse_row_so_far
from vfs.formats.tables.query import parse_query
from vfs.formats.tables.values import read_value
