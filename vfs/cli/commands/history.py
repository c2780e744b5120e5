"""log, diff, blame, tag, restore, undo and watch."""

import itertools
from typing import TYPE_CHECKING, Any

import click

from backends.decoding import escaped
from vfs.cli.options import (
    dry_run_option,
    in_workspace,
    lines_option,
    message_option,
    opened,
    selecting,
    stat_option,
    with_settings,
)
from vfs.cli.output import (
    carry_out,
    fields_of,
    print_changes,
    print_content,
    print_json,
    print_list,
    print_table,
    say_or_json,
)
from vfs.formats.paths import display_path
from vfs.formats.quantities import local_time
from vfs.host.messages import say
from vfs.host.mounts.path_arguments import locate
from vfs.host.settings import Settings

if TYPE_CHECKING:
    from vfs.history.log import Save
    from vfs.workspace import Workspace

_skip = click.option(
    "--skip-conflicts", is_flag=True, help="Leave out the files that conflict, and do the rest."
)


@click.command()
@click.argument("path", required=False)
@selecting
@click.option("-n", "--limit", type=click.IntRange(1), metavar="N", help="Show only the latest N saves.")
@stat_option
@click.option("-p", "--patch", is_flag=True, help="Show each save's diff.")
@click.option("--deleted", is_flag=True, help="Show only removals.")
@click.option("--all", "with_quiet", is_flag=True, help="Include .git, SQLite files and editors' swap files.")
@with_settings
async def log(
    settings: Settings,
    path: str | None,
    limit: int | None,
    stat: bool,
    patch: bool,
    deleted: bool,
    with_quiet: bool,
    **filters: Any,
) -> None:
    """Show who saved what, newest first.

    With PATH, show that file or folder, followed back through its renames.
    """
    from vfs.client.base import first

    settings, where = locate(settings, path)
    async with opened(settings, patient=True) as workspace:
        selection = await workspace.history.selection(**filters, removals=deleted)
        saves = await first(workspace.history.log(where, selection, with_quiet=with_quiet), limit)
        if not saves and not any(filters.values()) and not await workspace.committed(where):
            say(f"There is no {display_path(where)} in workspace {workspace.name}, and no history of one.")
        elif not saves and not settings.json:
            say("There are no such saves.")
        if stat or patch:
            await _print_in_detail(
                workspace, saves, where, json=settings.json, patch=patch, with_quiet=with_quiet
            )
        else:
            _print_saves(saves, json=settings.json, each_path=deleted)


def _print_saves(saves: "list[Save]", *, json: bool, each_path: bool) -> None:
    from vfs.client import shapes
    from vfs.control.reports import save_cells

    if json:
        print_json([shapes.Save.of(save).as_json() for save in saves])
    elif saves:
        if each_path:
            saves = [save._replace(effects=[effect]) for save in saves for effect in save.effects]
        rows = [[*(cells := save_cells(save))[:3], str(save.run), *cells[3:]] for save in saves]
        print_table(["commit", "time", "agent", "run", "change", "message"], rows)


async def _print_in_detail(
    workspace: "Workspace", saves: "list[Save]", path: bytes, *, json: bool, patch: bool, with_quiet: bool
) -> None:
    from backends.postgres.arguments import Selection
    from vfs.client import shapes
    from vfs.control.reports import save_heading

    items = []
    for save in saves:
        changes = await workspace.history.changes(Selection(commit=save.commit), path, with_quiet=with_quiet)
        if json:
            diffs = await shapes.Diff.of_all(workspace.diffs, changes, counts_only=not patch)
            items.append(shapes.Save.of(save).as_json() | {"changes": [d.as_json("outcome") for d in diffs]})
        else:
            click.echo(save_heading(save), nl=False)
            await print_changes(workspace, changes, json=False, stat=not patch)
            click.echo()
    if json:
        print_json(items)


@click.command()
@click.argument("words", metavar="WHEN [WHEN] [PATH]", nargs=-1, required=True)
@stat_option
@lines_option
@click.option("--all", "with_quiet", is_flag=True, help="Include .git and SQLite files.")
@with_settings
async def diff(settings: Settings, words: tuple[str, ...], stat: bool, lines: bool, with_quiet: bool) -> None:
    """Show what changed between two moments, or since one.

    WHEN is a commit number, a tag, a local time, or an age such as 2h.
    """
    from backends.postgres.arguments import Selection

    words = (*filter(None, words[0].split("..", 1)), *words[1:]) or words
    if len(words) > 3:
        raise click.UsageError("Give one or two WHENs, and at most one PATH.")
    if len(words) == 2 and not await _names_a_moment(settings, words[1]):
        words = (words[0], "now", words[1])
    settings, where = locate(settings, words[2] if len(words) == 3 else None)
    async with opened(settings, patient=True) as workspace:
        old, new = [await workspace.history.commit_at(when) for when in (*words, "now")[:2]]
        between = Selection(after=min(old, new), until=max(old, new))
        changes = await workspace.history.changes(between, where, with_quiet=with_quiet)
        if old > new:
            changes = [change._replace(before=change.after, after=change.before) for change in changes]
        await print_changes(workspace, changes, json=settings.json, stat=stat, by_fields=not lines)


async def _names_a_moment(settings: Settings, word: str) -> bool:
    """A word that has never been a path in the workspace is taken for a tag, if only a mistyped one."""
    from vfs.client.base import first
    from vfs.history.when import is_when

    if "/" in word or word == "." or is_when(word):
        return is_when(word)
    settings, where = locate(settings, word)
    async with opened(settings) as workspace:
        is_tag = word in (tag.name for tag in await workspace.history.tags())
        return is_tag or not await first(workspace.history.log(where, with_quiet=True), 1)


@click.command()
@click.argument("path")
@with_settings
async def blame(settings: Settings, path: str) -> None:
    """Show who last wrote each line of a file."""
    from vfs.formats.diff import lines_as_text

    settings, where = locate(settings, path)
    async with opened(settings, patient=True) as workspace:
        lines, encoding = await workspace.history.blame(where), workspace.encoding
    if settings.json:
        print_json(
            [
                {"line": number, **fields_of(line, "commit", "agent", "time")}
                | {"text": escaped(lines_as_text(line.text, encoding)).rstrip("\r\n")}
                for number, line in enumerate(lines, 1)
            ]
        )
        return
    rows = [
        (str(commit or "?"), agent or "?", local_time(time) if time else "?", str(number))
        for number, (_, commit, agent, time) in enumerate(lines, 1)
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    labels = ["  ".join(map(str.ljust, row, widths)).encode() for row in rows]
    print_content(
        b"".join(
            b"%s  %s\n" % (at, line.text.rstrip(b"\r\n")) for at, line in zip(labels, lines, strict=True)
        )
    )


@click.command()
@click.argument("name", required=False)
@click.argument("when", required=False)
@click.option("--at", metavar="WHEN", hidden=True)
@click.option("--remove", "--delete", "-d", is_flag=True, help="Remove the tag.")
@with_settings
def tag(settings: Settings, name: str | None, when: str | None, at: str | None, remove: bool) -> None:
    """Name the tree as it is now, or as it was at WHEN.

    gc keeps all that a tag names. With no NAME, list the tags.
    """
    # Other commands have these as subcommands, so they must not become tags.
    if name in ("list", "add", "remove"):
        name, when, remove = when, None, remove or name == "remove"
    if name is not None and remove:
        in_workspace(settings, lambda workspace: workspace.history.remove_tag(name))
        say(f"Removed the tag {name}.")
    elif name is not None:
        commit = in_workspace(
            settings, lambda workspace: workspace.history.add_tag(name, when or at or "now")
        )
        say_or_json(settings, {"name": name, "commit": commit}, f"{name} names commit {commit}.")
    elif remove:
        raise click.UsageError("Say which tag to remove.")
    else:
        tags = in_workspace(settings, lambda workspace: workspace.history.tags())
        values = (fields_of(t, "name", "commit", "agent") | {"time": t.created} for t in tags)
        rows = ([t.name, str(t.commit), t.agent, local_time(t.created)] for t in tags)
        print_list(settings, values, ["tag", "commit", "agent", "made"], rows, "There are no tags.")


@click.command()
@click.argument("path")
@click.option("--to", "when", metavar="WHEN", required=True, help="A commit, tag, time or age.")
@dry_run_option
@_skip
@message_option
@with_settings
async def restore(settings: Settings, path: str, when: str, **how: Any) -> None:
    """Make a file or folder what it was, as a new commit.

    It may have been removed since. What has been added to a folder since is removed, and stays in history.
    """
    settings, where = locate(settings, path)
    await carry_out(settings, lambda w, **given: w.history.restore(where, when, **given), "Restored", **how)


@click.command()
@click.argument("path", required=False)
@selecting
@click.option("--commit", metavar="N", help="Only the save that commit N is a part of.")
@dry_run_option
@_skip
@message_option
@with_settings
async def undo(settings: Settings, path: str | None, **how: Any) -> None:
    """Reverse one agent's changes, and keep everyone else's.

    Give --agent with --since, or --run, or --commit. If any file cannot be undone, nothing is changed.
    """
    if how["commit"] is None and how["run"] is None and None in (how["agent"], how["since"]):
        raise click.UsageError("Say what to undo: --agent AGENT --since WHEN, or --run ID, or --commit N.")
    settings, where = locate(settings, path)
    await carry_out(settings, lambda w, **given: w.history.undo(where, **given), "Undone", **how)


@click.command()
@click.argument("path", required=False)
@click.option(
    "--after", "--since", "--from", type=click.IntRange(0), metavar="N", help="Resume after commit N."
)
@click.option("-n", "--limit", type=click.IntRange(1), metavar="N", help="Stop after N saves.")
@with_settings
async def watch(settings: Settings, path: str | None, after: int | None, limit: int | None) -> None:
    """Print each new save as a line of JSON."""
    from vfs.client.history import Events

    settings, where = locate(settings, path)
    async with opened(settings, live=True) as workspace:
        saves = Events(await workspace.watch(after), where)
        for _ in range(limit) if limit else itertools.count():
            print_json((await anext(saves)).as_json(), indent=None)
