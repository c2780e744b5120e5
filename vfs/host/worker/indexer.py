"""The worker's child that keeps the search index, at a low priority.

A thread would not do: Linux may share the processor out by session first, and a slow thread that holds the
GIL delays all the others.
"""

import json
import logging
import os
import signal
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import trio

from vfs.host import detached
from vfs.host.logs import start_logging
from vfs.host.settings import Settings, find_home

log = logging.getLogger(__name__)

# Agents wait for their mounts and workflows, and a search reads for itself what the index lacks.
_NICENESS = 10
_RESTART_SECONDS = 5.0
_STOP_SECONDS = 4.0


async def keep_indexer(settings: Settings) -> None:
    """The worker's side. Secrets reach the child on its standard input, whose end also ends it."""
    orders = json.dumps([settings.database, settings.store, settings.token, settings.workspace]) + "\n"
    command = detached.command_for(__name__)
    while True:
        process = await trio.lowlevel.open_process(command, stdin=subprocess.PIPE, start_new_session=True)
        assert process.stdin
        try:
            with suppress(trio.BrokenResourceError):
                await process.stdin.send_all(orders.encode())
            status = await process.wait()
        finally:
            process.terminate()
            with trio.move_on_after(_STOP_SECONDS, shield=True):
                await process.wait()
            process.kill()
            await process.stdin.aclose()
        log.warning("the indexer ended with status %d, and is started again", status)
        await trio.sleep(_RESTART_SECONDS)


def run_detached() -> None:
    """The child's side."""
    os.nice(_NICENESS)
    with suppress(OSError):
        Path("/proc/self/autogroup").write_text(str(_NICENESS))
    if orders := sys.stdin.readline():
        database, store, token, workspace = json.loads(orders)
        start_logging("worker")
        logging.getLogger("vfs").setLevel(logging.INFO)
        trio.run(_index, Settings(find_home(), database, store, token, workspace, None, False))


async def _index(settings: Settings) -> None:
    from vfs.host.worker.workspace_jobs import keep_running
    from vfs.search.indexer import keep_indexed

    async def end_with_worker() -> None:
        await trio.lowlevel.wait_readable(sys.stdin)
        nursery.cancel_scope.cancel()

    job = partial(keep_indexed, downloads=settings.home.downloads)
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(end_with_worker)
            nursery.start_soon(keep_running, settings, "indexing", job)
            await anext(signals)
            nursery.cancel_scope.cancel()
