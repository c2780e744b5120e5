"""Hearing of other clients' commits without asking."""

from collections.abc import Callable
from contextlib import closing, suppress

import trio

from backends import CairnError
from backends.postgres.connection import Connection
from vfs.workspace.lease import Lease
from vfs.workspace.replica import Replica

# A notification costs every listener more than a small commit costs its writer. So while commits come at
# least this thick, a client stops listening and asks once in each period.
_PERIOD = 0.04
_BURST = 2
# Between two fetches that notifications set off.
_PAUSE = 0.003


class Listener:
    def __init__(self, lease: Lease, replica: Replica, is_awaited: Callable[[], bool]) -> None:
        """`is_awaited` says whether someone is blocked until the next commit, and must hear of it at once."""
        self._lease = lease
        self._replica = replica
        self._is_awaited = is_awaited
        self._commits = f"{lease.identity.channel}_commits"

    async def follow(self) -> None:
        """Keeps the replica up with what has been announced."""
        lease, replica = self._lease, self._replica
        while True:
            announcement = lease.on_announcement.next()
            if lease.announced > replica.cursor.commit or lease.identity.view > replica.cursor.view:
                with suppress(CairnError):
                    await replica.catch_up()
                await trio.sleep(_PAUSE)
            await announcement.wait()

    async def listen(self) -> None:
        while True:
            try:
                with closing(await Connection.open(self._lease.calls.database.url)) as connection:
                    await connection.listen(self._lease.identity.channel)
                    await connection.listen(self._commits)
                    self._lease.hear_after_silence()
                    while True:
                        await self._until_burst(connection)
                        await self._poll_through_burst(connection)
            except CairnError:
                await trio.sleep(0.2)

    async def _until_burst(self, connection: Connection) -> None:
        since, first = 0.0, 0
        while True:
            self._lease.hear(await connection.notifications())
            now, head = trio.current_time(), self._lease.announced
            if now - since > _PERIOD:
                since, first = now, head
            elif head - first >= _BURST and not self._is_awaited():
                return

    async def _poll_through_burst(self, connection: Connection) -> None:
        await connection.unlisten(self._commits)
        head = -_BURST
        while self._replica.cursor.commit - head >= _BURST and not self._is_awaited():
            head = self._replica.cursor.commit
            with trio.move_on_after(_PERIOD):
                while True:
                    self._lease.hear(await connection.notifications())
            # A client that is itself committing gets the news with each reply.
            if not self._replica.is_fresh(_PERIOD * 3 / 4):
                await self._replica.catch_up()
        await connection.listen(self._commits)
        await self._replica.catch_up()
        self._lease.hear([b"%d" % self._replica.cursor.commit])
