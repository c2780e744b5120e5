"""The functions for search and grep, and what they take and answer."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any
from uuid import UUID

from msgspec import Struct

from backends.postgres.api.calls import StoredFile
from backends.postgres.api.leased import NOTHING, SubjectCalls, as_json
from backends.postgres.arguments import Glob, Selection
from backends.postgres.replies import Reply

Json = dict[str, Any]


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
