"""Getting a database and a store ready for use: setting them up, upgrading the schema, or restoring."""

import errno
import socket
from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from functools import partial
from typing import TYPE_CHECKING

from backends import CairnError
from backends.blobs.store import Store, open_store
from backends.postgres.admin.backup_rows import require_empty
from backends.postgres.admin.owner import Admin, administer
from backends.postgres.admin.stored_secrets import StoredSecret
from backends.postgres.driver.connection import connect
from backends.postgres.driver.urls import without_password
from backends.postgres.replies import Installation
from backends.postgres.schema import migrate
from backends.postgres.schema.migrate import require_compatible
from backends.system.durable import exclusive
from backends.system.keyring import Keyring
from vfs.formats.paths import printable
from vfs.host.connect import as_admin
from vfs.host.keys import say_if_the_key_is_lacking, say_where_the_key_is, unreadable_secrets
from vfs.host.messages import say
from vfs.host.mounts.mounting import require_no_other_mounts
from vfs.host.mounts.records import MountRecords
from vfs.host.secret_input import database_from
from vfs.host.settings import DEFAULT_WORKSPACE, Settings, read_config, write_config
from vfs.host.stores import is_marked, mark, retried, wrong_store
from vfs.host.worker.workers import worker_state

if TYPE_CHECKING:
    from vfs.backup.places import Input


def initialize(settings: Settings) -> tuple[str, str]:
    """Sets up the database and store, and remembers them for this host. Returns their addresses."""
    if settings.database:
        settings = settings._replace(database=database_from(settings.database))
    store = checked_store(settings) if settings.store else None
    url = settings.database or start_embedded(settings)
    with as_admin(settings, checked=False) as admin:
        is_installed = admin.is_installed()
        require_no_other_mounts(settings, admin.installation().id.hex if is_installed else None)
        if not is_installed:
            admin.migrate(settings.home.keyring())
            say_where_the_key_is(settings.home.keyring())
        installation = admin.installation()
        require_compatible(installation)
        store = store or checked_store(settings._replace(store=installation.store))
        set_up(admin, settings, store)
        say_if_the_key_is_lacking(admin, settings.home.keyring())
    config = read_config(settings.home)
    config.pop("store", None)
    write_config(settings.home, config | ({"database": settings.database} if settings.database else {}))
    return without_password(url), store.url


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


def restore_backup(
    settings: Settings,
    opened: "Input",
    progress: AbstractContextManager[Callable[[int, int, int, int], None]],
) -> tuple[str, str, list[StoredSecret], bool]:
    """Returns the database's and store's URLs, the secrets to set again, and whether this home uses it."""
    from vfs.backup.restore import restore

    config, embedded = read_config(settings.home), settings.home.embedded()
    is_new_home = "database" not in config and not embedded.exists()
    if not settings.database:
        settings.home.create()
        embedded.start(say)
    url = settings.database or embedded.url
    with as_admin(settings, checked=False) as admin:
        known = admin.installation().store if admin.is_installed() else None
    require_empty(url)
    store = checked_store(settings._replace(store=settings.store or known))
    with progress as report:
        restore(opened, url, store, settings.home.keyring(), partial(mark, store), report)
    with as_admin(settings) as admin:
        set_up(admin, settings, store)
        lacking = unreadable_secrets(admin, settings.home.keyring())
    if settings.database and is_new_home:
        write_config(settings.home, config | {"database": url})
    return url, store.url, lacking, is_new_home or settings.database == config.get("database")


def upgrade(settings: Settings, admin: Admin, *, force: bool = False) -> list[str]:
    """Applies what the schema lacks, without breaking the clients that are running. Returns its names."""
    before, keyring = admin.installation(), settings.home.keyring()
    pending = migrate.migrations()[before.schema_version :]
    if not pending:
        return admin.migrate(keyring)
    own = _own_processes(settings, before)
    if not force:
        _require_none_outdated(admin, before, max(step.oldest_client for step in pending), own)
    say(f"Upgrading the database from schema version {before.schema_version} to {pending[-1].number}.")
    had_key = admin.key_id() is not None
    applied = admin.migrate(keyring)
    if not had_key:
        say_where_the_key_is(keyring)
    if own:
        say("This home's mounts and worker run the earlier version until mountctl down and mountctl up.")
    return applied


def _own_processes(settings: Settings, installation: Installation) -> set[int]:
    """This home's mounts and worker. An idle worker has no lease, nor has a mount after an outage."""
    records = MountRecords(settings.home)
    pids = [
        records.pid(record.path) for record in records.all() if record.installation == installation.id.hex
    ]
    return {int(pid) for pid in (*pids, worker_state(settings)["pid"]) if pid}


def _require_none_outdated(admin: Admin, installation: Installation, oldest: int, own: set[int]) -> None:
    """A client checks the schema only when it starts, so a running one would fail call by call."""
    hosts = {socket.gethostname(): set(own)} if own and installation.schema_version < oldest else {}
    for lease in admin.leases():
        if (lease.schema_version or 0) < oldest:
            hosts.setdefault(lease.host, set()).update([lease.pid] if lease.pid else [])
    if hosts:
        places = [f"{host} (pid {', '.join(map(str, sorted(pids)))})" for host, pids in sorted(hosts.items())]
        raise CairnError(
            errno.EBUSY,
            f"The new schema needs clients of version {oldest} or later, and older ones are running on "
            f"{printable(', '.join(places))}. Nothing was changed. Run mountctl down there, stop any serve, "
            "mcp or run, and try again; or use mountctl migrate --force.",
        )
