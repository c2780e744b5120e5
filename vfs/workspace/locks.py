"""The flock and fcntl locks that this client holds. The locks themselves are rows."""

import errno
import logging
from dataclasses import dataclass

import trio

from backends import CairnError, OutageError
from backends.postgres.errors import RenewError
from backends.postgres.records import Holder, Identity, LockKind
from backends.postgres.requests import LockRequest
from vfs.workspace.lease import Lease
from vfs.workspace.processes import lineage, process_of
from vfs.workspace.replica import Replica
from vfs.workspace.sync import wait_for_any

log = logging.getLogger(__name__)

# A waiter asks again this often, which is what frees the locks of a holder that has died.
_ASK_AGAIN = 1.0
# The kernel tells a mount of a last close only after `close` has returned. Without this wait, a lock that
# another mount has just given up could still look taken.
_RELEASE_GRACE = 0.02

_Key = tuple[int, LockKind, int]


@dataclass(slots=True)
class _Holding:
    # The open file that it was last taken through, and the process that opened that.
    handle: object
    process: int
    exclusive: bool
    lost: bool = False


def _key(request: LockRequest) -> _Key:
    return request.inode, request.kind, request.owner


class Locks:
    def __init__(self, lease: Lease, replica: Replica, nursery: trio.Nursery) -> None:
        self._lease = lease
        self._calls = lease.calls
        self._replica = replica
        self._nursery = nursery
        self._epoch = lease.identity.epoch
        self._held: dict[_Key, _Holding] = {}
        # Given up here during an outage, but perhaps still in the database.
        self._strays: set[_Key] = set()
        lease.on_renewal.append(self._notice_losses)

    async def acquire(
        self, request: LockRequest, handle: object, opener: int, give_up: trio.Event | None
    ) -> None:
        """Once this returns, the replica has everything that was committed under the lock before."""
        key = _key(request)
        if key in self._strays or (key in self._held and self._held[key].lost):
            raise _lost()
        try:
            holder = await (self._try(request) if give_up is None else self._wait(request, give_up))
        except OutageError:
            if key not in self._held:
                self._clear_later(request)
            raise
        if holder:
            raise CairnError(errno.EAGAIN, f"{holder.agent} holds a lock on the file.")
        exclusive = request.exclusive or (key in self._held and self._held[key].exclusive)
        self._held[key] = _Holding(handle, process_of(opener), exclusive)

    async def release(self, request: LockRequest) -> None:
        key = _key(request)
        if key not in self._held:
            return
        try:
            still_held = await self._calls.unlock(request)
        except CairnError:
            self._held.pop(key, None)
            self._clear_later(request)
            raise
        if not still_held:
            self._held.pop(key, None)

    def holds(self, request: LockRequest) -> bool:
        return _key(request) in self._held

    def taken_through(self, handle: object) -> list[LockRequest]:
        return [LockRequest(*key) for key, holding in self._held.items() if holding.handle is handle]

    def covers(self, pid: int, inode: int) -> bool:
        """Whether a process writes a file under a lock: one on that file, or one that its family holds."""
        return self._concerns(pid, inode, {k: h for k, h in self._held.items() if k[1] != "open"})

    def require_none_lost(self, pid: int, inode: int | None) -> None:
        if self._held and self._concerns(pid, inode, {k: h for k, h in self._held.items() if h.lost}):
            raise _lost()

    def _concerns(self, pid: int, inode: int | None, holdings: dict[_Key, _Holding]) -> bool:
        if any(key[0] == inode for key in holdings):
            return True
        holders = {holding.process for holding in holdings.values() if holding.exclusive}
        return bool(holders) and not holders.isdisjoint(lineage(pid))

    async def _ask(self, request: LockRequest, *, wait: bool) -> Holder | None:
        while True:
            epoch = self._epoch
            try:
                holder = await self._replica.ask(
                    lambda cursor: self._calls.lock(cursor, self._epoch, request, wait)
                )
            except RenewError:
                await self._lease.renew()
                continue
            # A grant from before a loss may be among what was lost.
            if epoch == self._epoch:
                return holder

    async def _try(self, request: LockRequest) -> Holder | None:
        holder = await self._ask(request, wait=False)
        if holder and not holder.pid and request.kind != "range":
            await trio.sleep(_RELEASE_GRACE)
            holder = await self._ask(request, wait=False)
        return holder

    async def _wait(self, request: LockRequest, give_up: trio.Event) -> None:
        while True:
            granted = self._lease.on_lock_granted.next()
            if await self._ask(request, wait=True) is None:
                return
            with trio.move_on_after(_ASK_AGAIN):
                await wait_for_any(granted, give_up)
            if give_up.is_set() and not await self._calls.unlock(request, abandon=True):
                raise CairnError(errno.EINTR, "The wait for the lock was interrupted.")

    def _notice_losses(self, identity: Identity) -> None:
        if identity.epoch != self._epoch:
            self._epoch = identity.epoch
            for key in self._held.keys() - set(identity.locks):
                log.info("lost the %s lock on inode %d", key[1], key[0])
                self._held[key].lost = True

    def _clear_later(self, request: LockRequest) -> None:
        self._strays.add(_key(request))
        self._nursery.start_soon(self._clear, request)

    async def _clear(self, request: LockRequest) -> None:
        while True:
            try:
                await self._calls.unlock(request, abandon=True)
                await self._calls.unlock(LockRequest(*_key(request)))
            except OutageError:
                continue
            except CairnError as error:
                log.info("could not clear a lock: %s", error.message)
            self._strays.discard(_key(request))
            return


def _lost() -> CairnError:
    return CairnError(
        errno.EIO,
        "This process has lost a lock: it was broken, or the mount was cut off for longer than its lease. "
        "Close the locked file, lock it again and redo the work.",
    )
