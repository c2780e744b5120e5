"""A small pool of connections, through which a call is repeated until an outage is over."""

import math
import time
from functools import cache, partial
from types import UnionType
from typing import Any, TypeVar

import msgspec
import trio

from backends.errors import CairnError, OutageError
from backends.meters import metered
from backends.postgres.driver.connection import Argument, Connection
from backends.postgres.driver.spares import SPARE_SECONDS
from backends.retry import with_retries

T = TypeVar("T")
# What a reply is decoded as. With `X | None`, T comes from the type that the caller expects.
Shape = type[T] | UnionType

MAX_CONNECTIONS = 5


class Generation:
    """As an argument, stands for how many connections have been given up.

    A request on one of those may still arrive, after its repeat and whatever followed that. A function that
    must not run late refuses a generation lower than one that it has seen.
    """


@cache
def _decoder(shape: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(shape)


class Database:
    """The pool of connections to the workspace's database. Each function called must be safe to repeat."""

    def __init__(self, url: str, retry_timeout: float, connections: int = MAX_CONNECTIONS) -> None:
        self.url = url
        self.retry_timeout = retry_timeout
        # Each with the time of its last use. The one that was opened first comes last, and is used whenever
        # it is free: on another, Postgres would have to make its plans again.
        self._idle: list[tuple[Connection, float]] = []
        self._given_up = 0
        self._slots = trio.Semaphore(connections)
        # Calls that may be slow leave connections free for the rest.
        self.slow_calls = trio.CapacityLimiter(connections - 3)

    async def connect(self) -> None:
        """Fails at once, since a server that has never answered is more likely a mistake than an outage."""
        self._put_back(await Connection.open(self.url))

    def close(self) -> None:
        if self._idle:
            self._idle.pop()[0].retire(self.url)
        self._close_idle()

    def _close_idle(self) -> None:
        while self._idle:
            self._idle.pop()[0].close()

    def _put_back(self, connection: Connection) -> None:
        now = time.monotonic()
        self._idle.append((connection, now))
        if len(self._idle) > 1:
            self._idle.sort(key=lambda idle: -idle[0].opened_at)
            while len(self._idle) > 1 and now - self._idle[0][1] > SPARE_SECONDS:
                self._idle.pop(0)[0].close()

    async def call(
        self, shape: Shape[T], function: str, *arguments: Argument | Generation, deadline: float = 0
    ) -> T:
        deadline = deadline or trio.current_time() + self.retry_timeout
        attempt = metered("database", function, self._attempt)
        reply = None
        if self._idle and self._slots.value:
            # The usual case waits for nothing but its reply, and so needs no cancel scope.
            try:  # noqa: SIM105
                reply = await attempt(function, arguments, deadline)
            except (OutageError, trio.TooSlowError):
                pass
        if reply is None:
            reply = await with_retries(
                partial(attempt, function, arguments, math.inf), deadline, "The database"
            )
        answer: T = _decoder(shape).decode(reply)  # type: ignore[arg-type]
        return answer

    async def _attempt(
        self, function: str, arguments: tuple[Argument | Generation, ...], deadline: float
    ) -> bytes:
        try:
            self._slots.acquire_nowait()
        except trio.WouldBlock:
            await self._slots.acquire()
        try:
            connection = self._idle.pop()[0] if self._idle else await Connection.open(self.url)
            try:
                values = [self._given_up if isinstance(a, Generation) else a for a in arguments]
                reply = await connection.call(function, values, deadline)
            except BaseException as error:
                if isinstance(error, CairnError) and not isinstance(error, OutageError):
                    self._put_back(connection)
                else:
                    self._given_up += 1
                    connection.close()
                    if isinstance(error, OutageError):
                        self._close_idle()
                raise
            self._put_back(connection)
            return reply
        finally:
            self._slots.release()
