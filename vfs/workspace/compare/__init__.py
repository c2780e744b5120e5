"""What changed between versions of a file: by lines, by fields, and which change wrote each line.
Pure functions of bytes, which do a bounded amount of work."""

from .blame import Blame
from .fields import FieldChange
from .files import FieldDiff, field_diff
from .text import is_text, lines_as_text
from .unified import line_counts, line_diff

__all__ = [
    "Blame",
    "FieldChange",
    "FieldDiff",
    "field_diff",
    "is_text",
    "line_counts",
    "line_diff",
    "lines_as_text",
]
