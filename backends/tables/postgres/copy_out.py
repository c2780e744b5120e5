"""A result that streams out of COPY, at its reader's pace."""

import errno
import json
from collections.abc import Sequence
from typing import cast

import trio

from backends.errors import CairnError
from backends.tables.model import Format, Key, Query, Staged
from backends.tables.postgres import pool as pools
from backends.tables.postgres.connection import Connection, Statement, statement
from backends.tables.postgres.errors import no_answer
from backends.tables.postgres.pool import Pool, local
from backends.tables.postgres.queries import JSON_DELIMITER, Settings, copy_out
from backends.tables.postgres.shape import Shape
from backends.tables.values import Value, key_text, parse

BATCH_BYTES = 256 * 1024
# A rollback undoes every setting that a query made, but not these locks.
_UNLOCK = statement("select pg_catalog.pg_advisory_unlock_all()")
_numbers_as_text = json.JSONDecoder(parse_int=str, parse_float=str).decode


def parse_keys(shape: Shape, listing: str) -> list[Key]:
    structured = any(field.structured for field in shape.key)
    keys = cast(list[list[Value]], parse(listing) if structured else _numbers_as_text(listing))
    return [tuple(map(key_text, key)) for key in keys]


class Stream:
    """The `Records` of one COPY. It holds a connection only while the server has more to send."""

    def __init__(self, pool: Pool, shape: Shape, form: Format, with_keys: bool) -> None:
        self._pool = pool
        self._shape = shape
        self._form = form
        self._with_keys = with_keys
        self._connection: Connection | None = None
        self._header_due = form == "csv"
        self._ahead: list[bytes] = []
        self._keys: list[Key] = []
        self._failure: CairnError | None = None
        self._turn = trio.Lock()
        self._reading = trio.CancelScope()
        self._abandoned = trio.CancelScope()

    async def start(self, query: Query, staged: Staged | None, checks: Sequence[Statement]) -> None:
        """Reads the first batch, so that most errors show here and a small result is over at once."""
        operands = Settings()
        sql = copy_out(self._shape, query, self._form, operands, staged, self._with_keys)
        # The server cannot tell a slow reader from a slow query, so the waiting is timed on this side.
        settings = {"statement_timeout": "0", "jit": "off"}
        if self._shape.key and not query.where and not query.order:
            # A sort would read every row before it gave the first.
            settings["enable_sort"] = "off"
        pool = self._pool
        opening = (*pool.start_stream, *checks, *operands.statements(), local(settings))
        self._connection, _ = await pool.take(pool.for_stream, opening)
        try:
            with trio.move_on_after(pool.timeout) as wait:
                await self._connection.start_copy(sql)
                wait.deadline = float("inf")
                self._ahead = await self._read(self._connection)
            if wait.cancelled_caught:
                raise no_answer(pool.timeout)
        except BaseException:
            self._let_go()
            raise
        if self._connection:
            trio.lowlevel.spawn_system_task(self._end_if_abandoned)

    async def next(self) -> list[bytes]:
        async with self._turn:
            records, self._ahead = self._ahead, []
            if not records and self._connection and not self._failure:
                with trio.CancelScope() as self._reading:
                    records = await self._read(self._connection)
            if not records and self._failure:
                raise self._failure
            return self._split(records) if self._with_keys else records

    def keys(self) -> list[Key]:
        return self._keys

    async def aclose(self) -> None:
        self._failure = CairnError(errno.EBADF, "The result has been closed.")
        self._ahead = []
        await self._interrupt()

    async def _read(self, connection: Connection) -> list[bytes]:
        self._abandoned.deadline = float("inf")
        try:
            records, last = await connection.read_copy(BATCH_BYTES, self._pool.timeout)
        except CairnError as error:
            # It stays failed, lest a second try take the result for whole.
            self._failure = error
            self._let_go()
            raise
        finally:
            self._abandoned.deadline = trio.current_time() + pools.IDLE_SECONDS
        if last:
            self._connection = None
            self._abandoned.cancel()
            with trio.CancelScope(shield=True):
                await self._pool.roll_back(connection, self._pool.for_stream, _UNLOCK)
        return records

    def _split(self, records: list[bytes]) -> list[bytes]:
        delimiter = b"," if self._form == "csv" else JSON_DELIMITER
        parts = [record.partition(delimiter) for record in records]
        header, self._header_due = self._header_due, False
        listing = b",".join([bytes.fromhex(part[0].decode()) for part in parts[header:]])
        self._keys = [()] * header + parse_keys(self._shape, f"[{listing.decode()}]")
        # Alone on its line, this would end the data.
        return [b'"\\."\n' if part[2] == b"\\.\n" else part[2] for part in parts]

    def _let_go(self) -> None:
        self._abandoned.cancel()
        if connection := self._connection:
            self._connection = None
            self._pool.give_back(connection, self._pool.for_stream)

    async def _end_if_abandoned(self) -> None:
        with self._abandoned:
            await trio.sleep_forever()
        if self._connection:
            self._failure = CairnError(
                errno.EIO,
                f"The result was not read for {pools.IDLE_SECONDS:g} s, so it ended. Open it again.",
            )
            await self._interrupt()

    async def _interrupt(self) -> None:
        self._reading.cancel()
        with trio.CancelScope(shield=True):
            async with self._turn:
                self._let_go()
