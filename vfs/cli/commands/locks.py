"""lock, unlock and locks."""

import errno
import os

import click

from backends import CairnError
from vfs.cli.options import in_workspace, with_settings
from vfs.cli.output import print_list, say_or_json
from vfs.formats.paths import display_path
from vfs.formats.quantities import local_time, parse_duration, plural
from vfs.host.messages import say
from vfs.host.mounts.path_arguments import locate
from vfs.host.settings import Settings


@click.command()
@click.argument("path")
@click.option("--for", "length", metavar="TIME", default="10m", show_default=True, help="How long it lasts.")
@with_settings
def lock(settings: Settings, path: str, length: str) -> None:
    """Keep every other agent's writes off a file or folder.

    It is the owner's lock, or with --as that agent's. Run it again to extend it.
    """
    settings, where = locate(settings, path)
    seconds = parse_duration(length)
    try:
        until = in_workspace(settings, lambda workspace: workspace.calls.hold(where, seconds))
    except CairnError as error:
        raise CairnError(errno.EAGAIN, error.message) if error.errno == errno.EBUSY else error from None
    held = {"path": os.fsdecode(where) or "/", "until": until.isoformat()}
    say_or_json(settings, held, f"Locked {display_path(where)} until {local_time(until)}.")


@click.command()
@click.argument("path")
@with_settings
def unlock(settings: Settings, path: str) -> None:
    """End your lock on a file or folder."""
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
    from vfs.control.reports import lock_cells

    if broken is not None:
        settings, where = locate(settings, broken)
        count = in_workspace(settings, lambda workspace: workspace.calls.break_locks(where))
        if not count:
            raise CairnError(
                errno.ENOLCK, f"{display_path(where)} has no lock that you may break. See mountctl locks."
            )
        say(f"Broke {plural(count, 'lock')}.")
        return
    found = in_workspace(settings, lambda workspace: workspace.calls.locks())
    values = (to_builtins(shapes.Lock.of(one)) for one in found)
    header = ["path", "agent", "lock", "state", "process"]
    print_list(settings, values, header, map(lock_cells, found), "There are no locks.")
