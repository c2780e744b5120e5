"""What a command does at its agent's local paths, which are outside its transaction.

It works on a private copy. Otherwise its code could leave there what is withheld, for a later step to fetch.
"""

import shutil
import time
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import trio

from backends.postgres.api.workflows import WorkflowCalls
from vfs.core.local.disk_copy import DiskCopy
from vfs.workflows.attempts import Attempt
from vfs.workspace import Workspace

_KEPT_SECONDS = 30 * 86_400


class LocalFiles:
    """One attempt's copy of the local paths. A withheld step's is kept for the steps that need it."""

    def __init__(self, workspace: Workspace, attempt: Attempt) -> None:
        workspace.show_local_paths()
        assert workspace.namespace.local
        self._workspace, self._attempt, shared = workspace, attempt, workspace.namespace.local.disk
        self._runs = shared.folder.with_name(f"{shared.folder.name}.runs")
        run = attempt.order.run
        self._kept = self._runs / f"{run}-{attempt.step.name}"
        layers = [self._runs / f"{run}-{step.name}" for step in attempt.workflow.before(attempt.step)]
        self._copy = DiskCopy(self._runs / f"{run}-.{uuid4()}", shared, layers[::-1])
        workspace.namespace.local.disk = self._copy

    def inherited(self) -> list[str]:
        """The withheld steps whose local files it has used."""
        return [layer.name.partition("-")[2] for layer in self._copy.layers_used]

    async def has_changed(self) -> bool:
        return bool(await trio.to_thread.run_sync(self._copy.changes))

    async def keep(self, *, is_withheld: bool) -> None:
        await _remove(self._kept)
        changes = await trio.to_thread.run_sync(self._copy.changes)
        if not is_withheld:
            await trio.to_thread.run_sync(self._copy.publish, changes)
        elif changes:
            self._attempt.say(
                "what it wrote at local paths is withheld. Only the steps that need it get that."
            )
            self._kept.mkdir()
            for name in changes:
                (self._copy.folder / name).rename(self._kept / name)

    async def remove_leftovers(self) -> None:
        """Of runs that cannot go on. One that its agent does not see is judged by its age."""
        for folder in self._runs.glob("*"):
            run = await WorkflowCalls(self._workspace.calls).run(int(folder.name.partition("-")[0]))
            with suppress(FileNotFoundError):
                is_old = time.time() - folder.stat().st_mtime > _KEPT_SECONDS
                if run.state not in ("running", "failed") if run else is_old:
                    await _remove(folder)

    async def aclose(self) -> None:
        await _remove(self._copy.folder)


async def _remove(folder: Path) -> None:
    await trio.to_thread.run_sync(lambda: shutil.rmtree(folder, ignore_errors=True))
