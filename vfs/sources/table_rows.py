"""A table's rows, for other features. They come through a mount's own nodes, so the same rules hold."""

import os
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from urllib.parse import quote

from backends.tables.arrays import quoted_item
from backends.tables.values import Row, Value
from vfs.core.nodes import Caller, Node, Page
from vfs.sources.provider import tables_of
from vfs.sources.tables.access import Access
from vfs.sources.tables.folders import TableFolder
from vfs.sources.tables.names import ROW, key_of
from vfs.sources.tables.state import CATALOG_SECONDS, Tables, row_in
from vfs.sources.tables.whole import TableFile

_EXPORT = b".jsonl"
_CHUNK = 1 << 20
# Supabase takes a filter in the URL.
_KEYS_AT_ONCE, _KEYS_IN_URL = 2500, 50


def is_one_of(column: str, values: Sequence[str]) -> str:
    return f"{quoted_item(column)}.in.({','.join(map(quoted_item, values))})"


def _where(conditions: Sequence[str]) -> bytes:
    return f"and=({quote(','.join(conditions))})".encode()


class TableRows:
    """One table's rows, each by its file's name without .json. Conditions are in PostgREST's grammar."""

    def __init__(self, tables: Tables, name: bytes, access: Access) -> None:
        self._tables, self._name, self._access = tables, name, access
        # Without the columns that the view hides.
        self.table = access.table

    async def stems(self, after: bytes = b"", conditions: Sequence[str] = ()) -> Page:
        folder = TableFolder(self._tables, self._name, _where(conditions) if conditions else None)
        page = await folder.names(after)
        return Page([name.removesuffix(ROW) for name in page.names], page.after)

    async def row(self, stem: bytes) -> Row | None:
        node = await TableFolder(self._tables, self._name, None).lookup(stem + ROW)
        # A name such as new.json shows a row that has a name of its own.
        if node is None or self._access.row_path(stem) in self._tables.inserted:
            return None
        return row_in(await node.peek() or None)

    def narrowing_to(self, stems: Sequence[bytes]) -> list[str]:
        """With several stems and a key of several columns, other rows may meet these conditions too."""
        keys = [key for stem in stems if (key := self._tables.key_in(stem, self.table))]
        return [is_one_of(column, [key[n] for key in keys]) for n, column in enumerate(self.table.key)]

    async def values(self, stems: Sequence[bytes], column: str) -> dict[bytes, Value]:
        """Of those of the rows that the table's export has."""
        if not self._access.shows(_EXPORT):
            return {}
        step = _KEYS_IN_URL if self._tables.site.settings.kind == "supabase" else _KEYS_AT_ONCE
        selection = (
            f"&select={quote(','.join(map(quoted_item, dict.fromkeys([*self.table.key, column]))))}".encode()
        )
        found: dict[bytes, Value] = {}
        for first in range(0, len(stems), step):
            wanted = set(stems[first : first + step])
            async with aclosing(self._exported(_where(self.narrowing_to(list(wanted))) + selection)) as rows:
                async for row in rows:
                    if (key := key_of(row, self.table)) and (stem := self._tables.stem_of(key)) in wanted:
                        found[stem] = row[column]
        return found

    async def _exported(self, options: bytes) -> AsyncGenerator[Row, None]:
        file = TableFile(self._tables, self._name, _EXPORT, options)
        offset, unfinished = 0, b""
        async with aclosing(await file.open(os.O_RDONLY, Caller.myself())) as handle:
            while data := await handle.read(offset, _CHUNK):
                offset += len(data)
                *lines, unfinished = (unfinished + data).split(b"\n")
                for line in lines:
                    yield row_in(line) or {}


async def rows_in(node: Node, path: bytes) -> TableRows | None:
    """None unless the node, which the namespace gave for that path, is a whole table's folder."""
    if not isinstance(node, TableFolder) or node.path != path:
        return None
    tables, name = tables_of(node.site), path.rpartition(b"/")[2]
    return TableRows(tables, name, await tables.existing(name, CATALOG_SECONDS))
