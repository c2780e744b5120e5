"""A source's connections, and the settings with which each of their transactions starts."""

import errno
import json
from collections.abc import Sequence

import trio

from backends.errors import CairnError, OutageError
from backends.postgres.driver.connection import connect
from backends.tables.model import Login
from backends.tables.postgres.connection import Connection, Result, Statement, statement
from backends.tables.postgres.errors import LostError, RefusalError, no_answer

MAX_CONNECTIONS = 8
MAX_STREAMS = 5
# A stream that nobody reads, or a transaction that nobody continues, is ended after this.
IDLE_SECONDS = 600.0
# The server's own timeout gets this long to arrive, since it names the cause and keeps the connection.
GRACE_SECONDS = 0.25
_CANCEL_SECONDS = 2.0
_INVALID_PARAMETER = "22023"

Permits = Sequence[trio.Semaphore]


def milliseconds(seconds: float) -> str:
    return str(min(max(1, round(seconds * 1000)), 2**31 - 1))


def local(settings: dict[str, str]) -> Statement:
    """Sets them until the transaction ends."""
    calls = (f"pg_catalog.set_config('{name}', ${n}, true)" for n, name in enumerate(settings, 1))
    return statement(f"select {', '.join(calls)}", *settings.values())


class Pool:
    def __init__(self, url: str, login: Login) -> None:
        self._url = url
        self._role = login.role
        self.timeout = login.timeout
        self._idle: list[Connection] = []
        self._closed = False
        self._cancelling: set[trio.Event] = set()
        # Its own, so that a dead server cannot use up the threads of the whole process.
        self._threads = trio.CapacityLimiter(MAX_CONNECTIONS)

        # Streams leave connections for transactions, and both leave one for single reads.
        self._for_read = (trio.Semaphore(MAX_CONNECTIONS),)
        self.for_transaction = (trio.Semaphore(MAX_CONNECTIONS - 1), *self._for_read)
        self.for_stream = (trio.Semaphore(MAX_STREAMS), *self.for_transaction)

        common = ({"role": login.role} if login.role else {}) | {
            "request.jwt.claims": json.dumps(login.claims),
            "TimeZone": "UTC",
            "DateStyle": "ISO",
            "IntervalStyle": "postgres",
            "bytea_output": "hex",
            "extra_float_digits": "3",
            "statement_timeout": milliseconds(login.timeout),
        }
        idle = {"idle_in_transaction_session_timeout": milliseconds(IDLE_SECONDS)}
        self._reading = local(common | {"transaction_read_only": "on"})
        self.start_stream = (statement("begin read only"), local(common | idle))
        self.start_transaction = (
            statement("begin isolation level read committed"),
            local(common | idle | {"lock_timeout": milliseconds(login.timeout / 2)}),
        )

    async def read(self, *statements: Statement) -> list[Result]:
        connection, results = await self.take(self._for_read, (self._reading, *statements))
        self.give_back(connection, self._for_read)
        return results[1:]

    async def take(self, permits: Permits, opening: Sequence[Statement]) -> tuple[Connection, list[Result]]:
        """A connection that has run `opening`, which must be safe to run twice."""
        held = 0
        try:
            with trio.move_on_after(self.timeout + GRACE_SECONDS):
                for permit in permits:
                    try:
                        permit.acquire_nowait()
                    except trio.WouldBlock:
                        await permit.acquire()
                    held += 1
                return await self._open(opening)
            if held == len(permits):
                raise no_answer(self.timeout)
            raise OutageError(
                f"The source's connections stayed in use for {self.timeout:g} s. It has {MAX_CONNECTIONS}, "
                f"of which {MAX_STREAMS} may read whole tables or queries. Close some files, then try again."
            )
        except BaseException as error:
            for permit in permits[:held]:
                permit.release()
            # The rest of the message is in the server's language.
            is_bad_setting = isinstance(error, RefusalError) and error.state == _INVALID_PARAMETER
            if is_bad_setting and self._role and self._role in str(error):
                raise CairnError(errno.EACCES, f"The source cannot take on its role: {error}") from error
            raise

    def give_back(self, connection: Connection, permits: Permits) -> None:
        self._put_away(connection)
        for permit in permits:
            permit.release()

    async def roll_back(self, connection: Connection, permits: Permits, *first: Statement) -> None:
        """Gives it back. If the server is slow to answer, closing the connection does as well."""
        try:
            if not connection.busy:
                with trio.move_on_after(min(self.timeout, 1)):
                    await connection.exchange((*first, statement("rollback")))
        except CairnError:
            pass
        finally:
            self.give_back(connection, permits)

    async def aclose(self) -> None:
        """Connections that are in use are closed when they come back."""
        self._closed = True
        self._drop_idle()
        for done in list(self._cancelling):
            await done.wait()

    async def _open(self, opening: Sequence[Statement]) -> tuple[Connection, list[Result]]:
        while True:
            reused = bool(self._idle)
            connection = self._idle.pop() if reused else await self._connect()
            try:
                return connection, await connection.exchange(opening)
            except LostError:
                connection.close()
                # After a restart of the server, the others are dead too.
                self._drop_idle()
                if not reused:
                    raise
            except BaseException:
                self._put_away(connection)
                raise

    async def _connect(self) -> Connection:
        try:
            return Connection(
                await trio.to_thread.run_sync(
                    connect, self._url, abandon_on_cancel=True, limiter=self._threads
                )
            )
        except CairnError as error:
            # A refused login is a fault of the source. EACCES would say that the agent's view is the cause.
            if error.errno == errno.EACCES:
                raise CairnError(errno.EIO, error.message) from None
            raise

    def _put_away(self, connection: Connection) -> None:
        if connection.busy:
            done = trio.Event()
            self._cancelling.add(done)
            # The caller may have been cancelled, and should not wait for a server that may be dead.
            trio.lowlevel.spawn_system_task(self._cancel, connection, done)
        elif connection.reusable and not self._closed:
            self._idle.append(connection)
        else:
            connection.close()

    async def _cancel(self, connection: Connection, done: trio.Event) -> None:
        try:
            # A pooler passes the request on only while the connection that it is about is open.
            await connection.cancel(min(self.timeout, _CANCEL_SECONDS))
        finally:
            connection.close()
            self._cancelling.remove(done)
            done.set()

    def _drop_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()
