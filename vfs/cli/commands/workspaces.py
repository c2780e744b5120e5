"""mountctl workspace …"""

import errno
import sys

import click

from backends import CairnError
from vfs.cli.options import command_group, opened, with_settings
from vfs.cli.output import print_json, print_list
from vfs.formats.quantities import local_time, plural
from vfs.host.messages import say
from vfs.host.settings import Settings


@command_group
def workspace() -> None:
    """Add, hand over and remove workspaces, which share nothing."""


@workspace.command()
@click.argument("name")
@click.option("--owner", metavar="AGENT", help="The agent that owns it, until it hands it to a person.")
@with_settings
def add(settings: Settings, name: str, owner: str | None) -> None:
    """Add an empty workspace. Use it with --workspace NAME."""
    from vfs.core.access.agents import check_label
    from vfs.host.connect import as_admin

    owner = check_label(owner or settings.agent or "owner", "an agent")
    with as_admin(settings._replace(agent=None)) as admin:
        admin.add_workspace(check_label(name, "a workspace"), owner)
    say(f"Added {name}. Mount it with: mountctl --workspace {name} mount {owner} DIR")


@workspace.command()
@click.argument("words", metavar="[NAME] PERSON", nargs=-1)
@click.option("--to", metavar="PERSON", hidden=True)
@with_settings
async def transfer(settings: Settings, words: tuple[str, ...], to: str | None) -> None:
    """Hand a workspace to one of its people.

    The old owner is left with no rules, until the new one gives it a view. Tokens that it made for others
    with a token of its own are revoked.
    """
    *names, person = (*words, to) if to else words or ("",)
    if not person or len(names) > 1 or (names and settings.workspace not in (None, names[0])):
        raise click.UsageError("Name one workspace, and the person who is to own it.")
    async with opened(settings._replace(workspace=names[0]) if names else settings) as given:
        name, former, revoked = given.name, given.agent, await given.agents.transfer(person)
    if settings.json:
        print_json({"name": name, "owner": person, "former_owner": former, "tokens_revoked": revoked})
    say(f"{person} now owns {name}. {former} sees nothing until it is given a view, with mountctl agent set.")
    if revoked:
        say(f"Revoked the tokens that {former} had made for {', '.join(revoked)}. Make new ones.")


@workspace.command("list")
@with_settings
def list_(settings: Settings) -> None:
    """List the workspaces."""
    from vfs.host.connect import as_admin

    with as_admin(settings) as admin:
        found = admin.workspaces()
    values = (
        {"name": w.name, "owner": w.owner, "commits": w.commits, "created": w.created.isoformat()}
        for w in found
    )
    rows = ([w.name, w.owner, str(w.commits), local_time(w.created)] for w in found)
    print_list(settings, values, ["name", "owner", "commits", "created"], rows, "There are no workspaces.")


@workspace.command()
@click.argument("name")
@click.option("--yes", "-y", "--force", is_flag=True, help="Do not ask, even if it has files.")
@with_settings
def remove(settings: Settings, name: str, yes: bool) -> None:
    """Remove a workspace with its files and history, for good."""
    from vfs.host.connect import as_admin
    from vfs.host.stores import remove_workspace

    with as_admin(settings) as admin:
        doomed = admin.workspace(name)
        if doomed.commits and not yes:
            warning = (
                f"Workspace {name} has {plural(doomed.commits, 'commit')}, and removing it cannot be undone."
            )
            if not sys.stdin.isatty():
                raise CairnError(errno.ENOTEMPTY, f"{warning} Add --yes if you mean it.")
            click.confirm(f"{warning} Remove it?", abort=True, err=True)
        remove_workspace(admin, name, settings.store)
    say(f"Removed {name}.")
