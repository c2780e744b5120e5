"""A page of diffs, as rows with an old and a new side. Only those that it shows are worked out."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, islice, takewhile, zip_longest
from typing import Literal, NamedTuple

import trio
from starlette.responses import PlainTextResponse, Response

from vfs.formats.diff import lines_as_text
from vfs.history.diffs import Diff
from vfs.history.plans.comparisons import Comparison
from vfs.server.page.render import visible
from vfs.server.page.visit import Visit, nothing_here

MAX_LINE_LENGTH = 4000

_HUNK = re.compile(r"@@ -([0-9]+)\S* \+([0-9]+)")
_WORD = re.compile(r"\w+|.", re.DOTALL)
_NO_NEWLINE = "\n\\ No newline at end of file"
# It stands for that note on a line, and no text that is compared holds it.
_UNENDED = "\0"
MAX_FILES = 50
MAX_ROWS = 1000
MAX_FIELDS = 200

# A page ends with the file that passes this many bytes of diffs, or this many rows.
_PAGE_BYTES, _PAGE_ROWS = 1 << 20, 3000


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


def are_cut(fields: Sequence[Sequence[str | None]]) -> bool:
    return len(fields) > MAX_FIELDS or any(
        len(text or "") > MAX_LINE_LENGTH for one in fields for text in one
    )


class Change(NamedTuple):
    """One file's diff."""

    # Its place among all, on every page.
    place: int
    diff: Diff
    lines: Rows

    @property
    def is_cut(self) -> bool:
        return self.lines.is_cut or are_cut(self.diff.fields)


class Changes(NamedTuple):
    """One page of diffs."""

    shown: list[Change]
    total: int
    # What the links to more of them must keep the same.
    pinned: Mapping[str, object]
    most_fields: int = MAX_FIELDS
    longest: int = MAX_LINE_LENGTH

    @property
    def following(self) -> int | None:
        return end if self.shown and (end := self.shown[-1].place + 1) < self.total else None


async def rows_of(hunks: bytes, encoding: str | None) -> Rows:
    return await trio.to_thread.run_sync(lambda: side_by_side(lines_as_text(hunks, encoding), MAX_ROWS))


async def page_of_changes(
    visit: Visit,
    template: str,
    comparisons: Sequence[Comparison],
    pinned: Mapping[str, object] | None = None,
    /,
    **values: object,
) -> Response:
    """With `whole` in the address, it is that one diff, uncut, as plain text."""
    diffs, whole, start = visit.client.workspace.diffs, visit.number("whole"), visit.number("start") or 0
    if (whole is not None or start) and (whole or start) >= len(comparisons):
        raise nothing_here()
    if whole is not None:
        text = (await diffs.of(comparisons[whole], by_fields=False)).as_bytes()
        return PlainTextResponse(visible(lines_as_text(text, visit.client.workspace.encoding)))
    shown, size, rows = list[Change](), 0, 0
    for place, comparison in enumerate(comparisons[start : start + MAX_FILES], start):
        diff = await diffs.of(comparison, by_fields=visit.text("by") != "lines", whole_records=True)
        shown.append(change := Change(place, diff, await rows_of(diff.hunks, diff.encoding)))
        size += len(diff.hunks) + sum(len(text or "") for field in diff.fields for text in field)
        rows += len(change.lines.rows) + len(diff.fields)
        if size > _PAGE_BYTES or rows > _PAGE_ROWS:
            break
    return await visit.page(template, changes=Changes(shown, len(comparisons), pinned or {}), **values)
