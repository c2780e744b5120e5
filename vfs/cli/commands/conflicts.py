"""conflicts and on-conflict."""

import os
from typing import TYPE_CHECKING, Literal

import click

from backends.decoding import escaped
from vfs.cli.options import in_workspace, opened, with_settings
from vfs.cli.output import print_json, print_list
from vfs.formats.paths import display_path, printable
from vfs.host.messages import say
from vfs.host.settings import Settings

if TYPE_CHECKING:
    from vfs.history.conflicts import Side

_SIDES = click.Choice(["ours", "theirs"])
_CHUNK = 4 << 20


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
    if glob is not None:
        if policy is None:
            raise click.UsageError("Say merge, reject or overwrite after the glob.")
        in_workspace(settings, lambda workspace: workspace.conflicts.set_policy(glob, policy))
        return
    rules = in_workspace(settings, lambda workspace: workspace.conflicts.policies())
    values = ({"glob": os.fsdecode(source), "policy": chosen} for source, chosen in rules)
    rows = ([display_path(source), chosen] for source, chosen in rules)
    print_list(settings, values, ["glob", "policy"], rows, "There are no rules, so stale saves are merged.")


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

    found = in_workspace(settings, lambda workspace: workspace.conflicts.recent(every=every))
    values = (shapes.Conflict.of(conflict).as_json() for conflict in found)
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
    header = ["id", "path", "ours", "theirs", "outcome", "versions", "reason"]
    print_list(settings, values, header, rows, f"There are no {'' if every else 'open '}conflicts.")


@conflicts.command()
@click.argument("number", metavar="ID", type=int)
@click.argument("side", type=_SIDES, required=False)
@click.option("--version", type=int, help="Take this one of the overwritten versions as theirs.")
@with_settings
async def show(settings: Settings, number: int, side: "Side | None", version: int | None) -> None:
    """Show how the two sides differ, or print one of them whole."""
    from vfs.client import shapes
    from vfs.control.reports import conflict_sentence, overwritten_lines
    from vfs.formats.diff import lines_as_text
    from vfs.history.conflicts import at_version

    async with opened(settings) as workspace:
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


@conflicts.command()
@click.argument("number", metavar="ID", type=int)
@click.argument("side", type=_SIDES, required=False)
@with_settings
def resolve(settings: Settings, number: int, side: "Side | None") -> None:
    """Close a conflict, saving one side or leaving the file as it is."""
    in_workspace(settings, lambda workspace: workspace.conflicts.resolve(number, side))
    say(f"Resolved conflict {number}.")
