"""What the readers share: passages, sections under headings, and text as the index stores it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from backends.decoding import Decoder
from vfs.search.chunking.cuts import PROSE, Boundaries, spans

MAX_HEADING_LENGTH = 200

_VISIBLE = re.compile(r"\S")

_RETURNS = re.compile(r"\r(?<!\r\r)\r*+\n")
_UNSTORABLE = re.compile(r"[\0\ud800-\udfff]")


class Passage(NamedTuple):
    """A piece of a file that is indexed, ranked and shown as one."""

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
    """The text under a heading. It runs to the start of the next, and no passage reaches across two."""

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


class Heading(NamedTuple):
    """A heading, and its place in the text."""

    start: int
    end: int
    level: int
    title: str


def sections_of(text: str, headings: Iterable[Heading], title: str = "") -> list[Section]:
    """A heading with nothing under it joins what follows. `title` stands above them all."""
    above = [(0, _tidy(title))]
    sections = [Section(0, 0, above[0][1])]
    for heading in headings:
        while above[-1][0] >= heading.level:
            above.pop()
        above.append((heading.level, _tidy(heading.title)))
        last = sections[-1]
        start = heading.start if _VISIBLE.search(text, last.body, heading.start) else sections.pop().start
        sections.append(Section(start, heading.end, trail(name for _, name in above)))
    return sections


def trail(titles: Iterable[str]) -> str:
    """Where it is too long the outermost go, since the nearest say most."""
    kept = list(dict.fromkeys(filter(None, titles)))
    while len(joined := " > ".join(kept)) > MAX_HEADING_LENGTH and len(kept) > 1:
        del kept[0]
    return joined[:MAX_HEADING_LENGTH]


def _tidy(title: str) -> str:
    return " ".join(title.lstrip()[:MAX_HEADING_LENGTH].split())


class Rendering:
    """Text that is gathered from a document, with its headings and its source lines."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._source_lines: list[int] = []
        self._headings: list[Heading] = []
        self._length = 0

    def add(self, source_line: int, text: str, heading_level: int = 0) -> None:
        """`text` starts a new line."""
        if heading_level:
            self._headings.append(Heading(self._length, self._length + len(text), heading_level, text))
        self._pieces.append(text)
        self._source_lines += [source_line] * (text.count("\n") + 1)
        self._length += len(text) + 1

    def end_paragraph(self) -> None:
        if self._pieces and self._pieces[-1]:
            self.add(self._source_lines[-1], "")

    def passages(self, title: str = "") -> list[Passage]:
        text = "\n".join(self._pieces)
        return [self._placed(passage) for passage in cut(text, sections_of(text, self._headings, title))]

    def _placed(self, passage: Passage) -> Passage:
        lines = tuple(self._source_lines[passage.line - 1 : passage.last_line])
        run_on = lines == tuple(range(lines[0], lines[0] + len(lines)))
        return Passage(lines[0], lines[-1], passage.heading, passage.text, () if run_on else lines)


def text_of(
    data: bytes, fallback: str | None = None, named: str | None = None, *, is_whole: bool = True
) -> str:
    """Raises NotTextError."""
    return _with_line_feeds(Decoder(fallback, named).decode(data, final=is_whole))


def storable(text: str) -> str:
    """For text that came out of escapes or a parser, which can spell anything."""
    return _with_line_feeds(_UNSTORABLE.sub("\ufffd", text))


def _with_line_feeds(text: str) -> str:
    return _RETURNS.sub("\n", text) if "\r" in text else text
