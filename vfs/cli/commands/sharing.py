"""lock, unlock, locks, watch, conflicts and on-conflict."""

import errno
import itertools
import json
import os
from typing import TYPE_CHECKING, Literal

import click

from backends import CairnError
from backends.decoding import escaped
from vfs.cli.options import with_settings
from vfs.host.output import plural, print_json, print_table, say
from vfs.host.settings import Settings

if TYPE_CHECKING:
    from vfs.history.conflicts import Side
    from vfs.workspace import Workspace

_SIDES = click.Choice(["ours", "theirs"])
_CHUNK = 4 << 20


@click.command()
@click.argument("path")
@click.option("--for", "length", metavar="TIME", default="10m", show_default=True, help="How long it lasts.")
@with_settings
def lock(settings: Settings, path: str, length: str) -> None:
    """Keep every other agent's writes off a file or folder.

    It is the owner's lock, or with --as that agent's. Run it again to extend it.
    """
    from vfs.control import local_time
    from vfs.formats.paths import display_path
    from vfs.formats.quantities import parse_duration
    from vfs.host.connect import in_workspace
    from vfs.host.mounts.path_arguments import locate

    settings, where = locate(settings, path)
    seconds = parse_duration(length)
    try:
        until = in_workspace(settings, lambda workspace: workspace.hold(where, seconds))
    except CairnError as error:
        raise CairnError(errno.EAGAIN, error.message) if error.errno == errno.EBUSY else error from None
    if settings.json:
        print_json({"path": os.fsdecode(where) or "/", "until": until.isoformat()})
    else:
        say(f"Locked {display_path(where)} until {local_time(until)}.")


@click.command()
@click.argument("path")
@with_settings
def unlock(settings: Settings, path: str) -> None:
    """End your lock on a file or folder."""
    from vfs.host.connect import in_workspace
    from vfs.host.mounts.path_arguments import locate

    settings, where = locate(settings, path)
    in_workspace(settings, lambda workspace: workspace.release_hold(where))


@click.command()
@click.option(
    "--break", "broken", metavar="PATH", help="End every lock on PATH. Its holders' late writes fail."
)
@with_settings
def locks(settings: Settings, broken: str | None) -> None:
    """Show who holds or awaits which lock, or break one."""
    from msgspec import to_builtins

    from vfs.client import shapes
    from vfs.control import lock_cells
    from vfs.formats.paths import display_path
    from vfs.host.connect import in_workspace
    from vfs.host.mounts.path_arguments import locate

    if broken is not None:
        settings, where = locate(settings, broken)
        count = in_workspace(settings, lambda workspace: workspace.break_locks(where))
        if not count:
            raise CairnError(
                errno.ENOLCK, f"{display_path(where)} has no lock that you may break. See mountctl locks."
            )
        say(f"Broke {plural(count, 'lock')}.")
        return
    found = in_workspace(settings, lambda workspace: workspace.locks())
    if settings.json:
        print_json(to_builtins([*map(shapes.Lock.of, found)]))
    else:
        print_table(["path", "agent", "lock", "state", "process"], [lock_cells(item) for item in found])


@click.command()
@click.argument("path", required=False)
@click.option(
    "--after", "--since", "--from", type=click.IntRange(0), metavar="N", help="Resume after commit N."
)
@click.option("-n", "--limit", type=click.IntRange(1), metavar="N", help="Stop after N saves.")
@with_settings
def watch(settings: Settings, path: str | None, after: int | None, limit: int | None) -> None:
    """Print each new save as a line of JSON."""
    from vfs.client.history import Events
    from vfs.host.connect import in_workspace
    from vfs.host.mounts.path_arguments import locate

    settings, where = locate(settings, path)

    async def stream(workspace: "Workspace") -> None:
        saves = Events(await workspace.watch(after), where)
        for _ in range(limit) if limit else itertools.count():
            click.echo(json.dumps((await anext(saves)).as_json()))

    in_workspace(settings, stream, live=True)


@click.command("on-conflict")
@click.argument("glob", required=False)
@click.argument(
    "policy", type=click.Choice(["merge", "reject", "overwrite"], case_sensitive=False), required=False
)
@with_settings
def on_conflict(
    settings: Settings, glob: str | None, policy: Literal["merge", "reject", "overwrite"] | None
) -> None:
    """Choose what a stale save does under GLOB.

    The default is merge, and the last rule that matches decides. With no arguments, list the rules.
    """
    from vfs.formats.paths import display_path
    from vfs.host.connect import in_workspace

    if glob is not None:
        if policy is None:
            raise click.UsageError("Say merge, reject or overwrite after the glob.")
        in_workspace(settings, lambda workspace: workspace.conflicts.set_policy(glob, policy))
        return
    rules = in_workspace(settings, lambda workspace: workspace.conflicts.policies())
    if settings.json:
        print_json([{"glob": os.fsdecode(source), "policy": chosen} for source, chosen in rules])
    else:
        print_table(["glob", "policy"], [[display_path(source), chosen] for source, chosen in rules])


@click.group(invoke_without_command=True)
@click.option("--all", "every", is_flag=True, help="Include merges, quiet files and resolved conflicts.")
@with_settings
def conflicts(settings: Settings, every: bool) -> None:
    """List, show and resolve saves that could not be merged.

    `ours` is what the stale save wrote, and `theirs` the version that it had not seen.
    """
    if click.get_current_context().invoked_subcommand:
        return
    from vfs.client import shapes
    from vfs.formats.paths import display_path, printable
    from vfs.host.connect import in_workspace

    found = in_workspace(settings, lambda workspace: workspace.conflicts.recent(every=every))
    if settings.json:
        print_json([shapes.Conflict.of(conflict).as_json() for conflict in found])
        return
    rows = [
        [
            str(c.id),
            display_path(c.path),
            c.agent,
            c.other_agent,
            "resolved" if c.resolved else c.outcome,
            str(len(c.overwritten)),
            printable(c.reason),
        ]
        for c in found
    ]
    print_table(["id", "path", "ours", "theirs", "outcome", "versions", "reason"], rows)


@conflicts.command()
@click.argument("number", metavar="ID", type=int)
@click.argument("side", type=_SIDES, required=False)
@click.option("--version", type=int, help="Take this one of the overwritten versions as theirs.")
@with_settings
def show(settings: Settings, number: int, side: "Side | None", version: int | None) -> None:
    """Show how the two sides differ, or print one of them whole."""
    from vfs.client import shapes
    from vfs.control import conflict_sentence
    from vfs.control.reports import overwritten_lines
    from vfs.formats.diff import lines_as_text
    from vfs.history.conflicts import at_version
    from vfs.host.connect import in_workspace

    async def display(workspace: "Workspace") -> None:
        conflict = await workspace.conflicts.get(number)
        conflict = conflict if version is None else at_version(conflict, version)
        if side:
            for offset in range(0, workspace.conflicts.size(conflict, side), _CHUNK):
                click.echo(await workspace.conflicts.read(conflict, side, offset, _CHUNK), nl=False)
        elif settings.json:
            diff = await workspace.conflicts.diff(conflict)
            print_json(
                shapes.Conflict.of(conflict).as_json()
                | {"diff": escaped(lines_as_text(diff, workspace.encoding))}
            )
        else:
            click.echo(conflict_sentence(conflict))
            if conflict.overwritten[1:]:
                click.echo("Add --version VERSION to see any of these:")
                click.echo("\n".join(f"  {line}" for line in overwritten_lines(conflict)))
            click.echo(await workspace.conflicts.diff(conflict), nl=False)

    in_workspace(settings, display)


@conflicts.command()
@click.argument("number", metavar="ID", type=int)
@click.argument("side", type=_SIDES, required=False)
@with_settings
def resolve(settings: Settings, number: int, side: "Side | None") -> None:
    """Close a conflict, saving one side or leaving the file as it is."""
    from vfs.host.connect import in_workspace

    in_workspace(settings, lambda workspace: workspace.conflicts.resolve(number, side))
    say(f"Resolved conflict {number}.")
