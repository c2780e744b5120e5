"""A worker's part in workflows' steps: the engine, each step's workspace, and a process for each command."""

import logging
import multiprocessing
import multiprocessing.forkserver
import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from multiprocessing.connection import Connection

import msgspec
import trio

from backends import CairnError
from backends.postgres.admin.owner import administer
from backends.postgres.api.jobs import Engine, Order, Result
from vfs import sources
from vfs.features import provide
from vfs.host.connect import database_url
from vfs.host.settings import Settings
from vfs.workflows.attempts import Attempt
from vfs.workflows.steps import Work, perform
from vfs.workspace import Access, Options, Workspace, open_workspace

# libfuse serves one mount in a process, and starting Python anew would take longer than most commands do.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload([__name__, "vfs.host.mounts.own_mount", "vfs.workflows.commands"])


def start_engine(settings: Settings, queue: str | None) -> Engine:
    """The engine logs each job, and each outage with its trace. Its own loop says what matters, once."""
    for library in ("procrastinate", "psycopg"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    logging.getLogger(Engine.__module__).setLevel(logging.INFO)
    multiprocessing.forkserver.ensure_running()

    @cache
    def mount_url() -> str:
        with administer(database_url(settings)) as admin:
            return admin.url_for_mounts(settings.home.keyring())

    def run_step(order: Order, lease: bytes) -> Result:
        return perform(order, _Host(settings, mount_url, lease))

    return Engine(partial(database_url, settings), queue, run_step)


class _Host:
    def __init__(self, settings: Settings, mount_url: Callable[[], str], lease: bytes) -> None:
        self._home, self.keyring = settings.home, settings.home.keyring()
        self._access: Callable[[], Access] = lambda: Access(mount_url(), lease, settings.store, self.keyring)

    def _options(self, *, transaction: bool) -> Options:
        return Options(self._home.data, self._home.blocks, transaction=transaction)

    def in_workspace(self, work: Work, *, transaction: bool) -> Result:
        return trio.run(_in_workspace, self._access(), self._options(transaction=transaction), work)

    async def refresh(self, workspace: Workspace, path: bytes) -> int:
        return await sources.refresh_source(
            workspace, await sources.source_at(workspace, path), self._home.data
        )

    def run_command(self, order: Order) -> Result:
        ours, theirs = _PROCESSES.Pipe()
        # What a command was refused may hold a secret, which its own agent may not have.
        options = replace(
            self._options(transaction=True), withholds_refused=Attempt(order).workflow.has_secrets
        )
        arguments = theirs, order, self._access(), options
        process = _PROCESSES.Process(target=_serve_command, args=arguments, daemon=True)
        with closing(ours):
            with closing(theirs):
                process.start()
            try:
                return msgspec.json.decode(ours.recv_bytes(), type=Result)
            except (EOFError, OSError):
                return Result("again", error="the process that served its command was ended.", seconds=1)
            finally:
                process.join(5)


async def _in_workspace(access: Access, options: Options, work: Work) -> Result:
    async with open_workspace(access, options) as workspace:
        provide(workspace)
        workspace.read_set.is_recording = True
        return await work(workspace)


def _serve_command(worker: Connection, order: Order, access: Access, options: Options) -> None:
    from vfs.host.mounts.own_mount import while_mounted
    from vfs.workflows.commands import run_command

    # A terminal's Ctrl-C is for the worker, whose end is then noticed here.
    os.setsid()
    attempt = Attempt(order)

    async def end_with_worker() -> None:
        await trio.lowlevel.wait_readable(worker.fileno())
        os._exit(1)

    async def main() -> Result:
        trio.lowlevel.spawn_system_task(end_with_worker)
        try:
            return await _in_workspace(
                access, options, partial(run_command, attempt=attempt, while_mounted=while_mounted)
            )
        except CairnError as error:
            return attempt.refused(error)

    worker.send_bytes(msgspec.json.encode(trio.run(main)))
