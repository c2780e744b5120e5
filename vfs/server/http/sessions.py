"""Signing in, with a limit on guesses, and the clients that are then open: one for each token and API."""

import errno
import hashlib
import math
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import trio

from backends import CairnError
from backends.postgres.api.shares import Share, open_lease_as, open_lease_by_token, shares_in
from backends.postgres.driver.errors import EndedError
from backends.postgres.driver.pool import Database
from backends.system.keyring import Keyring
from vfs.client import Client
from vfs.control.folder import client_in
from vfs.core.lru import LruDict
from vfs.core.session.listener import SharedPool
from vfs.server.http.problems import HttpError, explained
from vfs.workspace import Access, Options

MAX_FAILURES, WINDOW_SECONDS = 10, 60
MAX_SESSIONS = 512

FrontEnd = Literal["rest", "mcp", "page"]
# It gives the lease's secret.
_OpenLease = Callable[[], Awaitable[bytes]]

_LEASE_SECONDS = 120
_REST_AFTER = 30
# Only the run that read a file is sure to have seen it, and agents that use MCP pause for long.
_CLOSE_AFTER = {False: 3600, True: 24 * 3600}
_MAX_TOKEN_LENGTH = 200
_GOODBYE_SECONDS = 5


def digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode(errors="replace")).digest()


class FailedSignIns:
    """The limit on guesses. Repeats count once, so a program with a revoked token shuts out no neighbour."""

    def __init__(self) -> None:
        self._by_address: LruDict[str, dict[Hashable, float]] = LruDict(10_000)

    def admit(self, address: str) -> None:
        if len(recent := self._recent(address)) >= MAX_FAILURES:
            wait = math.ceil(min(recent.values()) + WINDOW_SECONDS - time.monotonic())
            raise HttpError(
                429,
                f"Too many sign-ins have failed from this address. Wait {wait} s.",
                {"Retry-After": str(wait)},
            )

    def note(self, address: str, guess: Hashable) -> None:
        self._by_address[address] = {guess: time.monotonic()} | self._recent(address)

    def _recent(self, address: str) -> dict[Hashable, float]:
        since = time.monotonic() - WINDOW_SECONDS
        return {guess: at for guess, at in self._by_address.get(address, {}).items() if at > since}


@dataclass(frozen=True)
class Logins:
    """How the server reaches the database and the store."""

    # The role with no table rights, if there is one; and the one that the server was started with.
    mount: str = field(repr=False)
    own: str = field(repr=False)
    store: str | None
    keyring: Keyring
    # Starts a lease as whoever started the server. It blocks.
    open_own: Callable[[], Access]


class _Session:
    def __init__(self) -> None:
        self.opened = trio.Event()
        self.result: Client | CairnError | None = None
        self.users = 0
        self.used_at = trio.current_time()
        self.closing, self.closed, self.left = trio.Event(), trio.Event(), trio.Event()


class Sessions:
    """The clients that the server has open."""

    def __init__(self, logins: Logins, options: Options, downloads: Path, nursery: trio.Nursery) -> None:
        self._logins, self._downloads, self._nursery = logins, downloads, nursery
        self._shared_pool = SharedPool(logins.mount, options.timeout, nursery)
        self._admin = Database(logins.own, options.timeout)
        self._options = replace(options, shared_pool=self._shared_pool, lease_seconds=_LEASE_SECONDS)
        self._open: dict[Hashable, _Session] = {}
        self.failures = FailedSignIns()

    async def end_all(self) -> None:
        """What they have read is then in the audit trail."""
        sessions = list(self._open.items())
        for key, session in sessions:
            self._drop(key, session)
        with trio.move_on_after(_GOODBYE_SECONDS):
            for _, session in sessions:
                await session.closed.wait()

    def close(self) -> None:
        self._shared_pool.database.close()
        self._admin.close()

    @asynccontextmanager
    async def by_token(self, token: str, front_end: FrontEnd, address: str) -> AsyncIterator[Client]:
        """A token that is in use is let in even from an address that has guessed too often."""
        key = front_end, digest(token)

        async def open_lease() -> bytes:
            self.failures.admit(address)
            try:
                text = token if token.isascii() and token.isprintable() else ""
                await open_lease_by_token(
                    self._shared_pool.database, text[:_MAX_TOKEN_LENGTH], secret := secrets.token_bytes(32)
                )
            except CairnError as error:
                if error.errno != errno.EACCES:
                    raise
                self.failures.note(address, key[1])
                raise HttpError(401, error.message) from None
            return secret

        async with self._client(key, open_lease, merges_writes=front_end == "mcp") as client:
            yield client

    def own(self) -> AbstractAsyncContextManager[Client]:
        """As whoever started the server."""

        async def open_lease() -> bytes:
            return (await trio.to_thread.run_sync(self._logins.open_own)).lease

        return self._client("own", open_lease)

    def of_sharer(self, workspace: str, share: Share) -> AbstractAsyncContextManager[Client]:
        """It has all of that person's view. The caller keeps to what was shared."""

        async def open_lease() -> bytes:
            secret = secrets.token_bytes(32)
            await open_lease_as(self._admin, workspace, share.agent, secret)
            return secret

        return self._client(("share", workspace, share.agent), open_lease)

    async def shares(self, workspace: str, share_id: str | None) -> list[Share]:
        return await shares_in(self._admin, workspace, share_id)

    @asynccontextmanager
    async def _client(
        self, key: Hashable, open_lease: _OpenLease, *, merges_writes: bool = False
    ) -> AsyncIterator[Client]:
        """Postgres is asked each time, so a revocation holds at once. An ended lease is opened anew, once."""
        for is_last in (False, True):
            if not (session := self._open.get(key)):
                self._make_room()
                session = self._open[key] = _Session()
                self._nursery.start_soon(self._keep, key, session, open_lease, merges_writes)
            session.users += 1
            try:
                await session.opened.wait()
                if not isinstance(client := session.result, Client):
                    raise client or HttpError(503, "The server is stopping. Try again once it is back.")
                try:
                    await client.head()
                except EndedError:
                    self._drop(key, session)
                    if is_last:
                        raise
                    continue
                yield client
                return
            finally:
                session.users -= 1
                session.used_at = trio.current_time()
                session.left.set()

    def _make_room(self) -> None:
        if len(self._open) >= MAX_SESSIONS:
            idle = [(key, session) for key, session in self._open.items() if not session.users]
            if not idle:
                raise HttpError(503, f"A server takes {MAX_SESSIONS} tokens at once. Start another server.")
            self._drop(*min(idle, key=lambda item: item[1].used_at))

    def _drop(self, key: Hashable, session: _Session) -> None:
        session.closing.set()
        if self._open.get(key) is session:
            del self._open[key]

    async def _keep(
        self, key: Hashable, session: _Session, open_lease: _OpenLease, merges_writes: bool
    ) -> None:
        try:
            access = Access(self._logins.mount, await open_lease(), self._logins.store, self._logins.keyring)
            async with client_in(
                access, self._options, self._downloads, merges_writes=merges_writes
            ) as client:
                session.result = client
                session.opened.set()
                await self._until_unwanted(session, client, _CLOSE_AFTER[merges_writes])
                self._drop(key, session)
                while session.users:
                    session.left = trio.Event()
                    await session.left.wait()
        except Exception as error:  # noqa: BLE001 - one session's fault must not stop the others
            session.result = explained(error)
        finally:
            self._drop(key, session)
            session.opened.set()
            session.closed.set()

    async def _until_unwanted(self, session: _Session, client: Client, seconds: float) -> None:
        while not session.closing.is_set() and not client.workspace.lease.has_ended:
            with trio.move_on_after(_REST_AFTER):
                await session.closing.wait()
            idle = 0 if session.users else trio.current_time() - session.used_at
            if idle > seconds:
                return
            if idle > _REST_AFTER:
                await client.workspace.rest()
