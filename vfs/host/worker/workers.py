"""Starting, finding and stopping this home's workers. It has one for each database and token."""

import errno
import fcntl
import hashlib
import json
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from backends import CairnError
from vfs.host.detached import READY, holder_of, start_detached
from vfs.host.settings import Home, Settings

_STOP_SECONDS = 8.0


def _file(settings: Settings, suffix: str) -> Path:
    name = hashlib.sha256(json.dumps([settings.database, settings.token]).encode()).hexdigest()[:16]
    return settings.home.data / "workers" / (name + suffix)


def _log_file(settings: Settings) -> Path:
    settings.home.create()
    log = _file(settings, ".log")
    log.parent.mkdir(mode=0o700, exist_ok=True)
    return log


class Post:
    """The place of the worker that `status` shows and `down` stops. It is held until the process ends."""

    def __init__(self, settings: Settings) -> None:
        # One that serves a single workspace by choice must not pass for the one that serves them all.
        suffix = ".one.lock" if settings.workspace and not settings.token else ".lock"
        self._descriptor = os.open(_log_file(settings).with_suffix(suffix), os.O_RDWR | os.O_CREAT, 0o600)

    def take(self) -> bool:
        try:
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
        return True

    def is_deleted(self) -> bool:
        return not os.fstat(self._descriptor).st_nlink


def worker_state(settings: Settings) -> dict[str, int | str | None]:
    log = _file(settings, ".log")
    return {"pid": holder_of(_file(settings, ".lock")), "log": str(log) if log.exists() else None}


def start_if_allowed(settings: Settings) -> None:
    """A worker acts as the owner, which another agent's token cannot."""
    from vfs.host.connect import in_workspace

    own = settings._replace(agent=None, branch=None)
    if (
        not settings.token
        or in_workspace(own, lambda workspace: workspace.agents.named(workspace.agent)).owner
    ):
        start(settings)


def start(settings: Settings) -> None:
    """Unless it runs. This does not wait for it to reach the database."""
    if holder_of(_file(settings, ".lock")):
        return
    log, orders = _log_file(settings), json.dumps([settings.database, settings.store, settings.token])
    if start_detached(settings.home, "vfs.host.worker.process", orders.encode(), log) != READY:
        raise CairnError(errno.EIO, f"The worker failed to start. See {log}.")


def stop_all(home: Home) -> bool:
    """Returns whether any ran. Killing one loses nothing: each piece of work is whole, or is done again."""
    locks = [lock for lock in home.data.glob("workers/*.lock") if holder_of(lock)]
    for how in (signal.SIGTERM, signal.SIGKILL):
        for pid in filter(None, map(holder_of, locks)):
            with suppress(ProcessLookupError):
                os.kill(pid, how)
        deadline = time.monotonic() + _STOP_SECONDS
        while any(map(holder_of, locks)) and time.monotonic() < deadline:
            time.sleep(0.01)
    return bool(locks)
