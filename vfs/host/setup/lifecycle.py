"""Starting and stopping all that a home runs: the embedded database, the mounts and the worker."""

import errno
import signal
from pathlib import Path

import trio

from backends import CairnError
from vfs.host.connect import in_workspace, installation_id
from vfs.host.messages import say
from vfs.host.mounts import mount_points, mounting
from vfs.host.mounts.records import MountRecord, MountRecords
from vfs.host.settings import Settings
from vfs.host.setup.database import start_embedded
from vfs.host.supervisor import Supervisor
from vfs.host.worker import workers
from vfs.workspace import Workspace

_LOOK_SECONDS = 1


def bring_up(settings: Settings, path: Path | None) -> tuple[bool, int, int]:
    """Returns whether the home is still unused, how many mounts it has, and how many of them failed."""
    records = MountRecords(settings.home)
    earlier = records.get(path) if path else None
    if path and not mounting.is_serving(settings, path):
        records.log_file(path)
        mount_points.require_fuse()
        mount_points.prepare(path)
    if not settings.database:
        start_embedded(settings)

    async def identify(workspace: Workspace) -> tuple[str, str, bool]:
        is_alone = [agent.owner for agent in await workspace.agents.all()] == [True]
        return workspace.agent, workspace.name, is_alone

    wanted = {record.path: record for record in records.all() if record.comes_back}
    is_new = not wanted
    if path or not wanted:
        agent, name, is_alone = in_workspace(settings, identify)
        is_new = is_new and is_alone
        same = (agent, name, installation_id(settings), True)
        if path and not (
            earlier
            and (earlier.agent, earlier.workspace, earlier.installation, earlier.comes_back) == same
            and (earlier.branch, earlier.at) == (None, None)
        ):
            wanted[path] = MountRecord(bytes(path), agent, name, settings.token)
    failures = 0
    for record in wanted.values():
        try:
            if not (mounting.is_serving(settings, record.path) and records.get(record.path) == record):
                mounting.start(settings, record)
            say(f"{record.path} is mounted as {record.agent}.")
        except (CairnError, OSError) as error:
            if record.path == path:
                raise
            failures += 1
            say(f"mountctl: {record.path} did not come back: {error} (mountctl unmount forgets it.)")
    try:
        workers.start_if_allowed(settings)
    except CairnError as error:
        say(f"mountctl: No worker was started: {error}")
    return is_new, len(wanted), failures


def take_down(settings: Settings, *, force: bool) -> None:
    busy, records = [], MountRecords(settings.home)
    for record in records.all():
        try:
            # A process may go on serving a container after its folder here was unmounted.
            if records.pid(record.path) or mount_points.is_dead(record.path):
                mounting.stop(settings, record.path, force=force)
                say(f"Unmounted {record.path}.")
        except CairnError as error:
            busy.append(error.message)
    if busy:
        raise CairnError(errno.EBUSY, "\n".join(busy))
    if workers.stop_all(settings.home):
        say("Stopped the worker.")
    server = settings.home.embedded()
    if server.running():
        server.stop()
        say("Stopped the database.")


def keep_database(settings: Settings) -> None:
    """The embedded Postgres as a service: it runs for as long as this process does."""
    if settings.database:
        raise CairnError(
            errno.EINVAL,
            "A database is set, so the embedded one is not used. Run mountctl systemd install again.",
        )
    supervisor, server = Supervisor(), settings.home.embedded()
    start_embedded(settings)

    async def watch() -> None:
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            supervisor.ready()
            while server.running():
                with trio.move_on_after(_LOOK_SECONDS):
                    await anext(signals)
                    return
        raise CairnError(errno.EIO, "The embedded Postgres has ended. Start it again.")

    trio.run(watch)
    supervisor.stopping()
    server.stop()
