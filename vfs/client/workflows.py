"""Workflows and their runs. What shows them is imported on first use."""

from collections.abc import Mapping

from backends.postgres.api.workflows import WorkflowCalls
from vfs.client.base import ClientBase, Limit, Number, WorkspacePath, path_in
from vfs.client.shapes import Run, Workflow


class WorkflowMethods(ClientBase):
    async def workflows(self) -> list[Workflow]:
        """List the workflows and functions."""
        return [*map(Workflow.of, await WorkflowCalls(self.workspace.calls).listed())]

    async def start(
        self,
        workflow: str,
        *,
        file: WorkspacePath | None = None,
        inputs: Mapping[str, str] | None = None,
        key: str | None = None,
    ) -> Run:
        """Start a workflow, by its name or path. With a `key` that was used before, get that run instead."""
        from vfs.workflows.operations import start_with

        with self._changing():
            path = None if file is None else path_in(file)
            return await self.run(await start_with(self.workspace, workflow, path, inputs or {}, key))

    async def runs(self, workflow: str | None = None, *, limit: Limit = 50) -> list[Run]:
        """List runs, newest first."""
        from vfs.workflows.operations import runs_of

        return [Run.of(run, with_logs=False) for run in await runs_of(self.workspace, workflow, None, limit)]

    async def run(self, number: Number) -> Run:
        """Show a run, with its steps' outputs and logs."""
        from vfs.workflows.operations import find_run

        return Run.of(await find_run(self.workspace, number))

    async def cancel(self, number: Number) -> Run:
        """End a run."""
        await WorkflowCalls(self.workspace.calls).cancel(number)
        return await self.run(number)

    async def retry(self, number: Number) -> Run:
        """Go on with a failed or cancelled run, from the steps that did not finish."""
        await WorkflowCalls(self.workspace.calls).retry(number)
        return await self.run(number)
