"""One connection on trio: several statements in one round trip, COPY in both directions, and cancelling."""

import errno
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import psycopg
import trio
from psycopg import pq

from backends.errors import CairnError
from backends.fast_poll import waiting
from backends.tables.postgres.errors import LostError, no_answer, translate

Result = pq.abc.PGresult

_FAILED = int(pq.ExecStatus.FATAL_ERROR)
_SYNC = int(pq.ExecStatus.PIPELINE_SYNC)
# How long a batch waits to be filled, once it has a record.
_LINGER_SECONDS = 0.03


class Statement(NamedTuple):
    sql: bytes
    values: Sequence[bytes] = ()
    # If given, the statement is only parsed. This sees its description before any later error is raised.
    describe: Callable[[Result], None] | None = None


def encoded(text: str) -> bytes:
    # libpq would silently end the text at a NUL.
    if "\0" not in text:
        with suppress(UnicodeEncodeError):
            return text.encode()
    raise CairnError(errno.EINVAL, "Postgres takes only valid UTF-8 text, without NUL characters.")


def statement(sql: str, *values: str) -> Statement:
    return Statement(encoded(sql), [encoded(value) for value in values])


def cell(result: Result, column: int = 0, row: int = 0) -> str:
    return (result.get_value(row, column) or b"").decode()


class Connection:
    """One task at a time may use it."""

    def __init__(self, blocking: psycopg.Connection[Any]) -> None:
        self._blocking = blocking
        self._pq = blocking.pgconn
        self._socket = self._pq.socket
        self._waiting = waiting()
        # The server may be at work. If that is so between calls, the connection is of no further use.
        self.busy = False

    @property
    def reusable(self) -> bool:
        return not self.busy and self._pq.transaction_status == pq.TransactionStatus.IDLE

    def close(self) -> None:
        self._blocking.close()

    async def cancel(self) -> None:
        """Asks the server to stop. Closing is not enough: it notices that only when it next writes."""
        with suppress(psycopg.Error, OSError):
            request = self._pq.cancel_conn()
            try:
                request.start()
                await trio.lowlevel.wait_writable(request.socket)
                while (state := request.poll()) not in (pq.PollingStatus.OK, pq.PollingStatus.FAILED):
                    if state == pq.PollingStatus.READING:
                        await trio.lowlevel.wait_readable(request.socket)
                    else:
                        await trio.lowlevel.wait_writable(request.socket)
            finally:
                request.finish()

    async def exchange(self, statements: Sequence[Statement]) -> list[Result]:
        """One round trip, and unless a transaction is open, one transaction. The caller sets the deadline."""
        link = self._pq
        self.busy = True
        self._waiting.watch(self._socket)
        results = []
        try:
            link.enter_pipeline_mode()
            for sql, values, describe in statements:
                if describe:
                    link.send_prepare(b"", sql)
                    link.send_describe_prepared(b"")
                else:
                    link.send_query_params(sql, values)
            link.pipeline_sync()
            if link.flush():
                await self._flush()
            while True:
                while link.is_busy():
                    await self._waiting.readable(self._socket)
                    link.consume_input()
                if (result := link.get_result()) is None:
                    if link.status == pq.ConnStatus.BAD:
                        raise LostError("")
                elif result.status == _SYNC:
                    break
                else:
                    results.append(result)
            link.exit_pipeline_mode()
        except psycopg.OperationalError as error:
            raise LostError(str(error)) from error
        finally:
            self._waiting.unwatch(self._socket)
        self.busy = False
        return _answers(statements, results)

    async def start_copy(self, sql: str) -> None:
        """Such a statement cannot be part of a pipeline."""
        command = encoded(sql)
        self.busy = True
        try:
            self._pq.send_query(command)
            await self._flush()
            result = await self._result()
        except psycopg.OperationalError as error:
            raise LostError(str(error)) from error
        if result is None or result.status == _FAILED:
            await self._end_copy(result)

    async def read_copy(self, size: int, patience: float) -> tuple[list[bytes], bool]:
        """About `size` bytes of records, and whether they are the last."""
        records: list[bytes] = []
        take, add = self._pq.get_copy_data, records.append
        began = trio.current_time()
        try:
            while size > 0:
                length, data = take(1)
                if length > 0:
                    add(data.tobytes())
                    size -= length
                elif length < 0:
                    with trio.move_on_after(patience, shield=True):
                        await self._end_copy()
                        return records, True
                    raise no_answer(patience)
                else:
                    # The caller's cancellation must not drop records that have been taken.
                    with trio.move_on_at(began + (_LINGER_SECONDS if records else patience)) as wait:
                        wait.shield = bool(records)
                        await trio.lowlevel.wait_readable(self._socket)
                    if not wait.cancelled_caught:
                        self._pq.consume_input()
                        # A record that is still arriving is an answer.
                        began = began if records else trio.current_time()
                    elif records:
                        break
                    else:
                        raise no_answer(patience)
        except psycopg.OperationalError as error:
            raise LostError(str(error)) from error
        return records, False

    async def write_copy(self, data: bytes) -> None:
        try:
            while not self._pq.put_copy_data(data):
                await self._flush()
            await self._flush()
        except psycopg.OperationalError as error:
            raise LostError(str(error)) from error
        await trio.lowlevel.checkpoint()

    async def finish_writing(self) -> int:
        """Returns how many rows were stored."""
        try:
            while not self._pq.put_copy_end():
                await self._flush()
            await self._flush()
        except psycopg.OperationalError as error:
            raise LostError(str(error)) from error
        return await self._end_copy()

    async def _end_copy(self, outcome: Result | None = None) -> int:
        try:
            while (result := await self._result()) is not None:
                outcome = outcome or result
        except psycopg.OperationalError as error:
            raise LostError(str(error)) from error
        self.busy = False
        if outcome is None:
            raise LostError("")
        if outcome.status == _FAILED:
            raise translate(outcome)
        return outcome.command_tuples or 0

    async def _result(self) -> Result | None:
        while self._pq.is_busy():
            await trio.lowlevel.wait_readable(self._socket)
            self._pq.consume_input()
        return self._pq.get_result()

    async def _flush(self) -> None:
        while self._pq.flush():
            # The server may itself be stuck sending notices, which each flush reads.
            with trio.move_on_after(0.02):
                await trio.lowlevel.wait_writable(self._socket)


def _answers(statements: Sequence[Statement], results: list[Result]) -> list[Result]:
    """One for each statement."""
    answers = []
    remaining = iter(results)
    for _, _, describe in statements:
        result = next(remaining)
        if describe and result.status != _FAILED:
            result = next(remaining)
        if result.status == _FAILED:
            raise translate(result)
        if describe:
            describe(result)
        answers.append(result)
    # The commit at the end of the exchange can fail too.
    for result in remaining:
        raise translate(result)
    return answers
