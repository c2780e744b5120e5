"""What changed between versions of a file: by lines, by fields, and which change wrote each line.
Pure functions of bytes, which do a bounded amount of work."""

from vfs.formats.diff.fields import FieldChange, FieldDiff, field_diff
from vfs.formats.diff.lines import Blame, is_text, line_counts, line_diff, lines_as_text
