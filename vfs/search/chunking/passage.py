"""What every reader makes, and the steps from cuts to passages that they share."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from vfs.search.chunking.cutting import PROSE, Boundaries, spans

MAX_HEADING_LENGTH = 200


class Passage(NamedTuple):
    # From 1, as `grep -n` counts. In a PDF it is the page, and in a DOCX the paragraph.
    line: int
    last_line: int
    # The trail of headings above it, or the enclosing definition, or "".
    heading: str
    # Never blank, and fit to store: no NUL, lone surrogate or CRLF.
    text: str
    # The file's line for each of the text's, where they do not simply run from `line` on.
    lines: tuple[int, ...] = ()


class Section(NamedTuple):
    """It runs to the start of the next, and no passage reaches across two."""

    start: int
    # Where the text under its headings begins.
    body: int
    heading: str


WHOLE = (Section(0, 0, ""),)


def cut(text: str, sections: Sequence[Section] = WHOLE, boundaries: Boundaries = PROSE) -> list[Passage]:
    ends = [*(section.start for section in sections[1:]), len(text)]
    pieces = (
        (start, end, section.heading)
        for section, section_end in zip(sections, ends, strict=True)
        for start, end in spans(text, section.start, section_end, boundaries, section.body)
    )
    return list(numbered(text, pieces))


def numbered(text: str, pieces: Iterable[tuple[int, int, str]]) -> Iterator[Passage]:
    """`pieces` are starts, ends and headings, in order."""
    line, counted = 1, 0
    for start, end, heading in pieces:
        first = line + text.count("\n", counted, start)
        line, counted = first + text.count("\n", start, end), end
        yield Passage(first, line, heading, text[start:end])
