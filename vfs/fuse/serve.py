"""Mounting a workspace, and serving it until it is unmounted or told to stop."""

import errno
import os
import signal
from collections.abc import Callable, Collection
from pathlib import Path

import trio

from backends import CairnError
from vfs.fuse import libfuse
from vfs.fuse.inodes import Inodes, Notifier
from vfs.fuse.libfuse import pyfuse3
from vfs.fuse.locks import LockHandler
from vfs.fuse.operations import Operations
from vfs.fuse.request_loop import handle_requests
from vfs.workspace import Workspace

# libfuse serves one mount in a process.
_asked_to_stop = trio.Event()


async def serve(
    workspace: Workspace,
    folder: Path,
    on_ready: Callable[[], None],
    *,
    allow_other: bool,
    is_own: bool = False,
    owner: tuple[int, int] | None = None,
    flags: Collection[str] = (),
) -> None:
    """With `is_own`, the mount is for this process's child: signals are left to the caller, who ends it
    with `stop_serving`. Every file shows as `owner`'s. `flags` are the kernel's, such as noexec."""
    workspace.show_local_paths()
    root = workspace.namespace.root
    branch = await workspace.branches.current()
    source = f"{workspace.agent}@{workspace.name}" + (f":{branch.name}" if branch else "")
    options = {"default_permissions", "subtype=cairnfs", f"fsname={source}", *flags}
    if allow_other:
        options.add("allow_other")
    if workspace.tree.at is not None:
        options.add("ro")
    owner = owner or (None if allow_other else (os.getuid(), os.getgid()))
    async with trio.open_nursery() as nursery:
        notifier = Notifier(nursery)
        inodes = Inodes(root, notifier)
        operations = Operations(workspace, inodes, await root.stat(), owner=owner)
        libfuse.handle_locks(LockHandler(operations, notifier, nursery).start)
        if not is_own:
            await nursery.start(_stop_on_signal)
        _mount(operations, folder, options)
        nursery.start_soon(_stop_when_asked)
        nursery.start_soon(operations.generated.expire_forever)
        try:
            with workspace.observed_by(inodes):
                on_ready()
                await handle_requests(libfuse.descriptor())
                await workspace.trees.commit_open_files()
            # One that waits for a request that will never be read ends with the mount.
            with trio.move_on_after(1):
                await notifier.drain()
        finally:
            nursery.cancel_scope.cancel()
            pyfuse3.close()


def stop_serving() -> None:
    _asked_to_stop.set()


async def wait_for_stop() -> None:
    await _asked_to_stop.wait()


async def _stop_on_signal(task_status: trio.TaskStatus[None]) -> None:
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        task_status.started()
        async for _ in signals:
            stop_serving()


async def _stop_when_asked() -> None:
    """Requests under way are finished and not cancelled, so no commit is left in doubt."""
    await _asked_to_stop.wait()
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
    if libfuse.descriptor() < 0:
        pyfuse3.close()
        raise CairnError(
            errno.ENOLCK, "The hook that passes locks on did not load. Install cairnfs again, to rebuild it."
        )
    os.set_blocking(libfuse.descriptor(), False)
