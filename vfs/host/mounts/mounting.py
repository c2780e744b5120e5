"""Starting and stopping the processes that serve mounts."""

import errno
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from backends import CairnError
from vfs.host.detached import READY, start_detached
from vfs.host.mounts import mount_points
from vfs.host.mounts.records import MountRecord, MountRecords
from vfs.host.settings import Settings

# A mount that is ending may still be committing, through an outage at worst.
_EXIT_MARGIN = 10.0


def is_serving(settings: Settings, folder: Path) -> bool:
    return MountRecords(settings.home).pid(folder) is not None and mount_points.is_ours(folder)


def require_no_other_mounts(settings: Settings, installation: str | None) -> None:
    """They would go on showing their database while every command spoke of the new one."""
    for record in MountRecords(settings.home).all():
        if record.installation != installation and is_serving(settings, record.path):
            raise CairnError(
                errno.EBUSY,
                f"{record.path} is mounted from another database, whose files will not move to this one. "
                "Export what you need and run mountctl down first, or use another MOUNTCTL_HOME.",
            )


def start(settings: Settings, record: MountRecord, *, foreground: bool = False) -> None:
    """Returns when the mount is usable; or, for one in the foreground, when it has ended."""
    from vfs.host.connect import installation_id, open_access

    records = MountRecords(settings.home)
    log = records.log_file(record.path)
    if record.descriptor is None:
        mount_points.require_fuse(allow_other=record.allow_other)
        mount_points.prepare(record.path)
    else:
        mount_points.take_descriptor(record.descriptor)
    _await_exit(records, record.path, 2)
    installation = installation_id(settings)
    if record.installation not in (None, installation):
        raise CairnError(
            errno.EXDEV,
            "It showed another database than the one that is set now. Mount it anew to show this one.",
        )
    record = msgspec.structs.replace(record, installation=installation)
    identity = settings._replace(agent=record.agent, workspace=record.workspace, token=record.token)
    access = open_access(identity, check_store=True)
    if record.descriptor is None:
        record.path.mkdir(parents=True, exist_ok=True)
    if foreground:
        from vfs.host.mounts.process import run

        run(access, record, lambda: None)
        return
    orders = msgspec.json.encode((access, record))
    if (answer := start_detached(settings.home, "vfs.host.mounts.process", orders, log)) != READY:
        raise CairnError(errno.EIO, answer.decode() or f"The mount's process failed to start. See {log}.")


def stop(settings: Settings, folder: Path, *, force: bool) -> None:
    """Returns when the process has committed what was open, and has gone."""
    records = MountRecords(settings.home)
    record, pid = records.get(folder), records.pid(folder)
    if pid and not force:
        _require_nothing_in_memory(folder)
    if pid and force:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
    elif mount_points.is_ours(folder):
        mount_points.detach(folder, lazily=force or (pid is None and mount_points.is_dead(folder)))
    if not _await_exit(records, folder, (record.timeout if record else 0) + _EXIT_MARGIN):
        raise CairnError(
            errno.EBUSY,
            f"The process that serves {folder} (pid {pid}) has not ended: it is paused, or a container still "
            "has the folder. Put that right, or use --force.",
        )
    if force and mount_points.is_ours(folder):
        mount_points.detach(folder, lazily=True)


def _require_nothing_in_memory(folder: Path) -> None:
    from vfs.control.reports import IN_MEMORY_ONLY

    if mount_points.probe(["grep", "-q", f"^{IN_MEMORY_ONLY}", folder / ".vfs/errors"], 2) is None:
        raise CairnError(
            errno.EBUSY,
            f"{folder} holds refused content that is only in memory, since the disk was full. Copy or remove "
            f"the files that {folder}/.vfs/errors names, or use --force to drop them.",
        )


def _await_exit(records: MountRecords, folder: Path, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while records.pid(folder) is not None:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True
