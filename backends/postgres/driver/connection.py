"""Connections to Postgres: blocking ones, and ones that call the workspace's functions on trio."""

import math
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
import trio
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict

from backends.errors import CairnError
from backends.fast_poll import waiting
from backends.postgres.driver.errors import translate, translate_connect
from backends.postgres.driver.spares import Spare, put_aside, take_spare
from backends.postgres.driver.urls import bad_url, check_url

Result = pq.abc.PGresult

# After one of these, libpq has no further result until it is asked for something more.
_LAST = frozenset(map(int, (pq.ExecStatus.PIPELINE_SYNC, pq.ExecStatus.COPY_IN, pq.ExecStatus.COPY_OUT)))

SCHEMA = "cairnfs"

# A peer that vanishes without a word is noticed within about ten seconds. The URL can override these.
_DEFAULTS = {
    "application_name": "cairnfs",
    "connect_timeout": "10",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "10000",
}

_QUICK_SECONDS = 0.0005

Argument = bytes | str | float | None

# A notification is sent with its sender's reply, so this need not cover a round trip.
_ECHO_SECONDS = 0.5


class Link:
    """A connection, to the workspace's database or to a source's. One task at a time may use it.

    It sends and receives for libpq on trio, on which psycopg's own async API does not run.
    """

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


def options_of(url: str) -> dict[str, Any]:
    given = conninfo_to_dict(check_url(url))
    # Of several hosts, a standby is no use.
    choice = {"target_session_attrs": "read-write"} if "," in str(given.get("host", "")) else {}
    return _DEFAULTS | choice | given | {"client_encoding": "UTF8"}


def connect(url: str) -> psycopg.Connection[Any]:
    """A blocking connection in autocommit. It prepares nothing, since a pooler may stand between."""
    try:
        return psycopg.connect(autocommit=True, prepare_threshold=None, **options_of(url))
    except psycopg.ProgrammingError:
        # Its text may quote the password.
        raise bad_url() from None
    except psycopg.OperationalError as error:
        raise translate_connect(url, str(error)) from None


@contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        message, hint = error.diag.message_primary or str(error), error.diag.message_hint or ""
        raise translate(error.sqlstate or "", message, hint=hint.encode()) from error


def is_pooled(connection: psycopg.Connection[Any]) -> bool:
    """A pooler makes up the process id that it greets a client with."""
    return connection.execute("select pg_backend_pid()").fetchall() != [(connection.info.backend_pid,)]


def _connect_and_look(url: str) -> tuple[psycopg.Connection[Any], bool]:
    connection = connect(url)
    try:
        with translated():
            if is_pooled(connection):
                return connection, True
            # A call takes a lock and then reads, and must see what the last holder wrote.
            connection.execute("set default_transaction_isolation = 'read committed'")
            return connection, False
    except CairnError:
        connection.close()
        raise


class Connection(Link):
    """A connection that calls the schema's functions. One whose call was cut short must be closed."""

    def __init__(self, blocking: psycopg.Connection[Any], is_pooled: bool, prepared: set[str]) -> None:
        super().__init__(blocking)
        self.is_pooled = is_pooled
        self.opened_at = trio.current_time()
        self._waiting.watch(self._socket)
        self._prepared = prepared
        # Whether each function's last call was quick, and so whether its reply is worth spinning for.
        self._was_quick: dict[str, bool] = {}

    @classmethod
    async def open(cls, url: str) -> "Connection":
        if spare := take_spare(url):
            return cls(*spare)
        return cls(*await trio.to_thread.run_sync(_connect_and_look, url, abandon_on_cancel=True), set())

    def retire(self, url: str) -> None:
        """In place of `close`, for one that is sound and has only made calls."""
        self._waiting.unwatch(self._socket)
        put_aside(url, Spare(self._blocking, self.is_pooled, self._prepared))

    def close(self) -> None:
        self._waiting.unwatch(self._socket)
        self._blocking.close()

    async def call(self, function: str, arguments: Sequence[Argument], deadline: float = math.inf) -> bytes:
        """One round trip and one transaction. Returns the function's JSON, or raises `trio.TooSlowError`."""
        name = function.encode()
        values = [a if a is None or isinstance(a, bytes) else str(a).encode() for a in arguments]
        formats = [isinstance(a, bytes) for a in arguments]
        try:
            if self.is_pooled:
                # The next call may reach another session, which knows nothing of what this one prepared.
                self._pq.send_query_params(_query(function, len(arguments)), values, param_formats=formats)
            else:
                if function not in self._prepared:
                    self._pq.send_prepare(name, _query(function, len(arguments)))
                    _first(await self._results(deadline))
                    self._prepared.add(function)
                self._pq.send_query_prepared(name, values, formats)
            sent = time.monotonic()
            result = _first(await self._results(deadline, self._was_quick.get(function, False)))
            self._was_quick[function] = time.monotonic() - sent < _QUICK_SECONDS
            return result.get_value(0, 0) or b"null"
        except psycopg.OperationalError as error:
            raise _lost(error) from error

    async def listen(self, channel: str) -> None:
        await self._command(b"listen", channel)

    async def unlisten(self, channel: str) -> None:
        await self._command(b"unlisten", channel)

    async def notifications(self) -> list[bytes]:
        """Waits for at least one, and returns their payloads. This wait may be cut short."""
        try:
            while not (payloads := [note.extra for note in iter(self._pq.notifies, None)]):
                await self._waiting.readable(self._socket)
                self._pq.consume_input()
        except psycopg.OperationalError as error:
            raise _lost(error) from error
        return payloads

    async def _command(self, verb: bytes, channel: str) -> None:
        try:
            self._pq.send_query(verb + b" " + pq.Escaping(self._pq).escape_identifier(channel.encode()))
            _first(await self._results())
        except psycopg.OperationalError as error:
            raise _lost(error) from error


def _first(results: list[Result]) -> Result:
    """Raises if any of them is an error."""
    for result in results:
        if result.status == pq.ExecStatus.FATAL_ERROR:
            state = result.error_field(pq.DiagnosticField.SQLSTATE) or b""
            text = result.error_field(pq.DiagnosticField.MESSAGE_PRIMARY) or b"the connection was lost"
            detail = result.error_field(pq.DiagnosticField.MESSAGE_DETAIL)
            hint = result.error_field(pq.DiagnosticField.MESSAGE_HINT)
            raise translate(state.decode(), text.decode(errors="replace"), detail, hint)
    return results[0]


def _query(function: str, arguments: int) -> bytes:
    return f"select {SCHEMA}.{function}({', '.join(f'${n + 1}' for n in range(arguments))})".encode()


def _lost(error: psycopg.OperationalError) -> CairnError:
    return translate("", str(error).partition("\n")[0])


def can_listen(url: str) -> bool:
    """It blocks. Through a pooler in transaction mode LISTEN succeeds and nothing arrives, so it tries."""
    channel = f"cairnfs_trial_{secrets.token_hex(8)}"
    with connect(url) as listener, translated():
        if not is_pooled(listener):
            return True
        with connect(url) as sender:
            try:
                listener.execute(f"listen {channel}")
                sender.execute(f"notify {channel}")
                return any(
                    note.channel == channel for note in listener.notifies(timeout=_ECHO_SECONDS, stop_after=1)
                )
            except psycopg.DatabaseError:
                if listener.broken or sender.broken:
                    raise
                return False
            finally:
                # This may reach another of the pooler's sessions. Nobody uses that channel again.
                with suppress(psycopg.Error):
                    listener.execute(f"unlisten {channel}")
