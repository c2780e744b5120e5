"""Workflows and their runs, with their steps laid out from the top down for a template to draw as SVG."""

import errno
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import fmean
from typing import Any, NamedTuple

from starlette.responses import Response

from backends import CairnError
from backends.postgres.api.workflows import WorkflowCalls
from vfs.client.shapes import Run, Workflow
from vfs.formats.paths import path_text
from vfs.server.http.problems import HttpError
from vfs.server.page.history import save_at
from vfs.server.page.visit import Visit
from vfs.workflows.reports import graph_json

WIDTH, HEIGHT = 232, 56

_LANE, _GAP_ACROSS, _GAP_DOWN, _MARGIN = 8, 20, 36, 4
# No step can have this name.
_TRIGGER = ""
RUNS = 50


class Box(NamedTuple):
    """One step, and where it is drawn."""

    name: str
    title: str
    x: float
    y: float


class Graph(NamedTuple):
    """A workflow, laid out."""

    width: float
    height: float
    # The first is the trigger's.
    boxes: list[Box]
    # As SVG paths.
    arrows: list[str]
    box_width: int = WIDTH
    box_height: int = HEIGHT


def lay_out(trigger: str, steps: Sequence[Mapping[str, Any]]) -> Graph:
    """Each step comes after those that it needs. An arrow has a lane in each row that it passes."""
    needs = {step["name"]: list(step["needs"]) or [_TRIGGER] for step in steps}
    row_of = {_TRIGGER: 0}
    # For each row, its boxes and lanes, each with what leads to it from the row above.
    rows: defaultdict[int, dict[str, list[str]]] = defaultdict(dict, {0: {_TRIGGER: []}})
    for name, needed in needs.items():
        row = row_of[name] = 1 + max(row_of[other] for other in needed)
        rows[row][name] = needed
        for other in needed:
            for passed in range(row_of[other] + 1, row):
                rows[passed][other] = [other]
    middles: dict[tuple[int, str], float] = {}
    width = 0
    for row in range(len(rows)):
        pull = {n: fmean([middles[row - 1, one] for one in above] or [0]) for n, above in rows[row].items()}
        widths = {n: WIDTH if row_of[n] == row else _LANE for n in sorted(pull, key=pull.__getitem__)}
        across = sum(widths.values()) + _GAP_ACROSS * (len(widths) - 1)
        left, width = -across / 2, max(width, across)
        for name, own in widths.items():
            middles[row, name] = left + own / 2
            left += own + _GAP_ACROSS
    middles = {place: x + width / 2 + _MARGIN for place, x in middles.items()}
    titles = {_TRIGGER: trigger} | {step["name"]: step["title"] for step in steps}
    boxes = [
        Box(name, titles[name], middles[row, name] - WIDTH / 2, _top(row)) for name, row in row_of.items()
    ]
    arrows = []
    for name, needed in needs.items():
        for other in needed:
            lanes = [middles[row, other] for row in range(row_of[other], row_of[name])]
            arrows.append(_arrow(row_of[other], [*lanes, middles[row_of[name], name]]))
    return Graph(width + 2 * _MARGIN, _top(len(rows) - 1) + HEIGHT + _MARGIN, boxes, arrows)


def _top(row: int) -> int:
    return _MARGIN + row * (HEIGHT + _GAP_DOWN)


def _arrow(first_row: int, middles: list[float]) -> str:
    """It ends with a short straight part, so that its head points down."""
    path = f"M{middles[0]:g} {_top(first_row) + HEIGHT}"
    for row, (start, end) in enumerate(pairwise(middles), first_row):
        top, bottom = _top(row) + HEIGHT, _top(row + 1) - 8
        bend = (top + bottom) / 2
        path += f"V{top}C{start:g} {bend:g} {end:g} {bend:g} {end:g} {bottom}"
    return f"{path}v7"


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
