"""The trees that one lease has open: the one that it was started on, branches, and the past."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakValueDictionary

import trio

from backends.postgres.api.calls import Cursor
from backends.postgres.arguments import InUse, Tree
from backends.postgres.replies import Identity, Stat
from vfs.core.commit.committer import CommitQueue, Committer
from vfs.core.commit.save_groups import DirEntry, SaveGroups
from vfs.core.content.reader import ContentReader
from vfs.core.fs.handles import OpenFiles
from vfs.core.fs.namespace import Namespace
from vfs.core.fs.open_file import OpenFile
from vfs.core.fs.read_snapshot import ReadSnapshot
from vfs.core.fs.rename import Renamer
from vfs.core.fs.stored_node import StoredNode
from vfs.core.hooks import Attached, Hooks
from vfs.core.local.private_files import PrivateFiles
from vfs.core.local.rejected import Refusals
from vfs.core.lru import LruDict
from vfs.core.nodes import Observer
from vfs.core.processes import Processes
from vfs.core.session.audit_buffer import AuditBuffer
from vfs.core.session.lease import Lease
from vfs.core.session.locks import Locks
from vfs.core.session.metadata_cache import ROOT, MetadataCache
from vfs.core.session.prefetch import Prefetch
from vfs.core.write.failed_writes import IncompleteFiles, Recovery
from vfs.core.write.flush import Flusher
from vfs.core.write.merge_bases import MergeBases
from vfs.core.write.rollback import Rollback
from vfs.core.write.save import Saver
from vfs.core.write.stale_saves import StaleSaves

_APPEND_INTERVAL = 1.0
_CONNECTIONS_INTERVAL = 2.0
# Beside the first, this many trees keep their caches.
_WARM = 8


@dataclass(frozen=True, slots=True)
class Shared:
    """The parts that all trees of a lease share, from which `OpenTree` builds the rest."""

    lease: Lease
    queue: CommitQueue
    contents: ContentReader
    audit: AuditBuffer
    hooks: Hooks
    # Where refused content is kept.
    rejected: Path
    nursery: trio.Nursery
    # The branch of the lease's transaction. It ends with the lease, and refused content must not.
    transaction: int | None = None
    processes: Processes = field(default_factory=Processes)


class OpenTree:
    """One tree as a client has it open: the live one, a branch or a past commit.

    It builds the parts that serve the tree, and gives each only what it uses.
    """

    def __init__(self, shared: Shared, tree: Tree, lag: float) -> None:
        lease, contents, audit = shared.lease, shared.contents, shared.audit
        processes, hooks, nursery = shared.processes, shared.hooks, shared.nursery
        self.tree, self.contents, self.audit = tree, contents, audit
        self.agent, self.processes = lease.identity.agent, processes
        self.calls = calls = lease.calls.on(tree)
        cursor = Cursor(lease.identity.head, lease.identity.view)
        self.metadata = metadata = MetadataCache(calls, cursor, lag, Prefetch(contents), lease.encoding)
        self.locks = locks = Locks(lease, metadata, nursery)
        self.committer = committer = Committer(lease, shared.queue, metadata, locks)
        suffix = f"-branch-{tree.branch}" if tree.branch and tree.branch != shared.transaction else ""
        self.private = private = PrivateFiles(shared.rejected.with_name(shared.rejected.name + suffix))
        self.refusals = refusals = Refusals(calls, contents, private, audit)

        groups, bases, stale = SaveGroups(processes), MergeBases(tree, audit), StaleSaves(calls, contents)
        self.saver = saver = Saver(metadata, contents, committer, locks, groups, bases, stale)
        flusher = Flusher(metadata, contents, committer, locks, saver)
        rollback, incomplete = (
            Rollback(metadata, committer, bases, refusals, nursery),
            IncompleteFiles(metadata),
        )
        self.observers = observers = list[Observer]()

        def new_file(stat: Stat, place: DirEntry) -> OpenFile:
            snapshot = ReadSnapshot(metadata, observers, nursery, stat)
            recovery = Recovery(metadata, rollback, refusals, incomplete, stat)
            return OpenFile(metadata, contents, groups, flusher, snapshot, recovery, place)

        self.files = files = OpenFiles(
            metadata, committer, locks, bases, processes, refusals, audit, hooks, observers, new_file
        )
        metadata.listeners.append(files)
        private.on_change = files.entry_changed
        renamer, top = Renamer(metadata, contents, saver, refusals, incomplete, files), DirEntry(ROOT, b"")
        root = StoredNode(
            metadata, contents, committer, saver, renamer, files, processes, audit.read_set, ROOT, top
        )
        self.namespace = Namespace(root, private, refusals, metadata, hooks, audit.read_set)


class Trees:
    """The trees that a lease has open. Each stays open for as long as anything refers to it."""

    def __init__(self, shared: Shared, first: Tree, lag: float) -> None:
        self.shared = shared
        self.first = OpenTree(shared, first, lag)
        self._open: WeakValueDictionary[Tree, OpenTree] = WeakValueDictionary({first: self.first})
        self._attach: Callable[[OpenTree], Attached] | None = None
        # Branches that hold private files, which stay open so that the files are reported.
        self._with_private_files: set[OpenTree] = set()
        self._warm: LruDict[Tree, OpenTree] = LruDict(_WARM + 1)
        # Set once the first tree is a branch that has been removed, and so will open nothing more.
        self.is_adrift = False
        shared.lease.in_use = self._in_use
        shared.lease.on_renewal.append(self._reconcile)
        shared.lease.on_end.append(self._reset)

    def __iter__(self) -> Iterator[OpenTree]:
        return iter(list(self._open.values()))

    def attach(self, make: Callable[[OpenTree], Attached]) -> None:
        """For each tree, now and later. What is made must not refer to its tree, which would never close."""
        self._attach = make
        for opened in self:
            opened.namespace.attached = make(opened)

    def open(self, tree: Tree) -> OpenTree:
        opened = self._open.get(tree)
        if opened is None:
            opened = self._open[tree] = OpenTree(self.shared, tree, 0)
            opened.namespace.attached = self._attach(opened) if self._attach else None
            if tree.branch:
                opened.private.load()
        if opened is not self.first:
            self._warm[tree] = opened
            if len(self._warm) > _WARM:
                cold = self._warm.popitem(last=False)[1]
                cold.metadata.forget()
                if cold.private.places():
                    self._with_private_files.add(cold)
        return opened

    async def commit_open_files(self) -> None:
        for opened in self:
            await opened.files.commit_all()

    async def commit_appends_forever(self) -> None:
        while True:
            await trio.sleep(_APPEND_INTERVAL)
            for opened in self:
                await opened.files.commit_appends()

    async def close_removed_forever(self) -> None:
        """A tree is kept until the connections of what is attached to it have been closed."""
        connected: dict[OpenTree, Attached] = {}
        while True:
            await trio.sleep(_CONNECTIONS_INTERVAL)
            connected = {t: one for t in self if (one := t.namespace.attached) and one.is_connected}
            for attached in connected.values():
                await attached.close_removed()

    def _in_use(self) -> InUse:
        files = tuple(file for opened in self for file in opened.files.in_use())
        return InUse(
            None if self.is_adrift else self.first.metadata.cursor.commit,
            files,
            self.first.tree.at,
            saved=self.shared.queue.last_commit,
            saving=tuple(
                inode for opened in self if not opened.tree.branch for inode in opened.files.mid_save()
            ),
        )

    def _reconcile(self, identity: Identity) -> None:
        for opened in self:
            # Main alone is only ever merged into, and the locks on main are the live tree's.
            if opened.tree.at is None and opened.tree.proposals:
                opened.locks.reconcile(identity)

    def _reset(self) -> None:
        for opened in self:
            opened.metadata.reset()
