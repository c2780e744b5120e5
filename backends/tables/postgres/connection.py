"""One connection on trio: several statements in one round trip, COPY in both directions, and cancelling."""

import errno
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

import psycopg
import trio
from psycopg import pq

from backends.errors import CairnError
from backends.postgres.driver.connection import Link
from backends.tables.postgres.errors import LostError, no_answer, translate

Result = pq.abc.PGresult

_FAILED = int(pq.ExecStatus.FATAL_ERROR)
# How long a batch waits to be filled, once it has a record.
_LINGER_SECONDS = 0.03


class Statement(NamedTuple):
    """One SQL statement, and the values of its parameters."""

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


def rows_in(result: Result) -> list[list[str]]:
    return [[cell(result, column, row) for column in range(result.nfields)] for row in range(result.ntuples)]


@contextmanager
def _loss_translated() -> Iterator[None]:
    try:
        yield
    except psycopg.OperationalError as error:
        raise LostError(str(error)) from error


class Connection(Link):
    """A connection to a source's database."""

    # The server may be at work. If that is so between calls, the connection is of no further use.
    busy = False

    @property
    def reusable(self) -> bool:
        return not self.busy and self._pq.transaction_status == pq.TransactionStatus.IDLE

    def close(self) -> None:
        self._blocking.close()

    async def cancel(self, seconds: float) -> None:
        """Asks the server to stop. Closing is not enough: it notices that only when it next writes."""
        with suppress(psycopg.Error, OSError):
            await trio.to_thread.run_sync(lambda: self._blocking.cancel_safe(timeout=seconds))

    async def exchange(self, statements: Sequence[Statement]) -> list[Result]:
        """One round trip, and unless a transaction is open, one transaction. The caller sets the deadline."""
        link = self._pq
        self.busy = True
        with _loss_translated():
            link.enter_pipeline_mode()
            for sql, values, describe in statements:
                if describe:
                    link.send_prepare(b"", sql)
                    link.send_describe_prepared(b"")
                else:
                    link.send_query_params(sql, values)
            link.pipeline_sync()
            *results, _sync = await self._watched_results()
            link.exit_pipeline_mode()
        self.busy = False
        return _answers(statements, results)

    async def start_copy(self, sql: str) -> None:
        """Such a statement cannot be part of a pipeline."""
        command = encoded(sql)
        self.busy = True
        with _loss_translated():
            self._pq.send_query(command)
            results = await self._watched_results()
        if not results or results[0].status == _FAILED:
            self._end_copy(results)

    async def read_copy(self, size: int, seconds: float) -> tuple[list[bytes], bool]:
        """About `size` bytes of records, and whether they are the last."""
        records: list[bytes] = []
        take, add = self._pq.get_copy_data, records.append
        began = trio.current_time()
        with _loss_translated():
            while size > 0:
                length, data = take(1)
                if length > 0:
                    add(data.tobytes())
                    size -= length
                elif length < 0:
                    with trio.move_on_after(seconds, shield=True):
                        self._end_copy(await self._watched_results())
                        return records, True
                    raise no_answer(seconds)
                else:
                    # The caller's cancellation must not drop records that have been taken.
                    with trio.move_on_at(began + (_LINGER_SECONDS if records else seconds)) as wait:
                        wait.shield = bool(records)
                        await trio.lowlevel.wait_readable(self._socket)
                    if not wait.cancelled_caught:
                        self._pq.consume_input()
                        # A record that is still arriving is an answer.
                        began = began if records else trio.current_time()
                    elif records:
                        break
                    else:
                        raise no_answer(seconds)
        return records, False

    async def write_copy(self, data: bytes) -> None:
        with _loss_translated():
            while not self._pq.put_copy_data(data):
                await self._flush()
            await self._flush()
        await trio.lowlevel.checkpoint()

    async def finish_writing(self) -> int:
        """Returns how many rows were stored."""
        with _loss_translated():
            while not self._pq.put_copy_end():
                await self._flush()
            return self._end_copy(await self._watched_results())

    def _end_copy(self, results: list[Result]) -> int:
        self.busy = False
        if not results:
            raise LostError("")
        if results[0].status == _FAILED:
            raise translate(results[0])
        return results[0].command_tuples or 0

    async def _watched_results(self) -> list[Result]:
        """The socket is watched only meanwhile: a COPY's unread records would cut every other wait short."""
        self._waiting.watch(self._socket)
        try:
            return await self._results()
        finally:
            self._waiting.unwatch(self._socket)

    async def _flush(self) -> None:
        while self._pq.flush():
            await self._writable(math.inf)

    async def _writable(self, deadline: float) -> None:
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
