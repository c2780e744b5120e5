"""Objects that are a base's records."""

from collections.abc import Callable, Sequence

from backends import CairnError
from backends.tables.model import Query
from backends.tables.values import Row, Value
from vfs.core.fs.tree_reader import TreeReader
from vfs.core.nodes import Page
from vfs.formats.file_names import is_record_name
from vfs.formats.paths import name_bytes
from vfs.formats.tables.names import folded
from vfs.memory.bases.base import Base
from vfs.memory.bases.renames import renames_for
from vfs.memory.bases.rows import rows_of
from vfs.memory.objects.kinds import Objects, Wanted, spellings, texts_in
from vfs.rules.field_values import relation_key
from vfs.rules.ontology import Kind
from vfs.rules.records import parse_record
from vfs.rules.schema import FILE

_SUFFIX = b".md"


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

    def is_relation(self, name: str) -> bool:
        field = self.base.schema.field(name)
        return field is not None and field.item_type == "relation"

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

    def _holds_names(self, field: str) -> bool:
        return field == FILE or self.is_relation(field)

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
