"""A base: its schema, the files that are its records, and the columns that it has as a table."""

import errno
from functools import lru_cache
from typing import NamedTuple

from backends import CairnError
from backends.postgres.api.calls import StoredFile
from backends.tables.model import Column, Kind, Query
from vfs.core.fs.tree_reader import TreeReader
from vfs.formats.paths import display_path
from vfs.formats.tables import parse_query
from vfs.formats.tables.evaluator import Evaluator, Fold
from vfs.formats.tables.names import folded
from vfs.rules.field_values import relation_key
from vfs.rules.names import is_record_name
from vfs.rules.schema import FILE, Field, Schema, parse_schema

SCHEMA_FILE = b"/BASE.yaml"

_TYPES: dict[str, tuple[str, Kind]] = {
    "number": ("numeric", "decimal"),
    "date": ("date", "date"),
    "boolean": ("boolean", "boolean"),
}
_FOLDS: dict[str, Fold] = {"choice": folded, "relation": relation_key}
_parsed = lru_cache(64)(parse_schema)


class Base(NamedTuple):
    """A folder of records, and its schema."""

    path: bytes
    schema: Schema
    # The workspace's, for records that are not UTF-8.
    encoding: str | None = None

    @property
    def columns(self) -> tuple[Column, ...]:
        return (Column(FILE, "text", "text"), *map(column_of, self.schema.fields))

    def evaluator(self, query: Query) -> Evaluator:
        """Choices and relations are equal however they are spelled, in a filter as in a record."""
        fields = self.schema.fields
        folds = {field.name: _FOLDS[field.item_type] for field in fields if field.item_type in _FOLDS}
        return Evaluator(self.columns, query, folds)


def column_of(field: Field) -> Column:
    type_name, kind = _TYPES.get(field.item_type, ("text", "text"))
    if field.type == "list":
        type_name, kind = f"{type_name}[]", "other"
    return Column(field.name, type_name, kind, nullable=not field.required)


async def find_base(reader: TreeReader, path: bytes) -> Base | None:
    """As the caller's tree has it now. None if no schema is in sight there."""
    found = await reader.text(path + SCHEMA_FILE)
    try:
        return Base(path, _parsed(found[1], reader.encoding), reader.encoding) if found and found[1] else None
    except CairnError as error:
        raise CairnError(errno.EINVAL, f"{display_path(path + SCHEMA_FILE)}: {error.message}", path) from None


async def base_at(reader: TreeReader, path: bytes) -> Base:
    if base := await find_base(reader, path):
        return base
    reason = f"{display_path(path)} is not a base, as it has no BASE.yaml. See mountctl base list."
    raise CairnError(errno.ENOENT, reason, path)


async def base_and_query(reader: TreeReader, path: bytes, options: bytes) -> tuple[Base, Query]:
    """`options` is what follows a `?`. A query that could not be run is refused here."""
    base = await base_at(reader, path)
    query = parse_query(options, base.columns)
    base.evaluator(query)
    return base, query


async def bases_under(reader: TreeReader, path: bytes) -> list[Base]:
    files = await reader.files(path, names=[SCHEMA_FILE[1:]], ignoring=False)
    folders = sorted(file.path.removesuffix(SCHEMA_FILE) for file in files)
    return [base for folder in folders if (base := await find_base(reader, folder))]


async def records_of(reader: TreeReader, base: bytes) -> list[StoredFile]:
    """The files that are a folder's records, sorted by path."""
    named = ((file, file.path[len(base) + 1 :]) for file in await reader.files(base, suffix=b".md"))
    records = (file for file, name in named if b"/" not in name and is_record_name(name))
    return sorted(records, key=lambda file: file.path)
