"""Models behind an endpoint that speaks OpenAI's API or Cohere's."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TypeVar

import msgspec

from backends.models.endpoint import Deadline, Endpoint
from backends.models.model import Model, clipped, probability

# OpenAI's limits, which are in tokens. Counting bytes needs no tokenizer, and no token is under a byte.
_TEXT_BYTES = 8191
_BATCH_BYTES = 300_000
# Cohere's advice for one request.
_RERANKED = 1000

IndexedT = TypeVar("IndexedT", "_Result", "_Embedding")


class _Result(msgspec.Struct):
    index: int
    relevance_score: float


class _Ranking(msgspec.Struct):
    results: list[_Result]


class Remote(ABC):
    """What the two APIs share: batching, the shape of reranking, and the checks on every reply."""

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


class _Embedding(msgspec.Struct):
    embedding: list[float]
    # Servers that are built on protocol buffers leave a zero out.
    index: int = 0


class _Embeddings(msgspec.Struct):
    data: list[_Embedding]


class _Message(msgspec.Struct):
    content: str | None = None
    refusal: str | None = None


class _Choice(msgspec.Struct):
    message: _Message


class _Completion(msgspec.Struct):
    choices: list[_Choice]


class OpenAI(Remote):
    """OpenAI's API, which most other servers speak too."""

    # OpenAI takes 2,048, but a server on a CPU must finish a batch in time, and some take only 32.
    batch_size = 32

    def __init__(self, model: Model, timeout: float) -> None:
        url = "https://api.openai.com/v1" if model.url is None else model.url
        super().__init__(Endpoint(model, url, timeout))

    def _embed(self, texts: list[str], deadline: Deadline, *, is_query: bool) -> list[list[float]]:
        request = {"input": texts, "encoding_format": "float"}
        reply = self._endpoint.post("/embeddings", request, _Embeddings, deadline)
        return [each.embedding for each in self._in_order(reply.data, len(texts))]

    def _chat(self, messages: list[dict[str, str]], deadline: Deadline) -> str:
        reply = self._endpoint.post("/chat/completions", {"messages": messages}, _Completion, deadline)
        return next((each.message.content or each.message.refusal or "" for each in reply.choices), "")


class _ByType(msgspec.Struct):
    floats: list[list[float]] = msgspec.field(name="float")


class _CohereEmbeddings(msgspec.Struct):
    embeddings: _ByType


class _Content(msgspec.Struct):
    # A model's thinking comes in parts that have no text.
    text: str = ""


class _CohereMessage(msgspec.Struct):
    content: list[_Content] | None = None


class _CohereChat(msgspec.Struct):
    message: _CohereMessage


class Cohere(Remote):
    """Version 2 of Cohere's API."""

    # The most that one request may hold.
    batch_size = 96

    def __init__(self, model: Model, timeout: float) -> None:
        url = "https://api.cohere.com" if model.url is None else model.url
        super().__init__(Endpoint(model, url.strip().rstrip("/").removesuffix("/v2") + "/v2", timeout))

    def _embed(self, texts: list[str], deadline: Deadline, *, is_query: bool) -> list[list[float]]:
        request = {
            "texts": texts,
            "input_type": "search_query" if is_query else "search_document",
            "embedding_types": ["float"],
            "truncate": "END",
        }
        return self._endpoint.post("/embed", request, _CohereEmbeddings, deadline).embeddings.floats

    def _chat(self, messages: list[dict[str, str]], deadline: Deadline) -> str:
        reply = self._endpoint.post("/chat", {"messages": messages}, _CohereChat, deadline)
        return "".join(part.text for part in reply.message.content or ())
