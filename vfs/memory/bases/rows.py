"""A base's records as rows, within the caller's tree and view."""

from typing import cast

import trio

from backends import CairnError
from backends.postgres.api.memory import RecordCalls
from backends.tables.model import Query
from backends.tables.values import Row, parse
from vfs.core.fs.tree_reader import TreeReader
from vfs.memory.bases.base import Base
from vfs.memory.bases.pushdown import sieve_for
from vfs.memory.bases.renames import renames_for
from vfs.rules.records import SIZE_LIMIT, parse_record
from vfs.rules.schema import FILE

EVERY_ROW = Query()

_FILES_BETWEEN_PAUSES = 100
# A column that no field can be, with all the bytes of a name that is not UTF-8.
_NAME = "\0"


async def rows_of(reader: TreeReader, base: Base, query: Query = EVERY_ROW) -> list[Row]:
    """Each has `file` (such as `ada.md`) and every field, or what the query selects. With no order, they come
    by name. Get the base from `vfs.memory.bases.base.base_at`, and check a query against its `columns`."""
    evaluator = base.evaluator(query)
    renames = await renames_for(reader, base)
    sifted = await RecordCalls(reader.calls).sifted(base.path, base.schema, sieve_for(base, query, renames))
    # A record in a branch may not fit its schema. It is then a row with nothing but its name.
    in_branch: dict[bytes, Row] = {file.path: {} for file in sifted.files if file.size > SIZE_LIMIT}
    async for file, data in reader.texts([file for file in sifted.files if 0 < file.size <= SIZE_LIMIT]):
        try:
            in_branch[file.path] = renames.apply(
                parse_record(data, base.schema, reader.encoding).fields, file.version
            )
        except CairnError:
            in_branch[file.path] = {}
        if len(in_branch) % _FILES_BETWEEN_PAUSES == 0:
            await trio.lowlevel.checkpoint()

    def evaluate() -> list[Row]:
        rows = map(renames.apply, cast("list[Row]", parse(bytes(sifted.fields).decode())), sifted.written)
        found = dict(zip(sifted.names, rows, strict=True))
        found.update((path.rpartition(b"/")[2], fields) for path, fields in in_branch.items())
        for name, row in found.items():
            row[FILE] = name.decode(errors="replace")
            row[_NAME] = name.decode(errors="surrogateescape")
        return evaluator.run(found[name] for name in sorted(found))

    return await trio.to_thread.run_sync(evaluate)


async def names_of(reader: TreeReader, base: Base, query: Query = EVERY_ROW) -> list[bytes]:
    """Of the records that the query finds, in its order."""
    rows = await rows_of(reader, base, query._replace(select=((FILE, _NAME),)))
    return [str(row[FILE]).encode(errors="surrogateescape") for row in rows]
