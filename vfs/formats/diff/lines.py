"""Differences by lines: what counts as text, unified diffs as `git apply` and `patch` read them, and blame.

A line keeps its end, and holds one character for each byte.
"""

from collections.abc import Iterator
from typing import Generic, TypeVar

from backends.decoding import readable
from vfs.formats.merge import MERGE_LIMIT
from vfs.formats.merge.choice import UnmergeableError
from vfs.formats.merge.diff import Effort, Gap, diff, differing
from vfs.formats.merge.framing import wide_codec

# More than a merge gets: no save waits for this, and somebody reads the result.
_EFFORT = Effort(anchor_items=400_000, search_steps=100_000, edits=15_000)

CONTEXT = 3

T = TypeVar("T")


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


class Blame(Generic[T]):
    """The change that wrote each line, found by walking from the newest text to the oldest.

    `lines` are the newest text's, with their ends. `labels` has None for each not yet attributed.
    """

    def __init__(self, text: bytes) -> None:
        self.lines = [line.encode("latin-1") for line in readable_lines(text)]
        self.labels: list[T | None] = [None] * len(self.lines)
        self._unattributed = len(self.lines)
        # The text that the walk has reached is `_reached`, less the last `_cut` bytes of its last line.
        # Cutting for real would copy a long line once for each append to it.
        self._reached, self._size, self._cut = stored_lines(text), len(text), 0
        # For each line reached, its place in `lines` if it is there and still unattributed.
        self._places: list[int | None] = list(range(len(self.lines)))

    @property
    def done(self) -> bool:
        return not self._unattributed

    def step(self, label: T, older: bytes) -> None:
        """The change `label` turned `older` into the text of the previous step."""
        if self.done:
            return
        if self._cut:
            self._reached[-1], self._cut = self._reached[-1][: -self._cut], 0
        # A diff could pair an unfinished last line with an equal one that was appended.
        if "".join(self._reached).startswith(older.decode("latin-1")):
            self.step_append(label, len(older))
            return
        lines = stored_lines(older)
        places: list[int | None] = []
        kept = 0
        for gap in gaps(lines, self._reached):
            for place in self._places[gap.new_start : gap.new_end]:
                self._attribute(place, label)
            places += self._places[kept : gap.new_start]
            places += [None] * (gap.end - gap.start)
            kept = gap.new_end
        self._places = places + self._places[kept:]
        self._reached, self._size = lines, len(older)

    def step_append(self, label: T, older_size: int) -> None:
        """The change `label` added all but the first `older_size` bytes of the previous step's text."""
        while self._size > older_size and not self.done:
            self._attribute(self._places[-1], label)
            length, excess = len(self._reached[-1]) - self._cut, self._size - older_size
            if excess < length:
                self._places[-1] = None
                self._size, self._cut = older_size, self._cut + excess
            else:
                del self._reached[-1], self._places[-1]
                self._size, self._cut = self._size - length, 0

    def _attribute(self, place: int | None, label: T) -> None:
        if place is not None:
            self.labels[place] = label
            self._unattributed -= 1
