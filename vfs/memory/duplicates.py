"""Records of one base that say the same in other words.

The index's vectors are of whole records, with their shared keys and sources, so they only choose which
records to look at. What those say is then embedded by itself, and that decides.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import trio

from backends import CairnError
from backends.decoding import escaped, readable
from backends.models.model import Embedder, Model
from backends.postgres.api.calls import StoredFile
from backends.postgres.api.search import SearchCalls, Setup
from vfs.core.fs.tree_reader import TreeReader
from vfs.memory.bases.base import find_base, records_of
from vfs.memory.similarity import (
    BY_WORDS,
    Measure,
    Vectors,
    alike_pairs,
    by_meaning,
    gist_of,
    likeliest,
    stored_vectors,
    word_vectors,
)
from vfs.rules.schema import Schema
from vfs.search.models import Models, chosen_in, in_thread

# Choosing takes time as the square of the number of records.
MAX_RECORDS = 100_000
# Each is embedded twice. A base with no more than these needs no index.
MAX_COMPARED = 300
_MAX_PAIRS = MAX_COMPARED // 2
_MAX_UNINDEXED = 200
_WORD_DIMENSIONS = 384
_MODEL_TIMEOUT, _MODEL_SECONDS = 5.0, 60.0


class Pair(NamedTuple):
    """Two records that are alike, by their paths."""

    one: bytes
    other: bytes
    similarity: float


async def near_duplicates(reader: TreeReader, base: bytes, downloads: Path) -> tuple[list[Pair], str | None]:
    """The most alike first, and in what ways the search was less than it could be."""
    found = await find_base(reader, base)
    files = await records_of(reader, base) if found else []
    if not found or len(files) < 2:
        return [], None
    notes = []
    if len(files) > MAX_RECORDS:
        notes.append(f"Only the latest {MAX_RECORDS:,} records were searched for near duplicates.")
        files = sorted(files, key=lambda file: file.version)[-MAX_RECORDS:]
    comparing = _Comparing(reader, found.schema, files, notes)
    setup = await SearchCalls(reader.calls).setup()
    model = msgspec.convert(setup.vectors[1], Model) if setup.vectors else chosen_in(setup).model
    pairs, reason = None, "no model is set. The owner can set one with mountctl index model."
    if model:
        try:
            embedder = await in_thread(
                lambda: Models(downloads, _MODEL_TIMEOUT, reader.keyring).embedder(model), _MODEL_SECONDS
            )
            pairs = await comparing.by_meaning(embedder, setup)
        except CairnError as error:
            reason = error.message
    if pairs is None:
        notes.append(f"Near duplicates were sought by shared words only: {reason}")
        pairs = await comparing.by_words()
    if len(pairs) > _MAX_PAIRS or (len(files) > MAX_COMPARED and len(pairs) > _MAX_PAIRS // 2):
        notes.append("There may be more near duplicates. Settle these, and look again.")
    return pairs[:_MAX_PAIRS], " ".join(notes) or None


class _Comparing(NamedTuple):
    reader: TreeReader
    schema: Schema
    files: list[StoredFile]
    notes: list[str]

    async def by_words(self) -> list[Pair]:
        vectors = await self._word_vectors() if len(self.files) > MAX_COMPARED else None
        return await self._pairs(vectors, lambda: BY_WORDS)

    async def by_meaning(self, embedder: Embedder, setup: Setup) -> list[Pair]:
        vectors = None
        if len(self.files) > MAX_COMPARED and (vectors := await self._vectors(embedder, setup)) is None:
            self.notes.append(
                "Only records that share words were compared by meaning, because the index lacks their "
                "vectors. See mountctl index --wait."
            )
            vectors = await self._word_vectors()
        return await self._pairs(vectors, lambda: by_meaning(embedder))

    async def _vectors(self, embedder: Embedder, setup: Setup) -> Vectors | None:
        """The index's, and those of a few records that it has not reached."""
        if not setup.vectors:
            return None
        vectors = await stored_vectors(self.reader, setup.vectors[0], setup.vectors[2], self.files)
        rows = {self.files[row]: row for row in np.flatnonzero(~vectors.any(axis=1)).tolist()}
        if len(rows) > _MAX_UNINDEXED:
            return None
        texts = {
            rows[file]: self._text(data)[:1000] or "." async for file, data in self.reader.texts([*rows])
        }
        if texts:
            fresh = await in_thread(lambda: embedder.passages([*texts.values()]), _MODEL_SECONDS)
            if len(fresh[0]) != vectors.shape[1]:
                return None
            vectors[[*texts]] = fresh
        return vectors

    def _text(self, data: bytes) -> str:
        return escaped(readable(data, self.reader.encoding))

    async def _word_vectors(self) -> Vectors:
        rows = {file: row for row, file in enumerate(self.files)}
        vectors = np.zeros((len(rows), _WORD_DIMENSIONS), np.float32)
        async for file, data in self.reader.texts(self.files):
            vectors[rows[file]] = word_vectors([self._text(data)], _WORD_DIMENSIONS)[0]
        return vectors

    async def _pairs(self, vectors: Vectors | None, measure: Callable[[], Measure]) -> list[Pair]:
        files = self.files
        if vectors is not None:
            rows = await trio.to_thread.run_sync(likeliest, vectors, MAX_COMPARED, abandon_on_cancel=True)
            files = [files[row] for row in rows]
        gists = {
            file.path: gist
            async for file, data in self.reader.texts(files)
            if (gist := gist_of(file.path, data, self.schema, self.reader.encoding))
        }
        found = await in_thread(lambda: alike_pairs([*gists.values()], measure()), _MODEL_SECONDS)
        paths = [*gists]
        return [Pair(paths[one], paths[other], round(similarity, 2)) for one, other, similarity in found]
