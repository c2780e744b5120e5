"""A connection inside a transaction that writes."""

from collections.abc import AsyncIterable, Awaitable, Callable
from typing import TypeVar

import trio

from backends.tables.postgres.connection import Connection, Result, Statement
from backends.tables.postgres.copy_out import BATCH_BYTES
from backends.tables.postgres.errors import no_answer
from backends.tables.postgres.pool import GRACE_SECONDS, local, milliseconds

T = TypeVar("T")

# For each so many rows that it loads, a transaction's statements get the timeout once more.
_ROWS_PER_TIMEOUT = 100_000


class Session:
    def __init__(self, connection: Connection, timeout: float) -> None:
        self._connection = connection
        self.timeout = self._usual_timeout = timeout

    async def run(self, *statements: Statement) -> list[Result]:
        return await self._timed(self._connection.exchange(statements))

    async def _timed(self, work: Awaitable[T]) -> T:
        with trio.move_on_after(self.timeout + GRACE_SECONDS):
            return await work
        raise no_answer(self.timeout)

    async def copy_out(self, sql: str, take: Callable[[list[bytes]], None]) -> None:
        """It may take any time, as long as records keep coming."""
        await self.run(local({"statement_timeout": "0"}))
        await self._timed(self._connection.start_copy(sql))
        is_over = False
        while not is_over:
            records, is_over = await self._connection.read_copy(BATCH_BYTES, self.timeout)
            take(records)
        await self.run(self.allow_for(0))

    async def copy_in(self, sql: str, chunks: AsyncIterable[bytes]) -> int:
        """Returns how many rows were stored. It may take any time, as long as the server keeps reading."""
        await self.run(local({"statement_timeout": "0"}))
        await self._timed(self._connection.start_copy(sql))
        lines = 0
        async for chunk in chunks:
            lines += chunk.count(b"\n")
            await self._timed(self._connection.write_copy(chunk))
        timeout = self.allow_for(lines)
        count = await self._timed(self._connection.finish_writing())
        await self.run(timeout)
        return count

    def allow_for(self, rows: int) -> Statement:
        """Takes effect here at once, and on the server with the statement that it returns."""
        self.timeout += self._usual_timeout * rows / _ROWS_PER_TIMEOUT
        return local({"statement_timeout": milliseconds(self.timeout)})
