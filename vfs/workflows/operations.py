"""Finding and starting workflows, and finding their runs, for every front end."""

import errno
import re
from collections.abc import Mapping, Sequence
from uuid import NAMESPACE_URL, uuid5

import msgspec

from backends import CairnError
from backends.postgres.api.workflows import Listed, Run, WorkflowCalls
from vfs.formats.paths import display_path, name_bytes, normal_path
from vfs.formats.tables.names import did_you_mean
from vfs.workflows.model import is_function, name_of
from vfs.workflows.variables import fields_in, storable, variable_name
from vfs.workspace import Workspace

_INPUT = re.compile(r"([A-Za-z][\w-]*)=(.*)", re.DOTALL | re.ASCII)
INPUT_BYTES = 64 << 10
_RUNS_SEARCHED = 1000


def _is_called(path: bytes, given: str) -> bool:
    wanted = normal_path(given.encode(errors="replace"))
    return name_of(path) == name_of(wanted) and (
        "/" not in given or path.rpartition(b"/")[0] == wanted.rpartition(b"/")[0]
    )


async def find_workflow(workspace: Workspace, given: str, *, or_function: bool = False) -> Listed:
    """By its name, or by its path with or without the suffix."""
    listed = await WorkflowCalls(workspace.calls).listed()
    known = [one for one in listed if or_function or not is_function(one.path)]
    wanted = normal_path(given.encode(errors="replace"))
    found = [one for one in known if _is_called(one.path, given)]
    if len(found := [one for one in found if one.path == wanted] or found) == 1:
        return found[0]
    if found:
        raise CairnError(
            errno.EINVAL,
            f"{' and '.join(display_path(one.path) for one in found)} have that name. Give a path.",
        )
    hint = did_you_mean(given, (name_of(one.path) for one in known))
    raise CairnError(
        errno.ENOENT,
        f"There is no workflow {given[:80]!r} in effect in your view."
        + (hint or " See mountctl workflow list or .vfs/workflows."),
    )


async def runs_of(workspace: Workspace, name: str | None, state: str | None, limit: int) -> list[Run]:
    """Newest first. With no name, those of every workflow."""
    path = await _path_for_runs(workspace, name) if name else None
    return await WorkflowCalls(workspace.calls).runs(path, state, limit)


async def _path_for_runs(workspace: Workspace, given: str) -> bytes:
    """A workflow's runs outlast its file."""
    try:
        return (await find_workflow(workspace, given)).path
    except CairnError as error:
        if error.errno == errno.ENOENT:
            for run in await WorkflowCalls(workspace.calls).runs(None, None, _RUNS_SEARCHED):
                if _is_called(run.path, given):
                    return run.path
        raise


async def start(workspace: Workspace, name: str, words: Sequence[str]) -> int:
    """The words are inputs, as NAME=TEXT, and at most one file."""
    inputs = {found[1]: found[2] for word in words if (found := _INPUT.fullmatch(word))}
    files = [normal_path(name_bytes(word)) for word in words if not _INPUT.fullmatch(word)]
    if len(files) > 1:
        raise CairnError(errno.EINVAL, "A run takes one file, and inputs as NAME=TEXT. Give no more.")
    return await start_with(workspace, name, files[0] if files else None, inputs)


async def start_with(
    workspace: Workspace, name: str, path: bytes | None, inputs: Mapping[str, str], key: str | None = None
) -> int:
    """A second start of a workflow with the same key gives the first one's run."""
    workflow = await find_workflow(workspace, name)
    variables = {f"INPUT_{variable_name(name)}": storable(text) for name, text in inputs.items()}
    if len(msgspec.json.encode(variables)) > INPUT_BYTES:
        raise CairnError(errno.E2BIG, "A run's inputs are up to 64 KiB in all. Pass more in a file.")
    if path is not None:
        reader = workspace.reader()
        if not path or not await reader.exists(path):
            raise CairnError(
                errno.ENOENT, f"There is no file {display_path(path)} in your view. Check the path."
            )
        if text := await reader.text(path) if path.lower().endswith(b".md") else None:
            variables |= fields_in(path, text[1], workspace.encoding)
    own_key = (
        uuid5(NAMESPACE_URL, ascii((workspace.name, workspace.agent, workflow.path, key))) if key else None
    )
    return await WorkflowCalls(workspace.calls).start(workflow.path, path, variables, own_key)


def run_number(text: str) -> int:
    if not re.fullmatch(r"#?[0-9]{1,18}", text):
        raise CairnError(errno.EINVAL, f"{text[:80]!r} names no run. Write its number, like 3.")
    return int(text.lstrip("#"))


async def find_run(workspace: Workspace, number: int) -> Run:
    if run := await WorkflowCalls(workspace.calls).run(number):
        return run
    raise CairnError(errno.ENOENT, f"There is no run {number}. See mountctl workflow runs or .vfs/runs.")
