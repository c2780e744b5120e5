"""mountctl workflow …"""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from vfs.cli.commands import workflow_settings
from vfs.cli.options import command_group, in_workspace, opened, with_settings
from vfs.cli.output import print_content, print_json, print_list, say_now_and_then
from vfs.formats.paths import display_path, path_text
from vfs.formats.quantities import plural
from vfs.host.messages import say
from vfs.host.mounts.mount_points import our_mounts
from vfs.host.mounts.path_arguments import locate
from vfs.host.settings import Settings
from vfs.host.worker.workers import worker_state

if TYPE_CHECKING:
    from backends.postgres.api.workflows import Run
    from vfs.workflows.problems import Checked
    from vfs.workspace import Workspace

_STATES = ["running", "succeeded", "failed", "cancelled", "stopped"]
_LOOK_SECONDS = 0.1
_wait = click.option("--wait", is_flag=True, help="Wait for the run's end, and fail unless it succeeds.")


@command_group
def workflow() -> None:
    """List, check and start workflows, and follow their runs.

    A workflow is a file named NAME.workflow.yaml, and a function one named NAME.function.yaml.
    """


for _command in (workflow_settings.host, workflow_settings.secret, workflow_settings.signing_key):
    workflow.add_command(_command)


def _located(settings: Settings, word: str) -> tuple[Settings, str]:
    """A name stays as it is, and a path may be inside a mount."""
    if "/" not in word:
        return settings, word
    settings, path = locate(settings, word)
    return settings, os.fsdecode(path)


@workflow.command("list")
@with_settings
def list_(settings: Settings) -> None:
    """List the workflows and functions, and whether each is in effect."""
    from backends.postgres.api.workflows import WorkflowCalls
    from vfs.client import shapes
    from vfs.workflows.reports import WORKFLOW_COLUMNS, workflow_cells

    found = in_workspace(settings, lambda workspace: WorkflowCalls(workspace.calls).listed())
    values = (shapes.Workflow.of(one).as_json() for one in found)
    none = "There are no workflows. Save one as NAME.workflow.yaml, in any folder."
    print_list(settings, values, WORKFLOW_COLUMNS, map(workflow_cells, found), none, bare_header=False)


@workflow.command()
@click.argument("given", metavar="[FILE|WORKFLOW]", required=False)
@with_settings
def check(settings: Settings, given: str | None) -> None:
    """Check a local file before you save it, or one workflow, or all.

    It also finds hosts that are not listed, secrets that are not set, paths that are out of the agent's view
    or on this host, and names that only look like a workflow's. It names the narrower agents that can write
    what a command may read, which is no problem in itself.
    """
    from vfs.workflows.problems import check_file, check_saved

    data, mounts = None, [str(folder) for folder in our_mounts()]
    if (local := Path(given or "")).is_file():
        settings, _ = locate(settings, str(local.absolute()))
        with local.open("rb") as file:
            data = file.read(1 << 20)
    elif given:
        settings, given = _located(settings, given)

    async def examine(workspace: "Workspace") -> "list[Checked]":
        if data is None:
            return await check_saved(workspace, given, mounts)
        return [await check_file(workspace, bytes(local), data, mounts)]

    found = in_workspace(settings, examine)
    for one in found:
        for caution in one.cautions:
            click.echo(f"{display_path(one.path)}: note: {caution}", err=settings.json)
    problems = [(one.path, problem) for one in found for problem in one.problems]
    if settings.json:
        print_json([{"path": path_text(path), "problem": problem} for path, problem in problems])
    elif problems:
        click.echo("\n".join(f"{display_path(path)}: {problem}" for path, problem in problems))
    if problems:
        sys.exit(1)
    say(f"No problems in {plural(len(found), 'file')}.")


async def _followed(workspace: "Workspace", number: int, *, wait: bool) -> "Run":
    import trio

    from vfs.workflows.operations import find_run
    from vfs.workflows.reports import run_cells

    report = say_now_and_then()
    while (run := await find_run(workspace, number)).state == "running" and wait:
        is_untaken = all(step.state in ("queued", "waiting") and not step.attempts for step in run.steps)
        doing = "waiting for a worker, which mountctl up starts" if is_untaken else run_cells(run)[-1]
        report(f"Run {number}: {doing}.")
        await trio.sleep(_LOOK_SECONDS)
    return run


def _report(settings: Settings, run: "Run", *, waited: bool, with_logs: bool = False) -> None:
    from vfs.client import shapes
    from vfs.workflows.reports import run_text

    if settings.json:
        print_json(shapes.Run.of(run).as_json())
    elif with_logs:
        logs = (f"\n== {step.name} ==\n{step.log.rstrip()}\n" for step in run.steps if step.log)
        print_content("".join([run_text(run), *logs]).encode(), always_escaped=True)
    elif waited:
        click.echo(run_text(run), nl=False)
    else:
        click.echo(run.id)
        say(f"Run {run.id} is {run.state}. Follow it with mountctl workflow show {run.id}.")
        # This host's worker makes itself known only once it has found a workflow.
        if run.lacks_worker and not worker_state(settings)["pid"]:
            say("No worker is running, so it waits. Start one with mountctl up or mountctl worker.")
    if waited and run.state != "succeeded":
        sys.exit(1)


@workflow.command()
@click.argument("name", metavar="WORKFLOW")
@click.argument("words", metavar="[FILE] [NAME=TEXT]...", nargs=-1)
@_wait
@with_settings
async def start(settings: Settings, name: str, words: tuple[str, ...], wait: bool) -> None:
    """Start a run, and print its number.

    Its steps get FILE as $FILE, and each NAME=TEXT as $INPUT_NAME.
    """
    from vfs.workflows import operations

    settings, name = _located(settings, name)
    given = []
    for word in words:
        settings, located = (settings, word) if "=" in word.partition("/")[0] else _located(settings, word)
        given.append(located)
    async with opened(settings) as workspace:
        run = await _followed(workspace, await operations.start(workspace, name, given), wait=wait)
    _report(settings, run, waited=wait)


@workflow.command()
@click.argument("name", metavar="[WORKFLOW]", required=False)
@click.option("--state", type=click.Choice(_STATES, case_sensitive=False), help="Only those in this state.")
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(1, 100_000),
    help="How many. The default is 50, or with --json 100,000.",
)
@with_settings
def runs(settings: Settings, name: str | None, state: str | None, limit: int | None) -> None:
    """List the runs, newest first."""
    from vfs.client import shapes
    from vfs.workflows.operations import runs_of
    from vfs.workflows.reports import RUN_COLUMNS, run_cells

    if name:
        settings, name = _located(settings, name)
    most = limit or (100_000 if settings.json else 50)
    found = in_workspace(settings, lambda workspace: runs_of(workspace, name, state, most), patient=True)
    values = (shapes.Run.of(run).as_json("output", "log") for run in found)
    print_list(
        settings, values, RUN_COLUMNS, map(run_cells, found), "There are no such runs.", bare_header=False
    )


@workflow.command()
@click.argument("run")
@_wait
@with_settings
def show(settings: Settings, run: str, wait: bool) -> None:
    """Show how each step of a run stands, and its log."""
    from vfs.workflows.operations import run_number

    found = in_workspace(settings, lambda workspace: _followed(workspace, run_number(run), wait=wait))
    _report(settings, found, waited=wait, with_logs=True)


@workflow.command()
@click.argument("run")
@with_settings
def cancel(settings: Settings, run: str) -> None:
    """End a run. What its finished steps wrote stays, and nothing more lands."""
    from backends.postgres.api.workflows import WorkflowCalls
    from vfs.workflows.operations import run_number

    in_workspace(settings, lambda workspace: WorkflowCalls(workspace.calls).cancel(run_number(run)))
    say(f"Run {run} is cancelled.")


@workflow.command()
@click.argument("run")
@_wait
@with_settings
async def retry(settings: Settings, run: str, wait: bool) -> None:
    """Go on with a failed or cancelled run, from the steps that did not finish."""
    from backends.postgres.api.workflows import WorkflowCalls
    from vfs.workflows.operations import run_number

    async with opened(settings) as workspace:
        await WorkflowCalls(workspace.calls).retry(run_number(run))
        found = await _followed(workspace, run_number(run), wait=wait)
    _report(settings, found, waited=wait)


@workflow.command()
@click.argument("name", metavar="WORKFLOW")
@click.option("--mermaid", is_flag=True, help="As a Mermaid flowchart.")
@with_settings
def graph(settings: Settings, name: str, mermaid: bool) -> None:
    """Show a workflow's steps, and which wait for which."""
    from vfs.workflows.operations import find_workflow
    from vfs.workflows.reports import graph_json, graph_mermaid, graph_text

    settings, name = _located(settings, name)
    found = in_workspace(settings, lambda workspace: find_workflow(workspace, name))
    if settings.json:
        print_json(graph_json(found))
    else:
        click.echo((graph_mermaid if mermaid else graph_text)(found), nl=False)
