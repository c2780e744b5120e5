"""Gathering one search's matches: from the index, from files that it lacks, and from sources."""

from collections import Counter
from collections.abc import Callable
from contextlib import aclosing, suppress
from functools import partial
from typing import NamedTuple

import trio

from backends import CairnError
from backends.postgres.api.calls import StoredFile
from backends.postgres.api.memory import Linker
from backends.postgres.api.search import Candidate, Written
from vfs.core.fs.tree_reader import TreeReader
from vfs.formats.paths import display_path
from vfs.search.chunking.formats import LARGEST, passages_of
from vfs.search.chunking.passage import Passage
from vfs.search.entries import passage_digest, passages_or_name
from vfs.search.items import Reach, current_item, is_row, item_label, item_passages, source_of
from vfs.search.query import Query
from vfs.search.ranking import Collection, Match

_BATCH_BYTES = 256 << 10


class _Unread(NamedTuple):
    path: bytes
    label: bytes
    read: Callable[[], list[Passage]]
    written: Written | None


class Matches:
    """The passages that one search has found, before they are ranked."""

    def __init__(self, reader: TreeReader, query: Query, collection: Collection) -> None:
        self._reader, self._query, self._collection = reader, query, collection
        self._found: dict[tuple[bytes, int, str], Match] = {}
        self.notes: list[str] = []

    def all(self) -> list[Match]:
        return [*self._found.values()]

    def add_indexed(self, candidates: list[Candidate], terms: list[str]) -> None:
        """Blocks. It comes last, since a renamed file is also read, and only the index has its similarity."""
        for one in candidates:
            if one.text is None:
                continue
            passage = Passage(one.line, one.last_line, one.heading or "", one.text, one.lines)
            match = Match(one.path, passage, one.written, one.similarity)
            if one.counted:
                length, uses = one.counted
                match.counted(self._query, length, +Counter(dict(zip(terms, uses, strict=True))))
            else:
                match.count(self._query, one.path.rpartition(b"/")[2])
            self._add([match], are_new=False)

    async def read_files(self, files: list[tuple[StoredFile, bytes, Written | None]]) -> None:
        """The small ones first, so that running out of time costs the fewest."""
        files = sorted(
            (one for one in files if one[0].size <= LARGEST), key=lambda one: one[0].size > _BATCH_BYTES
        )
        batch: list[_Unread] = []
        size = 0
        async with aclosing(self._reader.fetch([file for file, _, _ in files])) as versions:
            for file, label, written in files:
                if batch and size + file.size > _BATCH_BYTES:
                    self._add(await self._counted(batch), are_new=True)
                    batch, size = [], 0
                version = await anext(versions)
                try:
                    data = await self._reader.read(version, 0, file.size) if version else None
                except CairnError as error:
                    self.notes.append(f"{display_path(file.path)} was not searched: {error.message}")
                    continue
                if data:
                    batch.append(self._unread(file, label, data, written))
                    size += file.size
        if batch:
            self._add(await self._counted(batch), are_new=True)

    async def first_passages(self, linkers: list[Linker]) -> list[Match]:
        """Of files that are hits for their links alone."""
        writers = {one.file: one.writer for one in linkers if one.file.size <= _BATCH_BYTES}
        batch = [
            self._unread(file, file.path.rpartition(b"/")[2], data, writers[file])
            async for file, data in self._reader.texts([*writers])
        ]
        matches = await self._counted(batch) if batch else []
        return [*{match.path: match for match in reversed(matches)}.values()]

    async def read_items(
        self, candidates: list[Candidate], fresh: dict[bytes, Written | None], reach: Reach
    ) -> None:
        """The index only says where to look in a source. What counts is what the agent reads there now."""
        indexed = [one for one in candidates if one.text is None]
        similarities = {(one.path, one.digest): one.similarity for one in indexed}
        for path, written in ({one.path: one.written for one in indexed} | fresh).items():
            data, source = None, source_of(self._reader, path)
            if source and source.path not in reach.failed:
                with reach.asking(source):
                    data = await current_item(self._reader, path)
            if data:
                row = is_row(self._reader, path)
                read = partial(item_passages, path, data, self._reader.encoding, row=row)
                matches = await self._counted([_Unread(path, item_label(path, row=row), read, written)])
                for match in matches:
                    match.similarity = similarities.get((path, passage_digest(match.passage)))
                self._add(matches, are_new=path in fresh)
        self.notes += [
            f"{display_path(path)} was not searched: {reason}" for path, reason in reach.failed.items()
        ]

    def _unread(self, file: StoredFile, label: bytes, data: bytes, written: Written | None) -> _Unread:
        return _Unread(file.path, label, partial(passages_of, label, data, self._reader.encoding), written)

    async def _counted(self, batch: list[_Unread]) -> list[Match]:
        def count() -> list[Match]:
            matches = []
            for path, label, read, written in batch:
                # What cannot be read is the index's to report.
                with suppress(CairnError):
                    passages, _ = passages_or_name(read, label)
                    matches += [Match(path, one, written).count(self._query, label) for one in passages]
            return matches

        return await trio.to_thread.run_sync(count, abandon_on_cancel=True)

    def _add(self, matches: list[Match], *, are_new: bool) -> None:
        for match in matches:
            if are_new:
                self._collection.add(match)
            if match.uses or match.similarity is not None:
                self._found[match.path, match.passage.line, match.passage.text] = match
