"""The clients that a server has open: one lease for each token and door, on connections that all share."""

import errno
import hashlib
import logging
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal

import trio

from backends.keyring import Keyring
from backends.postgres import door_calls
from backends.postgres.database import Database
from backends.postgres.share_calls import Share
from vfs.client import Client
from vfs.client.opening import client_in
from vfs.server.problems import HttpError, explained
from vfs.server.sign_ins import FailedSignIns
from vfs.workspace import Access, CairnError, EndedError, Hub, Options

log = logging.getLogger(__name__)

MOST_SESSIONS = 512

Door = Literal["rest", "mcp", "page"]

_LEASE_SECONDS = 120
_REST_AFTER = 30
# Only the run that read a file is sure to have seen it, and agents that use MCP pause for long.
_CLOSE_AFTER = {False: 3600, True: 24 * 3600}
_LONGEST_TOKEN = 200
_GOODBYE_SECONDS = 5


@dataclass(frozen=True)
class Logins:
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
    def __init__(self, logins: Logins, options: Options, downloads: Path, nursery: trio.Nursery) -> None:
        self._logins, self._downloads, self._nursery = logins, downloads, nursery
        self._hub = Hub(logins.mount, options.timeout, nursery)
        self._admin = Database(logins.own, options.timeout)
        self._options = replace(options, hub=self._hub, lease_seconds=_LEASE_SECONDS)
        self._open: dict[Hashable, _Session] = {}
        self.failures = FailedSignIns()

    def __len__(self) -> int:
        return len(self._open)

    async def end_all(self) -> None:
        """What they have read is then in the audit trail."""
        sessions = list(self._open.items())
        for key, session in sessions:
            self._drop(key, session)
        with trio.move_on_after(_GOODBYE_SECONDS):
            for _, session in sessions:
                await session.closed.wait()

    def close(self) -> None:
        self._hub.database.close()
        self._admin.close()

    @asynccontextmanager
    async def by_token(self, token: str, door: Door, address: str) -> AsyncIterator[Client]:
        """A token that is in use is let in even from an address that has guessed too often."""
        key = door, hashlib.sha256(token.encode(errors="replace")).digest()

        async def open_lease() -> bytes:
            self.failures.admit(address)
            try:
                text = token if token.isascii() and token.isprintable() else ""
                await door_calls.open_lease_by_token(
                    self._hub.database, text[:_LONGEST_TOKEN], secret := secrets.token_bytes(32)
                )
            except CairnError as error:
                if error.errno != errno.EACCES:
                    raise
                self.failures.note(address, key[1])
                raise HttpError(401, error.message) from None
            return secret

        async with self._client(key, open_lease, merges_writes=door == "mcp") as client:
            yield client

    def own(self) -> AbstractAsyncContextManager[Client]:
        """As whoever started the server."""

        async def open_lease() -> bytes:
            return (await trio.to_thread.run_sync(self._logins.open_own)).lease

        return self._client("own", open_lease)

    def of_sharer(self, workspace: str, share: Share) -> AbstractAsyncContextManager[Client]:
        """It has all of that person's view. The caller keeps to what was shared."""

        async def open_lease() -> bytes:
            await door_calls.open_lease_as(
                self._admin, workspace, share.agent, secret := secrets.token_bytes(32)
            )
            return secret

        return self._client(("share", workspace, share.agent), open_lease)

    async def shares(self, workspace: str, share_id: str | None) -> list[Share]:
        return await door_calls.shares_in(self._admin, workspace, share_id)

    @asynccontextmanager
    async def _client(
        self, key: Hashable, open_lease: Callable[[], Awaitable[bytes]], *, merges_writes: bool = False
    ) -> AsyncIterator[Client]:
        """Postgres is asked each time, so a revocation holds at once. An ended lease is opened anew, once."""
        for is_last in (False, True):
            if not (session := self._open.get(key)):
                self._make_room()
                session = self._open[key] = _Session()
                self._nursery.start_soon(partial(self._keep, key, session, open_lease, merges_writes))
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
        if len(self._open) >= MOST_SESSIONS:
            idle = [(key, session) for key, session in self._open.items() if not session.users]
            if not idle:
                raise HttpError(503, f"A server takes {MOST_SESSIONS} tokens at once. Start another server.")
            self._drop(*min(idle, key=lambda item: item[1].used_at))

    def _drop(self, key: Hashable, session: _Session) -> None:
        session.closing.set()
        if self._open.get(key) is session:
            del self._open[key]

    async def _keep(
        self,
        key: Hashable,
        session: _Session,
        open_lease: Callable[[], Awaitable[bytes]],
        merges_writes: bool,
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
        while not session.closing.is_set() and not client.workspace.has_ended:
            with trio.move_on_after(_REST_AFTER):
                await session.closing.wait()
            idle = 0 if session.users else trio.current_time() - session.used_at
            if idle > seconds:
                return
            if idle > _REST_AFTER:
                await client.workspace.rest()
