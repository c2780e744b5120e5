"""The functions with which the owner's worker keeps the search index."""

from collections.abc import Sequence
from datetime import datetime
from uuid import UUID

import trio
from msgspec import Struct

from backends.postgres.api.calls import StoredFile
from backends.postgres.api.leased import NOTHING, SubjectCalls, as_json
from backends.postgres.api.rules import StoredLink
from backends.postgres.api.search import Json
from backends.postgres.replies import Reply

_LONG_SECONDS = 6 * 3600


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
