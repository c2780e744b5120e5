"""Keeping a job running in each workspace that has work, through outages."""

import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial

import trio

from backends import CairnError, OutageError, meters
from backends.postgres.admin.owner import administer
from vfs.features import provide
from vfs.host.connect import database_url, open_access
from vfs.host.settings import Settings
from vfs.workspace import Options, Workspace, open_workspace

log = logging.getLogger(__name__)

Job = Callable[[Workspace], Awaitable[None]]

_LOOK_SECONDS = 0.5
# A workspace stays open this long after its last work, since more is likely to come.
_LINGER_SECONDS = 60.0
_RETRY_SECONDS = 2.0


def is_for_one(settings: Settings) -> bool:
    return bool(settings.token or settings.workspace)


async def keep_running(settings: Settings, title: str, job: Job) -> None:
    """In the workspace that the settings name, or else in all. `title` names the job in the log."""
    await (_serve if is_for_one(settings) else _serve_all)(settings, title, job)


class _Trouble:
    """Logs what keeps failing only once. An outage is one warning, however its errors vary as it goes on."""

    def __init__(self, subject: str) -> None:
        self._subject, self._last, self._is_in_outage = subject, "", False

    def note(self, error: Exception) -> None:
        if isinstance(error, OutageError):
            if not self._is_in_outage:
                log.warning("%s: waiting out an outage: %s", self._subject, error)
        elif str(error) != self._last:
            is_known = isinstance(error, CairnError | OSError)
            log.info("%s: %s", self._subject, error, exc_info=None if is_known else error)
        self._last, self._is_in_outage = str(error), isinstance(error, OutageError)

    def clear(self) -> None:
        if self._last:
            log.info("%s: working again", self._subject)
        self._last, self._is_in_outage = "", False


async def _serve_all(settings: Settings, title: str, job: Job) -> None:
    served: dict[str, trio.CancelScope] = {}

    async def serve(name: str, scope: trio.CancelScope) -> None:
        with scope:
            await _serve(settings._replace(workspace=name), title, job)
        del served[name]

    def keep_serving(names: set[str]) -> None:
        for name in names:
            if name not in served:
                served[name] = trio.CancelScope()
                nursery.start_soon(serve, name, served[name])
            served[name].deadline = trio.current_time() + _LINGER_SECONDS

    async with trio.open_nursery() as nursery:
        await trio.to_thread.run_sync(_find_workspaces, settings, title, keep_serving, abandon_on_cancel=True)


def _find_workspaces(settings: Settings, title: str, on_found: Callable[[set[str]], None]) -> None:
    trouble = _Trouble(title)
    while True:
        try:
            with administer(database_url(settings)) as admin:
                while True:
                    with meters.measuring("database", "admin_busy_workspaces"):
                        busy = admin.busy_workspaces()
                    trio.from_thread.run_sync(on_found, busy)
                    trouble.clear()
                    time.sleep(_LOOK_SECONDS)
        except (CairnError, OSError) as error:
            trouble.note(error)
        time.sleep(_RETRY_SECONDS)


async def _serve(settings: Settings, title: str, job: Job) -> None:
    """Each try has a new lease, so it also outlasts a change of the workspace's owner."""
    options = Options(settings.home.data, settings.home.blocks, holds_history=False)
    trouble = _Trouble(f"{title} in workspace {settings.workspace or 'of the token'}")
    while True:
        try:
            access = await trio.to_thread.run_sync(partial(open_access, settings), abandon_on_cancel=True)
            async with open_workspace(access, options) as workspace:
                provide(workspace)
                trouble.clear()
                await job(workspace)
        except Exception as error:  # noqa: BLE001 - one workspace's fault must not stop the others
            cause = error
            while isinstance(cause, ExceptionGroup):
                cause = cause.exceptions[0]
            trouble.note(cause)
        await trio.sleep(_RETRY_SECONDS)
