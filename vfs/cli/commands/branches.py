"""mountctl branch …, and txn."""

import os
import sys
from typing import TYPE_CHECKING, Any

import click

from vfs.cli.options import (
    command_group,
    dry_run_option,
    in_workspace,
    lines_option,
    message_option,
    opened,
    stat_option,
    with_settings,
)
from vfs.cli.output import (
    carry_out,
    fields_of,
    print_changes,
    print_json,
    print_list,
    say_or_json,
)
from vfs.formats.paths import is_within
from vfs.formats.quantities import local_time, plural
from vfs.host.messages import say
from vfs.host.mounts import mount_points
from vfs.host.mounts.path_arguments import locate, working_place
from vfs.host.settings import Settings

if TYPE_CHECKING:
    from backends.postgres.replies import Branch
    from vfs.history.plans.commit_plan import Outcome
    from vfs.workspace import Workspace


@command_group
def branch() -> None:
    """Draft in a frozen copy of the tree, then merge it.

    Work in one with mountctl mount AGENT DIR --branch NAME, or in .vfs/branches/NAME.
    """


def _as_json(found: "Branch") -> dict[str, Any]:
    return fields_of(found, "name", "agent", "forked_at", "created")


@branch.command()
@click.argument("name")
@click.option("--at", "--from", "when", metavar="WHEN", default="now", help="Copy the tree as it was then.")
@with_settings
async def add(settings: Settings, name: str, when: str) -> None:
    """Add a branch. Every agent may use one that the owner adds."""
    async with opened(settings) as workspace:
        added = await workspace.branches.add(name, await workspace.history.commit_at(when))
    following = f"Next: mountctl mount AGENT DIR --branch {name}"
    say_or_json(settings, _as_json(added), f"Added {name} at commit {added.forked_at}. {following}")


@branch.command("list")
@click.option("--removed", is_flag=True, help="List the removed branches and failed transactions instead.")
@with_settings
def list_(settings: Settings, removed: bool) -> None:
    """List the branches that you may use."""
    if removed:
        _list_removed(settings)
        return
    found = in_workspace(settings, lambda workspace: workspace.branches.all())
    header = ["name", "agent", "forked at", "created"]
    rows = ([b.name, b.agent, str(b.forked_at), local_time(b.created)] for b in found)
    print_list(settings, map(_as_json, found), header, rows, "There are no branches.")


def _list_removed(settings: Settings) -> None:
    found = in_workspace(settings, lambda workspace: workspace.branches.removed(), patient=True)
    values = ({"name": b.reference} | fields_of(b, "agent", "writers", "removed") for b in found)
    rows = ([b.reference, b.agent, ", ".join(b.writers), local_time(b.removed)] for b in found)
    print_list(
        settings, values, ["name", "agent", "written by", "removed"], rows, "No removed branch is kept."
    )


@branch.command()
@click.argument("name")
@click.argument("path", required=False)
@stat_option
@lines_option
@with_settings
async def diff(settings: Settings, name: str, path: str | None, stat: bool, lines: bool) -> None:
    """Show what a branch has changed since its fork."""
    settings, where = locate(settings, path)
    async with opened(settings, patient=True) as workspace:
        changes = await workspace.branches.changes(await workspace.branches.named(name))
        chosen = [change for change in changes if any(is_within(own, where) for own in change.paths)]
        await print_changes(workspace, chosen, json=settings.json, stat=stat, by_fields=not lines)


@branch.command()
@click.argument("name")
@dry_run_option
@message_option
@with_settings
async def merge(settings: Settings, name: str, dry_run: bool, message: str) -> None:
    """Land a branch as one commit, or list its conflicts.

    Afterwards the branch is a fresh copy of main.
    """

    async def plan(workspace: "Workspace", dry_run: bool) -> "Outcome":
        return await workspace.branches.merge(await workspace.branches.named(name), dry_run=dry_run)

    await carry_out(settings, plan, f"Merged {name}", message, dry_run=dry_run)


@branch.command()
@click.argument("name")
@click.option("-m", "--message", default="", help="What the reviewer should know.")
@with_settings
async def submit(settings: Settings, name: str, message: str) -> None:
    """Send a branch for review, as it is now."""
    async with opened(settings, patient=True) as workspace:
        number = await workspace.branches.submit(await workspace.branches.named(name), message)
    say_or_json(settings, {"id": number}, f"Submitted {name} as request {number}.")


@branch.command()
@click.argument("name")
@with_settings
async def remove(settings: Settings, name: str) -> None:
    """Remove a branch. What it has not merged can be restored, until its retention ends."""
    async with opened(settings, patient=True) as workspace:
        kept = await workspace.branches.remove(await workspace.branches.named(name))
    say(f"Removed {name}.")
    if kept:
        say(f"The unmerged work of {', '.join(kept.writers)} is kept. To get it back, run: {kept.command}")


@branch.command()
@click.argument("name")
@with_settings
async def restore(settings: Settings, name: str) -> None:
    """Bring back a removed branch, or a failed transaction as a branch.

    NAME is as mountctl branch list --removed shows it. Without its @ID, it means the last one of that name.
    """
    async with opened(settings, patient=True) as workspace:
        print_restored(settings, workspace, await workspace.branches.restore(name))


def print_restored(settings: Settings, workspace: "Workspace", restored: "Branch") -> None:
    from vfs.control.reports import mountctl_for

    say_or_json(
        settings,
        _as_json(restored),
        f"Restored as branch {restored.name}. Its files are in .vfs/branches/{restored.name}.\n"
        f"See it: {mountctl_for(workspace)} branch diff {restored.name}\n"
        f"Merge:  {mountctl_for(workspace)} branch merge {restored.name}",
    )


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", metavar="-- COMMAND...", nargs=-1, required=True)
@message_option
@with_settings
async def txn(settings: Settings, command: tuple[str, ...], message: str) -> None:
    """Run a command whose writes land together or not at all.

    Its working folder is a private copy of the tree. If it fails, this exits as it did. If a write is refused
    the exit status is 1, and if a file that it read or wrote has changed meanwhile, 75. What it
    wrote is then kept, for mountctl branch restore.
    """
    from vfs.host.mounts.own_mount import Aborted, run_transaction

    mount_points.require_fuse()
    settings, inside = working_place(settings)
    os.chdir("/")
    async with opened(settings, live=True, transaction=True) as workspace:
        workspace.set_message(message)
        result = await run_transaction(workspace, list(command), inside)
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
