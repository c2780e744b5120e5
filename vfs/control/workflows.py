"""`.vfs/workflows` and `.vfs/runs/`. What shows them is imported on first use."""

from functools import partial

from backends.postgres.api.workflows import WorkflowCalls
from backends.tables.values import Number
from vfs.control.reports import number_field, report_options, table_lines, text_field
from vfs.control.virtual import TextFile, VirtualFolder, WorkspaceFolder
from vfs.core.nodes import Node
from vfs.workspace import Workspace

_LISTED, _MAX_SEARCHED = 100, 10_000
_STATUS, _INDEX = b"status", b"index"


async def workflows(workspace: Workspace) -> bytes:
    from vfs.workflows.reports import workflow_cells

    if not (found := await WorkflowCalls(workspace.calls).listed()):
        return b"# There are no workflows in your view. Each is a file named NAME.workflow.yaml.\n"
    how = (
        b'# Start one that is on "by hand" with: echo "start NAME [FILE]" > .vfs/ctl. See .vfs/runs/index.\n'
    )
    return table_lines([workflow_cells(one) for one in found]) + how


async def _index(workspace: Workspace, options: bytes) -> bytes:
    from vfs.client.shapes import Run
    from vfs.workflows.reports import run_cells

    texts = ("workflow", "state", "event", "file")
    counts, query, evaluator = report_options(
        options, [number_field("id"), *map(text_field, texts)], ["limit"]
    )
    limit = min(counts.get("limit", _LISTED), _MAX_SEARCHED)
    runs = await WorkflowCalls(workspace.calls).runs(None, None, _MAX_SEARCHED if query.where else limit)
    rows = (
        {k: getattr(run, k) or "" for k in texts} | {"id": Number(str(run.id))} for run in map(Run.of, runs)
    )
    wanted = [run for run, row in zip(runs, rows, strict=True) if evaluator.admits(row)]
    return table_lines([run_cells(run) for run in wanted[:limit]])


class RunsFolder(WorkspaceFolder):
    """Lists the latest. The others open by their numbers."""

    async def listed(self) -> list[bytes]:
        runs = await WorkflowCalls(self._workspace.calls).runs(None, None, _LISTED)
        return [_INDEX, *(b"%d" % run.id for run in reversed(runs))]

    async def child(self, name: bytes) -> Node | None:
        if name.partition(b"?")[0] == _INDEX:
            return TextFile(partial(_index, self._workspace, name.partition(b"?")[2]))
        exists = (
            name.isdigit() and len(name) < 19 and await WorkflowCalls(self._workspace.calls).run(int(name))
        )
        return _RunFolder(self._workspace, int(name)) if exists else None


class _RunFolder(VirtualFolder):
    def __init__(self, workspace: Workspace, number: int) -> None:
        super().__init__()
        self._workspace, self._number = workspace, number

    async def _texts(self) -> dict[bytes, str]:
        from vfs.workflows.reports import run_text

        if not (run := await WorkflowCalls(self._workspace.calls).run(self._number)):
            return {}
        texts = {_STATUS: run_text(run)}
        for step in run.steps if run.is_shown_whole else ():
            texts[f"{step.name}.log".encode()] = step.log
            texts[f"{step.name}.output".encode()] = step.output + "\n" * bool(step.output)
        return texts

    async def _text(self, name: bytes) -> bytes:
        return (await self._texts()).get(name, "").encode()

    async def listed(self) -> list[bytes]:
        return list(await self._texts())

    async def child(self, name: bytes) -> Node | None:
        return TextFile(partial(self._text, name)) if name in await self._texts() else None
