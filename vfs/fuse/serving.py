"""Mounting a workspace, and serving it until it is unmounted or told to stop."""

import errno
import os
import signal
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import trio

from vfs.fuse import libfuse
from vfs.fuse.inodes import Inodes
from vfs.fuse.libfuse import pyfuse3
from vfs.fuse.locking import LockDoor
from vfs.fuse.notifier import Notifier
from vfs.fuse.operations import Operations
from vfs.fuse.pacing import handle_requests
from vfs.workspace import CairnError, Workspace


async def serve(
    workspace: Workspace, folder: Path, on_ready: Callable[[], None], *, allow_other: bool
) -> None:
    root = workspace.namespace.root
    options = {"default_permissions", "subtype=cairnfs", f"fsname={workspace.agent}@{workspace.name}"}
    async with trio.open_nursery() as nursery:
        notifier = Notifier(nursery)
        inodes = Inodes(root, notifier)
        operations = Operations(workspace, inodes, await root.stat(), real_owners=allow_other)
        libfuse.handle_locks(LockDoor(workspace, operations.handles, notifier, nursery).start)
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            _mount(operations, folder, options | {"allow_other"} if allow_other else options)
            nursery.start_soon(_stop_on_signal, signals)
            try:
                with workspace.observed_by(inodes):
                    on_ready()
                    await handle_requests(libfuse.descriptor())
                    await workspace.commit_open_files()
                # One that waits for a request that will never be read ends with the mount.
                with trio.move_on_after(1):
                    await notifier.drain()
            finally:
                nursery.cancel_scope.cancel()
                pyfuse3.close()


async def _stop_on_signal(signals: AsyncIterator[int]) -> None:
    """Requests under way are finished and not cancelled, so no commit is left in doubt."""
    await anext(signals)
    pyfuse3.terminate()
    while True:
        libfuse.interrupt_all()
        await trio.sleep(0.1)


def _mount(operations: Operations, folder: Path, options: set[str]) -> None:
    try:
        pyfuse3.init(operations, str(folder), options)
    except RuntimeError as error:
        raise CairnError(
            errno.EPERM,
            f"The kernel refused to mount {folder}. In a container, pass --device /dev/fuse and "
            "--cap-add SYS_ADMIN; otherwise check that you own the folder.",
        ) from error
    if not libfuse.is_hooked():
        pyfuse3.close()
        raise CairnError(
            errno.ENOLCK, "The hook that passes locks on did not load. Install cairnfs again, to rebuild it."
        )
    os.set_blocking(libfuse.descriptor(), False)
