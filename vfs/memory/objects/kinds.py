"""What the objects of one kind offer, whether a base or a table holds them, and how a link joins two kinds.

Each rule for matching a link's fields gives the same answer from either end.
"""

import errno
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from backends.errors import CairnError, Fault, suppress_errno
from backends.tables.arrays import quoted_item
from backends.tables.model import Column, Query
from backends.tables.values import Number, Row, Value, compact
from vfs.core.fs.tree_reader import TreeReader
from vfs.core.nodes import Page
from vfs.formats.paths import display_path, name_bytes
from vfs.formats.tables.names import Names, did_you_mean, folded
from vfs.memory.bases.base import Base
from vfs.memory.bases.rows import renames_for, rows_of
from vfs.rules.field_values import relation_key
from vfs.rules.names import is_record_name
from vfs.rules.ontology import Kind, Link, Way
from vfs.rules.records import parse_record
from vfs.rules.schema import FILE
from vfs.sources.table_rows import TableRows, is_one_of
from vfs.sources.tables.names import ROW

_USUAL_TITLES = ("name", "title")

_SUFFIX = b".md"

# As `texts_in` gives one. The database would also take 007 for 7, which the way back could not find.
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]*[1-9])?")


class Wanted(NamedTuple):
    """The objects in which a field has one of some values."""

    field: str
    texts: list[str]
    from_record: bool
    # Whether they are records' names.
    are_names: bool = False


def texts_in(value: Value) -> list[str]:
    """A list stands for each of its items."""
    if isinstance(value, list):
        return [text for item in value for text in texts_in(item)]
    if isinstance(value, Number):
        is_fraction = "." in value.text and "e" not in value.text.lower()
        return [value.text.rstrip("0").rstrip(".") if is_fraction else value.text]
    if isinstance(value, bool):
        return [compact(value)]
    return [value] if isinstance(value, str) and value.strip() else []


def spellings(texts: Iterable[str]) -> list[str]:
    """How a row may have a record's text. They are few, so that the table's index can find them."""
    stripped = (text.strip() for text in texts)
    return list(dict.fromkeys(form for text in stripped for form in (text, text.lower(), text.upper())))


class FaultError(CairnError):
    """The ontology names something that is not there, or that the caller's view hides."""

    def __init__(self, line: int, subject: str, reason: str) -> None:
        fault = Fault(f"{subject}: {reason}", line)
        super().__init__(errno.ENOENT, f"/ONTOLOGY.yaml: {fault.text}", faults=[fault])


class Objects:
    """The objects of one kind."""

    def __init__(self, kind: Kind, columns: Sequence[Column], key: Sequence[str]) -> None:
        self.kind, self.key = kind, key
        self.columns = Names(columns)

    def origin(self, name: bytes) -> bytes:
        """The path of its record or row."""
        raise NotImplementedError

    async def row(self, name: bytes) -> Row | None:
        raise NotImplementedError

    async def names(self, after: bytes = b"") -> Page:
        raise NotImplementedError

    async def values(self, names: Sequence[bytes], field: str) -> dict[bytes, Value]:
        raise NotImplementedError

    def wanting(self, far_field: str, row: Row, field: str) -> Wanted:
        """What to ask of the other end of a link."""
        raise NotImplementedError

    async def matching(self, wanted: Wanted, after: bytes, only: bytes | None) -> Page:
        raise NotImplementedError

    def field(self, name: str, line: int, subject: str) -> str:
        """As the base or table spells it."""
        if column := self.columns.find(name):
            return column.name
        known = [column.name for column in self.columns.columns]
        reason = f"{display_path(self.kind.path)} has no field {name!r}.{did_you_mean(name, known)}"
        raise FaultError(line, subject, f"{reason} Its fields are: {', '.join(known)}.")

    @property
    def title_field(self) -> str | None:
        names = [self.kind.title] if self.kind.title else _USUAL_TITLES
        return next((column.name for name in names if (column := self.columns.find(name))), None)

    def shown_fields(self, row: Row) -> Row:
        if not self.kind.fields:
            return row
        columns = filter(None, map(self.columns.find, self.kind.fields))
        return {column.name: row[column.name] for column in columns if column.name in row}


def title_from(value: Value) -> str | None:
    return ", ".join(texts_in(value)) or None


def subject_of(link: Link) -> str:
    return f"{link.start}'s link {link.name}"


class Join:
    """A link between two kinds, ready to follow.

    Making one raises `FaultError` if a field that it needs is not there.
    """

    def __init__(self, reader: TreeReader, way: Way, near: Objects, far: Objects) -> None:
        self._reader, self.way, self.near, self.far = reader, way, near, far
        link = way.link
        start, end = (far, near) if way.is_back else (near, far)
        self._by = start.field(link.by, link.line, subject_of(link))
        self._matches = end.field(link.matches, link.line, subject_of(link)) if link.matches else end.key[0]
        if not link.matches and len(end.key) > 1:
            reason = (
                f"the key of {display_path(end.kind.path)} has several columns. Name one column as `matches`."
            )
            raise FaultError(link.line, subject_of(link), reason)

    async def linked(self, name: bytes, row: Row, after: bytes = b"", only: bytes | None = None) -> Page:
        """The names at the far end, for an object at the near one. With `only`, that name or none."""
        near_field, far_field = (self._matches, self._by) if self.way.is_back else (self._by, self._matches)
        wanted = self.near.wanting(far_field, row, near_field)
        return await self.far.matching(wanted, after, only) if wanted.texts else Page([])


def object_name(file: bytes) -> bytes:
    """The suffix stays wherever two files could otherwise share a name, as `ada.md` and `ada.MD` would."""
    stem = file.removesuffix(_SUFFIX)
    return file if stem.lower().endswith(_SUFFIX) else stem


def _file_name(name: bytes) -> bytes:
    return name if name.lower().endswith(_SUFFIX) else name + _SUFFIX


def _name_in(row: Row) -> bytes:
    return object_name(name_bytes(str(row[FILE])))


def _texts(row: Row, field: str) -> list[str]:
    texts = texts_in(row.get(field))
    return [texts[0][: -len(_SUFFIX)], *texts] if field == FILE else texts


class RecordObjects(Objects):
    """The objects of a kind that stands on a base."""

    def __init__(self, kind: Kind, reader: TreeReader, base: Base) -> None:
        super().__init__(kind, base.columns, [FILE])
        self._reader, self.base = reader, base

    def origin(self, name: bytes) -> bytes:
        return self.base.path + b"/" + _file_name(name)

    async def row(self, name: bytes) -> Row | None:
        file = _file_name(name)
        if object_name(file) != name or not is_record_name(file):
            return None
        found = await self._reader.text(self.origin(name))
        if not found or not found[1]:
            return None
        try:
            fields = parse_record(found[1], self.base.schema, self._reader.encoding).fields
        except CairnError:
            # A branch may hold one that does not fit yet.
            fields = {}
        renames = await renames_for(self._reader, self.base)
        return {FILE: file.decode(errors="replace"), **renames.apply(fields, found[0].written)}

    async def names(self, after: bytes = b"") -> Page:
        return Page([_name_in(row) for row in await self._rows(FILE)])

    async def values(self, names: Sequence[bytes], field: str) -> dict[bytes, Value]:
        return {_name_in(row): row[field] for row in await self._rows(field)}

    def wanting(self, far_field: str, row: Row, field: str) -> Wanted:
        return Wanted(far_field, _texts(row, field), from_record=True, are_names=self._holds_names(field))

    async def matching(self, wanted: Wanted, after: bytes, only: bytes | None) -> Page:
        has_one = self._test(wanted)
        if only is not None:
            row = await self.row(only)
            return Page([only] if row and has_one(_texts(row, wanted.field)) else [])
        return Page(
            [_name_in(row) for row in await self._rows(wanted.field) if has_one(_texts(row, wanted.field))]
        )

    def _holds_names(self, name: str) -> bool:
        field = self.base.schema.field(name)
        return name == FILE or (field is not None and field.item_type == "relation")

    def _test(self, wanted: Wanted) -> Callable[[list[str]], bool]:
        if not wanted.from_record:
            exact = set(wanted.texts)
            return lambda texts: not exact.isdisjoint(spellings(texts))
        fold = relation_key if wanted.are_names or self._holds_names(wanted.field) else folded
        loose = set(map(fold, wanted.texts))
        return lambda texts: not loose.isdisjoint(map(fold, texts))

    async def _rows(self, field: str) -> list[Row]:
        selected = tuple((name, name) for name in dict.fromkeys((FILE, field)))
        return await rows_of(self._reader, self.base, Query(select=selected))


class RowObjects(Objects):
    """The objects of a kind that stands on a source's table. The database does the matching."""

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
        with suppress_errno(errno.EINVAL):
            return await self._rows.stems(after, [condition, *also]) if condition else Page([])
        return None

    def _condition(self, field: str, texts: list[str]) -> str | None:
        column = self.columns.find(field)
        assert column
        numbers = list(filter(_NUMBER.fullmatch, texts))
        if not (texts := numbers if column.kind in ("integer", "decimal") else texts):
            return None
        if column.type.endswith("[]"):
            return f"{quoted_item(field)}.ov.{quoted_item('{' + ','.join(map(quoted_item, texts)) + '}')}"
        if column.kind == "json":
            items = [*map(compact, texts), *numbers]
            return f"or({','.join(f'{quoted_item(field)}.cs.{quoted_item(item)}' for item in items)})"
        return is_one_of(field, texts)
