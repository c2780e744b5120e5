"""OpenAI's API, which most other servers speak too."""

import msgspec

from backends.models.endpoint import Deadline, Endpoint
from backends.models.model import Model
from backends.models.remote import Remote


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
