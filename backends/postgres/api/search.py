"""The functions for search, grep and their index, and what they take and answer."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any
from uuid import UUID

import trio
from msgspec import Struct

from backends.postgres.api.calls import StoredFile
from backends.postgres.api.leased import NOTHING, SubjectCalls, as_json
from backends.postgres.api.rules import StoredLink
from backends.postgres.arguments import Glob, Selection
from backends.postgres.replies import Reply

Json = dict[str, Any]

_LONG_SECONDS = 6 * 3600


def array_text(numbers: Sequence[float]) -> str:
    return f"{{{as_json(numbers)[1:-1]}}}"


class Written(Reply, frozen=True):
    commit: int
    agent: str
    time: datetime


class Scope(Struct, omit_defaults=True, frozen=True):
    path: bytes
    commits: Selection
    # The tables and buckets in which the view alone decides, and the rows that row security shows.
    parts: Sequence[bytes] = ()
    rows: dict[bytes, bool] | None = None
    # The tables in which the view may hide columns, and whose words must therefore not be counted.
    veiled: Sequence[bytes] = ()


class Candidate(Reply, frozen=True):
    path: bytes
    line: int
    last_line: int
    lines: tuple[int, ...]
    digest: UUID
    # None in a source.
    heading: str | None
    text: str | None
    similarity: float | None
    written: Written | None
    # How many words it has, and how often each of the query's. None if it was indexed under another name.
    counted: tuple[int, list[int]] | None


class Candidates(Reply, frozen=True):
    found: list[Candidate]
    passages: int
    words: int
    # How many passages have each of the query's words.
    counts: list[int]
    # Each with the name to read it under; and whether there are more.
    unindexed: tuple[list[tuple[StoredFile, bytes, Written | None]], bool]
    unindexed_items: list[tuple[bytes, Written | None]]


class Setup(Reply, frozen=True):
    # The core does not look into these, nor into a model.
    settings: Json
    # For the owner only.
    ignored: list[str]
    seed: int
    has_pgvector: bool
    # The id, the model and the dimensions of those that searches use.
    vectors: tuple[int, Json, int] | None
    awaits_embedding: bool
    problem: str | None
    # Whether commits are coming in a stream.
    is_busy: bool
    unread_sources: list[bytes]


class Progress(Reply, frozen=True):
    """What is left to do. Where the owner gets a count, others get 1 or None."""

    has_worker: bool
    commits: int
    files: int
    sources: int
    last_passage: int | None
    unembedded: int
    is_finishing: bool
    seconds: float
    passages: int | None
    # Each with its reason, and whether it is tried again.
    problems: list[tuple[bytes, str, bool]]


class SearchCalls(SubjectCalls):
    async def setup(self) -> Setup:
        return await self._call(Setup, "api_search_setup")

    async def candidates(
        self,
        scope: Scope,
        words: dict[int, float],
        near: tuple[int, list[float]] | None,
        limit: int,
        *,
        exact: bool,
    ) -> Candidates:
        terms = array_text([*words]), array_text([*words.values()])
        vector = (near[0], as_json(near[1])) if near else (None, None)
        return await self._slow_call(Candidates, "api_search", as_json(scope), *terms, *vector, limit, exact)

    async def may_match(self, path: bytes, needed: list[list[int]]) -> list[StoredFile]:
        return await self._slow_call(list[StoredFile], "api_grep", path, as_json(needed))

    async def ask(self) -> int:
        return await self._call(int, "api_ask_index")

    async def progress(self, until: int | None = None, last_passage: int | None = None) -> Progress:
        return await self._call(Progress, "api_index_state", until, last_passage)

    async def change(self, settings: Json, ignored: list[Glob] | None = None) -> None:
        globs = None if ignored is None else as_json(ignored)
        await self._slow_call(NOTHING, "api_set_search", as_json(settings), globs)

    async def rebuild(self) -> None:
        await self._slow_call(NOTHING, "api_rebuild_index")


class IndexedPassage(Reply, frozen=True):
    line: int
    last_line: int
    # This and `words` are `array_text`, which Postgres reads far sooner than a JSON array.
    lines: str
    digest: UUID
    words: str
    heading: str
    text: str


class IndexedFile(Struct, omit_defaults=True, frozen=True):
    inode: int
    version: int
    label: bytes | None
    is_text: bool
    signature: bytes | None
    passages: list[IndexedPassage]
    problem: str | None
    links: Sequence[StoredLink] = ()
    # The workspace's encoding, or "" for none, if that decided how it was read.
    encoding: str | None = None


class IndexedItem(Struct, omit_defaults=True, frozen=True):
    """A source's row or object."""

    source: int
    part: bytes
    path: bytes
    digest: UUID
    passages: list[IndexedPassage]
    problem: str | None


class Unembedded(Reply, frozen=True):
    # The last passage that was looked at.
    last: int
    # Each as its digest, heading and text. There may be none.
    passages: list[tuple[UUID, str, str]]
    is_first: bool


class SourcesDue(Reply, frozen=True):
    time: datetime
    head: int
    sources: list[int]


class IndexCalls(SubjectCalls):
    """The calls with which the owner's worker keeps the index."""

    is_always_live = True

    async def _long_call(self, function: str, *arguments: str | bytes | None) -> None:
        await self._call(NOTHING, function, *arguments, deadline=trio.current_time() + _LONG_SECONDS)

    async def follow(self) -> bool:
        return await self._call(bool, "api_index_follow")

    async def due(self, limit: int) -> list[tuple[StoredFile, bytes | None]] | None:
        return await self._call(list[tuple[StoredFile, bytes | None]] | None, "api_index_due", limit)

    async def store(self, files: Sequence[IndexedFile | IndexedItem]) -> None:
        await self._long_call("api_index_store", as_json(files))

    async def postpone(self, inode: int, problem: str) -> None:
        await self._call(NOTHING, "api_index_postpone", inode, problem)

    async def tidy(self) -> None:
        await self._long_call("api_index_tidy")

    async def sweep(self, purged: bytes | None) -> None:
        await self._long_call("api_sweep_index", purged)

    async def sources_due(self) -> SourcesDue:
        return await self._call(SourcesDue, "api_index_sources")

    async def items(self, source: int) -> dict[bytes, UUID]:
        return dict(await self._call(list[tuple[bytes, UUID]], "api_index_items", source))

    async def source_read(self, source: int, gone: list[bytes], due: SourcesDue, problem: str | None) -> None:
        await self._call(
            NOTHING, "api_index_source_read", source, as_json(gone), due.time.isoformat(), due.head, problem
        )

    async def unembedded(self, model: Json, limit: int) -> Unembedded | None:
        return await self._call(Unembedded | None, "api_embedding_due", as_json(model), limit)

    async def store_vectors(
        self, model: Json, dimensions: int | None, vectors: dict[UUID, list[float]], last: int
    ) -> None:
        """A model's first call needs the dimensions."""
        texts = [(digest, as_json(vector)) for digest, vector in vectors.items()]
        await self._call(NOTHING, "api_store_vectors", as_json(model), dimensions, as_json(texts), last)

    async def finish_vectors(self, model: Json) -> None:
        await self._long_call("api_finish_vectors", as_json(model))

    async def embedding_failed(self, model: Json, problem: str) -> None:
        await self._call(NOTHING, "api_embedding_failed", as_json(model), problem)
