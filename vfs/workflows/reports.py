"""Workflows and runs, as every front end shows them."""

from typing import Any

import msgspec

from backends.postgres.api.workflows import Listed, Run, StepRun
from vfs.formats.paths import display_path, printable
from vfs.formats.quantities import local_time
from vfs.workflows.model import Step, Workflow, name_of

WORKFLOW_COLUMNS = ("workflow", "as", "on", "last run", "state")
RUN_COLUMNS = ("run", "workflow", "state", "started", "event", "file", "note")
_DUE = ("queued", "running", "asleep")


def trigger_texts(one: Listed) -> list[str]:
    zone = f" {one.spec.get('zone', 'UTC')}"
    return [trigger["text"] + zone * (trigger["kind"] == "cron") for trigger in one.spec["triggers"]]


def workflow_cells(one: Listed) -> list[str]:
    due = f"next at {local_time(one.due)}" if one.due else "in effect"
    state = f"not in effect: {one.hindrance}" if one.hindrance else due
    last = f"{one.last_run[0]} {one.last_run[1]}" if one.last_run else "-"
    on = printable(", ".join(trigger_texts(one))) or ("by hand" if one.may_start else "by a person")
    return [display_path(one.path), one.spec.get("agent") or "-", on, last, state]


def _step_note(step: StepRun) -> str:
    notes = [
        f"request {step.request}" if step.request else None,
        f"commit {step.commit}" if step.commit else None,
        f"until {local_time(step.due)}" if step.due else None,
        f"{step.attempts} attempts" if step.attempts > 1 else None,
        step.error and printable(step.error),
    ]
    return ", ".join(filter(None, notes))


def _run_note(run: Run) -> str | None:
    is_due = any(step.state in _DUE for step in run.steps)
    return "waiting for a worker" if run.lacks_worker and is_due else run.reason


def run_cells(run: Run) -> list[str]:
    active = ", ".join(f"{step.name} {step.state}" for step in run.steps if step.state in (*_DUE, "asking"))
    name, note = printable(name_of(run.path)), printable(_run_note(run) or active)
    file = display_path(run.file) if run.file else "-"
    return [str(run.id), name, run.state, local_time(run.created), run.event, file, note]


def run_text(run: Run) -> str:
    lines = [
        f"run {run.id}: {run.state}" + (f" ({printable(note)})" if (note := _run_note(run)) else ""),
        f"workflow: {display_path(run.path)}, as {run.agent}",
        f"started: {local_time(run.created)}, {run.event}"
        + (f" {display_path(run.file)}" if run.file else ""),
        *([f"ended: {local_time(run.ended)}"] if run.ended else []),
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
