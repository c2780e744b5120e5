"""Giving each passage its vector. This follows the words, and nothing waits for it."""

import logging
import math
from contextlib import suppress
from pathlib import Path
from uuid import UUID

import trio

from backends import CairnError
from backends.models import Embedder, Model, RefusedInputError
from backends.postgres.api.index import IndexCalls
from backends.postgres.api.search import SearchCalls
from vfs.search.entries import embedded_text
from vfs.search.models import Models, chosen_in, stored
from vfs.search.state import give_way
from vfs.workspace import Workspace

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.2
# Short, so that a dead service is soon reported. The tries that follow are further and further apart.
_MODEL_TIMEOUT = 5.0
_FIRST_PAUSE, _MAX_PAUSE = 2.0, 60.0


async def keep_embedded(workspace: Workspace, downloads: Path) -> None:
    models, pause, retry_at = (
        Models(downloads, _MODEL_TIMEOUT, workspace.secrets.keyring),
        _FIRST_PAUSE,
        -math.inf,
    )
    while True:
        setup = await SearchCalls(workspace.calls).setup()
        model = chosen_in(setup).model
        if not (model and setup.awaits_embedding) or (setup.problem and trio.current_time() < retry_at):
            await trio.sleep(_LOOK_SECONDS)
            continue
        try:
            began = trio.current_time()
            await _embed_some(workspace, models, model)
            await give_way(workspace, began)
            pause = _FIRST_PAUSE
        except CairnError as error:
            if error.message != setup.problem:
                log.info("workspace %s: passages are not being embedded: %s", workspace.name, error.message)
            await IndexCalls(workspace.calls).embedding_failed(stored(model), error.message)
            retry_at, pause = trio.current_time() + pause, min(pause * 2, _MAX_PAUSE)


async def _embed_some(workspace: Workspace, models: Models, model: Model) -> None:
    calls = IndexCalls(workspace.calls)
    embedder = await trio.to_thread.run_sync(models.embedder, model, abandon_on_cancel=True)
    due = await calls.unembedded(stored(model), embedder.batch_size)
    if due is None:
        await calls.finish_vectors(stored(model))
        await trio.sleep(_LOOK_SECONDS)
        return
    texts = {digest: embedded_text(heading, text) for digest, heading, text in due.passages}
    vectors = await trio.to_thread.run_sync(_vectors, embedder, texts, abandon_on_cancel=True)
    dimensions = next(map(len, vectors.values()), None)
    if dimensions is None and due.is_first:
        dimensions = len(await trio.to_thread.run_sync(embedder.query, "ready", abandon_on_cancel=True))
    await calls.store_vectors(stored(model), dimensions, vectors, due.last)


def _vectors(embedder: Embedder, texts: dict[UUID, str]) -> dict[UUID, list[float]]:
    """A passage that a service refuses gets none, and is found by its words."""
    try:
        return dict(zip(texts, embedder.passages([*texts.values()]), strict=True)) if texts else {}
    except RefusedInputError:
        # This raises if the service refuses everything, which is no fault of a passage.
        embedder.passages(["ready"])
    items = [*texts.items()]
    if half := len(items) // 2:
        return _vectors(embedder, dict(items[:half])) | _vectors(embedder, dict(items[half:]))
    # The service may have been refusing everything a moment ago.
    with suppress(RefusedInputError):
        return {items[0][0]: embedder.passages([items[0][1]])[0]}
    return {}
