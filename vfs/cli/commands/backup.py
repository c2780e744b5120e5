"""mountctl backup …"""

import errno
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

import click

from backends import CairnError
from vfs.cli.options import command_group, with_settings
from vfs.cli.output import fields_of, print_json, progress, say_now_and_then
from vfs.formats.quantities import plural, size_text
from vfs.host.messages import say
from vfs.host.secret_input import database_from
from vfs.host.settings import Settings

if TYPE_CHECKING:
    from vfs.backup.archive import Manifest, Totals
    from vfs.backup.places import Input

_file = click.argument("file", type=click.Path(readable=False))
_identities = click.option(
    "-i",
    "--identity",
    "identities",
    metavar="KEY_FILE",
    multiple=True,
    type=click.Path(readable=False),
    help="The secret key for an encrypted backup.",
)


@command_group
def backup() -> None:
    """Back up every workspace to one file, or restore one.

    FILE is a path, s3://BUCKET/KEY, or - for a pipe.
    """


@backup.command()
@_file
@click.option(
    "-r",
    "--recipient",
    "recipients",
    metavar="KEY",
    multiple=True,
    help="Encrypt it for this public age or SSH key, or for the keys in this file. See mountctl key new.",
)
@click.option("--skip-damaged", is_flag=True, help="Go on without blocks that the store has lost.")
@with_settings
def create(settings: Settings, file: str, recipients: tuple[str, ...], skip_damaged: bool) -> None:
    """Write all rows and blocks to a new FILE, s3://BUCKET/KEY or -. It is safe beside live mounts.

    It holds every workspace, or with --workspace that one, as of one moment. Their secrets are in it
    encrypted, and their key is not.
    """
    from vfs.backup.create import create
    from vfs.backup.encryption import recipients_in
    from vfs.core.access.agents import check_label
    from vfs.host.connect import as_admin, database_url
    from vfs.host.stores import require_own_store

    keys = [key for given in recipients for key in recipients_in(given)]
    if settings.workspace is not None:
        check_label(settings.workspace, "a workspace")
    with as_admin(settings) as admin:
        installation = admin.installation()
    store = require_own_store(settings.store, installation)
    with progress("Backing up", "block") as report:
        manifest, totals = create(
            file,
            keys,
            database_url(settings),
            store,
            installation,
            settings.workspace,
            say_now_and_then(),
            report,
            skip_damaged=skip_damaged,
        )
    if file in ("-", "/dev/stdout"):
        # Standard output holds the backup alone.
        settings = settings._replace(json=False)
    _report(settings, "Backed up", file, manifest, totals)
    if not keys:
        say("Keep it private, or encrypt it with --recipient: it holds every file and version.")
    say("Its secrets need this host's key, which is not in it. Keep that elsewhere: mountctl key export")


@backup.command()
@_file
@_identities
@with_settings
def verify(settings: Settings, file: str, identities: tuple[str, ...]) -> None:
    """Check that FILE is whole, and that this version can restore it."""
    with _opened(file, identities, rereadable=False) as opened:
        _report(settings, "The backup is whole:", file, *_verified(opened))


@backup.command()
@_file
@_identities
@with_settings
def restore(settings: Settings, file: str, identities: tuple[str, ...]) -> None:
    """Fill an empty database and a store from FILE.

    They are those of --database and --store, or this home's own. It overwrites nothing, and lands whole or
    not at all. Without the key for its secrets, it restores all else and names those to set again.
    """
    from backends.postgres.driver.urls import without_password
    from vfs.host.keys import say_what_to_set_again
    from vfs.host.setup.database import restore_backup

    if file == settings.database == "-":
        raise click.UsageError("Standard input is the backup. Give --database as env:NAME or file:PATH.")
    if settings.database:
        settings = settings._replace(database=database_from(settings.database))
    with _opened(file, identities, rereadable=True) as opened:
        manifest, totals = _verified(opened)
        if settings.workspace is not None and list(manifest.workspaces) != [settings.workspace]:
            raise CairnError(
                errno.EINVAL,
                f"A backup is restored whole, and this one holds {_names(manifest)}. Drop --workspace.",
            )
        url, store, lacking, is_used = restore_backup(settings, opened, progress("Restoring"))
    _report(settings, "Restored", file, manifest, totals, set_again=[one.command for one in lacking])
    say_what_to_set_again(lacking)
    following = (
        "mountctl up ~/workspace" if is_used else "mountctl init --database URL, to use it on this host"
    )
    say(f"It is in {without_password(url)}, with content in {store}.\nNext: {following}")


def _opened(file: str, identities: tuple[str, ...], *, rereadable: bool) -> "AbstractContextManager[Input]":
    from vfs.backup.encryption import identities_in
    from vfs.backup.places import opened_input

    keys = [key for given in identities for key in identities_in(given)]
    return opened_input(file, keys, rereadable=rereadable)


def _verified(opened: "Input") -> "tuple[Manifest, Totals]":
    from vfs.backup.restore import verify

    with progress("Checking") as report:
        return verify(opened, report)


def _names(manifest: "Manifest") -> str:
    return ", ".join(f"{name} at commit {head}" for name, head in manifest.workspaces.items()) or "nothing"


def _report(
    settings: Settings, done: str, file: str, manifest: "Manifest", totals: "Totals", **more: object
) -> None:
    if settings.json:
        about = {"file": file, "created": manifest.created.isoformat(), "workspaces": manifest.workspaces}
        print_json(about | fields_of(totals, "rows", "blocks", "skipped") | more)
    else:
        blocks = f"{plural(totals.blocks, 'block')} ({size_text(totals.block_bytes)})"
        say(f"{done} {_names(manifest)}, in {plural(totals.rows, 'row')} and {blocks}.")
    if totals.skipped:
        say(f"It lacks {plural(totals.skipped, 'block')} that the store had lost. See mountctl fsck.")
