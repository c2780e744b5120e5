"""A mount that this process serves for just as long as its child needs it, and a transaction on one."""

import os
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import trio

from backends import CairnError
from backends.postgres.replies import Branch
from vfs.control.folder import attach
from vfs.fuse import serve, stop_serving
from vfs.history.plans.commit_plan import Outcome
from vfs.host.mounts import mount_points
from vfs.host.settings import find_home
from vfs.workspace import Workspace

T = TypeVar("T")
# The shell enters the mount, since this process cannot serve it while it waits for a child to start there.
_ENTER = 'cd "$0" && exec "$@"'


async def while_mounted(
    workspace: Workspace, work: Callable[[Path], Awaitable[T]], *, guide: bool = False
) -> T:
    """Mounts for as long as `work` runs, and then keeps what was left unsaved as refused content.

    Call it once in a process. `work` must touch the folder only through other processes.
    """
    attach(workspace, downloads=find_home().downloads, guide=guide)
    results: list[T] = []

    async def run(folder: Path) -> None:
        try:
            results.append(await work(folder))
        finally:
            stop_serving()

    with mount_points.temporary("cairnfs-txn-") as folder:
        async with trio.open_nursery() as nursery:
            await serve(
                workspace, folder, partial(nursery.start_soon, run, folder), allow_other=False, is_own=True
            )
    with suppress(CairnError):
        await workspace.keep_unsaved()
    return results[0]


class Aborted(NamedTuple):
    """A transaction whose command failed."""

    status: int
    message: str


async def run_transaction(workspace: Workspace, command: list[str], inside: bytes) -> Outcome | int | Aborted:
    """Returns what `Branches.commit` did, if the command succeeded."""
    branch = await workspace.branches.current()
    assert branch
    try:
        if not (status := await while_mounted(workspace, partial(_run_to_end, command, inside))):
            return await workspace.branches.commit(branch)
    except CairnError as error:
        raise CairnError(error.errno, error.message + await _abort(workspace, branch), error.path) from error
    ended = f"The command ended with status {status}, so nothing was committed."
    return Aborted(status, ended + await _abort(workspace, branch))


async def _abort(workspace: Workspace, branch: Branch) -> str:
    """Removes the transaction, and returns a line that says how to get its changes, if it has any."""
    try:
        kept = await workspace.branches.remove(branch)
    except CairnError:
        # It counts as removed once its lease has ended.
        return "\nChanges that were not committed are kept. To find them, run: mountctl branch list --removed"
    return f"\nIts changes are kept. To get them as a branch, run: {kept.command}" if kept else ""


async def _run_to_end(command: list[str], inside: bytes, mount: Path) -> int:
    """A signal is passed on, and aborts the transaction even if the command then succeeds."""
    folder, received = str(mount) + os.fsdecode(inside), list[int]()
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        process = await trio.lowlevel.open_process(["sh", "-c", _ENTER, folder, *command])

        async def pass_on() -> None:
            async for number in signals:
                received.append(number)
                process.send_signal(number)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(pass_on)
            status = await process.wait()
            nursery.cancel_scope.cancel()
    return 128 - status if status < 0 else status or (128 + received[0] if received else 0)
