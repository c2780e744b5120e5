"""Hearing of other clients' commits: by notifications, or by polling where a pooler stops those."""

import logging
import math
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import closing, contextmanager, suppress

import trio

from backends import CairnError
from backends.postgres.driver.connection import Connection, can_listen
from backends.postgres.driver.pool import Database
from vfs.core.session.lease import Lease
from vfs.core.session.metadata_cache import MetadataCache
from vfs.core.tasks import supervised

log = logging.getLogger(__name__)

# A notification costs every listener more than a small commit costs its writer. So while commits come at
# least this thick, a client stops listening and asks once in each period.
_PERIOD = 0.04
_BURST = 2
# Many clients that each ask that often would leave a server no time for the commits. So the period grows to
# a multiple of the time by which the server's answers are late.
_PERIODS_PER_DELAY, _MAX_PERIOD = 40, 1.0
_USUAL_DELAY, _FIRST_DELAY = 0.003, 0.001
# Between two fetches that notifications set off.
_PAUSE = 0.003
# Between two polls: right after something has happened, and once all is quiet.
_QUICKEST_POLL = 0.02
SLOWEST_POLL = 0.25
_SHARED_CONNECTIONS = 12


async def keep_hearing(
    url: str, channel: str, leases: Collection[Lease], receive: Callable[[Connection], Awaitable[None]]
) -> None:
    """For the leases of one workspace. `receive` passes on what a listening connection gets."""
    while True:
        try:
            with closing(await Connection.open(url)) as connection:
                if connection.is_pooled and not await trio.to_thread.run_sync(
                    can_listen, url, abandon_on_cancel=True
                ):
                    break
                await connection.listen(channel)
                await connection.listen(f"{channel}_commits")
                for lease in leases:
                    lease.hear_after_silence()
                await receive(connection)
        except CairnError:
            await trio.sleep(0.2)
    log.info("notifications do not get through the database's pooler, so this polls")
    await _poll(leases)


async def _poll(leases: Collection[Lease]) -> None:
    """They take turns, so that a server with many asks no more often than a mount does."""
    pause = _QUICKEST_POLL
    while True:
        for lease in [lease for lease in leases if not lease.has_ended]:
            pause = min(pause * 1.5, SLOWEST_POLL)
            with suppress(CairnError):
                if await lease.poll():
                    pause = _QUICKEST_POLL
            for other in leases:
                if other.announced < lease.announced:
                    other.hear([b"%d" % lease.announced])
            await trio.sleep(pause)
        if all(lease.has_ended for lease in leases):
            await trio.sleep(SLOWEST_POLL)


class Listener:
    """Keeps a mount's metadata cache up with other clients' commits."""

    def __init__(self, lease: Lease, metadata: MetadataCache, is_awaited: Callable[[], bool]) -> None:
        """`is_awaited` says whether someone is blocked until the next commit, and must hear of it at once."""
        self._lease = lease
        self._metadata = metadata
        self._is_awaited = is_awaited
        self._commits = f"{lease.identity.channel}_commits"
        self._quickest, self._delay = math.inf, 0.0

    @property
    def _period(self) -> float:
        return min(max(_PERIOD, _PERIODS_PER_DELAY * self._delay), _MAX_PERIOD)

    async def _fetch(self) -> None:
        """The delay at most doubles with each answer, so a single slow one changes little."""
        began = trio.current_time()
        await self._metadata.catch_up()
        took = trio.current_time() - began
        self._quickest = min(self._quickest, took)
        late = max(took - self._quickest - _USUAL_DELAY, 0)
        self._delay = min(self._delay * 2 + _FIRST_DELAY, (self._delay + late) / 2)

    async def follow(self) -> None:
        """Keeps the metadata cache up with what has been announced."""
        lease, metadata = self._lease, self._metadata
        while True:
            announcement = lease.on_announcement.next()
            if lease.announced > metadata.cursor.commit or lease.identity.view > metadata.cursor.view:
                with suppress(CairnError):
                    await self._fetch()
                await trio.sleep(_PAUSE)
            await announcement.wait()

    async def listen(self) -> None:
        lease = self._lease
        await keep_hearing(lease.calls.database.url, lease.identity.channel, [lease], self._receive)

    async def _receive(self, connection: Connection) -> None:
        while True:
            await self._until_burst(connection)
            await self._poll_through_burst(connection)

    async def _until_burst(self, connection: Connection) -> None:
        since, first = 0.0, 0
        while True:
            self._lease.hear(await connection.notifications())
            now, head = trio.current_time(), self._lease.announced
            if now - since > self._period:
                since, first = now, head
            elif head - first >= _BURST and not self._is_awaited():
                return

    async def _poll_through_burst(self, connection: Connection) -> None:
        await connection.unlisten(self._commits)
        head = -_BURST
        while self._metadata.cursor.commit - head >= _BURST and not self._is_awaited():
            head = self._metadata.cursor.commit
            with trio.move_on_after(self._period):
                while True:
                    self._lease.hear(await connection.notifications())
            # A client that is itself committing gets the invalidations with each reply.
            if not self._metadata.is_fresh(self._period * 3 / 4):
                await self._fetch()
        await connection.listen(self._commits)
        self._lease.hear([b"%d" % await self._metadata.head()])


class SharedPool:
    """A server's connections: one pool for all leases, and a listener or a poller for each workspace."""

    def __init__(self, url: str, retry_timeout: float, nursery: trio.Nursery) -> None:
        self.database = Database(url, retry_timeout, _SHARED_CONNECTIONS)
        self._nursery = nursery
        self._channels: dict[str, tuple[set[Lease], trio.CancelScope]] = {}

    @contextmanager
    def waking(self, lease: Lease) -> Iterator[None]:
        channel = lease.identity.channel
        if channel not in self._channels:
            self._channels[channel] = set(), trio.CancelScope()
            self._nursery.start_soon(self._serve, channel, *self._channels[channel])
        leases, scope = self._channels[channel]
        leases.add(lease)
        try:
            yield
        finally:
            leases.remove(lease)
            if not leases:
                scope.cancel()
                del self._channels[channel]

    async def _serve(self, channel: str, leases: set[Lease], scope: trio.CancelScope) -> None:
        async def receive(connection: Connection) -> None:
            while True:
                payloads = await connection.notifications()
                for lease in leases:
                    lease.hear(payloads)

        with scope:
            await supervised(lambda: keep_hearing(self.database.url, channel, leases, receive))
