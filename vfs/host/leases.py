"""Who is connected, from which host and with which release."""

from typing import Any

from msgspec.structs import asdict

from backends.postgres.replies import LiveLease
from vfs.formats.paths import printable
from vfs.host.connect import as_admin, in_workspace
from vfs.host.output import print_table
from vfs.host.settings import Settings
from vfs.workspace import Workspace


def live_leases(settings: Settings) -> list[LiveLease]:
    """Of every workspace, for whoever owns the database and has named none."""
    if settings.token or settings.agent or settings.workspace:
        return in_workspace(settings, Workspace.leases)
    with as_admin(settings) as admin:
        return admin.leases()


def lease_json(lease: LiveLease) -> dict[str, Any]:
    return asdict(lease) | {"since": lease.since.astimezone().isoformat(timespec="seconds")}


def print_leases(leases: list[dict[str, Any]]) -> None:
    columns = ("host", "pid", "version", "schema_version", "workspace", "agent", "mount", "since")
    print_table(
        [name.removesuffix("_version") for name in columns],
        [[printable(str(lease[name] or "-")) for name in columns] for lease in leases],
    )
