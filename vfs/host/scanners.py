"""Running a process that scans git repositories for a narrow client, when no worker does."""

import json
import subprocess
from contextlib import suppress
from functools import partial

import trio

from vfs.host.detached import command_for, environment_for
from vfs.host.settings import Settings


async def run_scanner(settings: Settings, installation: str, workspace: str) -> None:
    """Until this is cancelled, or the process finds that it is not needed or cannot act as the owner."""
    flags = {"database": settings.database, "store": settings.store, "token": settings.token}
    orders = json.dumps([flags | {"workspace": workspace}, installation])
    run = partial(
        trio.run_process,
        command_for("vfs.host.worker.scanner_process"),
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        check=False,
        cwd="/",
        env=environment_for(settings.home),
        start_new_session=True,
        deliver_cancel=_let_end,
    )
    async with trio.open_nursery() as nursery:
        process = await nursery.start(run)
        assert isinstance(process, trio.Process)
        assert process.stdin
        async with process.stdin:
            with suppress(trio.BrokenResourceError):
                await process.stdin.send_all(orders.encode() + b"\n")
            await process.wait()


async def _let_end(process: trio.Process) -> None:
    """Its input has been closed. If it ends its lease, the next scanner need not wait for that to run out."""
    await trio.sleep(2)
    process.kill()
