"""The kernel's flock and fcntl requests."""

import fcntl
from dataclasses import dataclass

import trio

from backends.postgres.arguments import LAST_BYTE, LockRequest
from vfs.core.nodes import Handle
from vfs.fuse import libfuse
from vfs.fuse.inodes import Notifier
from vfs.fuse.libfuse import LockCall, Verb
from vfs.fuse.operations import Operations, errno_for


@dataclass(eq=False, repr=False)
class LockHandler:
    _operations: Operations
    _notifier: Notifier
    _nursery: trio.Nursery

    def start(self, call: LockCall) -> None:
        self._nursery.start_soon(self._answer, call, self._operations.handles[call.handle])

    async def _answer(self, call: LockCall, handle: Handle) -> None:
        request = LockRequest(
            call.inode,
            "flock" if call.is_flock else "range",
            call.owner,
            call.pid,
            exclusive=call.type == fcntl.F_WRLCK,
            first=call.start,
            last=call.start + call.length - 1 if call.length else LAST_BYTE,
        )
        try:
            if call.verb == Verb.TEST:
                await self._test(call, handle, request)
                return
            if call.type == fcntl.F_UNLCK:
                await handle.unlock(request)
            else:
                await self._lock(call, handle, request)
        except Exception as error:  # noqa: BLE001
            libfuse.reply(call.request, errno_for(error, self._operations.workspace))
        else:
            libfuse.reply(call.request, 0)

    async def _lock(self, call: LockCall, handle: Handle, request: LockRequest) -> None:
        interrupted = trio.Event()
        with libfuse.on_interrupt(call.request, interrupted.set):
            await handle.lock(request, interrupted if call.verb == Verb.WAIT else None)
        # The new holder must not read pages from before the last one's writes.
        await self._notifier.drain()

    async def _test(self, call: LockCall, handle: Handle, request: LockRequest) -> None:
        if holder := await handle.test_lock(request):
            length = 0 if holder.last == LAST_BYTE else holder.last - holder.first + 1
            lock_type = fcntl.F_WRLCK if holder.exclusive else fcntl.F_RDLCK
            libfuse.reply_holder(call.request, lock_type, holder.first, length, holder.pid)
        else:
            libfuse.reply_holder(call.request, fcntl.F_UNLCK, 0, 0, 0)
