"""The flock and fcntl locks that this client holds. The locks themselves are rows."""

import errno
import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import trio

from backends import CairnError, OutageError
from backends.postgres.arguments import LockRequest
from backends.postgres.driver.errors import RenewError
from backends.postgres.replies import Holder, Identity, LockKind
from vfs.core.processes import lineage, process_of
from vfs.core.session.lease import Lease
from vfs.core.session.metadata_cache import MetadataCache
from vfs.core.tasks import wait_for_any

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
    """The locks that this client holds in one tree. Heartbeats tell it which have been lost."""

    def __init__(self, lease: Lease, metadata: MetadataCache, nursery: trio.Nursery) -> None:
        self._lease = lease
        self._calls = metadata.calls
        self._metadata = metadata
        # Nothing changes in the past, so every lock there is granted unasked.
        self._is_past = metadata.calls.tree.at is not None
        self._nursery = nursery
        self._epoch = lease.identity.epoch
        self._held: dict[_Key, _Holding] = {}
        # Given up here, but perhaps still in the database. Each event is set once that has been put right.
        self._strays: dict[_Key, trio.Event] = {}
        # Under way, and ended since the last heartbeat. A heartbeat's word on these may be out of date.
        self._changing: Counter[_Key] = Counter()
        self._changed: set[_Key] = set()

    async def acquire(
        self, request: LockRequest, handle: object, opener: int, give_up: trio.Event | None
    ) -> None:
        """Once this returns, the metadata cache has all that was committed under the lock before."""
        key = _key(request)
        if self._is_past:
            return
        if key in self._held and self._held[key].lost:
            raise _lost()
        await self._await_clearing(key)
        try:
            with self._change(key):
                holder = await (self._try(request) if give_up is None else self._wait(request, give_up))
        except (OutageError, trio.Cancelled):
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
            with self._change(key):
                still_held = await self._calls.unlock(request)
        except (CairnError, trio.Cancelled):
            self._held.pop(key, None)
            self._clear_later(request)
            raise
        if not still_held:
            self._held.pop(key, None)

    @contextmanager
    def ending(self, request: LockRequest) -> Iterator[None]:
        """Around a commit that releases the lock."""
        with self._change(_key(request)):
            yield
            self._held.pop(_key(request), None)

    async def test(self, request: LockRequest) -> Holder | None:
        return None if self._is_past else await self._calls.test_lock(request)

    def holds(self, request: LockRequest) -> bool:
        return _key(request) in self._held

    def taken_through(self, handle: object) -> list[LockRequest]:
        return [LockRequest(*key) for key, holding in self._held.items() if holding.handle is handle]

    def covers(self, pid: int, inode: int) -> bool:
        """Whether a process writes a file under a lock: one on that file, or one that its family holds."""
        return self._concerns(pid, inode, {k: h for k, h in self._held.items() if k[1] in ("flock", "range")})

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
                holder = await self._metadata.ask(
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
                if request.kind == "flock":
                    # A waiting conversion has given up the old lock.
                    self._held.pop(_key(request), None)
                raise CairnError(errno.EINTR, "The wait for the lock was interrupted.")

    @contextmanager
    def _change(self, key: _Key) -> Iterator[None]:
        self._changing[key] += 1
        try:
            yield
        finally:
            self._changing -= Counter([key])
            self._changed.add(key)

    def reconcile(self, identity: Identity) -> None:
        """Besides losses, this finds the work of a request that arrived after its connection was given up."""
        stored = {
            (inode, kind, owner)
            for inode, kind, owner, branch in identity.locks
            if branch == self._calls.tree.branch
        }
        unsure = self._changed | self._changing.keys()
        for key in self._held.keys() - stored:
            if not self._held[key].lost and (identity.epoch != self._epoch or key not in unsure):
                log.info("lost the %s lock on inode %d", key[1], key[0])
                self._held[key].lost = True
        for key in stored - self._held.keys() - unsure - self._strays.keys():
            self._clear_later(LockRequest(*key))
        self._epoch, self._changed = identity.epoch, set()

    async def _await_clearing(self, key: _Key) -> None:
        if key in self._strays:
            with trio.move_on_after(self._calls.database.retry_timeout):
                while key in self._strays:
                    await self._strays[key].wait()
                return
            raise OutageError("The database did not answer in time. Try again once it is back.")

    def _clear_later(self, request: LockRequest) -> None:
        earlier = self._strays.get(_key(request))
        cleared = self._strays[_key(request)] = trio.Event()
        self._nursery.start_soon(self._clear, request, earlier, cleared)

    async def _clear(self, request: LockRequest, earlier: trio.Event | None, cleared: trio.Event) -> None:
        """Leaves the queue, and gives up the owner's lock unless it knows that it holds one."""
        key = _key(request)
        if earlier is not None:
            await earlier.wait()
        while True:
            try:
                with self._change(key):
                    await self._calls.unlock(request, abandon=True)
                    if key not in self._held:
                        await self._calls.unlock(LockRequest(*key))
            except OutageError:
                continue
            except CairnError as error:
                log.info("could not clear a lock: %s", error.message)
            break
        if self._strays[key] is cleared:
            del self._strays[key]
        cleared.set()


def _lost() -> CairnError:
    return CairnError(
        errno.EIO,
        "This process has lost a lock: it was broken, or the mount was cut off for longer than its lease. "
        "Close the locked file, lock it again and redo the work.",
    )
