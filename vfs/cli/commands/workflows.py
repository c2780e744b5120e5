"""mountctl workflow …"""

import base64
import errno
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from backends import CairnError
from backends.decoding import local_text
from vfs.cli.options import command_group, global_options, in_workspace, opened, with_settings
from vfs.cli.output import print_content, print_json, print_list, print_or_json, say_now_and_then
from vfs.formats.paths import display_path, path_text
from vfs.formats.quantities import plural
from vfs.host.messages import say
from vfs.host.mounts.mount_points import our_mounts
from vfs.host.mounts.path_arguments import locate
from vfs.host.settings import Settings
from vfs.host.worker.workers import worker_state

if TYPE_CHECKING:
    from backends.postgres.api.workflows import Run, WorkflowCalls
    from vfs.workflows.problems import Checked
    from vfs.workspace import Workspace

_STATES = ["running", "succeeded", "failed", "cancelled", "stopped"]
_LOOK_SECONDS = 0.1
_wait = click.option("--wait", is_flag=True, help="Wait for the run's end, and fail unless it succeeds.")
_MAX_SECRET_LENGTH = 32 << 10


@command_group
def workflow() -> None:
    """List, check and start workflows, and follow their runs.

    A workflow is a file named NAME.workflow.yaml, and a function one named NAME.function.yaml.
    """


def _calls(workspace: "Workspace") -> "WorkflowCalls":
    from backends.postgres.api.workflows import WorkflowCalls

    return WorkflowCalls(workspace.calls)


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
    from vfs.client import shapes
    from vfs.workflows.reports import WORKFLOW_COLUMNS, workflow_cells

    found = in_workspace(settings, lambda workspace: _calls(workspace).listed())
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
    from vfs.workflows.operations import run_number

    in_workspace(settings, lambda workspace: _calls(workspace).cancel(run_number(run)))
    say(f"Run {run} is cancelled.")


@workflow.command()
@click.argument("run")
@_wait
@with_settings
async def retry(settings: Settings, run: str, wait: bool) -> None:
    """Go on with a failed or cancelled run, from the steps that did not finish."""
    from vfs.workflows.operations import run_number

    async with opened(settings) as workspace:
        await _calls(workspace).retry(run_number(run))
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


def _names(settings: Settings, what: Literal["hosts", "secrets"]) -> list[str]:
    names: list[str] | None = getattr(in_workspace(settings, lambda w: _calls(w).needs()), what)
    if names is None:
        raise CairnError(errno.EACCES, f"Only people may list the {what}. Ask the owner.")
    return sorted(names)


def _print_names(settings: Settings, what: Literal["hosts", "secrets"]) -> None:
    if (names := _names(settings, what)) or settings.json:
        print_or_json(settings, names, "\n".join(names))
    else:
        say(f"There are no {what}.")


@workflow.group()
@global_options(hidden=True)
def host() -> None:
    """Choose the hosts that webhooks may go to. At first there are none."""


@host.command("list")
@with_settings
def list_hosts(settings: Settings) -> None:
    """List them."""
    _print_names(settings, "hosts")


@host.command("add")
@click.argument("names", metavar="HOST[:PORT]...", nargs=-1, required=True)
@with_settings
async def add_hosts(settings: Settings, names: tuple[str, ...]) -> None:
    """Let webhooks go to a host, on one port or on any."""
    from backends.webhooks import listed_form
    from vfs.workflows.secrets import ensure_signing_key

    hosts = [listed_form(name) for name in names]
    async with opened(settings) as workspace:
        await ensure_signing_key(workspace)
        for one in hosts:
            await _calls(workspace).set_host(one, listed=True)
    say(f"Webhooks may go to {', '.join(hosts)}.")


@host.command("remove")
@click.argument("name", metavar="HOST[:PORT]")
@with_settings
def remove_host(settings: Settings, name: str) -> None:
    """Take a host off the list."""
    from backends.webhooks import listed_form

    if (listed := listed_form(name)) not in _names(settings, "hosts"):
        raise CairnError(errno.ENOENT, f"{listed} is not listed. See mountctl workflow host list.")
    in_workspace(settings, lambda workspace: _calls(workspace).set_host(listed, listed=False))


@workflow.group()
@global_options(hidden=True)
def secret() -> None:
    """Keep the secrets that steps name. No command shows one again."""


@secret.command("list")
@with_settings
def list_secrets(settings: Settings) -> None:
    """List their names."""
    _print_names(settings, "secrets")


@secret.command("set")
@click.argument("name")
@with_settings
async def set_secret(settings: Settings, name: str) -> None:
    """Set one, from standard input or a prompt."""
    from vfs.workflows.secrets import SHORTEST_SECRET
    from vfs.workflows.variables import require_secret_name

    require_secret_name(name)
    if sys.stdin.isatty():
        value: str = click.prompt(name, hide_input=True, err=True)
    else:
        value = local_text(sys.stdin.buffer.read(4 * _MAX_SECRET_LENGTH + 12), "Standard input").rstrip(
            "\r\n"
        )
    if not SHORTEST_SECRET <= len(value) <= len(value.encode(errors="replace")) <= _MAX_SECRET_LENGTH:
        raise CairnError(
            errno.EINVAL, "A secret is text of 4 characters to 32 KiB. Give it on standard input."
        )
    async with opened(settings) as workspace:
        await _calls(workspace).set_secret(name, await workspace.secrets.encrypt(value))
    say(f"{name} is set. A step gets it with secrets: [{name}].")


@secret.command("remove")
@click.argument("name")
@with_settings
def remove_secret(settings: Settings, name: str) -> None:
    """Remove one."""
    if name not in _names(settings, "secrets"):
        raise CairnError(errno.ENOENT, "There is no such secret. See mountctl workflow secret list.")
    in_workspace(settings, lambda workspace: _calls(workspace).set_secret(name, None))


@workflow.command("signing-key")
@click.option("--renew", is_flag=True, help="Make a new one. The old one signs nothing more.")
@with_settings
def signing_key(settings: Settings, renew: bool) -> None:
    """Print the key with which a receiver can check a webhook's signature."""
    from vfs.workflows.secrets import ensure_signing_key, read_signing_key

    stored = in_workspace(settings, lambda workspace: ensure_signing_key(workspace, renew=renew))
    key = read_signing_key(stored, settings.home.keyring())
    text = f"whsec_{base64.b64encode(key).decode()}"
    print_or_json(settings, {"key": text}, text)
