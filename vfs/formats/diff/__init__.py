"""What changed between versions of a file: by lines, by fields, and which change wrote each line.
Pure functions of bytes, which do a bounded amount of work."""

from vfs.formats.diff.blame import Blame
from vfs.formats.diff.fields import FieldChange
from vfs.formats.diff.files import FieldDiff, field_diff
from vfs.formats.diff.lines import is_text, line_counts, line_diff, lines_as_text
