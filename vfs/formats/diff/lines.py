"""Differences by lines: what counts as text, and unified diffs as `git apply` and `patch` read them.

A line keeps its end, and holds one character for each byte.
"""

from collections.abc import Iterator

from backends.decoding import readable
from vfs.formats.merge import MERGE_LIMIT
from vfs.formats.merge.choice import UnmergeableError
from vfs.formats.merge.diff import Effort, Gap, diff, differing
from vfs.formats.merge.framing import wide_codec

# More than a merge gets: no save waits for this, and somebody reads the result.
_EFFORT = Effort(anchor_items=400_000, search_steps=100_000, edits=15_000)

CONTEXT = 3


def is_text(data: bytes) -> bool:
    return len(data) <= MERGE_LIMIT and (b"\0" not in data or wide_codec(data) is not None)


def readable_lines(data: bytes) -> list[str]:
    """UTF-16 and UTF-32 as UTF-8, and anything else as it is."""
    codec = wide_codec(data)
    return _split((data.decode(codec).encode() if codec else data).decode("latin-1"))


def lines_as_text(lines: bytes, encoding: str | None) -> str:
    """For showing a diff, whose sides may differ in encoding. A byte that is in none is a surrogate."""
    if encoding is None or lines.isascii():
        return lines.decode(errors="surrogateescape")
    return "\n".join(readable(b" " + line, encoding)[1:] for line in lines.split(b"\n"))


def stored_lines(data: bytes) -> list[str]:
    """The same lines in the file's own encoding. These are compared, so a change of encoding shows."""
    if codec := wide_codec(data):
        return [line.encode(codec).decode("latin-1") for line in _split(data.decode(codec))]
    return _split(data.decode("latin-1"))


def _split(text: str) -> list[str]:
    *whole, rest = text.split("\n")
    return [line + "\n" for line in whole] + [rest] * bool(rest)


def gaps(old: list[str], new: list[str]) -> list[Gap]:
    """Where two sequences differ. Unlike a merge, this always has an answer, if only a coarse one."""
    try:
        edits = diff(old, new, _EFFORT)
    except UnmergeableError:
        return [differing(old, new)]
    found, shift = [], 0
    for edit in edits:
        found.append(Gap(edit.start, edit.end, edit.start + shift, edit.end + shift + edit.growth))
        shift += edit.growth
    return found


def line_counts(old: bytes, new: bytes) -> tuple[int, int]:
    """How many lines `line_diff` adds, and how many it removes."""
    found = gaps(stored_lines(old), stored_lines(new))
    return sum(gap.new_end - gap.new_start for gap in found), sum(gap.end - gap.start for gap in found)


def line_diff(old: bytes, new: bytes, old_above: int = 0, new_above: int = 0) -> bytes:
    """The hunks, with no file header. Of the ends of two files, if they have that many lines above them."""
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
