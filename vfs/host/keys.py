"""Rotating the database's key, and telling the owner about the secrets that this host cannot read."""

from backends.postgres.admin.owner import Admin
from backends.postgres.admin.stored_secrets import StoredSecret
from backends.system.keyring import GET_THE_KEY, Key, Keyring, NoKeyError
from vfs.formats.paths import printable
from vfs.formats.quantities import plural
from vfs.host.connect import as_admin
from vfs.host.messages import say
from vfs.host.settings import Settings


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


def rotate_key(settings: Settings, chosen: Key, *, force: bool) -> tuple[bool, list[StoredSecret]]:
    """Returns whether the mount role has a new password, and the secrets that must be set again."""
    keyring = settings.home.keyring()
    with as_admin(settings) as admin:
        lacking = unreadable_secrets(admin, keyring)
        if not force:
            keyring.require(str(admin.key_id()), "rotate it")
            if lacking:
                raise NoKeyError(f"This host has no key for {lacking[0].title}. {GET_THE_KEY}")
        keyring.add([chosen])
        return admin.rotate_key(keyring, chosen), unreadable_secrets(admin, keyring)
