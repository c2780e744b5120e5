"""A workspace as one agent has it open."""

import errno
import os
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from weakref import WeakSet

import trio

from backends import CairnError
from backends.postgres.calls import Calls, hello
from backends.postgres.database import Database
from backends.postgres.migrate import require_compatible
from backends.postgres.records import Installation, ListedLock, Presence, Stat
from vfs.workspace import history
from vfs.workspace.agents import Agents
from vfs.workspace.block_cache import BlockCache
from vfs.workspace.blocks import Blocks, BlockStore
from vfs.workspace.commits import Committer
from vfs.workspace.conflicts import Conflicts
from vfs.workspace.contents import Contents
from vfs.workspace.core import Core
from vfs.workspace.events import Tail, Watch
from vfs.workspace.exporting import Exported, export_path
from vfs.workspace.handles import OpenFiles
from vfs.workspace.importing import Imported, Progress, import_folder
from vfs.workspace.lease import Lease
from vfs.workspace.listening import Listener
from vfs.workspace.locks import Locks
from vfs.workspace.namespace import Namespace
from vfs.workspace.nodes import Observer
from vfs.workspace.paths import shown
from vfs.workspace.private import PrivateFiles
from vfs.workspace.refusals import Refusals
from vfs.workspace.replica import ROOT, Replica
from vfs.workspace.saves import Place, Saves
from vfs.workspace.stale import StaleSaves
from vfs.workspace.sync import supervised
from vfs.workspace.tree import StoredNode

_GOODBYE_SECONDS = 3


@dataclass(frozen=True)
class Access:
    """All that a client needs: the lease's secret says which agent it is, in which workspace."""

    database: str = field(repr=False)
    lease: bytes = field(repr=False)
    # Another way to the store that the database names, or None for that one.
    store: str | None = None


@dataclass(frozen=True)
class Options:
    # Refused content is kept under `state`, and blocks under `cache`.
    state: Path
    cache: Path
    cache_bytes: int = 1 << 30
    # How long an outage may block a request.
    timeout: float = 30.0
    # How long locks outlast the last heartbeat.
    lease_seconds: float = 10.0
    # How old what an open or a listing sees may be.
    lag: float = 0.0
    # Whether to hear of other clients' commits without asking.
    live: bool = False
    mount: str | None = None


class Workspace:
    def __init__(
        self, lease: Lease, installation: Installation, store: str, options: Options, nursery: trio.Nursery
    ) -> None:
        identity, calls = lease.identity, lease.calls
        self.name, self.agent = identity.workspace, identity.agent
        self.block_store = BlockStore(store, installation.id, identity.workspace_id)
        blocks = Blocks(calls, self.block_store, BlockCache(options.cache, options.cache_bytes), nursery)
        contents = Contents(calls, blocks, nursery)
        replica = Replica(lease, options.lag)
        locks = Locks(lease, replica, nursery)
        own = f"{installation.id.hex[:8]}-{identity.workspace_id}-{identity.agent_id}-{identity.agent}"
        self._private = PrivateFiles(options.state / "rejected" / own)
        self.refusals = Refusals(calls, contents, self._private)
        self._lease = lease
        self._core = Core(
            calls=calls,
            replica=replica,
            committer=Committer(lease, replica, locks),
            blocks=blocks,
            contents=contents,
            saves=Saves(),
            stale=StaleSaves(calls, contents, blocks),
            locks=locks,
            refusals=self.refusals,
            observers=[],
            nursery=nursery,
        )
        self._files = OpenFiles(self._core)
        replica.followers.append(self._files)
        self._private.on_change.append(self._files.entry_changed)
        self.namespace = Namespace(
            StoredNode(self._core, self._files, ROOT, Place(ROOT, b"")), calls, self._private
        )
        self._streams: WeakSet[Watch | Tail] = WeakSet()
        self.agents = Agents(calls)
        self.conflicts = Conflicts(calls, contents, self.namespace)
        nursery.start_soon(supervised, lease.keep_alive)
        if options.live:
            self._private.load()
            listener = Listener(lease, replica, lambda: bool(self._streams))
            for task in (listener.listen, listener.follow, self._files.commit_appends_forever):
                nursery.start_soon(supervised, task)

    @contextmanager
    def observed_by(self, observer: Observer) -> Iterator[None]:
        self._core.observers.append(observer)
        try:
            yield
        finally:
            self._core.observers.remove(observer)

    @property
    def view_number(self) -> int:
        """Rises when the agent's view changes."""
        return self._core.replica.cursor.view

    async def head(self) -> int:
        await self._core.replica.catch_up()
        return self._core.replica.cursor.commit

    async def committed(self, path: bytes) -> Stat | None:
        """What is stored at a path, whatever this client has yet to commit."""
        await self._core.replica.catch_up()
        return await self._core.replica.at(path)

    @property
    def message(self) -> str | None:
        return self._core.committer.message

    def set_message(self, text: str) -> None:
        self._core.committer.set_message(text)

    async def commit_open_files(self) -> None:
        await self._files.commit_all()

    def log(self, path: bytes = b"", *, with_quiet: bool = False) -> AsyncGenerator[history.Save, None]:
        return history.log(self._core.calls, path, with_quiet=with_quiet)

    async def watch(self, after: int | None = None) -> Watch:
        head = await self.head()
        if after is not None and not 0 <= after <= head:
            raise CairnError(errno.EINVAL, f"There is no commit {after}. The latest is {head}.")
        self._streams.add(watch := Watch(self._lease, head if after is None else after))
        return watch

    def tail(self, path: bytes, offset: int) -> Tail:
        self._streams.add(tail := Tail(self._core.replica, self._core.contents, path, offset))
        return tail

    async def present(self) -> list[Presence]:
        return await self._core.calls.present()

    async def locks(self) -> list[ListedLock]:
        return await self._core.calls.locks()

    async def hold(self, path: bytes, seconds: float) -> datetime:
        """Keeps every other agent's writes off a path, and returns until when."""
        return await self._core.calls.hold(path, seconds)

    async def release_hold(self, path: bytes) -> None:
        if not await self._core.calls.release_hold(path):
            raise CairnError(
                errno.ENOLCK, f"{self.agent} has no lock on {shown(path)}. See who has, under locks."
            )

    async def break_locks(self, path: bytes) -> int:
        return await self._core.calls.break_locks(path)

    async def private_paths(self) -> list[tuple[bytes, bool]]:
        """Each private file, and whether it was refused. One whose folder has gone moves to the root."""
        found = []
        for place in self._private.places():
            folder = await self.refusals.folder_path(place.folder)
            if file := self._private.get(place):
                home = place if folder is not None else self._private.move_to_root(place)
                found.append(((folder or b"") + b"/" + home.name, file.is_rejected))
        return found

    def refused_in_memory(self) -> list[bytes]:
        """The names of refused files that a full disk could not take."""
        files = [(place.name, self._private.get(place)) for place in self._private.places()]
        return [name for name, file in files if file and file.is_rejected and not file.kept_at]

    async def import_folder(self, local: Path, path: bytes, progress: Progress) -> Imported:
        return await import_folder(self._core, os.fsencode(local), path, progress)

    async def export(self, path: bytes, local: Path, progress: Progress) -> Exported:
        return await export_path(self._core, path, os.fsencode(local), progress)


@asynccontextmanager
async def open_workspace(access: Access, options: Options) -> AsyncIterator[Workspace]:
    """Leaving commits what is still open, and ends the lease."""
    with closing(Database(access.database, options.timeout)) as database:
        await database.connect()
        installation = await hello(database)
        require_compatible(installation)
        lease = Lease(Calls(database, access.lease), options.lease_seconds, options.mount)
        await lease.renew()
        try:
            async with trio.open_nursery() as nursery:
                workspace = Workspace(
                    lease, installation, access.store or installation.store or "", options, nursery
                )
                yield workspace
                await workspace.commit_open_files()
                nursery.cancel_scope.cancel()
        except BaseExceptionGroup as group:
            error: BaseException = group
            while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
                error = error.exceptions[0]
            raise error from error.__cause__
        finally:
            with trio.move_on_after(_GOODBYE_SECONDS, shield=True), suppress(CairnError):
                await lease.calls.close_lease()
