"""One search.

Postgres offers the best passages that the agent may see, and names the files that it has not indexed yet.
This reads those, and ranks all alike.
"""

import errno
import re
from collections import Counter
from collections.abc import Callable
from contextlib import aclosing, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import trio

from backends import CairnError
from backends.models.model import Model
from backends.postgres.api.calls import StoredFile
from backends.postgres.api.memory import Linker
from backends.postgres.api.search import Candidate, Scope, SearchCalls, Setup, Written
from backends.postgres.arguments import Selection, Tree
from backends.postgres.driver.errors import ChangedError
from vfs.core.fs.tree_reader import TreeReader
from vfs.formats.paths import display_path, is_within
from vfs.search.answers import within_budget
from vfs.search.chunking.formats import LARGEST, passages_of
from vfs.search.chunking.passage import Passage
from vfs.search.entries import embedded_text, passage_digest, passages_or_name
from vfs.search.grep import require_place
from vfs.search.items import Reach, current_item, is_row, item_label, item_passages, reach_of, source_of
from vfs.search.link_boost import gains
from vfs.search.models import Models, chosen_in, in_thread, why_no_vectors
from vfs.search.query import Query, parse_query
from vfs.search.ranking import FOREIGN_MEANING, MEANING, Collection, Match, ranked, with_bonuses, with_gains
from vfs.search.results import Found, Hit
from vfs.search.words import term_hash, terms_in, words_in
from vfs.workspace import Workspace

_WIDTH, _STEP = 240, 80
MAX_HITS = 500

# By words, and as many by meaning.
_LEAST_CANDIDATES = 40
_RERANKED = 30
# About the fewest tokens that a passage and its citation take.
_SHORT_PASSAGE = 40
_MODEL_TIMEOUT, _MODEL_SECONDS = 5.0, 20.0
# For what the index does not have yet.
_READING_SECONDS = 10.0

_BEHIND = "Some recent files were not searched, because the index is far behind. See mountctl index --wait."
_RESIZED = "Searched by words only: the model's vectors have changed in size. Run mountctl index rebuild."

_BATCH_BYTES = 256 << 10


def excerpt(query: Query, collection: Collection, passage: Passage) -> tuple[int, str]:
    """The stretch with most of the query, and its line. Failing that, the one that says most."""
    lines = passage.text.split("\n")

    def worth(stretch: tuple[int, int]) -> tuple[float, int]:
        text = lines[stretch[0]][stretch[1] : stretch[1] + _WIDTH]
        terms = query.terms.keys() & terms_in(words_in(text))
        substance = 0 if text.startswith("#") else min(sum(map(str.isalnum, text)), 1 if terms else _STEP)
        return sum(query.terms[term] * collection.rarity(term) for term in sorted(terms)), substance

    number, start = max(((n, start) for n, line in enumerate(lines) for start in _starts(line)), key=worth)
    line = lines[number]
    text = "…" * (start > 0) + line[start : start + _WIDTH].strip() + "…" * (start + _WIDTH < len(line))
    return passage.lines[number] if passage.lines else min(passage.line + number, passage.last_line), text


def _starts(line: str) -> list[int]:
    """Each at the start of a word, if there is one near."""
    starts = [0]
    while starts[-1] + _WIDTH < len(line):
        gap = re.search(r"\s", line[starts[-1] + _STEP : starts[-1] + _STEP + 20])
        starts.append(starts[-1] + _STEP + (gap.end() if gap else 0))
    return starts


class Filters(NamedTuple):
    """What a search is limited to."""

    path: bytes = b""
    # Which commits may have last written a file: `after`, `until` and `agent` count.
    commits: Selection = Selection()


async def search_in(
    workspace: Workspace,
    downloads: Path,
    text: str,
    path: bytes,
    *,
    limit: int = 10,
    budget: int | None = None,
    tree: Tree | None = None,
    exact: bool = False,
    **written: Any,
) -> Found:
    """A search, for every front end: up to `limit` hits, or as many as fit in a `budget` of tokens.

    `written` has the `agent`, `since` and `until` of a file's last write. With `exact`, every passage is
    scored, however many there are.
    """
    filters = Filters(path, await workspace.history.selection(**written))
    if budget is not None:
        limit = min(budget // _SHORT_PASSAGE + 1, MAX_HITS)
    elif not 1 <= limit <= MAX_HITS:
        raise CairnError(errno.EINVAL, f"A search gives 1 to {MAX_HITS} hits. Ask for such a number.")
    reader, query = workspace.reader(tree), parse_query(text)
    models = Models(downloads, _MODEL_TIMEOUT, reader.keyring)
    await require_place(reader, path)
    try:
        found = await Searcher(reader, models, query, filters, limit, exact).run()
    except ChangedError:
        found = await Searcher(reader, models, query, filters, limit, exact).run()
    if budget is not None:
        found = found._replace(hits=within_budget(found.hits, budget))
    for hit in found.hits:
        reader.note_read(hit.path)
    return found


class Searcher:
    """One try at a search, within one caller's tree and view."""

    def __init__(
        self, reader: TreeReader, models: Models, query: Query, filters: Filters, limit: int, exact: bool
    ) -> None:
        self._reader, self._models = reader, models
        self._query, self._filters, self._limit, self._exact = query, filters, limit, exact
        self._notes: list[str] = []
        self._meaning = MEANING

    async def run(self) -> Found:
        query, setup = self._query, await SearchCalls(self._reader.calls).setup()
        collection, matches = await self._matches(setup, await self._embed(setup))
        scored = await trio.to_thread.run_sync(ranked, query, matches, collection, self._meaning)
        if scored and (reranker := chosen_in(setup).reranker):
            scored = await self._rerank(reranker, scored)
        scored = await self._with_links(scored, collection)
        hits = [
            Hit(match.path, match.passage, score, match.written, *excerpt(query, collection, match.passage))
            for score, match in scored[: self._limit]
        ]
        # Work that waits in hidden files is not for this agent to hear of.
        lacks_vectors = any(match.similarity is None and match.passage.text for match in matches)
        is_embedding = lacks_vectors and setup.awaits_embedding and not setup.problem
        return Found(hits, self._notes, is_embedding, any(match.uses for match in matches))

    async def _matches(
        self, setup: Setup, near: tuple[int, list[float]] | None
    ) -> tuple[Collection, list[Match]]:
        query, reach = self._query, await reach_of(self._reader, self._filters.path)
        terms = {term_hash(term, setup.seed): term for term in query.terms}
        offered = await SearchCalls(self._reader.calls).candidates(
            Scope(*self._filters, reach.parts, reach.rows, reach.veiled),
            {word: query.terms[term] for word, term in terms.items()},
            near,
            max(_LEAST_CANDIDATES, 2 * self._limit),
            exact=self._exact,
        )
        counts = Counter(dict(zip(terms.values(), offered.counts, strict=True)))
        collection = Collection(offered.passages, offered.words, counts)
        matches, (files, are_more) = Matches(self._reader, query, collection), offered.unindexed
        staged = dict.fromkeys(reach.staged if self._filters.commits == Selection() else ())
        await matches.read_items(offered.found, dict(offered.unindexed_items) | staged, reach)
        with trio.move_on_after(_READING_SECONDS) as reading:
            await matches.read_files(files)
        self._notes += matches.notes + [_BEHIND] * (are_more or reading.cancelled_caught)
        self._notes += [
            f"{display_path(path)} was searched only in part: the index could not read it all. See "
            "mountctl index."
            for path in setup.unread_sources
            if path not in reach.failed and path in reach.sources
        ]
        await trio.to_thread.run_sync(matches.add_indexed, offered.found, [*terms.values()])
        return collection, matches.all()

    async def _with_links(
        self, scored: list[tuple[float, Match]], collection: Collection
    ) -> list[tuple[float, Match]]:
        gained = await gains(self._reader, self._query, [match for _, match in scored])
        found, (path, commits) = {match.path for _, match in scored}, self._filters
        missing = [
            gain.linker
            for own, gain in sorted(gained.items(), key=lambda item: -item[1].score)
            if gain.linker and own not in found and is_within(own, path) and commits == Selection()
        ]
        linked = await Matches(self._reader, self._query, collection).first_passages(missing[: self._limit])
        return with_gains(
            [*scored, *((0.0, match) for match in linked)], {p: g.score for p, g in gained.items()}
        )

    async def _embed(self, setup: Setup) -> tuple[int, list[float]] | None:
        reason = why_no_vectors(setup) or setup.problem
        if setup.vectors:
            model = msgspec.convert(setup.vectors[1], Model)

            def embed() -> list[float]:
                embedder = self._models.embedder(model)
                if embedder.english_only and not self._query.seems_english:
                    self._meaning = FOREIGN_MEANING
                return embedder.query(self._query.text)

            try:
                vector = await in_thread(embed, _MODEL_SECONDS)
            except CairnError as error:
                reason = error.message
            else:
                if len(vector) != setup.vectors[2]:
                    self._notes.append(_RESIZED)
                    return None
                if reason:
                    self._notes.append(f"Recent passages are found by their words only: {reason}")
                return setup.vectors[0], vector
        if reason:
            self._notes.append(f"Searched by words only: {reason}")
        return None

    async def _rerank(self, model: Model, scored: list[tuple[float, Match]]) -> list[tuple[float, Match]]:
        texts = [embedded_text(match.passage.heading, match.passage.text) for _, match in scored[:_RERANKED]]
        try:
            scores = await in_thread(
                lambda: self._models.reranker(model).scores(self._query.text, texts), _MODEL_SECONDS
            )
        except CairnError as error:
            self._notes.append(f"The hits were not reranked: {error.message}")
            return scored
        # Those that it did not read keep their order, after the others.
        best = [(score, match) for score, (_, match) in zip(scores, scored, strict=False)]
        return with_bonuses(self._query, best) + [(0.0, match) for _, match in scored[_RERANKED:]]


class _Unread(NamedTuple):
    path: bytes
    label: bytes
    read: Callable[[], list[Passage]]
    written: Written | None


class Matches:
    """What one search has found, before ranking: in the index, in files that it lacks, and in sources."""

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
