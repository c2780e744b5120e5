"""The step that runs a command, in a sandbox that holds a mount of its transaction."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from functools import partial
from pathlib import Path

import trio

from backends import CairnError, OutageError
from backends.postgres.api.jobs import Result
from backends.postgres.api.workflows import WorkflowCalls
from backends.system.sandbox import Finished, Limits, run_sandboxed
from vfs.workflows.attempts import Attempt
from vfs.workflows.disclosure import commit_or_withhold
from vfs.workflows.local_files import LocalFiles
from vfs.workflows.masking import Mask
from vfs.workspace import Workspace

MAX_LOG_LENGTH = 1 << 20
_REPORT_SECONDS = 0.5
# In the working folder, one run's cache would be a hidden file that the next run reads.
_CACHES = {"PYTEST_ADDOPTS": "-o cache_dir=/tmp/.pytest_cache"}

# Keeps a workspace mounted for as long as some work on its folder lasts.
Mounting = Callable[[Workspace, Callable[[Path], Awaitable[None]]], Awaitable[None]]


async def run_command(workspace: Workspace, attempt: Attempt, while_mounted: Mounting) -> Result:
    async with aclosing(LocalFiles(workspace, attempt)) as local:
        await local.remove_leftovers()
        return await _run(workspace, attempt, while_mounted, local)


async def _run(workspace: Workspace, attempt: Attempt, while_mounted: Mounting, local: LocalFiles) -> Result:
    step, ends = attempt.step, list[Finished | CairnError]()
    limits = Limits(step.seconds, step.memory, MAX_LOG_LENGTH)
    sandboxed = partial(run_sandboxed, step.subject, _CACHES | attempt.with_secrets, limits)

    async def run(folder: Path) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(report, nursery.cancel_scope)
            try:
                ends.append(await sandboxed(folder=folder, on_output=attempt.record))
            except CairnError as error:
                ends.append(error)
            nursery.cancel_scope.cancel()

    async def report(command: trio.CancelScope) -> None:
        """A cancelled run's lease has ended, which is how its command comes to be stopped."""
        while True:
            await trio.sleep(_REPORT_SECONDS)
            try:
                await WorkflowCalls(workspace.calls).report_step(attempt.log(so_far=True))
            except OutageError:
                continue
            except CairnError as error:
                ends.append(error)
                command.cancel()

    mask, read = Mask(workspace, attempt, local), workspace.read_set
    read.guard, read.is_masked = mask.require_nothing_withheld, mask.hides
    await while_mounted(workspace, run)
    read.guard = read.is_masked = None
    if isinstance(end := ends[0], CairnError):
        raise end
    for refusal in workspace.recent_refusals:
        attempt.say(refusal.message)
    if attempt.workflow.has_secrets and workspace.rejected_files():
        attempt.say(f"that may hold a secret, so it is only on the worker's host: {workspace.refused_folder}")
    if isinstance(found := await mask.judge(end), Result):
        return found
    await local.keep(is_withheld=bool(found.reason))
    if end.failure:
        said = attempt.mask(end.stderr).strip().rpartition("\n")[2][:300]
        output = attempt.mask(end.stdout).rstrip("\r\n")[:1000]
        return attempt.failed(f"the command {end.failure}{f': {said}' if said else '.'}", output)
    return await commit_or_withhold(
        workspace, attempt, found, attempt.output(attempt.text_of(end.stdout, workspace.encoding))
    )
