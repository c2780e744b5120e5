"""Finds the record that each row of a load means, by one of its base's `unique` keys."""

from collections.abc import Iterable

from msgspec.structs import replace

from backends.errors import refusal, shown
from backends.tables.values import Row
from vfs.formats.tables.names import loose_name
from vfs.memory.base import Base
from vfs.memory.incoming import Incoming
from vfs.rules.records import keys_of
from vfs.rules.schema import FILE, Schema


def keyed_by(base: Base, key: str) -> Schema:
    """The base's schema with only that key, whose fields are between commas."""
    wanted = set(map(loose_name, key.split(",")))
    for names in base.schema.unique:
        if set(map(loose_name, names)) == wanted:
            return replace(base.schema, unique=(names,))
    keys = " or ".join(",".join(names) for names in base.schema.unique)
    fix = f"Upsert on {keys}." if keys else "List its fields under `unique` in BASE.yaml."
    raise refusal(f"{shown(key)} is not a unique key of this base. {fix}")


def with_files(rows: Iterable[Incoming], records: Iterable[Row], schema: Schema) -> list[Incoming]:
    """A row that has a record's key gets that record's name. `schema` is from `keyed_by`."""
    files = {key: str(record[FILE]) for record in records for key in keys_of(record, schema)}
    found = []
    for row in rows:
        keys = keys_of(row.values, schema)
        if not keys and not row.file:
            raise refusal(f"rows are matched by {' and '.join(schema.unique[0])}, so give that.", row.line)
        matches = [row.file] if row.file else sorted({files[key] for key in keys if key in files})
        if len(matches) > 1:
            raise refusal(
                f"this row matches {' and '.join(matches)}. Give one of them under `{FILE}`.", row.line
            )
        found.append(row._replace(file=matches[0]) if matches else row)
    return found
