"""A mount that this process serves for just as long as its child needs it."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

import trio

from backends import CairnError
from vfs.control.folder import attach
from vfs.fuse import serve, stop_serving
from vfs.host.mounts import mount_points
from vfs.host.settings import find_home
from vfs.workspace import Workspace

T = TypeVar("T")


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
