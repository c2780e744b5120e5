"""A workspace as one agent has it open."""

import errno
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from weakref import WeakSet, WeakValueDictionary

import trio

from backends import CairnError
from backends.postgres.api.calls import Calls, SecretCalls, hello
from backends.postgres.arguments import LIVE, InUse, Tree
from backends.postgres.driver.pool import Database
from backends.postgres.replies import AuditEntry, Installation, Stat
from backends.postgres.schema.migrate import require_compatible
from backends.system.keyring import Keyring
from vfs.core.access.agents import Agents, is_label
from vfs.core.commit.committer import CommitQueue
from vfs.core.commit.save_groups import DirEntry
from vfs.core.commit.validation import Validator
from vfs.core.content.blocks import BlockCache, Blocks, BlockStore
from vfs.core.content.reader import ContentReader
from vfs.core.fs.generated_files import Snapshots
from vfs.core.fs.local_paths import LocalPaths
from vfs.core.fs.open_trees import Shared, Trees
from vfs.core.fs.path_ops import Files
from vfs.core.fs.subtree import Subtree
from vfs.core.fs.tree_reader import TreeReader
from vfs.core.git_access import GitScans
from vfs.core.hooks import Hooks
from vfs.core.local.rejected import RejectedFile
from vfs.core.nodes import Node, Observer
from vfs.core.session.audit_buffer import AuditBuffer, Refusal
from vfs.core.session.lease import Lease
from vfs.core.session.listener import Listener, SharedPool
from vfs.core.session.metadata_cache import ROOT
from vfs.core.tasks import supervised
from vfs.formats.paths import display_path
from vfs.history.audit import AuditQuery, audit
from vfs.history.branches import Branches, no_such_branch
from vfs.history.change_requests import Requests
from vfs.history.conflicts import Conflicts
from vfs.history.diffs import Diffs
from vfs.history.gc import GarbageCollector
from vfs.history.source_changes import SourceChanges
from vfs.history.timeline import History
from vfs.history.watch import Tail, Watch
from vfs.history.when import commit_at

_GOODBYE_SECONDS = 3
_NOTHING_IN_USE = InUse(horizon=1 << 62)


@dataclass(frozen=True)
class Access:
    """All that a client needs: the lease's secret says which agent it is, in which workspace."""

    database: str = field(repr=False)
    lease: bytes = field(repr=False)
    # Another way to the store that the database names, or None for that one.
    store: str | None = None
    keyring: Keyring = field(default_factory=Keyring)


@dataclass(frozen=True)
class Options:
    """How a client opens a workspace."""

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
    # The tree to start on, if not the live one: a branch's name, a WHEN, or a new transaction.
    branch: str | None = None
    at: str | None = None
    transaction: bool = False
    # Whether what is refused is kept apart, where the agent's other clients do not show it.
    withholds_refused: bool = False
    # Whether gc must spare the versions that were current when this client last looked.
    holds_history: bool = True
    # A server's, whose connections it then uses and hears through.
    shared_pool: SharedPool | None = None
    # Runs a client that scans git repositories for this one, given the installation's id and the workspace.
    run_scanner: Callable[[str, str], Awaitable[None]] | None = None


class Workspace:
    """A workspace as one agent has it open, and the only place that wires the core together.

    Front ends reach files through `namespace` or `files`. Features register in `hooks`, and make their own
    typed calls from `calls`.
    """

    def __init__(
        self,
        lease: Lease,
        installation: Installation,
        store: str,
        tree: Tree,
        options: Options,
        nursery: trio.Nursery,
    ) -> None:
        identity, calls = lease.identity, lease.calls
        self.name, self.agent, self.run, self.tree = identity.workspace, identity.agent, identity.lease, tree
        self.block_store = BlockStore(store, installation.id, identity.workspace_id)
        cache = BlockCache(options.cache, options.cache_bytes)
        blocks = Blocks(calls, self.block_store, cache, nursery)
        blocks.most_bytes = identity.quota.size
        lease.on_renewal.append(lambda renewed: setattr(blocks, "most_bytes", renewed.quota.size))
        lease.on_roll_call.append(blocks.abandon_unnameable)
        own = f"{installation.id.hex[:8]}-{identity.workspace_id}-{identity.agent_id}-{identity.agent}"
        # Of this agent, in this workspace and database. It is fit for a file's name.
        self.identity = own
        self._local_folder = options.state / "local" / own
        store_name = f"{own}-run-{identity.lease}" if options.withholds_refused else own
        self.refused_folder = options.state / "rejected" / store_name
        audit_buffer = AuditBuffer(calls.upkeep)
        self.read_set = audit_buffer.read_set
        self.hooks = hooks = Hooks()
        self.lease = lease
        self.commits = CommitQueue(
            Validator(lambda: hooks.rules, blocks, lease.encoding), self.read_set, tree
        )
        shared = Shared(
            lease=lease,
            queue=self.commits,
            contents=ContentReader(calls, blocks, nursery),
            audit=audit_buffer,
            hooks=hooks,
            rejected=self.refused_folder,
            nursery=nursery,
            transaction=tree.branch if options.transaction else None,
        )
        self.trees = Trees(shared, tree, options.lag)
        self.opened = first = self.trees.first
        self._metadata, self._private = first.metadata, first.private
        if not options.holds_history:
            lease.in_use = lambda: _NOTHING_IN_USE
        self._front_ends: list[Observer] = []
        self._subtrees: WeakValueDictionary[tuple[bytes, Tree], Subtree] = WeakValueDictionary()
        self._streams: WeakSet[Watch | Tail] = WeakSet()
        self.namespace, self.head = first.namespace, first.metadata.head
        self.files = Files(self.trees, first)
        self.snapshots = Snapshots(self._private)
        self.agents = Agents(calls)
        scanner = options.run_scanner and partial(options.run_scanner, installation.id.hex, self.name)
        self.git_scans = GitScans(lease, blocks, own, nursery, scanner)
        self.conflicts = Conflicts(
            first.metadata, first.contents, first.saver.stale, self.commits, self.files
        )
        self.history = History(self.trees)
        self.diffs = Diffs(first.metadata, first.contents, audit_buffer)
        self.branches = Branches(self.trees)
        self.requests = Requests(self.trees)
        self.calls, self.secrets = first.calls, SecretCalls(calls)
        self.gc = GarbageCollector(self.trees, self.block_store, cache)
        tasks = [lease.keep_alive, self.opened.audit.flush_forever]
        if options.live or options.shared_pool:
            if tree.at is None:
                self._private.load()
            tasks.append(self.trees.close_removed_forever)
        if options.live:
            listener = Listener(lease, self._metadata, lambda: bool(self._streams))
            tasks += [
                listener.listen,
                listener.follow,
                self.git_scans.serve,
                self.trees.commit_appends_forever,
            ]
            lease.on_roll_call += [self.opened.audit.flush, self._catch_up_if_possible]
        for task in tasks:
            nursery.start_soon(supervised, task)

    async def _catch_up_if_possible(self) -> None:
        try:
            await self._metadata.catch_up()
        except CairnError as error:
            self.trees.is_adrift = error.errno == errno.ESTALE

    @contextmanager
    def observed_by(self, observer: Observer) -> Iterator[None]:
        for observers in (self.opened.observers, self._front_ends):
            observers.append(observer)
        try:
            yield
        finally:
            for observers in (self.opened.observers, self._front_ends):
                observers.remove(observer)

    def show_local_paths(self) -> None:
        """For a mount. To every other front end they are hidden."""
        if self.tree.at is None and not self.namespace.local:
            self.namespace.local = LocalPaths(self._metadata, self.agent, self._local_folder)

    @property
    def source_log(self) -> SourceChanges:
        return SourceChanges.of(self.opened)

    @property
    def encoding(self) -> str | None:
        """For stored text that is not UTF-8."""
        return self.lease.encoding.name

    async def set_encoding(self, name: str | None) -> None:
        await self.lease.calls.upkeep.set_encoding(name)
        await self._metadata.catch_up()

    def subtree(self, name: bytes, tree: Tree) -> Node:
        """The root of another tree, to be shown under a name."""
        opened, subtree = self.trees.open(tree), self._subtrees.get((name, tree))
        if subtree is None:
            subtree = self._subtrees[name, tree] = Subtree(opened, self._front_ends)
            if tree.branch:
                opened.observers.append(subtree)
        return subtree.root

    @property
    def view_number(self) -> int:
        """Rises when the agent's view changes."""
        return self._metadata.cursor.view

    async def committed(self, path: bytes) -> Stat | None:
        """What is stored at a path, whatever this client has yet to commit."""
        await self._metadata.catch_up()
        return await self._metadata.at(path)

    async def committed_names(self, path: bytes) -> list[bytes]:
        folder = await self.committed(path)
        return [name for name, _ in await self._metadata.children(folder.inode)] if folder else []

    async def read_version(self, version: Stat, start: int, stop: int) -> bytes:
        return bytes(await self.opened.contents.read(version, start, stop))

    def reader(self, tree: Tree | None = None) -> TreeReader:
        """Of this client's tree, or of another."""
        return TreeReader(self.trees.open(tree or self.tree))

    def files_in(self, tree: Tree) -> Files:
        """Another tree has no control folder, and nothing that was refused."""
        return Files(self.trees, self.trees.open(tree))

    async def rest(self) -> None:
        """Frees what is cached, and lets gc have what has been replaced."""
        await self._catch_up_if_possible()
        self._metadata.forget()
        self.opened.contents.forget()
        self.opened.contents.blocks.forget()

    @property
    def message(self) -> str | None:
        return self.commits.message

    def set_message(self, text: str) -> None:
        """Goes with every later commit. Empty text clears it."""
        self.commits.set_message(text)

    def note_refusal(self, error: CairnError) -> None:
        """For `.vfs/errors` and the audit trail."""
        self.opened.refusals.note(error)

    @property
    def recent_refusals(self) -> list[Refusal]:
        return list(self.opened.audit.refusals)

    async def locate_rejected(self) -> None:
        for opened in list(self.trees):
            await opened.refusals.locate_rejected()

    def rejected_files(self) -> list[RejectedFile]:
        """The agent's refused content on this host, oldest first."""
        found = (file for opened in self.trees for file in opened.refusals.rejected_files())
        return sorted(found, key=lambda file: file.time)

    async def keep_unsaved(self) -> None:
        """Keeps half-written rows and leftover scratch as refused content, once the mount has ended."""
        try:
            for opened in self.trees:
                if opened.namespace.attached:
                    await opened.namespace.attached.aclose()
        finally:
            for opened in self.trees:
                opened.refusals.reject_scratch()

    async def finish(self) -> None:
        with trio.move_on_after(_GOODBYE_SECONDS, shield=True), suppress(CairnError):
            await self.keep_unsaved()
            await self.opened.audit.flush()

    def audit(self, query: AuditQuery) -> AsyncGenerator[AuditEntry, None]:
        return audit(self.lease.calls, query)

    async def watch(self, after: int | None = None) -> Watch:
        head = await self.head()
        if after is not None and not 0 <= after <= head:
            raise CairnError(errno.EINVAL, f"There is no commit {after}. The latest is {head}.")
        self._streams.add(watch := Watch(self.lease, self.calls.history, head if after is None else after))
        return watch

    def tail(self, path: bytes, offset: int) -> Tail:
        self.opened.audit.read(self.tree, None, path)
        self._streams.add(tail := Tail(self._metadata, self.opened.contents, path, offset))
        return tail

    async def release_hold(self, path: bytes) -> None:
        if not await self.calls.release_hold(path):
            raise CairnError(
                errno.ENOLCK, f"{self.agent} has no lock on {display_path(path)}. See who has, under locks."
            )

    async def private_paths(self) -> list[tuple[bytes, bool]]:
        """Each private file, and whether it was refused."""
        await self.opened.refusals.adopt_from_removed_branches()
        self._private.refresh_all()
        found = []
        for place, file in self._private.all():
            if (path := await self._private_path(place)) is not None:
                found.append((path, file.is_rejected))
        return found

    async def _private_path(self, place: DirEntry) -> bytes | None:
        """A file whose folder has gone moves to the folder that has its path, or else to the root."""
        folder = await self.opened.refusals.folder_path(place.folder)
        if folder is not None or not self._private.get(place):
            return None if folder is None else folder + b"/" + place.name
        home, folder, reason = ROOT, b"", self._private.reason(place)
        with suppress(CairnError):
            node = await self.namespace.resolve(reason.folder) if reason and reason.folder else None
            if reason and reason.folder and node and (await node.stat()).is_folder:
                home, folder = node.inode, reason.folder
        if not self._private.get(place):
            return None
        if home != place.folder:
            place = self._private.move_to_folder(place, home, folder)
        return folder + b"/" + place.name


async def _first_tree(calls: Calls, options: Options) -> Tree:
    if options.transaction:
        return Tree((await calls.review.add_branch(None, None)).id)
    if options.branch is not None:
        found = (
            await calls.review.branches(options.branch, join=bool(options.mount))
            if is_label(options.branch)
            else []
        )
        if not found:
            raise no_such_branch(options.branch)
        return Tree(found[0].id)
    return LIVE if options.at is None else Tree(at=await commit_at(calls.history, options.at))


@asynccontextmanager
async def open_workspace(access: Access, options: Options) -> AsyncIterator[Workspace]:
    """Leaving commits what is still open, and ends the lease."""
    shared_pool = options.shared_pool
    with (
        nullcontext(shared_pool.database)
        if shared_pool
        else closing(Database(access.database, options.timeout)) as database
    ):
        if not shared_pool:
            await database.connect()
        installation = await hello(database)
        require_compatible(installation)
        lease = Lease(Calls(database, access.lease, access.keyring), options.lease_seconds, options.mount)
        await lease.renew()
        try:
            tree = await _first_tree(lease.calls, options)
            async with trio.open_nursery() as nursery:
                store = access.store or installation.store or ""
                workspace = Workspace(lease, installation, store, tree, options, nursery)
                try:
                    if tree.at is not None or not options.holds_history:
                        # This tells gc what to keep.
                        await lease.renew()
                    with shared_pool.waking(lease) if shared_pool else nullcontext():
                        yield workspace
                    await workspace.trees.commit_open_files()
                finally:
                    await workspace.finish()
                nursery.cancel_scope.cancel()
        except BaseExceptionGroup as group:
            error: BaseException = group
            while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
                error = error.exceptions[0]
            raise error from error.__cause__
        finally:
            with trio.move_on_after(_GOODBYE_SECONDS, shield=True), suppress(CairnError):
                await lease.calls.close_lease()
