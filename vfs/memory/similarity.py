"""How alike files and records are, and finding the records of one base that say the same in other words.

The index's vectors are of whole records, with their shared keys and sources, so they only choose which
records to look at. What those say is then embedded by itself, and that decides. What is not async blocks.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import trio
from numpy.typing import NDArray

from backends import CairnError
from backends.decoding import escaped, readable
from backends.models.model import Embedder, Model
from backends.postgres.api.calls import StoredFile
from backends.postgres.api.memory import MemoryCalls
from backends.postgres.api.search import SearchCalls, Setup
from vfs.core.fs.tree_reader import TreeReader
from vfs.formats.tables.names import folded
from vfs.memory.bases.base import find_base, records_of
from vfs.rules.records import parse_record
from vfs.rules.schema import Schema
from vfs.search.models import Models, chosen_in, in_thread
from vfs.search.words import STOP_WORDS, term_hash, words_in

Vectors = NDArray[np.float32]

# A file says what it is about at its start.
_PASSAGES = 3
_FILES_AT_ONCE = 2000

# A record's place among the others is judged by how far its nearest stands out from this one in line.
_BACKGROUND = 4
_SIMILARITIES_AT_ONCE = 8 << 20
_MAX_TEXT_LENGTH = 2000
# With more records than this, titles that differ only in their numbers are a series, and tell nothing.
_MAX_COPIES = 3
# Two records of one meeting share these, and two that say the same seldom do.
_ABOUT_THE_RECORD = ("source", "sources", "status")
# How similar a model finds these is what it gives to texts that have nothing in common.
_UNRELATED = (
    "The train leaves at noon.",
    "Add salt to the soup.",
    "Interest rates rose last year.",
    "The compiler reports an error.",
    "Owls hunt at night.",
    "She signed the lease.",
)

# Choosing takes time as the square of the number of records.
MAX_RECORDS = 100_000
# Each is embedded twice. A base with no more than these needs no index.
MAX_COMPARED = 300
_MAX_PAIRS = MAX_COMPARED // 2
_MAX_UNINDEXED = 200
_WORD_DIMENSIONS = 384
_MODEL_TIMEOUT, _MODEL_SECONDS = 5.0, 60.0


def unit(vectors: Vectors) -> Vectors:
    """Scales each row in place. One of zeros stays so."""
    vectors /= np.maximum(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), 1e-9)[:, None]
    return vectors


async def stored_vectors(
    reader: TreeReader, vector_set: int, dimensions: int, files: Sequence[StoredFile]
) -> Vectors:
    """A row for each file, made from its passages' vectors in the index, or of zeros if it has none yet."""
    vectors = np.zeros((len(files), dimensions), np.float32)
    for start in range(0, len(files), _FILES_AT_ONCE):
        batch = await MemoryCalls(reader.calls).file_vectors(
            vector_set, files[start : start + _FILES_AT_ONCE], _PASSAGES
        )
        for row, vector in enumerate(batch, start):
            if vector:
                vectors[row] = np.frombuffer(vector, ">f2")
    return unit(vectors)


class Gist(NamedTuple):
    """What a record says, without the keys and the bookkeeping that all in its base share."""

    title: str
    rest: str
    # Its file's name and those that it links to, without folder or extension.
    name: str
    linked: frozenset[str]


class Measure(NamedTuple):
    """A way to turn texts into vectors, with its thresholds."""

    vectors: Callable[[Sequence[str]], Vectors]
    # The least similarity of a near duplicate. bench/alike.py measures what each finds.
    least: float
    unrelated: float = 0.0


def by_meaning(embedder: Embedder) -> Measure:
    def vectors(texts: Sequence[str]) -> Vectors:
        return np.array(embedder.passages(texts), np.float32)

    samples = vectors(_UNRELATED)
    return Measure(vectors, 0.7, float((samples @ samples.T)[np.triu_indices(len(samples), 1)].mean()))


def word_vectors(texts: Sequence[str], dimensions: int = 4096) -> Vectors:
    vectors = np.zeros((len(texts), dimensions), np.float32)
    for row, text in enumerate(texts):
        words = (word for word in words_in(text[:_MAX_TEXT_LENGTH]) if word.text not in STOP_WORDS)
        for term, weight in dict(term for word in words for term in word.terms).items():
            place, is_negative = divmod(term_hash(term, 0), 2)
            vectors[row, place % dimensions] += weight**0.5 * (-1 if is_negative else 1)
    return unit(vectors)


BY_WORDS = Measure(word_vectors, 0.55)


def _bare_name(path: str) -> str:
    return folded(path.rpartition("/")[2]).removesuffix(".md")


def gist_of(path: bytes, data: bytes, schema: Schema, encoding: str | None = None) -> Gist | None:
    """Its title is its first field of text, a required one if there is any. None if it is no valid record."""
    try:
        record = parse_record(data, schema, encoding)
    except CairnError:
        return None
    texts = [
        str(value)
        for field in sorted(schema.fields, key=lambda field: not field.required)
        if field.type == "text" and field.name.lower() not in _ABOUT_THE_RECORD
        if (value := record.fields.get(field.name))
    ]
    title, *rest = [*texts, record.body.strip()]
    linked = frozenset(_bare_name(link.target) for link in record.links if link.field != "source")
    name = _bare_name(path.decode(errors="replace"))
    return Gist(title[:_MAX_TEXT_LENGTH], "\n".join(rest).strip()[:_MAX_TEXT_LENGTH], name, linked)


def likeliest(vectors: Vectors, count: int) -> list[int]:
    """The rows that most stand out as each other's nearest. This overwrites `vectors`.

    What all records share is taken away first. A margin keeps a crowd of similar ones from filling the list.
    """
    vectors -= vectors.mean(axis=0)
    unit(vectors)
    nearest, margins = np.zeros(len(vectors), np.intp), np.zeros(len(vectors), np.float32)
    step = max(_SIMILARITIES_AT_ONCE // len(vectors), 1)
    for start in range(0, len(vectors), step):
        block = vectors[start : start + step] @ vectors.T
        rows = np.arange(len(block))
        block[rows, rows + start] = -1
        nearest[rows + start] = best = block.argmax(axis=1)
        closest = block[rows, best]
        for _ in range(_BACKGROUND - 1):
            block[rows, best] = -1
            best = block.argmax(axis=1)
        margins[rows + start] = closest - block[rows, best]
    order = np.argsort(-(margins + margins[nearest] * (nearest[nearest] == np.arange(len(nearest)))))
    return sorted([*dict.fromkeys(np.column_stack([order, nearest[order]]).ravel().tolist())][:count])


def similarities(gists: Sequence[Gist], measure: Measure) -> Vectors:
    """Of each with each: that of their whole texts, or if it is more, the mean of that and their titles'."""
    shapes = [re.sub(r"\d+", "0", folded(gist.title)) for gist in gists]
    copies = Counter(shapes)
    titles = [gist.title * (copies[shape] <= _MAX_COPIES) for gist, shape in zip(gists, shapes, strict=True)]
    wholes = [f"{title}\n{gist.rest}".strip() for title, gist in zip(titles, gists, strict=True)]
    texts = [*dict.fromkeys(filter(None, titles + wholes))]
    if not texts:
        return np.zeros((len(gists), len(gists)), np.float32)
    known = measure.vectors(texts)
    vector_of = dict(zip(texts, known, strict=True)) | {"": np.zeros_like(known[0])}
    title, whole = (np.array([vector_of[text] for text in some]) for some in (titles, wholes))
    of_wholes = whole @ whole.T
    both: NDArray[np.float32] = np.maximum(of_wholes, (of_wholes + title @ title.T) / 2)
    return (both - measure.unrelated) / max(1 - measure.unrelated, 1e-6)


def alike_pairs(gists: Sequence[Gist], measure: Measure) -> list[tuple[int, int, float]]:
    """The most alike first. Whoever links one record to another has seen that they are two."""
    scores = np.triu(similarities(gists, measure), 1)
    pairs = [
        (one, other, min(float(scores[one, other]), 1.0))
        for one, other in np.argwhere(scores >= measure.least).tolist()
        if gists[one].name not in gists[other].linked and gists[other].name not in gists[one].linked
    ]
    return sorted(pairs, key=lambda pair: -pair[2])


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
