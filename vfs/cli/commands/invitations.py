"""agent invite, and join."""

import errno
import os
import sys
from pathlib import Path

import click

from backends import CairnError
from backends.system.durable import write_file
from vfs.cli.options import with_settings
from vfs.cli.output import print_json
from vfs.formats.quantities import parse_duration
from vfs.host.messages import say
from vfs.host.settings import Settings


@click.command()
@click.argument("name")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write it to this file, which only you can read.",
)
@click.option("--host", metavar="HOST[:PORT]", help="The database's address, as the other host reaches it.")
@click.option(
    "--expires", metavar="TIME", help="How long its access lasts, such as 30d. The default is for ever."
)
@with_settings
def invite(settings: Settings, name: str, output: Path | None, host: str | None, expires: str | None) -> None:
    """Print what another host needs for mountctl join.

    It holds a new token of the agent, a database login that has no table rights, and the key for secrets,
    so pass it on as you would a password. It holds no login of the owner's, and no keys for the store.
    """
    from vfs.host.setup import invitations

    seconds = None if expires is None else parse_duration(expires)
    if output and (not output.parent.is_dir() or (output.exists() and not output.is_file())):
        raise CairnError(errno.ENOENT, f"{output} cannot be written. Name a file in a folder that exists.")
    invitation, notes = invitations.invite(settings, name, host, seconds)
    if output:
        write_file(output, invitation.encoded())
    else:
        click.echo(invitation.encoded(), nl=False)
    say(f"On the other host, run: mountctl join {output.name if output else 'FILE'}")
    for note in notes:
        say(note)
    say(f"To end its access: mountctl agent token {name} --revoke {invitation.token.split('_')[1]}")


@click.command()
@click.argument("file", default="-")
@with_settings
def join(settings: Settings, file: str) -> None:
    """Use another host's workspace, with its invitation.

    FILE is what mountctl agent invite printed; - or none means standard input. Every command here then acts
    as the invited agent. The store's keys come from the usual AWS variables and files, and --store gives
    another way to the same store. Joining again replaces the token.
    """
    from vfs.host.setup import invitations

    if file == "-" and sys.stdin.isatty():
        say("Paste the invitation, then press Ctrl-D.")
    with click.open_file(file, "rb") as stream:
        invitation = invitations.parse_invitation(stream.read(invitations.LARGEST))
    agent, name, database = invitations.accept(settings, invitation)
    if settings.json:
        print_json({"agent": agent, "workspace": name, "database": database})
    say(f"Joined workspace {name} as {agent}.\nNext: mountctl mount {agent} ~/{agent}")
    for variable in ("MOUNTCTL_DATABASE", "MOUNTCTL_TOKEN"):
        if os.environ.get(variable):
            say(f"Unset {variable}, which comes before what was saved.")
