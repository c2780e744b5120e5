"""Whether this host has the key for the database's secrets."""

from backends import CairnError
from backends.keyring import GET_THE_KEY
from backends.postgres.admin import administer
from vfs.cli.connecting import database_url, in_workspace
from vfs.cli.doctor.findings import Finding, failure
from vfs.cli.keys import unreadable_secrets
from vfs.cli.settings import Settings


def check_key(settings: Settings) -> Finding:
    keyring = settings.home.keyring()
    try:
        held = keyring.keys()
        with administer(database_url(settings)) as admin:
            if admin.owns_schema():
                current, lacking = admin.key_id(), unreadable_secrets(admin, keyring)
            else:
                current, lacking = in_workspace(settings, lambda opened: opened.secrets.key_id()), []
    except CairnError as error:
        return failure("key", error)
    if current not in held:
        titles = "".join(f"; it cannot read {one.title}" for one in lacking if one.workspace)
        detail = f"this host lacks the key {current}, so it can neither use nor store secrets{titles}"
        return Finding("key", "failed" if titles else "warning", detail, GET_THE_KEY)
    if lacking:
        commands = "; ".join(str(one.command) for one in lacking)
        return Finding(
            "key",
            "failed",
            f"this host has no key for {', '.join(one.title for one in lacking)}",
            f"Give it the earlier key with mountctl key import, or set each again: {commands}",
        )
    return Finding("key", "ok", f"this host has the key {current}, which encrypts the secrets")
