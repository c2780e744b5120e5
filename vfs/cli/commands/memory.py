"""links, why and lint."""

import sys

import click

from vfs.cli.options import in_workspace, with_settings
from vfs.cli.output import print_json, say_now_and_then
from vfs.formats.quantities import plural
from vfs.host.messages import say
from vfs.host.mounts.path_arguments import searched_place
from vfs.host.settings import Settings

_branch = click.option("--branch", metavar="NAME", help="As a branch has it, and not the live tree.")


@click.command()
@click.argument("path")
@click.option("--depth", type=int, default=1, show_default=True, help="How many links to follow.")
@_branch
@with_settings
def links(settings: Settings, path: str, depth: int, branch: str | None) -> None:
    """Show the links from a file and to it.

    Relations, [[wikilinks]] and cited sources are links. With --depth, so are those of the files they reach.
    """
    from vfs.memory.links import links_around, links_text

    settings, where = searched_place(settings, path, branch)
    steps, note = in_workspace(settings, lambda workspace: links_around(workspace.reader(), where, depth))
    if settings.json:
        print_json([step.as_json() for step in steps])
    else:
        click.echo(links_text(steps), nl=False)
    if note:
        say(note)


@click.command()
@click.argument("path")
@click.option("-n", "--versions", type=int, default=5, show_default=True, help="How many versions back.")
@_branch
@with_settings
def why(settings: Settings, path: str, versions: int, branch: str | None) -> None:
    """Show what a file's writers had read, and what of it has changed."""
    from vfs.memory.why import why, why_text

    settings, where = searched_place(settings, path, branch)
    found = in_workspace(settings, lambda workspace: why(workspace.reader(), where, versions))
    if settings.json:
        print_json([row for version in found for row in version.as_json()])
    else:
        click.echo(why_text(found), nl=False)


@click.command()
@click.argument("path", required=False)
@_branch
@with_settings
def lint(settings: Settings, path: str | None, branch: str | None) -> None:
    """Report broken links, duplicates and changed sources.

    It also reports faulty skills and rules, and text that a later policy forbids. It changes nothing, and
    exits with 1 if there is anything to put right.
    """
    from vfs.memory.lint import lint

    settings, where = searched_place(settings, path, branch)
    findings, notes = in_workspace(
        settings,
        lambda workspace: lint(workspace.reader(), where, settings.home.downloads, say_now_and_then()),
        patient=True,
    )
    if settings.json:
        print_json([one.as_json() for one in findings])
    elif findings:
        click.echo("\n".join(one.as_line() for one in findings))
    for note in notes:
        say(note)
    say(f"{plural(len(findings), 'thing')} to put right." if findings else "Nothing to put right.")
    if findings:
        sys.exit(1)
