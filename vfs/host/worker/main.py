"""What a worker does: it runs workflows, sources' schedules and git scans, and keeps an indexer beside it."""

import logging
import signal
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

import trio

from backends import meters
from backends.postgres.driver.spares import keeping_spares
from vfs.host.logs import start_logging
from vfs.host.settings import Settings
from vfs.host.supervisor import Supervisor
from vfs.host.worker.indexer import keep_indexer
from vfs.host.worker.workers import Post
from vfs.host.worker.workspace_jobs import is_for_one, keep_running
from vfs.sources import keep_schedules
from vfs.workflows.dispatcher import keep_dispatching
from vfs.workspace import Workspace

if TYPE_CHECKING:
    from backends.postgres.api.jobs import Engine

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.5


def work(settings: Settings, post: Post) -> None:
    """Until it is told to stop, or its home is deleted."""
    supervisor = Supervisor()
    start_logging("worker")
    logging.getLogger("vfs").setLevel(logging.INFO)

    async def main() -> None:
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_keep_post, post, nursery.cancel_scope)
                nursery.start_soon(keep_running, settings, "work", partial(_work_in, settings, steps))
                nursery.start_soon(keep_indexer, settings)
                log.info("started")
                supervisor.ready(steps.prove_running)
                await anext(signals)
                supervisor.stopping()
                nursery.cancel_scope.cancel()
        log.info("stopped")

    with keeping_spares(), closing(_Steps(settings)) as steps:
        trio.run(main)


class _Steps:
    """The engine is started, and imported, when a workspace is first seen to have workflows."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._engine: Engine | None = None

    def serve(self, queue: str) -> None:
        if self._engine is None:
            from vfs.host.worker.step_runner import start_engine

            self._engine = start_engine(self._settings, queue if is_for_one(self._settings) else None)

    async def prove_running(self) -> None:
        if self._engine and not self._engine.is_alive():
            raise OSError("the thread that runs workflows' steps has ended")

    def close(self) -> None:
        if self._engine:
            self._engine.stop()


async def _keep_post(post: Post, everything: trio.CancelScope) -> None:
    while not post.is_deleted():
        post.take()
        await trio.sleep(_LOOK_SECONDS)
    everything.cancel()


async def _work_in(settings: Settings, steps: _Steps, workspace: Workspace) -> None:
    async with trio.open_nursery() as nursery:
        nursery.start_soon(keep_schedules, workspace, settings.home.data)
        nursery.start_soon(keep_dispatching, workspace, steps.serve)
        nursery.start_soon(workspace.git_scans.poll)
        if meters.listener:
            from vfs.host.metrics import keep_index_gauges

            nursery.start_soon(keep_index_gauges, workspace)
