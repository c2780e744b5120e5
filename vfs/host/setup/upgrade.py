"""Upgrading the schema without breaking the clients that are running."""

import errno
import socket

from backends import CairnError
from backends.postgres.admin.owner import Admin
from backends.postgres.replies import Installation
from backends.postgres.schema import migrate
from vfs.formats.paths import printable
from vfs.host.keys import say_where_the_key_is
from vfs.host.messages import say
from vfs.host.mounts.records import MountRecords
from vfs.host.settings import Settings
from vfs.host.worker.workers import worker_state


def upgrade(settings: Settings, admin: Admin, *, force: bool = False) -> list[str]:
    """Applies what the schema lacks, and returns its names."""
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
