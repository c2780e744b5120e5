"""The loop that sends and receives for libpq on trio, on which psycopg's own async API does not run."""

import math
from typing import Any

import psycopg
from psycopg import pq

from backends.fast_poll import waiting

Result = pq.abc.PGresult

# After one of these, libpq has no further result until it is asked for something more.
_LAST = frozenset(map(int, (pq.ExecStatus.PIPELINE_SYNC, pq.ExecStatus.COPY_IN, pq.ExecStatus.COPY_OUT)))


class Link:
    """A connection, to the workspace's database or to a source's. One task at a time may use it."""

    def __init__(self, blocking: psycopg.Connection[Any]) -> None:
        self._blocking = blocking
        self._pq = blocking.pgconn
        self._socket = self._pq.socket
        self._waiting = waiting()

    async def _results(self, deadline: float = math.inf, is_near: bool = False) -> list[Result]:
        """Sends what is queued, and reads to the end of the exchange or the start of a COPY.

        It reads on after the rows, since the commit can still fail. The caller has the socket watched.
        """
        link = self._pq
        while link.flush():
            await self._writable(deadline)
        results: list[Result] = []
        while True:
            while link.is_busy():
                await self._waiting.readable(self._socket, deadline, is_near)
                link.consume_input()
            if (result := link.get_result()) is not None:
                results.append(result)
                if result.status in _LAST:
                    return results
            # In a pipeline, None only ends one statement's results.
            elif not link.pipeline_status:
                return results
            elif link.status == pq.ConnStatus.BAD:
                raise psycopg.OperationalError

    async def _writable(self, deadline: float) -> None:
        await self._waiting.writable(self._socket, deadline)
