"""Sources' rows and objects, read as the agent would read them, so its view and row security hold."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

import trio

from backends import CairnError, suppress_errno
from backends.postgres.replies import Source
from vfs.core.access.globs import Level
from vfs.core.fs.tree_reader import TreeReader
from vfs.core.nodes import Node
from vfs.formats.paths import is_within
from vfs.search.chunking.formats import LARGEST, passages_of
from vfs.search.chunking.json_text import row_passages
from vfs.search.chunking.passage import Passage
from vfs.sources import settings_of
from vfs.sources.common.source_log import SourceLog

_SOURCE_SECONDS = 4
_STORAGE = b"/.storage"


def indexed_names(source: Source) -> tuple[str, ...]:
    """Of an indexed source's parts; none stands for all."""
    names = settings_of(source).indexed
    return () if "*" in names else names


def source_of(reader: TreeReader, path: bytes) -> Source | None:
    sources = SourceLog.of(reader.opened).sources.values()
    return next((source for source in sources if is_within(path, source.path)), None)


def is_row(reader: TreeReader, path: bytes) -> bool:
    source = source_of(reader, path)
    return bool(
        source and settings_of(source).kind != "bucket" and not is_within(path, source.path + _STORAGE)
    )


def item_label(path: bytes, *, row: bool) -> bytes:
    """A row's key is among its columns, and is no name."""
    return b"" if row else path.rpartition(b"/")[2]


def item_passages(path: bytes, data: bytes, encoding: str | None, *, row: bool) -> list[Passage]:
    return row_passages(data) if row else passages_of(item_label(path, row=False), data, encoding)


async def current_item(reader: TreeReader, path: bytes) -> bytes | None:
    """None if the agent has no such file, or it is too large or has just gone."""
    with suppress_errno(errno.ENOENT, errno.ESTALE, errno.EFBIG):
        node = await reader.namespace.resolve(path)
        if node is None or not (stat := await node.stat()).is_file or stat.size > LARGEST:
            return None
        return await node.peek()
    return None


async def _names(folder: Node | None) -> list[bytes]:
    names: list[bytes] = []
    after: bytes | None = b""
    while folder and after is not None:
        page, after = await folder.names(after)
        names += page
    return names


class Reach:
    """What an agent may search of the indexed sources under a path."""

    def __init__(self) -> None:
        self.sources: list[bytes] = []
        # The tables and buckets in which the view alone decides, and the rows that row security shows.
        self.parts: list[bytes] = []
        self.rows: dict[bytes, bool] | None = None
        # The tables in which the view may hide columns.
        self.veiled: list[bytes] = []
        # Rows that wait in the agent's branch or proposals.
        self.staged: list[bytes] = []
        # Why a source was left out, by its path.
        self.failed: dict[bytes, str] = {}

    @contextmanager
    def asking(self, source: Source) -> Iterator[None]:
        """A source that is down costs a search a few seconds, and its own hits."""
        with trio.move_on_after(_SOURCE_SECONDS) as waiting:
            try:
                yield
            except CairnError as error:
                self.failed[source.path] = error.message
        if waiting.cancelled_caught:
            self.failed[source.path] = "it did not answer in time. Check that it is running."


async def reach_of(reader: TreeReader, path: bytes) -> Reach:
    reach = Reach()
    await SourceLog.of(reader.opened).refresh()
    for source in list(SourceLog.of(reader.opened).sources.values()) if reader.tree.at is None else ():
        if settings_of(source).indexed and (is_within(path, source.path) or is_within(source.path, path)):
            reach.sources.append(source.path)
            with reach.asking(source):
                await _add(reader, reach, source, path)
    return reach


async def _add(reader: TreeReader, reach: Reach, source: Source, path: bytes) -> None:
    settings, resolve, source_log = settings_of(source), reader.namespace.resolve, SourceLog.of(reader.opened)
    if settings.kind == "bucket":
        reach.parts.append(source.path)
        return
    parts = [source.path + b"/" + name.encode() for name in indexed_names(source)]
    if not parts:
        for folder in (source.path, source.path + _STORAGE):
            names = await _names(await resolve(folder))
            parts += [
                folder + b"/" + name
                for name in names
                if not name.startswith(b".") and not name.endswith((b".csv", b".jsonl"))
            ]
    for part in parts:
        if not (is_within(path, part) or is_within(part, path)):
            continue
        if is_row(reader, part) and Level.HIDE in source_log.view.levels_beneath(part + b"/%/", dotted=False):
            reach.veiled.append(part)
        if settings.role and is_row(reader, part):
            names = await _names(await resolve(part))
            reach.rows = (reach.rows or {}) | {part + b"/" + name: True for name in names}
        else:
            reach.parts.append(part)
        reach.staged += [
            c.path
            for c in await source_log.staged(part)
            if c.after not in (None, c.before) and is_within(c.path, path)
        ]
