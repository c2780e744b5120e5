"""agent invite, and join."""

import errno
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from backends import CairnError
from vfs.cli.options import with_settings
from vfs.host.output import print_json, say
from vfs.host.settings import Home, Settings, read_config, write_config

if TYPE_CHECKING:
    from backends.postgres.driver.portable import Login
    from vfs.host.invitations import Invitation
    from vfs.workspace import Workspace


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
    from backends.system.durable import write_file
    from vfs.formats.quantities import parse_duration
    from vfs.host import invitations
    from vfs.host.connect import in_workspace

    seconds = None if expires is None else parse_duration(expires)
    login, store, keys = _mount_login(settings)
    login = invitations.reachable_login(login, host)
    invitations.require_shareable_store(store, settings.home)
    if output and (not output.parent.is_dir() or (output.exists() and not output.is_file())):
        raise CairnError(errno.ENOENT, f"{output} cannot be written. Name a file in a folder that exists.")

    async def make(workspace: "Workspace") -> "Invitation":
        if (await workspace.agents.named(name)).owner:
            raise CairnError(
                errno.EINVAL,
                f"{name} owns the workspace, and an invitation holds no owner's credential. Invite another "
                "agent, or run mountctl init on that host.",
            )
        token = await workspace.agents.add_token(name, seconds)
        return invitations.Invitation(1, workspace.name, name, token, login, keys)

    invitation = in_workspace(settings, make)
    if output:
        write_file(output, invitation.encoded())
    else:
        click.echo(invitation.encoded(), nl=False)
    say(f"On the other host, run: mountctl join {output.name if output else 'FILE'}")
    for note in invitations.what_else_is_needed(login, store):
        say(note)
    say(f"To end its access: mountctl agent token {name} --revoke {invitation.token.split('_')[1]}")


def _mount_login(settings: Settings) -> tuple["Login", str, str]:
    """With the store's URL, and the keys that this database uses."""
    from backends.postgres.admin.owner import administer
    from backends.system.keyring import format_keys, key_id_of

    if not settings.database:
        raise CairnError(
            errno.ENETUNREACH,
            "The embedded database listens only on this host, so no other can join it. Move the workspace to "
            "a Postgres server and a bucket (mountctl backup, and mountctl init), or reach it over HTTP "
            "(mountctl serve).",
        )
    with administer(settings.database) as admin:
        store, keyring = admin.installation().store or "", settings.home.keyring()
        if login := admin.mount_login(keyring):
            used = {admin.key_id(), *(key_id_of(one.value) for one in admin.stored_secrets())}
            return login, store, format_keys([key for key in keyring.keys().values() if key.id in used])
        if not admin.owns_schema():
            raise CairnError(errno.EACCES, "This host has joined as an agent. Invite from the owner's host.")
    raise CairnError(
        errno.EACCES,
        "Mounts log in as the role that owns the schema, whose password an invitation must not hold. Run "
        "mountctl init again, which says how to get them a role of their own.",
    )


@click.command()
@click.argument("file", default="-")
@with_settings
def join(settings: Settings, file: str) -> None:
    """Use another host's workspace, with its invitation.

    FILE is what mountctl agent invite printed; - or none means standard input. Every command here then acts
    as the invited agent. The store's keys come from the usual AWS variables and files, and --store gives
    another way to the same store. Joining again replaces the token.
    """
    import hashlib

    from backends.postgres.driver.urls import without_password
    from backends.system.durable import write_file
    from backends.system.keyring import parse_keys
    from vfs.host import invitations
    from vfs.host.connect import in_workspace, installation_id
    from vfs.host.mounts.mounting import require_no_other_mounts

    if file == "-" and sys.stdin.isatty():
        say("Paste the invitation, then press Ctrl-D.")
    with click.open_file(file, "rb") as stream:
        invitation = invitations.parse_invitation(stream.read(invitations.LARGEST))
    home, pem = settings.home, (invitation.login.authority or "").encode()
    _require_no_owners_login(home)
    home.create()
    authority = home.data / f"authority-{hashlib.sha256(pem).hexdigest()[:16]}.pem"
    if pem not in (b"", b"system"):
        write_file(authority, pem)
    url = invitation.login.url(authority)
    joined = settings._replace(database=url, token=invitation.token, workspace=None, agent=None)
    require_no_other_mounts(joined, installation := installation_id(joined))

    async def identify(workspace: "Workspace") -> tuple[str, str]:
        return workspace.agent, workspace.name

    agent, name = in_workspace(joined, identify, check_store=True)
    store = {"store": settings.store} if settings.store else {}
    home.keyring().add(parse_keys(invitation.keys.encode(), "the invitation's keys"))
    write_config(home, {"database": url, "token": invitation.token} | store)
    _renew_mounts(home, (installation, name, agent), invitation.token)
    if settings.json:
        print_json({"agent": agent, "workspace": name, "database": without_password(url)})
    say(f"Joined workspace {name} as {agent}.\nNext: mountctl mount {agent} ~/{agent}")
    for variable in ("MOUNTCTL_DATABASE", "MOUNTCTL_TOKEN"):
        if os.environ.get(variable):
            say(f"Unset {variable}, which comes before what was saved.")


def _require_no_owners_login(home: Home) -> None:
    config = read_config(home)
    if "token" not in config and ("database" in config or home.embedded().exists()):
        raise CairnError(
            errno.EEXIST,
            "This home has a database of its own, which joining would hide. Set MOUNTCTL_HOME to a new "
            "folder, and join there.",
        )


def _renew_mounts(home: Home, identity: tuple[str, str, str], token: str) -> None:
    """So that `up` brings the agent's mounts back once their old token has ended."""
    from msgspec.structs import replace

    from vfs.host.mounts.records import MountRecords

    records = MountRecords(home)
    for record in records.all():
        if (record.installation, record.workspace, record.agent) == identity:
            records.save(replace(record, token=token))
