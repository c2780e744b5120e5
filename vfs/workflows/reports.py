"""Workflows and runs, as every front end shows them."""

from datetime import datetime
from typing import Any

import msgspec

from backends.postgres.api.workflows import Listed, Run, StepRun
from vfs.formats.paths import display_path, path_text, printable
from vfs.workflows.model import Step, Workflow, is_function, name_of

WORKFLOW_COLUMNS = ("workflow", "as", "on", "last run", "state")
RUN_COLUMNS = ("run", "workflow", "state", "started", "event", "file", "note")


def _iso(time: datetime | None) -> str | None:
    return time.astimezone().isoformat() if time else None


def _local(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}"


def workflow_json(one: Listed) -> dict[str, Any]:
    zone = f" {one.spec.get('zone', 'UTC')}"
    return {
        "name": name_of(one.path),
        "path": path_text(one.path),
        "kind": "function" if is_function(one.path) else "workflow",
        "description": one.spec.get("description", ""),
        "agent": one.spec.get("agent"),
        "on": [trigger["text"] + zone * (trigger["kind"] == "cron") for trigger in one.spec["triggers"]],
        "granted_by": one.granted_by,
        "active": one.hindrance is None,
        "problem": one.hindrance,
        "may_start": one.may_start,
        "next": _iso(one.due),
        "last_run": one.last_run and {"id": one.last_run[0], "state": one.last_run[1]},
    }


def workflow_cells(one: Listed) -> list[str]:
    row = workflow_json(one)
    state = (
        f"not in effect: {one.hindrance}"
        if one.hindrance
        else f"next at {_local(one.due)}"
        if one.due
        else "in effect"
    )
    last = f"{one.last_run[0]} {one.last_run[1]}" if one.last_run else "-"
    on = printable(", ".join(row["on"])) or ("by hand" if one.may_start else "by a person")
    return [display_path(one.path), row["agent"] or "-", on, last, state]


def run_json(run: Run, *, with_logs: bool = False) -> dict[str, Any]:
    steps = [
        {name: getattr(step, name) for name in ("name", "state", "attempts", "commit", "request", "error")}
        | {name: _iso(getattr(step, name)) for name in ("started", "due", "ended")}
        | ({"output": step.output, "log": step.log} if with_logs else {})
        for step in run.steps
    ]
    return {
        "id": run.id,
        "workflow": name_of(run.path),
        "path": path_text(run.path),
        "agent": run.agent,
        "event": run.event,
        "file": run.file and path_text(run.file),
        "state": run.state,
        "reason": run.reason,
        "started": _iso(run.created),
        "ended": _iso(run.ended),
        "steps": steps,
    }


def _step_note(step: StepRun) -> str:
    notes = [
        f"request {step.request}" if step.request else None,
        f"commit {step.commit}" if step.commit else None,
        f"until {_local(step.due)}" if step.due else None,
        f"{step.attempts} attempts" if step.attempts > 1 else None,
        step.error and printable(step.error),
    ]
    return ", ".join(filter(None, notes))


def _run_note(run: Run) -> str | None:
    is_due = any(step.state in ("queued", "running", "asleep") for step in run.steps)
    return "waiting for a worker" if run.lacks_worker and is_due else run.reason


def run_cells(run: Run) -> list[str]:
    active = (
        f"{s.name} {s.state}" for s in run.steps if s.state in ("queued", "running", "asleep", "asking")
    )
    note = printable(_run_note(run) or ", ".join(active))
    file = display_path(run.file) if run.file else "-"
    return [str(run.id), printable(name_of(run.path)), run.state, _local(run.created), run.event, file, note]


def run_text(run: Run) -> str:
    lines = [
        f"run {run.id}: {run.state}" + (f" ({printable(note)})" if (note := _run_note(run)) else ""),
        f"workflow: {display_path(run.path)}, as {run.agent}",
        f"started: {_local(run.created)}, {run.event}" + (f" {display_path(run.file)}" if run.file else ""),
        *([f"ended: {_local(run.ended)}"] if run.ended else []),
    ]
    for step in run.steps:
        note = _step_note(step)
        lines.append(f"step {step.name}: {step.state}" + f" ({note})" * bool(note))
    if not run.is_shown_whole:
        lines.append(
            f"Its logs are only for those who may see all that {run.agent} sees, and all that it read."
        )
    return "".join(f"{line}\n" for line in lines)


def _step_title(step: Step) -> str:
    subject = step.subject.strip().partition("\n")[0]
    action = (
        "" if step.kind == "if" else f"{step.kind} {subject[:60]}{'...' * (subject[:60] != step.subject)}"
    )
    tests = " or ".join(" and ".join(map(" ".join, group)) for group in step.condition or ())
    return printable(", ".join(filter(None, (action, tests and f"if {tests}"))))


def graph_json(one: Listed) -> list[dict[str, Any]]:
    steps = msgspec.convert(one.spec, Workflow).steps
    return [{"name": s.name, "kind": s.kind, "needs": s.needs, "title": _step_title(s)} for s in steps]


def graph_text(one: Listed) -> str:
    """Steps with one number can run at the same time."""
    stages: dict[str, int] = {}
    steps = graph_json(one)
    for step in steps:
        stages[step["name"]] = 1 + max((stages[name] for name in step["needs"]), default=0)
    lines = [f"on {workflow_cells(one)[2]}"]
    for step in sorted(steps, key=lambda step: stages[step["name"]]):
        needs = f"{', '.join(step['needs'])} -> " * bool(step["needs"])
        lines.append(f"{stages[step['name']]}. {needs}{step['name']}: {step['title']}")
    return "".join(f"{line}\n" for line in lines)


def graph_mermaid(one: Listed) -> str:
    def label(text: str) -> str:
        return "".join(each if each.isalnum() or each in " /.,:_-" else f"#{ord(each)};" for each in text)

    steps = graph_json(one)
    nodes = {step["name"]: f"s{number}" for number, step in enumerate(steps)}
    lines = ["flowchart TD", f'  on(["{label(workflow_cells(one)[2])}"])']
    for step in steps:
        lines.append(f'  {nodes[step["name"]]}["{label(step["name"])}: {label(step["title"])}"]')
        lines += [
            f"  {start} --> {nodes[step['name']]}" for start in [*map(nodes.get, step["needs"])] or ["on"]
        ]
    return "".join(f"{line}\n" for line in lines)
