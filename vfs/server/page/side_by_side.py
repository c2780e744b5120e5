"""Unified hunks as rows with an old and a new side."""

import re
from collections.abc import Iterator
from itertools import groupby, islice, takewhile, zip_longest
from typing import Literal, NamedTuple

MAX_LINE_LENGTH = 4000

_HUNK = re.compile(r"@@ -([0-9]+)\S* \+([0-9]+)")
_WORD = re.compile(r"\w+|.", re.DOTALL)
_NO_NEWLINE = "\n\\ No newline at end of file"
# It stands for that note on a line, and no text that is compared holds it.
_UNENDED = "\0"


class Side(NamedTuple):
    """One side of a row. `changed` is the part of the line that the other side lacks."""

    number: int
    before: str
    changed: str = ""
    after: str = ""
    note: str = ""


class Row(NamedTuple):
    """One row of a diff."""

    kind: Literal["gap", "same", "changed"]
    old: Side | None = None
    new: Side | None = None


class Rows(NamedTuple):
    """The rows of a diff, as far as they are shown."""

    rows: list[Row]
    is_cut: bool

    @property
    def is_one_sided(self) -> bool:
        return not any(row.old for row in self.rows) or not any(row.new for row in self.rows)


def side_by_side(hunks: str, most: int) -> Rows:
    lines = hunks.replace(_NO_NEWLINE, _UNENDED).split("\n")[:-1]
    rows = list(islice(_rows(lines), most + 1))
    return Rows(rows[:most], len(rows) > most or any(len(line) > MAX_LINE_LENGTH for line in lines))


def _rows(lines: list[str]) -> Iterator[Row]:
    old = new = 0
    for is_change, group in groupby(lines, lambda line: line[0] in "+-"):
        if is_change:
            block = list(group)
            for before, after in zip_longest(*([x[1:] for x in block if x[0] == mark] for mark in "-+")):
                yield Row("changed", _side(old, before, after), _side(new, after, before))
                old, new = old + (before is not None), new + (after is not None)
            continue
        for line in group:
            if hunk := _HUNK.match(line):
                if old or new:
                    yield Row("gap")
                old, new = int(hunk[1]), int(hunk[2])
            else:
                yield Row("same", _side(old, line[1:], None), _side(new, line[1:], None))
                old, new = old + 1, new + 1


def _parts(line: str) -> tuple[str, str]:
    """Its text, and how it ends."""
    if line.endswith(_UNENDED):
        return line[:-1], "no newline"
    return (line[:-1], "CRLF") if line.endswith("\r") else (line, "LF")


def _side(number: int, line: str | None, other: str | None) -> Side | None:
    if line is None:
        return None
    text, end = _parts(line)
    if len(text) >= MAX_LINE_LENGTH:
        return Side(number, text[: MAX_LINE_LENGTH - 1], note="cut")
    if other is None:
        return Side(number, text)
    other_text, other_end = _parts(other)
    note = end * (end != other_end)
    words, others = _WORD.findall(text), _WORD.findall(other_text[:MAX_LINE_LENGTH])
    start = _in_common(words, others)
    stop = len(words) - _in_common(words[start:][::-1], others[start:][::-1])
    if (start, stop) == (0, len(words)):
        return Side(number, text, note=note)
    return Side(number, "".join(words[:start]), "".join(words[start:stop]), "".join(words[stop:]), note)


def _in_common(ours: list[str], theirs: list[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, ours, theirs)))
