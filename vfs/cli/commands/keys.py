"""mountctl key …"""

import errno
import sys
from typing import TYPE_CHECKING

import click

from backends import CairnError
from vfs.cli.options import command_group, with_settings
from vfs.cli.output import print_json
from vfs.formats.quantities import plural
from vfs.host.messages import say
from vfs.host.settings import Settings

if TYPE_CHECKING:
    from backends.system.keyring import Key


@command_group
def key() -> None:
    """Copy or rotate the key that encrypts stored secrets."""


@key.command()
@with_settings
def export(settings: Settings) -> None:
    """Print this host's keys, for another host or a safe place."""
    if not (keys := settings.home.keyring().keys()):
        raise CairnError(errno.ENOKEY, "This host has no key. Run this where mountctl init or migrate ran.")
    _print_keys(settings, [*keys.values()])


@key.command("import")
@click.argument("file", default="-")
@with_settings
def import_(settings: Settings, file: str) -> None:
    """Add the keys in FILE, or on standard input, to this host's.

    Running mounts, servers and workers use them at once.
    """
    added = settings.home.keyring().add(_read_keys(file))
    if settings.json:
        print_json({"added": [one.id for one in added]})
    say(f"Added {plural(len(added), 'key')}." if added else "This host has those keys already.")


@key.command()
@with_settings
def new(settings: Settings) -> None:
    """Print a new key, for rotate or for encrypting backups. Nothing is stored."""
    from backends.system.keyring import Key

    _print_keys(settings, [made := Key.generate()])
    say(f"Its public half is {made.public}")


@key.command()
@click.argument("file", required=False)
@click.option("--force", is_flag=True, help="Go on although a key is lost, and list what to set again.")
@with_settings
def rotate(settings: Settings, file: str | None, force: bool) -> None:
    """Encrypt every secret under a new key, or under the last one in FILE.

    It is all or nothing, and earlier keys stay on this host for earlier backups. With several hosts, make
    FILE with mountctl key new, and import it on each of them first.
    """
    from backends.system.keyring import Key
    from vfs.host.keys import rotate_key, say_what_to_set_again

    keyring = settings.home.keyring()
    if file is None and keyring.provided():
        raise CairnError(
            errno.EINVAL,
            f"This host is given its key in {keyring.credential}, which would lack the new one. Add a line "
            "from mountctl key new to that credential, and give it to this command as FILE.",
        )
    chosen = Key.generate() if file is None else _read_keys(file)[-1]
    has_new_login, lacking = rotate_key(settings, chosen, force=force)
    if settings.json:
        print_json({"key": chosen.id, "set_again": [one.command for one in lacking]})
    say(f"Secrets are encrypted with the key {chosen.id}. Keep a copy, and give other hosts one.")
    if has_new_login:
        say("The mount role has a new password. Restart mounts and servers, and invite joined hosts again.")
    say_what_to_set_again(lacking)


def _print_keys(settings: Settings, keys: "list[Key]") -> None:
    from backends.system.keyring import format_keys

    text = format_keys(keys)
    print_json(text.split()) if settings.json else click.echo(text, nl=False)


def _read_keys(file: str) -> "list[Key]":
    from backends.system.keyring import MAX_KEY_FILE_SIZE, parse_keys, read_key_file

    if file != "-":
        data = read_key_file(file)
    elif sys.stdin.isatty():
        data = click.prompt("Key", hide_input=True, err=True).encode()
    else:
        data = sys.stdin.buffer.read(MAX_KEY_FILE_SIZE)
    origin = "standard input" if file == "-" else file
    if not (keys := parse_keys(data, origin)):
        raise CairnError(errno.EINVAL, f"There is no key in {origin}. Give what mountctl key export prints.")
    return keys
