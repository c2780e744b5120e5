"""The trees that one lease has open: the one that it was started on, branches, and the past."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakValueDictionary

import trio

from backends.postgres.api.calls import Cursor
from backends.postgres.arguments import InUse, Tree
from backends.postgres.replies import Identity
from vfs.core.commit.committer import CommitQueue, Committer
from vfs.core.commit.save_groups import DirEntry, SaveGroups
from vfs.core.content.blocks import Blocks
from vfs.core.content.reader import ContentReader
from vfs.core.fs.handles import OpenFiles
from vfs.core.fs.namespace import Namespace
from vfs.core.fs.stored_node import StoredNode
from vfs.core.local.private_files import PrivateFiles
from vfs.core.local.rejected import Refusals
from vfs.core.lru import LruDict
from vfs.core.processes import Processes
from vfs.core.providers.kept_content import KeptContent
from vfs.core.providers.source_bases import SourceBases
from vfs.core.providers.source_log import Providing, SourceLog
from vfs.core.providers.virtual_names import Derived
from vfs.core.session.audit_buffer import AuditBuffer
from vfs.core.session.lease import Lease
from vfs.core.session.locks import Locks
from vfs.core.session.metadata_cache import ROOT, MetadataCache
from vfs.core.session.prefetch import Prefetch
from vfs.core.write.merge_bases import MergeBases
from vfs.core.write.services import Core
from vfs.core.write.stale_saves import StaleSaves

_APPEND_INTERVAL = 1.0
_SOURCES_INTERVAL = 2.0
# Beside the first, this many trees keep their caches.
_WARM = 8


@dataclass(frozen=True, slots=True)
class Shared:
    """What every tree of a lease works with."""

    lease: Lease
    line: CommitQueue
    blocks: Blocks
    contents: ContentReader
    reporter: AuditBuffer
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
        metadata = MetadataCache(
            calls,
            Cursor(lease.identity.head, lease.identity.view),
            lag,
            Prefetch(shared.contents),
            lease.encoding,
        )
        locks = Locks(lease, metadata, shared.nursery)
        suffix = f"-branch-{tree.branch}" if tree.branch and tree.branch != shared.transaction else ""
        self.tree = tree
        self.private = PrivateFiles(shared.rejected.with_name(shared.rejected.name + suffix))
        committer = Committer(lease, shared.line, metadata, locks)
        refusals = Refusals(calls, shared.contents, self.private, shared.reporter)
        self.core = Core(
            calls=calls,
            metadata=metadata,
            committer=committer,
            blocks=shared.blocks,
            contents=shared.contents,
            saves=SaveGroups(shared.processes),
            processes=shared.processes,
            bases=MergeBases(tree, shared.reporter),
            stale=StaleSaves(calls, shared.contents),
            locks=locks,
            refusals=refusals,
            reporter=shared.reporter,
            outside=SourceLog(
                lease.identity.agent,
                shared.providing,
                metadata,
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
        derived = Derived(metadata, lambda: shared.providing.deriver)
        metadata.followers += [self.files, derived]
        self.private.on_change.append(self.files.entry_changed)
        self.namespace = Namespace(
            StoredNode(self.core, self.files, ROOT, DirEntry(ROOT, b"")),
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
        self._warm: LruDict[Tree, OpenTree] = LruDict(_WARM + 1)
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
                cold.core.metadata.forget()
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
            None if self.is_adrift else self.first.core.metadata.cursor.commit,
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
            opened.core.metadata.reset()
