"""Objects that are a source table's rows. The database does the matching."""

import errno
import re
from collections.abc import Sequence

from backends import CairnError
from backends.tables.values import Row, Value, compact
from vfs.core.nodes import Page
from vfs.memory.objects.kinds import Objects, Wanted, spellings, texts_in
from vfs.rules.ontology import Kind
from vfs.sources.table_rows import TableRows, is_one_of, quoted
from vfs.sources.tables.names import ROW

# As `texts_in` gives one. The database would also take 007 for 7, which the way back could not find.
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]*[1-9])?")


class RowObjects(Objects):
    """The objects of a kind that stands on a source's table."""

    def __init__(self, kind: Kind, rows: TableRows) -> None:
        super().__init__(kind, rows.table.columns, rows.table.key)
        self._rows = rows

    def origin(self, name: bytes) -> bytes:
        return self.kind.path + b"/" + name + ROW

    async def row(self, name: bytes) -> Row | None:
        return await self._rows.row(name)

    async def names(self, after: bytes = b"") -> Page:
        return await self._rows.stems(after)

    async def values(self, names: Sequence[bytes], field: str) -> dict[bytes, Value]:
        return await self._rows.values(names, field)

    def wanting(self, far_field: str, row: Row, field: str) -> Wanted:
        return Wanted(far_field, texts_in(row.get(field)), from_record=False)

    async def matching(self, wanted: Wanted, after: bytes, only: bytes | None) -> Page:
        texts = spellings(wanted.texts) if wanted.from_record else wanted.texts
        also = [] if only is None else self._rows.narrowing_to([only])
        if (page := await self._holding(wanted.field, texts, after, also)) is not None:
            return page
        # Each is tried alone, in a query that finds nothing.
        no_row = self._rows.narrowing_to([])
        fitting = [
            text for text in texts if await self._holding(wanted.field, [text], b"", no_row) is not None
        ]
        return await self._holding(wanted.field, fitting, after, also) or Page([])

    async def _holding(self, field: str, texts: list[str], after: bytes, also: list[str]) -> Page | None:
        """None if the column's type cannot hold one of the values."""
        condition = self._condition(field, texts)
        try:
            return await self._rows.stems(after, [condition, *also]) if condition else Page([])
        except CairnError as error:
            if error.errno != errno.EINVAL:
                raise
            return None

    def _condition(self, field: str, texts: list[str]) -> str | None:
        column = self.columns.find(field)
        assert column
        numbers = list(filter(_NUMBER.fullmatch, texts))
        if not (texts := numbers if column.kind in ("integer", "decimal") else texts):
            return None
        if column.type.endswith("[]"):
            return f"{quoted(field)}.ov.{quoted('{' + ','.join(map(quoted, texts)) + '}')}"
        if column.kind == "json":
            items = [*map(compact, texts), *numbers]
            return f"or({','.join(f'{quoted(field)}.cs.{quoted(item)}' for item in items)})"
        return is_one_of(field, texts)
