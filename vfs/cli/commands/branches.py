"""mountctl branch …, and txn."""

import os
import sys
from typing import TYPE_CHECKING, Any

import click

from vfs.cli.options import (
    dry_run_option,
    global_options,
    in_workspace,
    lines_option,
    message_option,
    stat_option,
    with_settings,
)
from vfs.cli.output import exit_if_in_conflict, print_changes, print_json, print_outcome, print_table
from vfs.formats.paths import is_within
from vfs.formats.quantities import local_time
from vfs.host.messages import plural, say
from vfs.host.mounts import mount_points
from vfs.host.mounts.path_arguments import locate, working_place
from vfs.host.settings import DEFAULT_WORKSPACE, Settings

if TYPE_CHECKING:
    from backends.postgres.replies import Branch, RemovedBranch
    from vfs.history.plans import Outcome
    from vfs.workspace import Workspace


@click.group()
@global_options(hidden=True)
def branch() -> None:
    """Draft in a frozen copy of the tree, then merge it.

    Work in one with mountctl mount AGENT DIR --branch NAME, or in .vfs/branches/NAME.
    """


def _as_json(found: "Branch") -> dict[str, Any]:
    created = found.created.astimezone().isoformat()
    return {"name": found.name, "agent": found.agent, "forked_at": found.forked_at, "created": created}


@branch.command()
@click.argument("name")
@click.option("--at", "--from", "when", metavar="WHEN", default="now", help="Copy the tree as it was then.")
@with_settings
def add(settings: Settings, name: str, when: str) -> None:
    """Add a branch. Every agent may use one that the owner adds."""

    async def work(workspace: "Workspace") -> "Branch":
        return await workspace.branches.add(name, await workspace.history.commit_at(when))

    added = in_workspace(settings, work)
    if settings.json:
        print_json(_as_json(added))
    else:
        say(f"Added {name} at commit {added.forked_at}. Next: mountctl mount AGENT DIR --branch {name}")


@branch.command("list")
@click.option("--removed", is_flag=True, help="List the removed branches and failed transactions instead.")
@with_settings
def list_(settings: Settings, removed: bool) -> None:
    """List the branches that you may use."""
    if removed:
        _list_removed(settings)
        return
    found = in_workspace(settings, lambda workspace: workspace.branches.all())
    if settings.json:
        print_json([_as_json(one) for one in found])
    else:
        rows = [[b.name, b.agent, str(b.forked_at), local_time(b.created)] for b in found]
        print_table(["name", "agent", "forked at", "created"], rows)


def _list_removed(settings: Settings) -> None:
    found = in_workspace(settings, lambda workspace: workspace.branches.removed(), patient=True)
    if settings.json:
        print_json(
            [
                {"name": b.reference, "agent": b.agent, "writers": b.writers}
                | {"removed": b.removed.astimezone().isoformat()}
                for b in found
            ]
        )
    else:
        rows = [[b.reference, b.agent, ", ".join(b.writers), local_time(b.removed)] for b in found]
        print_table(["name", "agent", "written by", "removed"], rows)


@branch.command()
@click.argument("name")
@click.argument("path", required=False)
@stat_option
@lines_option
@with_settings
def diff(settings: Settings, name: str, path: str | None, stat: bool, lines: bool) -> None:
    """Show what a branch has changed since its fork."""
    settings, where = locate(settings, path)

    async def show(workspace: "Workspace") -> None:
        changes = await workspace.branches.changes(await workspace.branches.named(name))
        chosen = [change for change in changes if any(is_within(own, where) for own in change.paths)]
        await print_changes(workspace, chosen, json=settings.json, stat=stat, by_fields=not lines)

    in_workspace(settings, show, patient=True)


@branch.command()
@click.argument("name")
@dry_run_option
@message_option
@with_settings
def merge(settings: Settings, name: str, dry_run: bool, message: str) -> None:
    """Land a branch as one commit, or list its conflicts.

    Afterwards the branch is a fresh copy of main.
    """

    async def work(workspace: "Workspace") -> "Outcome":
        workspace.set_message(message)
        applying = workspace.branches.merge(await workspace.branches.named(name), dry_run=dry_run)
        return await print_outcome(workspace, applying, f"Merged {name}", json=settings.json, dry_run=dry_run)

    exit_if_in_conflict(in_workspace(settings, work, patient=True), skipping=False)


@branch.command()
@click.argument("name")
@click.option("-m", "--message", default="", help="What the reviewer should know.")
@with_settings
def submit(settings: Settings, name: str, message: str) -> None:
    """Send a branch for review, as it is now."""

    async def work(workspace: "Workspace") -> int:
        return await workspace.branches.submit(await workspace.branches.named(name), message)

    number = in_workspace(settings, work, patient=True)
    if settings.json:
        print_json({"id": number})
    else:
        say(f"Submitted {name} as request {number}.")


@branch.command()
@click.argument("name")
@with_settings
def remove(settings: Settings, name: str) -> None:
    """Remove a branch. What it has not merged can be restored, until its retention ends."""

    async def work(workspace: "Workspace") -> "RemovedBranch | None":
        return await workspace.branches.remove(await workspace.branches.named(name))

    kept = in_workspace(settings, work, patient=True)
    say(f"Removed {name}.")
    if kept:
        say(f"The unmerged work of {', '.join(kept.writers)} is kept. To get it back, run: {kept.command}")


@branch.command()
@click.argument("name")
@with_settings
def restore(settings: Settings, name: str) -> None:
    """Bring back a removed branch, or a failed transaction as a branch.

    NAME is as mountctl branch list --removed shows it. Without its @ID, it means the last one of that name.
    """

    async def work(workspace: "Workspace") -> None:
        print_restored(workspace, await workspace.branches.restore(name), json=settings.json)

    in_workspace(settings, work, patient=True)


def print_restored(workspace: "Workspace", restored: "Branch", *, json: bool) -> None:
    if json:
        print_json(_as_json(restored))
        return
    mountctl = "mountctl" if workspace.name == DEFAULT_WORKSPACE else f"mountctl --workspace {workspace.name}"
    say(
        f"Restored as branch {restored.name}. Its files are in .vfs/branches/{restored.name}.\n"
        f"See it: {mountctl} branch diff {restored.name}\n"
        f"Merge:  {mountctl} branch merge {restored.name}"
    )


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", metavar="-- COMMAND...", nargs=-1, required=True)
@message_option
@with_settings
def txn(settings: Settings, command: tuple[str, ...], message: str) -> None:
    """Run a command whose writes land together or not at all.

    Its working folder is a private copy of the tree. If it fails, this exits as it did. If a write is refused
    the exit status is 1, and if a file that it read or wrote has changed meanwhile, 75. What it
    wrote is then kept, for mountctl branch restore.
    """
    from vfs.host.mounts.transaction import Aborted, run_transaction

    mount_points.require_fuse()
    settings, inside = working_place(settings)
    os.chdir("/")

    async def work(workspace: "Workspace") -> "Outcome | int | Aborted":
        workspace.set_message(message)
        return await run_transaction(workspace, list(command), inside)

    result = in_workspace(settings, work, live=True, transaction=True)
    if isinstance(result, Aborted):
        say(f"mountctl: {result.message}")
        sys.exit(result.status)
    if isinstance(result, int):
        say(f"Some of these changes may only be proposed, so all of them wait in request {result}.")
    elif result.changes:
        say(f"Committed {plural(len(result.changes), 'change')}, as commit {result.commit}.")
    if settings.json:
        print_json(
            {"commit": None, "request": result}
            if isinstance(result, int)
            else {"commit": result.commit, "request": None}
        )
