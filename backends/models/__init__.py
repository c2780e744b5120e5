"""Embedders, rerankers and chat: on this machine, or behind an OpenAI-compatible or Cohere endpoint.

Every call blocks, is safe from any thread, and fails with a CairnError. Importing this loads no runtime.

`timeout` is the most seconds that one call waits: for an endpoint, retries included, or for a download
that makes no progress. Passages and answers wait longer for an endpoint that is only slow or rate-limited.
"""

import errno
from pathlib import Path
from typing import TYPE_CHECKING

from backends.errors import CairnError
from backends.extras import require_extra
from backends.models.model import Embedder, Model, Reranker

if TYPE_CHECKING:
    from backends.models.remote import Remote


def open_embedder(model: Model, downloads: Path, *, timeout: float) -> Embedder:
    if model.api != "local":
        return _remote(model, timeout)
    require_extra("embeddings", "A local model")
    from backends.models.folder import fetch
    from backends.models.local import LocalEmbedder

    return LocalEmbedder(fetch(model.name, "embedder", downloads, timeout))


def open_reranker(model: Model, downloads: Path, *, timeout: float) -> Reranker:
    if model.api != "local":
        return _remote(model, timeout)
    require_extra("embeddings", "A local model")
    from backends.models.folder import fetch
    from backends.models.local import LocalReranker

    return LocalReranker(fetch(model.name, "reranker", downloads, timeout))


def answer(model: Model, instructions: str, prompt: str, *, timeout: float) -> str:
    if model.api == "local":
        raise CairnError(
            errno.EINVAL,
            f"{model.name} cannot answer: chat needs an OpenAI-compatible or Cohere endpoint. Configure one.",
        )
    return _remote(model, timeout).answer(instructions, prompt)


def _remote(model: Model, timeout: float) -> "Remote":
    from backends.models.remote import Cohere, OpenAI

    return Cohere(model, timeout) if model.api == "cohere" else OpenAI(model, timeout)
