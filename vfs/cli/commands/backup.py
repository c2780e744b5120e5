"""mountctl backup …"""

import errno
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

import click

from backends import CairnError
from vfs.cli.options import global_options, with_settings
from vfs.host.output import plural, print_json, progress, say, say_now_and_then, size_text
from vfs.host.settings import Settings, read_config, write_config

if TYPE_CHECKING:
    from vfs.backup import Input, Manifest, Totals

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


@click.group()
@global_options(hidden=True)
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
    from vfs import backup
    from vfs.core.access.agents import check_label
    from vfs.host.connect import as_admin, database_url
    from vfs.host.stores import require_own_store

    keys = [key for given in recipients for key in backup.recipients_in(given)]
    if settings.workspace is not None:
        check_label(settings.workspace, "a workspace")
    with as_admin(settings) as admin:
        installation = admin.installation()
    require_own_store(store := settings.store or installation.store or "", installation)
    with progress("Backing up", "block") as report:
        manifest, totals = backup.create(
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
    from functools import partial

    from backends.postgres.admin.load import require_empty
    from backends.postgres.driver.urls import without_password
    from vfs import backup
    from vfs.host.connect import as_admin
    from vfs.host.keys import say_what_to_set_again, unreadable_secrets
    from vfs.host.secret_input import database_from
    from vfs.host.setup.database import checked_store, set_up
    from vfs.host.stores import mark

    if file == settings.database == "-":
        raise click.UsageError("Standard input is the backup. Give --database as env:NAME or file:PATH.")
    if settings.database:
        settings = settings._replace(database=database_from(settings.database))
    config, embedded = read_config(settings.home), settings.home.embedded()
    is_new_home = "database" not in config and not embedded.exists()
    with _opened(file, identities, rereadable=True) as opened:
        manifest, totals = _verified(opened)
        if settings.workspace is not None and list(manifest.workspaces) != [settings.workspace]:
            raise CairnError(
                errno.EINVAL,
                f"A backup is restored whole, and this one holds {_names(manifest)}. Drop --workspace.",
            )
        if not settings.database:
            settings.home.create()
            embedded.start(say)
        url = settings.database or embedded.url
        with as_admin(settings, checked=False) as admin:
            known = admin.installation().store if admin.is_installed() else None
        require_empty(url)
        store = checked_store(settings._replace(store=settings.store or known))
        with progress("Restoring") as report:
            backup.restore(opened, url, store, settings.home.keyring(), partial(mark, store), report)
    with as_admin(settings) as admin:
        set_up(admin, settings, store)
        lacking = unreadable_secrets(admin, settings.home.keyring())
    if settings.database and is_new_home:
        write_config(settings.home, config | {"database": url})
    _report(settings, "Restored", file, manifest, totals, set_again=[one.command for one in lacking])
    say_what_to_set_again(lacking)
    is_used = is_new_home or settings.database == config.get("database")
    following = (
        "mountctl up ~/workspace" if is_used else "mountctl init --database URL, to use it on this host"
    )
    say(f"It is in {without_password(url)}, with content in {store.url}.\nNext: {following}")


def _opened(file: str, identities: tuple[str, ...], *, rereadable: bool) -> "AbstractContextManager[Input]":
    from vfs import backup

    keys = [key for given in identities for key in backup.identities_in(given)]
    return backup.opened_input(file, keys, rereadable=rereadable)


def _verified(opened: "Input") -> "tuple[Manifest, Totals]":
    from vfs import backup

    with progress("Checking") as report:
        return backup.verify(opened, report)


def _names(manifest: "Manifest") -> str:
    return ", ".join(f"{name} at commit {head}" for name, head in manifest.workspaces.items()) or "nothing"


def _report(
    settings: Settings, done: str, file: str, manifest: "Manifest", totals: "Totals", **more: object
) -> None:
    if settings.json:
        print_json(
            {
                "file": file,
                "created": manifest.created.isoformat(),
                "workspaces": manifest.workspaces,
                "rows": totals.rows,
                "blocks": totals.blocks,
                "skipped": totals.skipped,
                **more,
            }
        )
    else:
        blocks = f"{plural(totals.blocks, 'block')} ({size_text(totals.block_bytes)})"
        say(f"{done} {_names(manifest)}, in {plural(totals.rows, 'row')} and {blocks}.")
    if totals.skipped:
        say(f"It lacks {plural(totals.skipped, 'block')} that the store had lost. See mountctl fsck.")
