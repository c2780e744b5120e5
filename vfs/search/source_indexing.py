"""Keeping the index up with the sources that have opted in.

Each is listed whole, and only what differs is read.
"""

from collections.abc import Callable
from contextlib import aclosing
from functools import partial
from uuid import UUID

import trio

from backends import OutageError
from backends.postgres.index_calls import IndexedItem, SourcesDue
from vfs.search.entries import digest_of, entries_of
from vfs.search.items import indexed_names, item_label, item_passages, read_item
from vfs.search.reading import Passage, row_passages
from vfs.sources import Part, parts_of, row_file
from vfs.workspace import CairnError, Source, Workspace, is_within

_LOOK_SECONDS = 0.5
# A row is written just after its entry in the log.
_SETTLE_SECONDS = 0.3
_ROWS_AT_ONCE = 500


async def keep_sources_indexed(workspace: Workspace, seed: int) -> None:
    while True:
        due, began = await workspace.index_calls.sources_due(), trio.current_time()
        if due.sources:
            await trio.sleep(_SETTLE_SECONDS)
            await workspace.outside.refresh()
        for number in due.sources:
            if source := workspace.outside.sources.get(number):
                await _Reading(workspace, source, seed).run(due)
        # A source that is written all the time is not read all the time.
        await trio.sleep(min(max(_LOOK_SECONDS, trio.current_time() - began), 10))


class _Reading:
    def __init__(self, workspace: Workspace, source: Source, seed: int) -> None:
        self._workspace, self._source, self._seed = workspace, source, seed
        self._unseen: dict[bytes, UUID] = {}

    async def run(self, due: SourcesDue) -> None:
        """What could not be listed stays as it is."""
        calls, source, problems = self._workspace.index_calls, self._source, []
        self._unseen = await calls.items(source.id)
        try:
            async with parts_of(self._workspace, source, indexed_names(source)) as (parts, unknown):
                problems += [
                    f"It has no table {name} with a key that its login may read." for name in unknown
                ]
                for part in parts:
                    try:
                        await self._read(part)
                    except OutageError:
                        raise
                    except CairnError as error:
                        problems.append(error.message)
                        self._unseen = {p: d for p, d in self._unseen.items() if not is_within(p, part.path)}
        except CairnError as error:
            problems.append(error.message)
            self._unseen = {}
        await calls.source_read(source.id, [*self._unseen], due, " ".join(problems) or None)

    async def _read(self, part: Part) -> None:
        store = self._workspace.index_calls.store
        async with aclosing(part.read()) as batches:
            async for batch in batches:
                changed = [
                    (path, text) for path, text in batch if self._unseen.pop(path, None) != digest_of(text)
                ]
                step = _ROWS_AT_ONCE if part.table else 1
                for some in (changed[first : first + step] for first in range(0, len(changed), step)):
                    if part.table:
                        await store(await trio.to_thread.run_sync(self._rows, part, some))
                    else:
                        await store([await self._object(part, *some[0])])

    def _rows(self, part: Part, rows: list[tuple[bytes, bytes]]) -> list[IndexedItem]:
        return [self._item(part, path, record, partial(_row_passages, record)) for path, record in rows]

    async def _object(self, part: Part, path: bytes, description: bytes) -> IndexedItem:
        try:
            data = await read_item(self._workspace.reader(), path)
        except OutageError:
            raise
        except CairnError as error:
            return IndexedItem(self._source.id, part.path, path, digest_of(description), [], error.message)
        read = partial(item_passages, path, data or b"", self._workspace.encoding, row=False)
        return await trio.to_thread.run_sync(self._item, part, path, description, read)

    def _item(self, part: Part, path: bytes, listed: bytes, read: Callable[[], list[Passage]]) -> IndexedItem:
        passages, problem = entries_of(read, item_label(path, row=part.table is not None), self._seed)
        return IndexedItem(self._source.id, part.path, path, digest_of(listed), passages, problem)


def _row_passages(record: bytes) -> list[Passage]:
    return row_passages(row_file(record))
