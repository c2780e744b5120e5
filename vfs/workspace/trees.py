"""The trees that one lease has open: the one that it was started on, branches, and the past."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakValueDictionary

import trio

from backends.postgres.calls import Cursor
from backends.postgres.records import Identity
from backends.postgres.requests import InUse, Tree
from vfs.workspace.blocks import Blocks
from vfs.workspace.commits import CommitLine, Committer
from vfs.workspace.contents import Contents
from vfs.workspace.core import Core
from vfs.workspace.derived import Derived
from vfs.workspace.handles import OpenFiles
from vfs.workspace.kept import KeptContent
from vfs.workspace.lease import Lease
from vfs.workspace.locks import Locks
from vfs.workspace.merge_bases import MergeBases
from vfs.workspace.namespace import Namespace
from vfs.workspace.outside import Outside, Providing
from vfs.workspace.prefetching import Prefetch
from vfs.workspace.private import PrivateFiles
from vfs.workspace.processes import Processes
from vfs.workspace.recent import Recent
from vfs.workspace.refusals import Refusals
from vfs.workspace.replica import ROOT, Replica
from vfs.workspace.reporting import Reporter
from vfs.workspace.saves import Place, Saves
from vfs.workspace.source_bases import SourceBases
from vfs.workspace.stale_saves import StaleSaves
from vfs.workspace.tree import StoredNode

_APPEND_INTERVAL = 1.0
_SOURCES_INTERVAL = 2.0
# Beside the first, this many trees keep their caches.
_WARM = 8


@dataclass(frozen=True, slots=True)
class Shared:
    """What every tree of a lease works with."""

    lease: Lease
    line: CommitLine
    blocks: Blocks
    contents: Contents
    reporter: Reporter
    providing: Providing
    # Where refused content is kept.
    rejected: Path
    nursery: trio.Nursery
    # The branch of the lease's transaction. It ends with the lease, and refused content must not.
    transaction: int | None = None
    processes: Processes = field(default_factory=Processes)


class OpenTree:
    def __init__(self, shared: Shared, tree: Tree, lag: float) -> None:
        lease, calls = shared.lease, shared.lease.calls.on(tree)
        replica = Replica(
            calls,
            Cursor(lease.identity.head, lease.identity.view),
            lag,
            Prefetch(shared.contents),
            lease.encoding,
        )
        locks = Locks(lease, replica, shared.nursery)
        suffix = f"-branch-{tree.branch}" if tree.branch and tree.branch != shared.transaction else ""
        self.tree = tree
        self.private = PrivateFiles(shared.rejected.with_name(shared.rejected.name + suffix))
        committer = Committer(lease, shared.line, replica, locks)
        refusals = Refusals(calls, shared.contents, self.private, shared.reporter)
        self.core = Core(
            calls=calls,
            replica=replica,
            committer=committer,
            blocks=shared.blocks,
            contents=shared.contents,
            saves=Saves(shared.processes),
            processes=shared.processes,
            bases=MergeBases(tree, shared.reporter),
            stale=StaleSaves(calls, shared.contents),
            locks=locks,
            refusals=refusals,
            reporter=shared.reporter,
            outside=Outside(
                lease.identity.agent,
                shared.providing,
                replica,
                committer,
                locks,
                refusals,
                shared.reporter,
                self.private,
                SourceBases(tree, shared.reporter, shared.processes),
                KeptContent(calls.sources, shared.blocks),
            ),
            observers=[],
            nursery=shared.nursery,
        )
        self.files = OpenFiles(self.core)
        derived = Derived(replica, lambda: shared.providing.deriver)
        replica.followers += [self.files, derived]
        self.private.on_change.append(self.files.entry_changed)
        self.namespace = Namespace(
            StoredNode(self.core, self.files, ROOT, Place(ROOT, b"")),
            self.core.outside,
            self.private,
            refusals,
            derived,
        )


class Trees:
    """A tree stays open for as long as anything refers to it."""

    def __init__(self, shared: Shared, first: Tree, lag: float) -> None:
        self.shared = shared
        self.first = OpenTree(shared, first, lag)
        self._open: WeakValueDictionary[Tree, OpenTree] = WeakValueDictionary({first: self.first})
        # Branches that hold private files, which stay open so that the files are reported.
        self._with_private_files: set[OpenTree] = set()
        self._warm: Recent[Tree, OpenTree] = Recent(_WARM + 1)
        # Set once the first tree is a branch that has been removed, and so will open nothing more.
        self.is_adrift = False
        shared.lease.in_use = self._in_use
        shared.lease.on_renewal.append(self._reconcile)
        shared.lease.on_end.append(self._reset)

    def __iter__(self) -> Iterator[OpenTree]:
        return iter(list(self._open.values()))

    def open(self, tree: Tree) -> OpenTree:
        opened = self._open.get(tree)
        if opened is None:
            opened = self._open[tree] = OpenTree(self.shared, tree, 0)
            if tree.branch:
                opened.private.load()
        if opened is not self.first:
            self._warm[tree] = opened
            if len(self._warm) > _WARM:
                cold = self._warm.popitem(last=False)[1]
                cold.core.replica.forget()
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

    async def close_sources_forever(self) -> None:
        """A tree with connections to a source is kept until they have been closed."""
        connected: set[OpenTree] = set()
        while True:
            await trio.sleep(_SOURCES_INTERVAL)
            connected = {opened for opened in (*self, *connected) if opened.core.outside.opened}
            for opened in connected:
                await opened.core.outside.close_removed()

    def _in_use(self) -> InUse:
        files = tuple(file for opened in self for file in opened.files.in_use())
        return InUse(
            None if self.is_adrift else self.first.core.replica.cursor.commit,
            files,
            self.first.tree.at,
            saved=self.shared.line.last_commit,
            saving=tuple(
                inode for opened in self if not opened.tree.branch for inode in opened.files.mid_save()
            ),
        )

    def _reconcile(self, identity: Identity) -> None:
        for opened in self:
            # Main alone is only ever merged into, and the locks on main are the live tree's.
            if opened.tree.at is None and opened.tree.proposals:
                opened.core.locks.reconcile(identity)

    def _reset(self) -> None:
        for opened in self:
            opened.core.replica.reset()
