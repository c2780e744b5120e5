"""A worker's job in one workspace: keeping the index up with the commits and the sources.

All that is left to do is in Postgres, so a worker that is killed loses at most the batch that it was on.
"""

import errno
import logging
import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import aclosing, suppress
from functools import partial
from pathlib import Path
from uuid import UUID

import trio

from backends import CairnError, OutageError
from backends.decoding import Decoder, is_utf8
from backends.models.model import Embedder, Model, RefusedInputError
from backends.postgres.api.calls import StoredFile
from backends.postgres.api.search import (
    IndexCalls,
    IndexedFile,
    IndexedItem,
    IndexedPassage,
    SearchCalls,
    SourcesDue,
)
from backends.postgres.replies import Source, Stat
from vfs.formats.paths import display_path, is_within
from vfs.rules.wikilinks import is_markdown, links_in
from vfs.search.chunking.formats import LARGEST, is_document, passages_of
from vfs.search.chunking.json_text import row_passages
from vfs.search.chunking.passage import Passage
from vfs.search.entries import digest_of, embedded_text, entries_of
from vfs.search.grep import as_grep_reads
from vfs.search.items import indexed_names, item_label, item_passages
from vfs.search.models import Models, chosen_in, stored
from vfs.search.patterns.trigrams import signature
from vfs.search.state import give_way
from vfs.sources import Part, parts_of, row_file
from vfs.workspace import Workspace

_LOOK_SECONDS = 0.2
_FILES_AT_ONCE = 500
_BYTES_AT_ONCE = 2 << 20
# Of a file that is too large to read, enough to tell whether it is text.
_HEAD = 64 << 10

log = logging.getLogger(__name__)

# Short, so that a dead service is soon reported. The tries that follow are further and further apart.
_MODEL_TIMEOUT = 5.0
_FIRST_PAUSE, _MAX_PAUSE = 2.0, 60.0

_SOURCES_LOOK_SECONDS = 0.5
# A row is written just after its entry in the log.
_SETTLE_SECONDS = 0.3
_ROWS_AT_ONCE = 500


async def keep_indexed(workspace: Workspace, downloads: Path) -> None:
    """Ends only with the error that keeps it from the workspace. One worker at a time indexes."""
    seed = (await SearchCalls(workspace.calls).setup()).seed
    while True:
        if await IndexCalls(workspace.calls).follow():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(keep_embedded, workspace, downloads)
                nursery.start_soon(keep_sources_indexed, workspace, seed)
                await _index_files(workspace, seed)
                nursery.cancel_scope.cancel()
        await trio.sleep(_LOOK_SECONDS)


async def _index_files(workspace: Workspace, seed: int) -> None:
    """Until another worker has taken over."""
    calls, is_tidy = IndexCalls(workspace.calls), False
    while await calls.follow():
        began = trio.current_time()
        if (due := await calls.due(_FILES_AT_ONCE)) is not None:
            await _index(workspace, due, seed)
            await give_way(workspace, began)
        elif is_tidy:
            await trio.sleep(_LOOK_SECONDS)
        else:
            await calls.tidy()
            await give_way(workspace, began)
        is_tidy = due is None


async def _index(workspace: Workspace, due: list[tuple[StoredFile, bytes | None]], seed: int) -> None:
    failed: dict[int, str] = {}
    # This brings a new encoding, which may be why they are due.
    await workspace.head()
    encoding = workspace.encoding

    def entries(batch: list[tuple[StoredFile, bytes | None, bytes, bool]]) -> list[IndexedFile]:
        made = []
        for file, label, data, is_legacy in batch:
            try:
                made.append(_entry(file, label, data, is_legacy, seed, encoding))
            except CairnError as error:
                failed[file.inode] = error.message
        return made

    batch, size = [], 0
    async with aclosing(workspace.reader().fetch([file for file, _ in due])) as versions:
        for number, (file, label) in enumerate(due, 1):
            try:
                data = await _bytes_of(workspace, version := await anext(versions))
                batch.append((file, label, data, bool(version and version.is_legacy_text)))
                # Each document takes a process of its own, so a few of them are a batch.
                size += len(data) + (_BYTES_AT_ONCE // 8 if label and is_document(label) else 0)
            except CairnError as error:
                failed[file.inode] = error.message
            if size >= _BYTES_AT_ONCE or number == len(due):
                made = await trio.to_thread.run_sync(entries, batch, abandon_on_cancel=True)
                await IndexCalls(workspace.calls).store(made)
                batch, size = [], 0
    for inode, problem in failed.items():
        await IndexCalls(workspace.calls).postpone(inode, problem)


async def _bytes_of(workspace: Workspace, version: Stat | None) -> bytes:
    """As many as the index needs. A database is no text, and is written too often to be read each time."""
    if version is None:
        raise CairnError(errno.ESTALE, "It changed while it was being read.")
    wanted = 0 if version.quiet else version.size if version.size <= LARGEST else _HEAD
    return await workspace.reader().read(version, 0, wanted)


def _entry(
    file: StoredFile, label: bytes | None, data: bytes, is_legacy: bool, seed: int, encoding: str | None
) -> IndexedFile:
    is_whole, decoder = len(data) == file.size or is_legacy, Decoder(encoding, strict=False)
    text = as_grep_reads(data, decoder, final=is_whole)
    is_text = bool(text) and b"\0" not in text
    passages: list[IndexedPassage] = []
    problem = None
    if label is not None:
        read = partial(passages_of, label, data if is_whole else b"", encoding)
        passages, problem = entries_of(read, label, seed)
        if not is_whole and (is_text or is_document(label)):
            problem = f"It is larger than {LARGEST >> 20} MiB. Split it, or use grep."
    bits = signature(text) if is_text and is_whole else None
    links = links_in(data, encoding) if label and is_markdown(label) else ()
    needs_setting = is_legacy or (is_text and not (decoder.encoding.mark or is_utf8(data)))
    read_in = (encoding or "") if needs_setting else None
    return IndexedFile(file.inode, file.version, label, is_text, bits, passages, problem, links, read_in)


async def keep_embedded(workspace: Workspace, downloads: Path) -> None:
    """Gives each passage its vector. This follows the words, and nothing waits for it."""
    models = Models(downloads, _MODEL_TIMEOUT, workspace.secrets.keyring)
    pause, retry_at = _FIRST_PAUSE, -math.inf
    while True:
        setup = await SearchCalls(workspace.calls).setup()
        model = chosen_in(setup).model
        if not (model and setup.awaits_embedding) or (setup.problem and trio.current_time() < retry_at):
            await trio.sleep(_LOOK_SECONDS)
            continue
        try:
            began = trio.current_time()
            await _embed_some(workspace, models, model)
            await give_way(workspace, began)
            pause = _FIRST_PAUSE
        except CairnError as error:
            if error.message != setup.problem:
                log.info("workspace %s: passages are not being embedded: %s", workspace.name, error.message)
            await IndexCalls(workspace.calls).embedding_failed(stored(model), error.message)
            retry_at, pause = trio.current_time() + pause, min(pause * 2, _MAX_PAUSE)


async def _embed_some(workspace: Workspace, models: Models, model: Model) -> None:
    calls = IndexCalls(workspace.calls)
    embedder = await trio.to_thread.run_sync(models.embedder, model, abandon_on_cancel=True)
    due = await calls.unembedded(stored(model), embedder.batch_size)
    if due is None:
        await calls.finish_vectors(stored(model))
        await trio.sleep(_LOOK_SECONDS)
        return
    texts = {digest: embedded_text(heading, text) for digest, heading, text in due.passages}
    vectors = await trio.to_thread.run_sync(_vectors, embedder, texts, abandon_on_cancel=True)
    dimensions = next(map(len, vectors.values()), None)
    if dimensions is None and due.is_first:
        dimensions = len(await trio.to_thread.run_sync(embedder.query, "ready", abandon_on_cancel=True))
    await calls.store_vectors(stored(model), dimensions, vectors, due.last)


def _vectors(embedder: Embedder, texts: dict[UUID, str]) -> dict[UUID, list[float]]:
    """A passage that a service refuses gets none, and is found by its words."""
    try:
        return dict(zip(texts, embedder.passages([*texts.values()]), strict=True)) if texts else {}
    except RefusedInputError:
        # This raises if the service refuses everything, which is no fault of a passage.
        embedder.passages(["ready"])
    items = [*texts.items()]
    if half := len(items) // 2:
        return _vectors(embedder, dict(items[:half])) | _vectors(embedder, dict(items[half:]))
    # The service may have been refusing everything a moment ago.
    with suppress(RefusedInputError):
        return {items[0][0]: embedder.passages([items[0][1]])[0]}
    return {}


async def keep_sources_indexed(workspace: Workspace, seed: int) -> None:
    """Each source that has opted in is listed whole, and only what differs is read.

    A row or an object gets its digest only together with its passages, or with a fault of its own bytes. So
    after any other error it still differs, and is read again.
    """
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
        await trio.sleep(min(max(_SOURCES_LOOK_SECONDS, trio.current_time() - began), 10))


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
