"""Ordering the catalog by a query, as search orders passages."""

import errno
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import msgspec
import trio

from backends import CairnError
from backends.extras import lacking
from backends.models.model import Model
from backends.postgres.api.search import SearchCalls
from vfs.core.fs.tree_reader import TreeReader
from vfs.memory.playbooks import Catalog, Playbook, catalog
from vfs.search.chunking.passage import Passage
from vfs.search.models import Models, in_thread
from vfs.search.query import Query, parse_query
from vfs.search.ranking import FOREIGN_MEANING, MEANING, Collection, Match, ranked

# How many a query shows, unless it asks for another number.
LIMIT = 10

# How many times a name and a description count, beside a body's once.
_SUMMARY_WEIGHT = 3
_MODEL_TIMEOUT, _MODEL_SECONDS = 5.0, 20.0


async def find_playbooks(reader: TreeReader, text: str, downloads: Path) -> Catalog:
    """Best first. With no query, all of them."""
    if not text.strip():
        return await catalog(reader)
    query = parse_query(text)
    playbooks, notes = await catalog(reader)
    similarities: list[float | None] = [None] * len(playbooks)
    meaning = MEANING
    try:
        if near := await _similarities(
            reader, query, playbooks, Models(downloads, _MODEL_TIMEOUT, reader.keyring)
        ):
            similarities, meaning = near
    except CairnError as error:
        notes.append(f"Searched by words only: {error.message}")
    return Catalog(await trio.to_thread.run_sync(_best_first, query, playbooks, similarities, meaning), notes)


async def _similarities(
    reader: TreeReader, query: Query, playbooks: list[Playbook], models: Models
) -> tuple[list[float | None], float] | None:
    """Of each one's file, and their share of a score."""
    if not playbooks or not (stored := (await SearchCalls(reader.calls).setup()).vectors):
        return None
    if not find_spec("numpy"):
        raise CairnError(errno.ENOSYS, lacking("embeddings", "Comparing playbooks by meaning"))
    from vfs.memory.similarity import stored_vectors

    vector_set, model, dimensions = stored

    def embed() -> tuple[list[float], bool]:
        embedder = models.embedder(msgspec.convert(model, Model))
        return embedder.query(query.text), embedder.english_only and not query.seems_english

    wanted, is_foreign = await in_thread(embed, _MODEL_SECONDS)
    if len(wanted) != dimensions:
        return None
    vectors = await stored_vectors(reader, vector_set, dimensions, [playbook.file for playbook in playbooks])
    similarities = [float(vector @ wanted) if vector.any() else None for vector in vectors]
    return similarities, FOREIGN_MEANING if is_foreign else MEANING


def _best_first(
    query: Query, playbooks: list[Playbook], similarities: list[float | None], meaning: float
) -> list[Playbook]:
    collection, matches = Collection(0, 0, Counter()), []
    for number, (playbook, similarity) in enumerate(zip(playbooks, similarities, strict=True)):
        path = playbook.file.path
        summary = f"{playbook.name}\n{playbook.description}\n" * _SUMMARY_WEIGHT
        # A passage's line serves here to say which playbook it is.
        passage = Passage(number, number, path.decode(errors="replace"), summary + playbook.body)
        matches.append(
            Match(path, passage, None, similarity).count(query, playbook.name.encode(errors="replace"))
        )
        collection.add(matches[-1])
    return [playbooks[match.passage.line] for _, match in ranked(query, matches, collection, meaning)]
