"""Version 2 of Cohere's API."""

import msgspec

from backends.models.endpoint import Deadline, Endpoint
from backends.models.model import Model
from backends.models.remote import Remote


class _ByType(msgspec.Struct):
    floats: list[list[float]] = msgspec.field(name="float")


class _Embeddings(msgspec.Struct):
    embeddings: _ByType


class _Content(msgspec.Struct):
    # A model's thinking comes in parts that have no text.
    text: str = ""


class _Message(msgspec.Struct):
    content: list[_Content] | None = None


class _Chat(msgspec.Struct):
    message: _Message


class Cohere(Remote):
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
        return self._endpoint.post("/embed", request, _Embeddings, deadline).embeddings.floats

    def _chat(self, messages: list[dict[str, str]], deadline: Deadline) -> str:
        reply = self._endpoint.post("/chat", {"messages": messages}, _Chat, deadline)
        return "".join(part.text for part in reply.message.content or ())
