"""A page of rows, from a base, a source's table or a CSV file."""

import csv
import errno
import io
import os
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from backends import CairnError
from backends.tables.values import Value as Cell
from backends.tables.values import compact
from vfs.core.fs.path_ops import Files, Found
from vfs.core.fs.tree_reader import TreeReader
from vfs.formats.paths import normal_path
from vfs.memory.bases.base import Base, base_and_query
from vfs.memory.bases.rows import names_of, rows_of
from vfs.rules.schema import FILE, Field
from vfs.server.page.markdown import Value
from vfs.server.page.render import url
from vfs.server.page.visit import Visit

PAGE_ROWS = 100

_MAX_COLUMNS = 100
_MAX_BYTES = 2 << 20


class Table(NamedTuple):
    """One page of rows."""

    columns: list[str]
    rows: list[list[list[Value]]]
    offset: int
    has_more: bool
    takes_queries: bool
    # What has been left out.
    note: str = ""


def _options(visit: Visit) -> bytes:
    """One more row than is shown tells whether there are more."""
    order = visit.text("order").replace("%", "%25").replace("&", "%26")
    parts = [visit.text("where").strip(), order and f"order={order}"]
    parts += [f"limit={PAGE_ROWS + 1}", f"offset={visit.number('offset') or 0}"]
    return os.fsencode("&".join(filter(None, parts)))


async def base_table(visit: Visit, reader: TreeReader, base: Base, at: int | None) -> Table:
    _, query = await base_and_query(reader, base.path, _options(visit))
    rows = await rows_of(reader, base, query._replace(select=()))
    names = [str(row[FILE]).encode() for row in rows]
    if any("\ufffd".encode() in name for name in names):
        names = await names_of(reader, base, query)
    cells = [
        [
            [Value(str(row[FILE]).removesuffix(".md"), url("/tree", base.path + b"/" + name, at=at))],
            *(_field_cell(base, field, row.get(field.name), at) for field in base.schema.fields),
        ]
        for name, row in zip(names, rows[:PAGE_ROWS], strict=False)
    ]
    return Table([column.name for column in base.columns], cells, query.offset, len(rows) > PAGE_ROWS, True)


def _field_cell(base: Base, field: Field, value: Cell, at: int | None) -> list[Value]:
    items = [] if value is None else value if isinstance(value, list) else [value]
    texts = [item if isinstance(item, str) else compact(item) for item in items]
    if field.item_type != "relation" or not field.to:
        return [Value(text) for text in texts]
    folder = normal_path(os.path.join(base.path, os.fsencode(field.to)))
    return [Value(text, url("/tree", folder + os.fsencode(f"/{text}.md"), at=at)) for text in texts]


async def source_table(visit: Visit, files: Files, found: Found) -> Table | None:
    """Of a table's folder, or of a CSV file that takes a query. None for anything else."""
    whole = await files.find(found.path + b".csv") if found.stat.is_folder else found
    if not whole or whole.is_stored or not whole.stat.is_file:
        return None
    try:
        await files.with_options(whole, b"limit=1")
    except CairnError as error:
        if error.errno != errno.EINVAL:
            raise
        return None
    async with files.reading(await files.with_options(whole, _options(visit))) as reading:
        data = await reading.part(0, _MAX_BYTES + 1)
    table = csv_table(data[:_MAX_BYTES].decode(errors="replace"), 0, is_whole=len(data) <= _MAX_BYTES)
    return table and table._replace(offset=visit.number("offset") or 0, takes_queries=True)


def csv_table(text: str, offset: int, *, is_whole: bool) -> Table | None:
    """None if it does not read as CSV."""
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    try:
        columns, rows = next(reader, []), list(islice(reader, offset, offset + PAGE_ROWS + 1))
    except csv.Error:
        return None
    has_more, width = len(rows) > PAGE_ROWS, max(map(len, [columns, *rows]))
    notes = [f"Only the first {_MAX_COLUMNS} of {width:,} columns are shown."] * (width > _MAX_COLUMNS)
    if not is_whole and not has_more:
        rows = rows[:-1]
        notes.append("The rest is too large to show here. Download it, or narrow it.")
    width = min(width, _MAX_COLUMNS)
    cells = [[[Value(cell)] for cell in _padded(row, width)] for row in rows[:PAGE_ROWS]]
    return Table(_padded(columns, width), cells, offset, has_more, False, " ".join(notes)) if width else None


def _padded(cells: Sequence[str], width: int) -> list[str]:
    return [*cells[:width], *[""] * (width - len(cells))]
