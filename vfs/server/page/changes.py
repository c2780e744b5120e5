"""A page of diffs. Only those that it shows are worked out."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import trio
from starlette.responses import PlainTextResponse, Response

from vfs.formats.diff import lines_as_text
from vfs.history.diffs import Diff
from vfs.history.plans.comparisons import Comparison
from vfs.server.page.display import visible
from vfs.server.page.side_by_side import MAX_LINE_LENGTH, Rows, side_by_side
from vfs.server.page.visit import Visit, nothing_here

MAX_FILES = 50
MAX_ROWS = 1000
MAX_FIELDS = 200

# A page ends with the file that passes this many bytes of diffs, or this many rows.
_PAGE_BYTES, _PAGE_ROWS = 1 << 20, 3000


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
