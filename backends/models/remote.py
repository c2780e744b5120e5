"""What the two APIs share: batching, the shape of reranking, and the checks on every reply."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Protocol, TypeVar

import msgspec

from backends.models.endpoint import Deadline, Endpoint
from backends.models.model import clipped, probability

# OpenAI's limits, which are in tokens. Counting bytes needs no tokenizer, and no token is under a byte.
_TEXT_BYTES = 8191
_BATCH_BYTES = 300_000
# Cohere's advice for one request.
_RERANKED = 1000


class _Indexed(Protocol):
    index: int


IndexedT = TypeVar("IndexedT", bound=_Indexed)


class _Result(msgspec.Struct):
    index: int
    relevance_score: float


class _Ranking(msgspec.Struct):
    results: list[_Result]


class Remote(ABC):
    batch_size: int
    english_only = False

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint

    @abstractmethod
    def _embed(self, texts: list[str], deadline: Deadline, *, is_query: bool) -> list[list[float]]: ...

    @abstractmethod
    def _chat(self, messages: list[dict[str, str]], deadline: Deadline) -> str: ...

    def passages(self, texts: Sequence[str]) -> list[list[float]]:
        return self._vectors(texts, is_query=False)

    def query(self, text: str) -> list[float]:
        return self._vectors([text], is_query=True)[0]

    def scores(self, query: str, texts: Sequence[str]) -> list[float]:
        deadline = self._endpoint.deadline()
        scores: list[float] = []
        for batch in _batches(texts, _RERANKED):
            request = {"query": _sendable(query), "documents": batch, "top_n": len(batch)}
            results = self._endpoint.post("/rerank", request, _Ranking, deadline).results
            scores += [result.relevance_score for result in self._in_order(results, len(batch))]
        # Some servers, such as llama.cpp, give logits.
        return scores if all(0 <= score <= 1 for score in scores) else list(map(probability, scores))

    def answer(self, instructions: str, prompt: str) -> str:
        messages = [
            {"role": role, "content": text.encode(errors="replace").decode()}
            for role, text in (("system", instructions), ("user", prompt))
            if text
        ]
        if not (reply := self._chat(messages, self._endpoint.deadline(is_long=True)).strip()):
            raise self._endpoint.unexpected("no text")
        return reply

    def _vectors(self, texts: Sequence[str], *, is_query: bool) -> list[list[float]]:
        deadline = self._endpoint.deadline(is_long=not is_query)
        vectors: list[list[float]] = []
        for batch in _batches(texts, self.batch_size):
            embedded = self._embed(batch, deadline, is_query=is_query)
            if len(embedded) != len(batch):
                raise self._endpoint.unexpected(f"{len(embedded)} results for {len(batch)} texts")
            vectors += map(self._unit, embedded)
        if len(set(map(len, vectors))) > 1:
            raise self._endpoint.unexpected("vectors of different sizes")
        return vectors

    def _unit(self, vector: list[float]) -> list[float]:
        length = math.hypot(*vector)
        if not 0 < length < math.inf:
            raise self._endpoint.unexpected("a vector that is empty, zero or not finite")
        return [value / length for value in vector]

    def _in_order(self, results: list[IndexedT], count: int) -> list[IndexedT]:
        if len(results) != count:
            raise self._endpoint.unexpected(f"{len(results)} results for {count} texts")
        results = sorted(results, key=lambda result: result.index)
        if [result.index for result in results] != list(range(count)):
            raise self._endpoint.unexpected("results that are not numbered like the texts")
        return results


def _sendable(text: str) -> str:
    text = clipped(text, _TEXT_BYTES)
    # An empty text would have its whole batch refused.
    return text if text.strip() else "."


def _batches(texts: Sequence[str], most: int) -> Iterator[list[str]]:
    batch: list[str] = []
    total = 0
    for text in map(_sendable, texts):
        size = len(text.encode())
        if len(batch) == most or total + size > _BATCH_BYTES:
            yield batch
            batch, total = [], 0
        batch.append(text)
        total += size
    if batch:
        yield batch
