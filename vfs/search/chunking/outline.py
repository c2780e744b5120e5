"""A document's headings, the sections under them, and text that is rendered with both."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from vfs.search.chunking.passage import MAX_HEADING_LENGTH, Passage, Section, cut

_VISIBLE = re.compile(r"\S")


class Heading(NamedTuple):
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
