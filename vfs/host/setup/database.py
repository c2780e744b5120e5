"""Getting a database and a store ready for use."""

from contextlib import closing

from backends import CairnError
from backends.blobs.store import Store, open_store
from backends.postgres.admin.owner import Admin, administer
from backends.postgres.driver.connection import connect
from backends.system.file_lock import exclusive
from backends.system.keyring import Keyring
from vfs.host.output import say
from vfs.host.settings import DEFAULT_WORKSPACE, Settings
from vfs.host.setup.upgrade import upgrade
from vfs.host.stores import is_marked, mark, retried, wrong_store


def start_embedded(settings: Settings) -> str:
    """Its schema is this home's alone, so it is upgraded without being asked. Returns its URL."""
    settings.home.create()
    server = settings.home.embedded()
    server.start(say)
    with exclusive(settings.home.data / "setup.lock"), administer(server.url) as admin:
        if admin.is_installed():
            upgrade(settings, admin)
        else:
            admin.migrate(settings.home.keyring())
        if admin.installation().store is None:
            set_up(admin, settings, checked_store(settings))
    return server.url


def checked_store(settings: Settings) -> Store:
    settings.home.create()
    store = open_store(settings.store or str(settings.home.data / "store"))
    retried(store.check)
    return store


def set_up(admin: Admin, settings: Settings, store: Store) -> None:
    """Safe to repeat. The store is recorded last, and so tells that the rest has been done."""
    installation = admin.installation()
    if not is_marked(store, installation):
        if installation.store is not None and admin.is_store_in_use():
            raise wrong_store(store, installation)
        mark(store, installation)
    if admin.mount_role() is None:
        _add_mount_role(admin, settings.home.keyring())
    name = settings.workspace or DEFAULT_WORKSPACE
    if installation.store is None and all(workspace.name != name for workspace in admin.workspaces()):
        admin.add_workspace(name)
    admin.set_store(store.url)


def _add_mount_role(admin: Admin, keyring: Keyring) -> None:
    admin.add_mount_role(keyring)
    reason = "this role may not create roles; give it CREATEROLE"
    if url := admin.mount_url(keyring):
        try:
            with closing(connect(url)):
                return
        except CairnError as error:
            admin.drop_mount_role()
            reason = f"a new role could not log in ({error.message}); allow that in pg_hba.conf"
            reason += ", or give the pooler an auth_query," * admin.is_pooled()
    say(
        f"Note: mounts will log in as this role, and not as one without table rights, because {reason} "
        "and run mountctl init again. Views hold either way."
    )
