"""Where to cut a text, so that an edit moves only the cuts beside it.

Packing from the start would shift every later cut, and every later passage would be embedded again. So some
boundaries are anchors: those that beat all others within `_REACH`, first by strength and then by a hash of
the text after them. That depends on nearby text alone. Between two anchors, passages are packed evenly.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import pairwise
from zlib import crc32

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
_VISIBLE = re.compile(r"\S")

WITHIN_LINE: Boundaries = (_SURE_SENTENCE, _SENTENCE)
PROSE: Boundaries = (BLANK_LINE, _LINE_AND_SENTENCE, LINE, *WITHIN_LINE)

_MIXER = 0x9E3779B97F4A7C15F39CC0605CEDC835
_RARE_BYTES = re.compile(rb"[\x50-\x53]+")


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
