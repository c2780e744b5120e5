"""Keeping the index up with the sources that have opted in.

Each is listed whole, and only what differs is read. A row or an object gets its digest only together with
its passages, or with a fault of its own bytes. So after any other error it still differs, and is read again.
"""

import errno
from collections import defaultdict
from collections.abc import Callable
from contextlib import aclosing
from functools import partial
from uuid import UUID

import trio

from backends import CairnError, OutageError
from backends.postgres.api.search import IndexCalls, IndexedItem, SourcesDue
from backends.postgres.replies import Source
from vfs.formats.paths import display_path, is_within
from vfs.search.chunking.formats import LARGEST
from vfs.search.chunking.json_text import row_passages
from vfs.search.chunking.passage import Passage
from vfs.search.entries import digest_of, entries_of
from vfs.search.items import indexed_names, item_label, item_passages
from vfs.sources import Part, parts_of, row_file
from vfs.workspace import Workspace

_LOOK_SECONDS = 0.5
# A row is written just after its entry in the log.
_SETTLE_SECONDS = 0.3
_ROWS_AT_ONCE = 500


async def keep_sources_indexed(workspace: Workspace, seed: int) -> None:
    stalls: dict[int, dict[bytes, float]] = defaultdict(dict)
    while True:
        due, began = await IndexCalls(workspace.calls).sources_due(), trio.current_time()
        if due.sources:
            await trio.sleep(_SETTLE_SECONDS)
            await workspace.source_log.refresh()
        for number in due.sources:
            if source := workspace.source_log.sources.get(number):
                await _Reading(workspace, source, seed, stalls[number]).run(due)
        # A source that is written all the time is not read all the time.
        await trio.sleep(min(max(_LOOK_SECONDS, trio.current_time() - began), 10))


class _Reading:
    def __init__(self, workspace: Workspace, source: Source, seed: int, stalls: dict[bytes, float]) -> None:
        self._workspace, self._source, self._seed = workspace, source, seed
        # When an outage at each object last ended a reading. Those go last, in case the object is its cause.
        self._stalls = stalls
        self._unread: dict[bytes, str] = {}
        self._unseen: dict[bytes, UUID] = {}

    async def run(self, due: SourcesDue) -> None:
        """What could not be listed stays as it is."""
        calls, source, problems = IndexCalls(self._workspace.calls), self._source, []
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
        if self._unread:
            path, reason = next(iter(self._unread.items()))
            more = f", nor could {len(self._unread) - 1:,} more" if len(self._unread) > 1 else ""
            problems.append(f"{display_path(path)} could not be read{more}: {reason}")
        await calls.source_read(source.id, [*self._unseen], due, " ".join(problems) or None)

    async def _read(self, part: Part) -> None:
        store = IndexCalls(self._workspace.calls).store
        async with aclosing(part.read()) as batches:
            async for batch in batches:
                changed = [
                    (path, text) for path, text in batch if self._unseen.pop(path, None) != digest_of(text)
                ]
                if part.objects:
                    for path in sorted(dict(changed), key=lambda one: self._stalls.get(one, 0)):
                        if item := await self._object(part, path):
                            await store([item])
                else:
                    for first in range(0, len(changed), _ROWS_AT_ONCE):
                        some = changed[first : first + _ROWS_AT_ONCE]
                        await store(await trio.to_thread.run_sync(self._rows, part, some))

    def _rows(self, part: Part, rows: list[tuple[bytes, bytes]]) -> list[IndexedItem]:
        return [self._item(part, path, record, partial(_row_passages, record)) for path, record in rows]

    async def _object(self, part: Part, path: bytes) -> IndexedItem | None:
        """None if it is to be tried again."""
        assert part.objects
        try:
            description, data = await part.objects.content(path, LARGEST)
            self._stalls.pop(path, None)
            read = partial(_object_passages, path, data, self._workspace.encoding)
            return await trio.to_thread.run_sync(self._item, part, path, description, read)
        except OutageError as error:
            self._stalls[path] = trio.current_time()
            raise OutageError(f"Reading stopped at {display_path(path)}: {error.message}") from error
        except CairnError as error:
            self._unread[path] = error.message
            return None

    def _item(self, part: Part, path: bytes, listed: bytes, read: Callable[[], list[Passage]]) -> IndexedItem:
        passages, problem = entries_of(read, item_label(path, row=part.table is not None), self._seed)
        return IndexedItem(self._source.id, part.path, path, digest_of(listed), passages, problem)


def _row_passages(record: bytes) -> list[Passage]:
    return row_passages(row_file(record))


def _object_passages(path: bytes, data: bytes | None, encoding: str | None) -> list[Passage]:
    if data is None:
        raise CairnError(errno.EFBIG, f"It is larger than {LARGEST >> 20} MiB. Split it.")
    return item_passages(path, data, encoding, row=False)
