"""What a server's many leases share, so that it needs only a few connections."""

from collections.abc import Iterator
from contextlib import contextmanager

import trio

from backends.postgres.driver.connection import Connection
from backends.postgres.driver.pool import Database
from vfs.core.session.lease import Lease
from vfs.core.session.listener import keep_hearing
from vfs.core.tasks import supervised

_CONNECTIONS = 12


class SharedPool:
    """A server's connections: one pool for all leases, and a listener or a poller for each workspace."""

    def __init__(self, url: str, retry_timeout: float, nursery: trio.Nursery) -> None:
        self.database = Database(url, retry_timeout, _CONNECTIONS)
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
