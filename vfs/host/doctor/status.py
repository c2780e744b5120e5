"""What `mountctl status` shows: this home's database, worker and mounts, and who is connected."""

from typing import Any

from msgspec.structs import asdict

from backends import CairnError
from backends.postgres.admin.owner import administer
from backends.postgres.driver.urls import check_url, without_password
from backends.postgres.replies import LiveLease
from vfs.host.connect import as_admin, database_url, in_workspace
from vfs.host.mounts.records import MountRecords
from vfs.host.settings import DEFAULT_WORKSPACE, Settings
from vfs.host.worker.workers import worker_state
from vfs.search.state import index_state
from vfs.workspace import Workspace


def live_leases(settings: Settings) -> list[LiveLease]:
    """Of every workspace, for whoever owns the database and has named none."""
    if settings.token or settings.agent or settings.workspace:
        return in_workspace(settings, lambda workspace: workspace.calls.leases())
    with as_admin(settings) as admin:
        return admin.leases()


def lease_json(lease: LiveLease) -> dict[str, Any]:
    return asdict(lease) | {"since": lease.since.astimezone().isoformat(timespec="seconds")}


def _name_and_index(settings: Settings) -> tuple[str | None, dict[str, Any] | None]:
    """None where the workspace cannot be opened, which must not hide the rest. A token knows its name."""

    async def look(workspace: Workspace) -> tuple[str, dict[str, Any]]:
        return workspace.name, await index_state(workspace)

    try:
        return in_workspace(settings, look)
    except CairnError:
        return None, None


def host_status(settings: Settings) -> dict[str, Any]:
    url = check_url(settings.database or settings.home.embedded().url)
    store = problem = None
    try:
        with administer(database_url(settings)) as admin:
            store = admin.installation().store
    except CairnError as error:
        problem = error.message
    name, index = (None, None) if problem else _name_and_index(settings)
    records = MountRecords(settings.home)
    mounts = [
        {"path": str(r.path), "agent": r.agent, "workspace": r.workspace, "pid": records.pid(r.path)}
        | {"log": str(records.log_file(r.path)), "run": r.run, "branch": r.branch, "at": r.at and int(r.at)}
        for r in records.all()
    ]
    return {
        "database": without_password(url),
        "store": store,
        "workspace": name or settings.workspace or DEFAULT_WORKSPACE,
        "running": problem is None,
        "problem": problem,
        "worker": worker_state(settings),
        "index": index,
        "mounts": [entry for entry in mounts if entry["pid"]],
        "stopped": [entry for entry in mounts if not entry["pid"]],
    }
