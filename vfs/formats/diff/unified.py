"""Unified diffs, as `git apply` and `patch` read them."""

from collections.abc import Iterator

from vfs.formats.diff.gaps import gaps
from vfs.formats.diff.text import readable_lines, stored_lines
from vfs.formats.merge.diff import Gap

CONTEXT = 3


def line_diff(old: bytes, new: bytes) -> bytes:
    """The hunks, with no file header. Empty if the two are equal."""
    return excerpt_diff(old, new, 0, 0)


def line_counts(old: bytes, new: bytes) -> tuple[int, int]:
    """How many lines `line_diff` adds, and how many it removes."""
    found = gaps(stored_lines(old), stored_lines(new))
    return sum(gap.new_end - gap.new_start for gap in found), sum(gap.end - gap.start for gap in found)


def excerpt_diff(old: bytes, new: bytes, old_above: int, new_above: int) -> bytes:
    """`line_diff` of the ends of two files, which have that many lines above them."""
    found = gaps(stored_lines(old), stored_lines(new))
    before, after = readable_lines(old), readable_lines(new)
    parts = []
    for hunk in _hunks(found):
        first, last = hunk[0], hunk[-1]
        lead, trail = min(CONTEXT, first.start), min(CONTEXT, len(before) - last.end)
        old_range = _range(old_above + first.start - lead, old_above + last.end + trail)
        new_range = _range(new_above + first.new_start - lead, new_above + last.new_end + trail)
        parts.append(f"@@ -{old_range} +{new_range} @@\n")
        done = first.start - lead
        for gap in hunk:
            parts.append(_marked(" ", before[done : gap.start]))
            parts.append(_marked("-", before[gap.start : gap.end]))
            parts.append(_marked("+", after[gap.new_start : gap.new_end]))
            done = gap.end
        parts.append(_marked(" ", before[done : done + trail]))
    return "".join(parts).encode("latin-1")


def _hunks(found: list[Gap]) -> Iterator[list[Gap]]:
    first = 0
    for following, gap in enumerate(found, 1):
        if following == len(found) or found[following].start - gap.end > 2 * CONTEXT:
            yield found[first:following]
            first = following


def _range(start: int, end: int) -> str:
    # An empty range is named by the line before it.
    count = end - start
    return str(end) if count == 1 else f"{start + bool(count)},{count}"


def _marked(mark: str, lines: list[str]) -> str:
    if not lines:
        return ""
    text = mark + mark.join(lines)
    return text if text.endswith("\n") else text + "\n\\ No newline at end of file\n"
