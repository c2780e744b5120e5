"""Which models a workspace has chosen, and calling them without holding up anything else."""

import errno
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar, cast

import msgspec
import trio
from msgspec.structs import replace

from backends import CairnError, OutageError
from backends.models import answer, open_embedder, open_reranker
from backends.models.model import DEFAULT_EMBEDDER, Embedder, Model, Reranker
from backends.postgres.api.search import SearchCalls, Setup
from backends.system.keyring import Keyring
from vfs.workspace import Workspace

T = TypeVar("T")
Role = Literal["model", "reranker", "chat"]

_CHECK_SECONDS = 10


class Chosen(msgspec.Struct, frozen=True):
    """A workspace's models for embedding, reranking and answering."""

    model: Model | None = DEFAULT_EMBEDDER
    reranker: Model | None = None
    chat: Model | None = None


def chosen_in(setup: Setup) -> Chosen:
    return msgspec.convert(setup.settings, Chosen)


def stored(model: Model) -> dict[str, Any]:
    found: dict[str, Any] = msgspec.to_builtins(model)
    return found


def why_no_vectors(setup: Setup) -> str | None:
    if not setup.has_pgvector:
        return (
            "the database has no pgvector 0.8 or later. Have an administrator run: CREATE EXTENSION vector."
        )
    if chosen_in(setup).model is None:
        return "no model is set. The owner can set one with mountctl index model."
    return None


async def in_thread(work: Callable[[], T], seconds: float) -> T:
    """Work that takes too long goes on, so a download that is under way is there for the next call."""
    with trio.move_on_after(seconds):
        return await trio.to_thread.run_sync(work, abandon_on_cancel=True)
    raise OutageError(f"The model was not ready within {seconds:.0f} s. Try again in a moment.")


def with_plain_key(model: Model, keyring: Keyring) -> Model:
    return replace(model, key=model.key and keyring.decrypt(model.key, f"the key of the model {model.name}"))


@lru_cache(4)
def _opened(opener: Callable[..., Any], model: Model, downloads: Path, timeout: float) -> Any:
    return opener(model, downloads, timeout=timeout)


class Models(NamedTuple):
    """A process opens a model once, for all its workspaces. These methods block."""

    downloads: Path
    timeout: float
    keyring: Keyring

    def embedder(self, model: Model) -> Embedder:
        return cast(Embedder, self._open(open_embedder, model))

    def reranker(self, model: Model) -> Reranker:
        return cast(Reranker, self._open(open_reranker, model))

    def _open(self, opener: Callable[..., Any], model: Model) -> Any:
        return _opened(opener, with_plain_key(model, self.keyring), self.downloads, self.timeout)


async def choose(workspace: Workspace, role: Role, model: Model | None, downloads: Path) -> str | None:
    """Only a model that answers is taken. Returns what keeps searches from using vectors, if anything."""
    await require_owner(workspace)

    def try_it(model: Model) -> object:
        models = Models(downloads, _CHECK_SECONDS, workspace.secrets.keyring)
        if role == "model":
            return models.embedder(model).query("ready")
        if role == "reranker":
            return models.reranker(model).scores("ready", ["ready"])
        return answer(model, "Reply with one word.", "Ready?", timeout=_CHECK_SECONDS)

    if model:
        await trio.to_thread.run_sync(try_it, model, abandon_on_cancel=True)
        model = replace(model, key=model.key and await workspace.secrets.encrypt(model.key))
    await SearchCalls(workspace.calls).change({role: model and stored(model)})
    return why_no_vectors(await SearchCalls(workspace.calls).setup())


async def require_owner(workspace: Workspace) -> None:
    if not (await workspace.agents.named(workspace.agent)).owner:
        raise CairnError(
            errno.EACCES,
            f"Only the workspace's owner may set up search, and you are {workspace.agent}. Ask the owner.",
        )
