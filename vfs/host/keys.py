"""Telling the owner about the database's key, and about the secrets that this host cannot read."""

from backends.postgres.admin.owner import Admin
from backends.postgres.admin.stored_secrets import StoredSecret
from backends.system.keyring import Keyring, NoKeyError
from vfs.formats.paths import printable
from vfs.host.output import plural, say


def unreadable_secrets(admin: Admin, keyring: Keyring) -> list[StoredSecret]:
    """Those that would have to be set again."""
    return [one for one in admin.stored_secrets() if one.command and not one.is_readable(keyring)]


def say_what_to_set_again(lacking: list[StoredSecret]) -> None:
    if lacking:
        say(
            f"This host has no key for {plural(len(lacking), 'secret')}. Give it the key with mountctl key "
            "import, or set each again:"
        )
    for one in lacking:
        say(printable(f"  {one.title}: {one.command}"))


def say_if_the_key_is_lacking(admin: Admin, keyring: Keyring) -> None:
    try:
        keyring.require(str(admin.key_id()), "use or store secrets")
    except NoKeyError as error:
        say(f"Note: {error.message}")


def say_where_the_key_is(keyring: Keyring) -> None:
    place = keyring.credential if keyring.provided() else keyring.file
    say(
        f"Secrets are encrypted with the key in {place}, which no backup holds. Keep a copy from mountctl "
        "key export, and give it to mountctl key import on every other host."
    )
