"""mountctl workspace …"""

import errno
import sys

import click

from backends import CairnError
from vfs.cli.options import global_options, with_settings
from vfs.cli.output import plural, print_json, print_table, say
from vfs.cli.settings import Settings


@click.group()
@global_options(hidden=True)
def workspace() -> None:
    """Add, list and remove workspaces, which share nothing."""


@workspace.command()
@click.argument("name")
@with_settings
def add(settings: Settings, name: str) -> None:
    """Add an empty workspace. Use it with --workspace NAME."""
    from vfs.cli.connecting import as_admin
    from vfs.workspace import check_label

    with as_admin(settings) as admin:
        admin.add_workspace(check_label(name, "a workspace"))
    say(f"Added {name}. Mount it with: mountctl --workspace {name} mount owner DIR")


@workspace.command("list")
@with_settings
def list_(settings: Settings) -> None:
    """List the workspaces."""
    from vfs.cli.connecting import as_admin
    from vfs.control import local_time

    with as_admin(settings) as admin:
        found = admin.workspaces()
    if settings.json:
        print_json(
            [
                {"name": w.name, "owner": w.owner, "commits": w.commits, "created": w.created.isoformat()}
                for w in found
            ]
        )
    else:
        rows = [[w.name, w.owner, str(w.commits), local_time(w.created)] for w in found]
        print_table(["name", "owner", "commits", "created"], rows)


@workspace.command()
@click.argument("name")
@click.option("--yes", "-y", "--force", is_flag=True, help="Do not ask, even if it has files.")
@with_settings
def remove(settings: Settings, name: str, yes: bool) -> None:
    """Remove a workspace with its files and history, for good."""
    from vfs.cli.connecting import as_admin
    from vfs.cli.stores import require_own_store, retried
    from vfs.workspace import BlockStore

    with as_admin(settings) as admin:
        doomed, installation = admin.workspace(name), admin.installation()
        if doomed.commits and not yes:
            warning = (
                f"Workspace {name} has {plural(doomed.commits, 'commit')}, and removing it cannot be undone."
            )
            if not sys.stdin.isatty():
                raise CairnError(errno.ENOTEMPTY, f"{warning} Add --yes if you mean it.")
            click.confirm(f"{warning} Remove it?", abort=True, err=True)
        url = settings.store or installation.store or ""
        require_own_store(url, installation)
        blocks = BlockStore(url, installation.id, admin.remove_workspace(name))
    retried(lambda: blocks.store.delete([key for key, _ in blocks.store.sizes(blocks.prefix)]))
    say(f"Removed {name}.")
