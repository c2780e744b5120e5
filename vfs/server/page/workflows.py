"""Workflows as graphs, and their runs."""

import errno

from starlette.responses import Response

from backends import CairnError
from backends.postgres.api.workflows import WorkflowCalls
from vfs.client.shapes import Run, Workflow
from vfs.formats.paths import path_text
from vfs.server.http.problems import HttpError
from vfs.server.page.graphs import Graph, lay_out
from vfs.server.page.history import save_at
from vfs.server.page.visit import Visit
from vfs.workflows.reports import graph_json

RUNS = 50


async def _drawn(visit: Visit, path: str) -> tuple[Workflow, Graph | None] | None:
    """A function has no graph."""
    workflow = next((one for one in await visit.client.workflows() if one.path == path), None)
    if not workflow or workflow.kind == "function":
        return (workflow, None) if workflow else None
    for one in await WorkflowCalls(visit.client.workspace.calls).listed():
        if path_text(one.path) == path:
            return workflow, lay_out(", ".join(workflow.on) or "manual", graph_json(one))
    return None


async def workflows_page(visit: Visit) -> Response:
    workflows, runs = await visit.client.workflows(), await visit.client.runs(limit=RUNS)
    return await visit.page("workflows", workflows=workflows, runs=runs, most_runs=RUNS)


async def workflow_page(visit: Visit) -> Response:
    if not (drawn := await _drawn(visit, visit.path)):
        raise CairnError(errno.ENOENT, "There is no such workflow in your view. Pick one under Workflows.")
    workflow, graph = drawn
    runs = await visit.client.runs(workflow.path, limit=RUNS) if graph else []
    return await visit.page("workflow", workflow=workflow, graph=graph, runs=runs, most_runs=RUNS)


async def start(visit: Visit) -> Response:
    pairs = [line.partition("=") for line in visit.text("inputs").split("\n") if line.strip()]
    if not all(name.strip() and equals for name, equals, _ in pairs):
        raise HttpError(400, "An input is not NAME=TEXT. Go back, and write one such on each line.")
    inputs = {name.strip(): text for name, _, text in pairs}
    run = await visit.client.start(visit.path, file=visit.text("file").strip() or None, inputs=inputs)
    return visit.done(f"Run {run.id} has started.", f"/runs/{run.id}")


async def progress_of(visit: Visit, run: Run) -> dict[str, object]:
    """Its steps' `states`, and the `graph` to show them on."""
    _, graph = await _drawn(visit, run.path) or (None, None)
    states = {s.name: "not run" if run.ended and s.state == "waiting" else s.state for s in run.steps}
    # The workflow may have been edited since.
    fits = graph and {box.name for box in graph.boxes[1:]} == states.keys()
    return {"graph": graph if fits else None, "states": states}


async def run_page(visit: Visit) -> Response:
    run = await visit.client.run(visit.id)
    # A step has a commit even if it wrote nothing.
    commits = [s.commit for s in run.steps if s.commit and await save_at(visit, s.commit)]
    return await visit.page("run", run=run, commits=commits, **await progress_of(visit, run))


async def steer(visit: Visit) -> Response:
    if visit.choice("action", "cancel", "retry") == "cancel":
        await visit.client.cancel(visit.id)
        return visit.done("Cancelled.", f"/runs/{visit.id}")
    await visit.client.retry(visit.id)
    return visit.done("It goes on from the steps that did not finish.", f"/runs/{visit.id}")
