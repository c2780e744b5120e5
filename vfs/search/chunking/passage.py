"""What the readers share: passages, sections, text as the index stores it, and where to cut it.

An edit must move only the cuts beside it. Packing from the start would shift every later cut, and every later
passage would be embedded again. So some boundaries are anchors: those that beat all others within `_REACH`,
first by strength and then by a hash of the text after them. That depends on nearby text alone. Between two
anchors, passages are packed evenly.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple
from zlib import crc32

from backends.decoding import Decoder

MAX_HEADING_LENGTH = 200

_VISIBLE = re.compile(r"\S")

_RETURNS = re.compile(r"\r(?<!\r\r)\r*+\n")
_UNSTORABLE = re.compile(r"[\0\ud800-\udfff]")

LONGEST = 1000
_SHORTEST = 250
_REACH = 500
_HASHED = 96

# Strongest first. A cut goes at the end of a match.
Boundaries = tuple[re.Pattern[str], ...]

_STOP = "[.!?\u2026\u0964\u061f\u3002\uff01\uff1f]"
_WIDE_STOP = "[\u3002\uff01\uff1f]"
_CLOSER = "[\"')\\]*\u201d\u2019\u00bb\u300d\u300f\uff09]"

BLANK_LINE = re.compile(r"\n\s*\n")
LINE = re.compile(r"\n")
_LINE_AND_SENTENCE = re.compile(rf"\n(?:(?<={_STOP}\n)|(?<={_STOP}(?:{_CLOSER}| )\n))")
# A small letter after the stop suggests an abbreviation.
_SURE_SENTENCE = re.compile(rf"{_STOP}(?:(?<={_WIDE_STOP}){_CLOSER}?|{_CLOSER}? (?![a-z]))")
_SENTENCE = re.compile(rf"{_STOP}{_CLOSER}? ")
_SPACE = re.compile(r"\s")

WITHIN_LINE: Boundaries = (_SURE_SENTENCE, _SENTENCE)
PROSE: Boundaries = (BLANK_LINE, _LINE_AND_SENTENCE, LINE, *WITHIN_LINE)

_MIXER = 0x9E3779B97F4A7C15F39CC0605CEDC835
_RARE_BYTES = re.compile(rb"[\x50-\x53]+")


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


def spans(
    text: str, start: int, end: int, boundaries: Boundaries, body: int = 0
) -> Iterator[tuple[int, int]]:
    """Trimmed, and never blank. The first reaches past `body` if it can, to keep a heading with its text."""
    start, end = _trimmed(text, start, end)
    if end - start <= LONGEST:
        if start < end:
            yield start, end
        return
    body = _trimmed(text, max(start, body), end)[0]
    first = body if body - start < LONGEST else start
    anchors = (at for at in _anchors(text, first, end, boundaries) if first + _REACH <= at <= end - _REACH)
    for left, right in pairwise([start, *anchors, end]):
        yield from _packed(text, left, right, boundaries, body)


def _trimmed(text: str, start: int, end: int) -> tuple[int, int]:
    piece = text[start:end].lstrip()
    start = end - len(piece)
    return start, start + len(piece.rstrip())


def _anchors(text: str, start: int, end: int, boundaries: Boundaries) -> Iterator[int]:
    """In order. Weaker boundaries are looked for only where no stronger one is within reach."""
    if not boundaries:
        for at in _winners(text, _landmarks(text, start, end)):
            space = _SPACE.search(text, at, at + _SHORTEST)
            yield space.end() if space else at
        return
    places = [match.end() for match in boundaries[0].finditer(text, start, end)]
    winners = set(_winners(text, places))
    for left, right in pairwise([start, *places, end]):
        if right - left > 2 * _REACH:
            weaker = _anchors(text, left, right, boundaries[1:])
            yield from (at for at in weaker if left + _REACH <= at <= right - _REACH)
        if right in winners:
            winners.remove(right)
            yield right


def _landmarks(text: str, start: int, end: int) -> list[int]:
    """About one place in 64, chosen by the characters before it, for text that has no boundaries.

    Each byte of a long product depends on the 16 before it, so one multiplication is a rolling hash.
    """
    low_bytes = text[start:end].encode("utf-32-le")[::4]
    mixed = (int.from_bytes(low_bytes, "little") * _MIXER).to_bytes(len(low_bytes) + 16, "little")
    return [start + match.start() for match in _RARE_BYTES.finditer(mixed, 0, len(low_bytes))]


def _winners(text: str, places: list[int]) -> Iterator[int]:
    """Those with the least hash within reach. Of equals, only the first can win."""
    hashes = [crc32(text[at : at + _HASHED].encode()) for at in places]
    index = 0
    while index < len(places):
        beyond = bisect_right(places, places[index] + _REACH, index)
        least = min(hashes[index:beyond])
        if least < hashes[index]:
            index = hashes.index(least, index)
            continue
        before = hashes[bisect_left(places, places[index] - _REACH, 0, index) : index]
        if not before or least < min(before):
            yield places[index]
        index = beyond


def _packed(text: str, start: int, end: int, boundaries: Boundaries, body: int) -> Iterator[tuple[int, int]]:
    start, end = _trimmed(text, start, end)
    while (left := end - start) > LONGEST:
        # Only text that repeats itself goes far without an anchor. There, an append must not move every cut.
        share = left // -(-left // LONGEST) if left < 6 * LONGEST else LONGEST
        latest = min(start + LONGEST, end - _SHORTEST)
        earliest = max(start + _SHORTEST, body + 1 if body < latest else 0)
        at = _best_cut(text, earliest, max(earliest, start + share), latest, boundaries)
        yield _trimmed(text, start, at)
        visible = _VISIBLE.search(text, at, end)
        start = visible.start() if visible else end
    if start < end:
        yield start, end


def _best_cut(text: str, earliest: int, target: int, latest: int, boundaries: Boundaries) -> int:
    for boundary in boundaries:
        # The margin lets a pattern see what follows it.
        matches = boundary.finditer(text, earliest, latest + 16)
        if places := [at for match in matches if (at := match.end()) <= latest]:
            after = bisect_left(places, target)
            return min(places[max(after - 1, 0) : after + 1], key=lambda at: abs(at - target))
    space = _SPACE.search(text, target, latest + 1)
    if space:
        return space.start()
    before = max(text.rfind(" ", earliest, target), text.rfind("\t", earliest, target))
    return before if before >= 0 else target
