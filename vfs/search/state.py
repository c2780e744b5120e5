"""The index's state: how far it has come, what it ignores, and when its work gives way to writers."""

import errno
from collections.abc import Callable
from typing import Any

import trio

from backends import CairnError
from backends.models.model import Model
from backends.postgres.api.search import Progress, SearchCalls, Setup
from vfs.core.access.globs import compile_glob
from vfs.formats.paths import path_text
from vfs.search.models import chosen_in, require_owner, why_no_vectors
from vfs.workspace import Workspace

_LOOK_SECONDS = 0.1
# Longer than a killed worker's lease lasts.
_WORKER_SECONDS = 30

_BUSY_LOOK_SECONDS = 0.25
# A task rests at most this many times as long as it has worked, so the index moves even in an endless stream.
_REST = 15

_MAX_GLOBS = 200


def _model_json(model: Model | None) -> dict[str, str | None] | None:
    return {"name": model.name, "api": model.api, "url": model.url} if model else None


def _is_done(progress: Progress, setup: Setup) -> bool:
    has_words = not (progress.commits or progress.files or progress.sources)
    return has_words and bool(setup.problem or not (progress.unembedded or progress.is_finishing))


async def index_state(workspace: Workspace) -> dict[str, Any]:
    calls = SearchCalls(workspace.calls)
    setup, progress = await calls.setup(), await calls.progress()
    chosen, is_owner = chosen_in(setup), progress.passages is not None
    counts = {"files": progress.files, "sources": progress.sources, "unembedded": progress.unembedded}
    is_waiting = any(is_retried for _, _, is_retried in progress.problems)
    return {
        "current": _is_done(progress, setup) and not setup.problem and not is_waiting,
        "lag": {
            "commits": progress.commits,
            **(counts if is_owner else dict.fromkeys(counts)),
            "seconds": round(progress.seconds, 1),
        },
        "passages": progress.passages,
        "model": _model_json(chosen.model),
        "model_in_use": setup.vectors and setup.vectors[1]["name"],
        "reranker": _model_json(chosen.reranker),
        "chat": _model_json(chosen.chat),
        "words_only": why_no_vectors(setup),
        "problem": setup.problem,
        "skipped": [
            {"path": path_text(path), "reason": reason, "retried": is_retried}
            for path, reason, is_retried in progress.problems
        ],
    }


async def wait_for_index(workspace: Workspace, report: Callable[[Progress], None]) -> None:
    """Until it has all that was committed by now, or the model has failed.

    Later commits do not prolong that.
    """
    calls = SearchCalls(workspace.calls)
    head, last_passage, worker_seen = await calls.ask(), None, trio.current_time()
    while not _is_done(progress := await calls.progress(head, last_passage), await calls.setup()):
        if not (progress.commits or progress.files or progress.sources):
            last_passage = progress.last_passage
        if progress.has_worker:
            worker_seen = trio.current_time()
        elif trio.current_time() > worker_seen + _WORKER_SECONDS:
            raise CairnError(
                errno.ETIMEDOUT,
                "No worker is indexing this workspace. Have its owner run mountctl up, and see mountctl "
                "status.",
            )
        report(progress)
        await trio.sleep(_LOOK_SECONDS if progress.files + progress.unembedded < 2000 else 1)


async def give_way(workspace: Workspace, began: float) -> None:
    """Leaves the machine to the writers while they are busy, after work that `began` at that time."""
    now = trio.current_time()
    until = now + _REST * (now - began)
    while (left := until - trio.current_time()) > 0:
        if not (await SearchCalls(workspace.calls).setup()).is_busy:
            return
        await trio.sleep(min(left, _BUSY_LOOK_SECONDS))


async def change_ignored(workspace: Workspace, globs: list[str], *, remove: bool) -> list[str]:
    """Returns the list as it then is."""
    await require_owner(workspace)
    before = (await SearchCalls(workspace.calls).setup()).ignored
    for glob in globs:
        if not glob.isprintable():
            raise CairnError(
                errno.EINVAL, "A glob on this list is printable text. Write ? for any other byte."
            )
        if glob.startswith("!"):
            raise CairnError(errno.EINVAL, "This list has no exceptions. Take a glob off it with --remove.")
        if remove and glob not in before:
            raise CairnError(errno.ENOENT, f"{glob} is not on the list. See mountctl index ignore.")
    after = [glob for glob in before if glob not in globs] if remove else [*dict.fromkeys(before + globs)]
    if len(after) > _MAX_GLOBS:
        raise CairnError(errno.E2BIG, f"The list has at most {_MAX_GLOBS} globs. Cover more paths with each.")
    if after != before:
        await SearchCalls(workspace.calls).change({}, [compile_glob(glob) for glob in after])
    return after
