"""A base's records as an export, and the check of a load against the agent's earlier ones."""

from collections.abc import Iterable, Iterator
from functools import partial
from weakref import WeakValueDictionary

import trio

from backends.postgres.arguments import Selection
from backends.postgres.replies import Source
from backends.tables.copy_csv import record
from backends.tables.model import Format, Query
from backends.tables.values import Row, Value
from vfs.core.fs.tree_reader import TreeReader
from vfs.formats.tables.export import exported
from vfs.formats.tables.row_hashes import RowHasher, key_hash
from vfs.history.log import log
from vfs.memory.bases.base import Base
from vfs.memory.bases.rows import rows_of
from vfs.rules.schema import FILE
from vfs.sources import Settings
from vfs.sources.common.site import Site
from vfs.sources.common.source_log import SourceLog
from vfs.sources.tables.stale_loads import BaseLog, StaleCheck, hasher_for
from vfs.sources.tables.streams import LocalRecords, Stream, fetched_as

# What a base's open files share, for as long as one of them is in use.
_sites: WeakValueDictionary[tuple[int, bytes], Site] = WeakValueDictionary()


async def export(reader: TreeReader, base: Base, form: bytes, query: Query) -> Stream:
    names = [name for name, _ in query.select] or [column.name for column in base.columns]
    records = exported(await rows_of(reader, base, query), names, fetched_as(form))
    hasher = hasher_for(fetched_as(form), base.columns, [FILE], query)
    return Stream(LocalRecords(records), form, base.columns, query, hasher=hasher)


async def require_fresh(reader: TreeReader, base: Base, given: dict[bytes, Row], check: StaleCheck) -> None:
    """Raises if a load takes back a change since an export. `given` has its fields, by the record's path."""
    names = [column.name for column in base.columns]
    current: dict[Value, Row] = {}

    def hashed(rows: Iterable[Row], form: Format, *, is_whole: bool) -> RowHasher:
        hasher = RowHasher(form, names, [FILE], is_whole=is_whole)
        hasher.feed(list(exported(rows, names, form)))
        return hasher

    async def before(form: Format) -> RowHasher:
        if not current:
            current.update((row[FILE], row) for row in await rows_of(reader, base))
        return await trio.to_thread.run_sync(partial(hashed, current.values(), form, is_whole=True))

    def loaded() -> Iterator[Row]:
        for path, values in given.items():
            name = _file_of(path)
            yield dict.fromkeys(names) | current.get(name, {FILE: name}) | values

    async def after(form: Format) -> RowHasher:
        return await trio.to_thread.run_sync(partial(hashed, loaded(), form, is_whole=False))

    async def changed_by_others(commit: int) -> set[int]:
        others = Selection(after=commit, run=reader.opened.committer.run, inverted=True)
        saves = log(reader.calls.history, base.path, others, with_quiet=True)
        paths = {path async for save in saves for path in save.paths}
        # If the folder has moved, its records had other paths.
        is_all = any(not path.startswith(base.path + b"/") for path in paths)
        files = [_file_of(path).encode() for path in given if is_all or path in paths]
        return {key_hash([cell]) for file in files for cell in (file, record([file])[:-1])}

    history = BaseLog(reader.commit, changed_by_others)
    await check.look_before(before)
    await check.look_after(after, {FILE}.union(*given.values()), history)


def _file_of(path: bytes) -> str:
    return path.rpartition(b"/")[2].decode(errors="replace")


def site_of(reader: TreeReader, path: bytes) -> Site:
    """No source stands behind it, and nothing here reads these settings."""
    source = Source(0, path, Settings("postgres", "", writable=True).stored(), None, None, None)
    source_log = SourceLog.of(reader.opened)
    return _sites.setdefault((id(source_log), path), Site(source_log, source))
