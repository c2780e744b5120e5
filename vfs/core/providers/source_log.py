"""What the core does for sources, in one tree: settings, the view, the log, staging, locks and refusals."""

import errno
import hashlib
import itertools
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from functools import partial
from typing import NamedTuple, Protocol

import trio
from msgspec.structs import replace

from backends import CairnError, OutageError
from backends.postgres.api.sources import PendingChange, SourceCalls
from backends.postgres.arguments import LockRequest, Logged, Selection, Stage
from backends.postgres.replies import Difference, Holder, Source, SourceChange, SourceVersion
from vfs.core.access.globs import Level
from vfs.core.access.view import View
from vfs.core.commit.committer import Committer
from vfs.core.commit.save_groups import DirEntry, OpenSave
from vfs.core.local.private_files import LastingFile, PrivateFile, PrivateFiles
from vfs.core.local.rejected import Refusals, scratch_reason, spool_reason
from vfs.core.lru import LruDict
from vfs.core.nodes import FIRST_VIRTUAL_INODE, Caller, Node
from vfs.core.processes import Process
from vfs.core.providers.kept_content import KeptContent
from vfs.core.providers.read_effects import when_read
from vfs.core.providers.restore_point import RestorePoint
from vfs.core.providers.row_masks import change_in, masked, showing, shows_row
from vfs.core.providers.source_bases import SourceBases
from vfs.core.providers.source_versions import SourceVersions, Versions
from vfs.core.session.audit_buffer import AuditBuffer
from vfs.core.session.locks import Locks
from vfs.core.session.metadata_cache import ROOT, MetadataCache

_UNLOCK_SECONDS = 3
_MAX_TABLES = 1000
_lock_owners = itertools.count(1)


class Assessment(NamedTuple):
    """What applying some changes to sources would do."""

    # One for each path that would change, from what it is now.
    changes: list[SourceChange]
    # Why each of the others cannot be.
    refused: dict[bytes, str]


class Provider(Protocol):
    """The hook through which a feature reaches the systems behind sources."""

    async def node(self, source_log: "SourceLog", source: Source, stored: Node) -> Node:
        """What to show in place of the stored node that marks a source."""

    async def assess(
        self, source_log: "SourceLog", changes: Sequence[SourceChange], *, strict: bool, for_anyone: bool
    ) -> Assessment:
        """Changes nothing.

        With `strict`, any change to a row since refuses it, and not just one to its columns.
        With `for_anyone`, it gives only the refusals that would hold whoever applied the changes.
        """

    async def assess_restore(
        self, source_log: "SourceLog", changes: Sequence[SourceChange], point: RestorePoint
    ) -> Assessment:
        """Like `assess`, for objects, but whatever has happened since gives way, unless no copy was kept."""

    def objects_in(self, source: Source) -> bytes | None:
        """The folder of a source under which its objects are. None if it has only rows."""

    async def settle(self, source_log: "SourceLog", path: bytes, selection: Selection) -> None:
        """Logs what the selected agent or run changed under a path, and was kept from logging itself."""

    async def readable(self, source_log: "SourceLog", changes: Sequence[SourceChange]) -> set[SourceChange]:
        """Those of other agents' staged changes that row security lets this agent read."""

    def applying(
        self, source_log: "SourceLog", changes: Sequence[SourceChange]
    ) -> AbstractAsyncContextManager[list[list[Logged]]]:
        """Gives each change's entries for the log. They take effect when it is left without an error."""


class Opened(Protocol):
    """What the provider keeps for one source, such as its connections."""

    async def aclose(self) -> None: ...


def _digest(text: bytes) -> int:
    return int.from_bytes(hashlib.sha256(text).digest()[:7])


class SourceLog:
    """The core's side of sources in one tree.

    It knows which sources the view shows, logs and stages their changes, and lends them locks and private
    files.
    """

    def __init__(
        self,
        agent: str,
        provider: Callable[[], Provider | None],
        metadata: MetadataCache,
        committer: Committer,
        locks: Locks,
        refusals: Refusals,
        audit: AuditBuffer,
        private: PrivateFiles,
        bases: SourceBases,
        kept: KeptContent,
    ) -> None:
        self.agent = agent
        self.bases, self.kept = bases, kept
        self.encoding = metadata.encoding
        self.tree, self.keyring = metadata.calls.tree, metadata.calls.keyring
        self.versions = SourceVersions(self.tree, audit)
        # For the tables whose rows were saved last. The hashes of one may take megabytes.
        self._exports: LruDict[tuple[int, bytes], dict[int, SourceVersion]] = LruDict(2)
        self._provider = provider
        self._calls, self._source_calls = metadata.calls, SourceCalls(metadata.calls)
        self._metadata = metadata
        self._committer = committer
        self._locks = locks
        self._refusals = refusals
        self._audit = audit
        self._private = private
        # These four are as of the view with that number. A change to any of them raises it.
        self._known_for = -1
        self.view = View([])
        self.is_owner = False
        self.sources: dict[int, Source] = {}
        self._claims: dict[str, dict[str, str]] = {}
        self.opened: dict[int, Opened] = {}
        self._stored_folders: LruDict[bytes, int] = LruDict(_MAX_TABLES)

    @property
    def provider(self) -> Provider:
        if (provider := self._provider()) is None:
            raise CairnError(errno.ENOSYS, "This client cannot reach sources. Use mountctl or a mount.")
        return provider

    async def aclose(self) -> None:
        while self.opened:
            await self.opened.popitem()[1].aclose()

    async def close_removed(self) -> None:
        """Lets go of the sources that have left the view, and of all once the tree is a removed branch."""
        try:
            await self.refresh()
        except CairnError as error:
            if not isinstance(error, OutageError):
                await self.aclose()
        for number in self.opened.keys() - self.sources.keys():
            if opened := self.opened.pop(number, None):
                await opened.aclose()

    async def shown_for(self, source: int, stored: Node) -> Node:
        """The past has no sources, and shows only what was stored."""
        if self.tree.at is not None or self._provider() is None:
            return stored
        await self.refresh(fresh=False)
        found = self.sources.get(source)
        return await self.provider.node(self, found, stored) if found else stored

    async def refresh(self, *, fresh: bool = True) -> None:
        if fresh:
            await self._metadata.catch_up(lagging=True)
        while self._known_for != (number := self._metadata.cursor.view):
            me = next(
                agent for agent in await self._calls.agents(for_sources=True) if agent.name == self.agent
            )
            sources = await self._source_calls.all()
            self.view, self.is_owner, self._claims = View(me.rules), me.owner, {me.name: me.claims}
            self.sources, self._known_for = {source.id: source for source in sources}, number

    def objects_in(self, source: Source) -> bytes | None:
        return self.provider.objects_in(source) if self._provider() else None

    async def claims_of(self, agent: str) -> dict[str, str]:
        return self._claims[agent] if agent in self._claims else await self._source_calls.claims(agent)

    def inode_of(self, path: bytes) -> int:
        """The same in every run, so that refused content is found again.

        A folder's path ends with a slash.
        """
        return FIRST_VIRTUAL_INODE * 3 // 2 + _digest(f"{self.agent} {self.tree}".encode() + path) // 2

    def note_folder(self, path: bytes) -> None:
        """So that private files in it can be named."""
        self._refusals.source_folders[self.inode_of(path + b"/")] = path

    def note_listing(self, folder: int) -> None:
        """Does nothing for a folder that is not a source's."""
        if folder in self._refusals.source_folders:
            self._audit.read_set.note_path(self.tree, self._refusals.source_folders[folder])

    def note_stored_folder(self, path: bytes, inode: int) -> None:
        """So that what is refused of the base's table at a path is kept in the folder that shows it."""
        self._stored_folders[path] = inode

    def note_read(self, path: bytes) -> None:
        # Even a size tells of what it measures, so a step's result is withheld for a stat as for a read.
        self._audit.read_set.note_path(self.tree, path)
        when_read(partial(self._audit.read, self.tree, None, path))
        when_read(partial(self._committer.recent_reads.note_path, path, self._metadata.cursor.commit))

    async def check(
        self,
        source: int,
        path: bytes,
        needed: Level,
        *,
        staged: bool = False,
        base: bytes | None = None,
        with_writers: bool = False,
    ) -> None:
        """Refuses a write that the view, a pause or another agent's lock would keep out of the log.

        The same trip brings `bases` what Postgres has for the row or object at `base`.
        """
        stored = await self._source_calls.check(source, path, int(needed), staged, base, with_writers)
        if base and stored:
            self.bases.note_stored(source, base, stored)

    async def versions_of(self, source: int, path: bytes, saver: Process) -> Versions:
        """For a table or a base. Those of a row or an object come with `check`."""
        stored = await self._source_calls.versions(source, path, {})
        return self.versions.for_save(source, path, stored.values(), saver)

    async def versions_of_others(self, source: int, path: bytes) -> list[SourceVersion]:
        """What other agents have lately had of a table or a base, if this one could have had it too."""
        return [*(await self._source_calls.versions(source, path, {}, of_others=True)).values()]

    async def exports_of(self, source: int, path: bytes) -> list[SourceVersion]:
        """What this agent has had of a table in any run, oldest first. Each save of a row asks."""
        had = self._exports.get((source, path), {})
        stored = self._exports[source, path] = await self._source_calls.versions(source, path, had)
        latest = self.versions.latest(source, path)
        if latest is None or any(one.tag == latest.tag for one in stored.values()):
            return [*stored.values()]
        return [*stored.values(), latest]

    async def has_exported_nulls(self, header: str) -> bool:
        return await self._source_calls.has_exported_nulls(header)

    def address_of(self, path: bytes) -> tuple[int, bytes]:
        return ROOT, path[1:]

    async def announce_move(self, path: bytes, target: tuple[int, bytes], *, is_folder: bool) -> None:
        """Makes hide rules follow what is about to leave a path in a source."""
        await self._calls.announce_move(self.address_of(path), target, is_folder)

    async def record(self, changes: Sequence[Logged], pid: int, ending: LockRequest | None = None) -> None:
        """As one commit, which fails as `check` does. It releases `ending`, the first one's turn."""
        if not changes:
            return
        if ending:
            changes = [replace(changes[0], turn=ending.owner), *changes[1:]]
        with self._locks.ending(ending) if ending else nullcontext():
            await self._committer.commit(changes, OpenSave(pid))

    async def prepare(self, bucket: bytes, changes: Sequence[Logged]) -> list[PendingChange]:
        """Makes changes pending, and fails as `check` does. Returns earlier ones to settle first, if any."""
        numbers, earlier = await self._source_calls.prepare(bucket, changes)
        for change, number in zip(changes, numbers, strict=False):
            change.pending, change.kept = number, None
        return earlier

    async def pending(self, path: bytes) -> list[PendingChange]:
        """Those under a path that this agent may settle, oldest first."""
        return await self._source_calls.pending(path)

    async def settle(self, run: int, dropped: list[int], applied: list[tuple[int, bytes | None]]) -> None:
        """Drops some of a run's pending changes, and logs others in its name, each with its `after`."""
        await self._source_calls.settle(run, dropped, applied)

    async def withdraw(self, changes: Sequence[Logged]) -> None:
        """Drops this client's pending changes, unless they are in the log."""
        await self.settle(self._committer.run, [change.pending for change in changes], [])

    async def stage(self, changes: Sequence[SourceChange], pid: int) -> None:
        if changes:
            await self._committer.commit(
                [Stage(c.source, c.path, c.before, c.after) for c in changes], OpenSave(pid)
            )

    async def staged(self, path: bytes) -> list[SourceChange]:
        """What waits in this tree under a path, oldest first. Hidden columns are still in it."""
        may_have = self.tree.branch or (self.tree.proposals and self.view.proposes)
        found = await self._source_calls.staged(path) if may_have else []
        return [change for change in found if shows_row(self.view, change.path)]

    async def changes(self, selection: Selection, path: bytes) -> list[SourceChange]:
        """Those on record under a path, oldest first, without the rows and columns that the view hides."""
        found = await self._source_calls.changes(selection, path)
        if found:
            await self.refresh()
        return [shown for change in found if (shown := masked(self.view, change))]

    async def changes_to_reverse(self, selection: Selection, path: bytes) -> list[SourceChange]:
        """Like `changes`, once what interrupted writers have left is on record too."""
        if self._provider():
            await self.provider.settle(self, path, selection)
        return await self.changes(selection, path)

    async def visible(
        self, differences: Sequence[Difference], *, ask_sources: bool = True
    ) -> list[Difference]:
        """A branch's or a request's differences, one for one, as the view and row security show them.

        Postgres applies neither to rows, so whatever is shown must pass here. Without `ask_sources`, each row
        that needs its source's word is hidden.
        """
        changes = [change_in(difference) for difference in differences]
        if not any(changes):
            return list(differences)
        await self.refresh()
        pairs = list(zip(differences, changes, strict=True))
        guarded = {change for difference, change in pairs if change and difference.is_guarded}
        if guarded and ask_sources and self._provider():
            guarded -= await self.provider.readable(self, list(guarded))
        return [
            showing(difference, None if change in guarded else masked(self.view, change))
            if change
            else difference
            for difference, change in pairs
        ]

    def spool(self, caller: Caller) -> PrivateFile:
        return self._private.new_file(0o644, caller)

    def lasting_spool(self, path: bytes, caller: Caller) -> LastingFile:
        """Until it is let go of, a killed client leaves it as NAME.rejected."""
        place = self._place(path)
        return self._private.new_lasting_file(place, caller, spool_reason(place, path))

    def _place(self, path: bytes) -> DirEntry:
        folder, _, name = path.rpartition(b"/")
        if path in self._stored_folders:
            return DirEntry(self._stored_folders[path], name)
        self.note_folder(folder)
        return DirEntry(self.inode_of(folder + b"/"), name)

    async def keep_as_scratch(self, path: bytes, file: PrivateFile, refusal: CairnError) -> None:
        """Copies a file to private scratch. `refusal` says why the source does not take it."""
        place = self._place(path)
        scratch = self._private.new_scratch(place, file.mode, file.caller, scratch_reason(place, refusal))
        await trio.to_thread.run_sync(file.copy_to, scratch)

    def scratch_at(self, path: bytes) -> PrivateFile | None:
        return self._private.get(self._place(path))

    async def keep_refused(
        self, path: bytes, file: PrivateFile, error: CairnError, *, replaceable: bool = True
    ) -> CairnError:
        return await self._refusals.keep_file(self._place(path), path, file, error, replaceable=replaceable)

    def note_saved(self, path: bytes) -> None:
        """The whole of it was saved, which takes the place of the refused tries before."""
        folder, _, name = path.rpartition(b"/")
        self._refusals.note_saved(DirEntry(self.inode_of(folder + b"/"), name))

    def note_refusal(self, error: CairnError) -> None:
        self._refusals.note(error)

    def turn_at(self, path: bytes, address: bytes) -> LockRequest:
        """A request for the turn at an object. `address` is its bucket and key, as `turn_inode` has it."""
        return LockRequest(-_digest(address), "turn", next(_lock_owners), path=path)

    def _on(self, path: bytes, request: LockRequest) -> LockRequest:
        return request if request.path else replace(request, inode=-_digest(path), path=path)

    async def lock(
        self, path: bytes, request: LockRequest, handle: object, pid: int, give_up: trio.Event | None
    ) -> None:
        await self._locks.acquire(self._on(path, request), handle, pid, give_up)

    async def unlock(self, path: bytes, request: LockRequest) -> None:
        await self._locks.release(self._on(path, request))

    @asynccontextmanager
    async def exclusively(self, path: bytes, pid: int) -> AsyncIterator[None]:
        """Holds a lock on a path, against every host and every other task."""
        request = LockRequest(0, "flock", next(_lock_owners), pid)
        try:
            await self.lock(path, request, request, pid, trio.Event())
            yield
        finally:
            with trio.move_on_after(_UNLOCK_SECONDS, shield=True), suppress(CairnError):
                await self.unlock(path, request)

    def is_locked_by(self, path: bytes, pid: int) -> bool:
        """Whether a process works on a path under a lock: one on that path, or one that its family holds."""
        return self._locks.covers(pid, -_digest(path))

    async def test_lock(self, path: bytes, request: LockRequest) -> Holder | None:
        return await self._locks.test(self._on(path, request))

    async def unlock_all(self, handle: object) -> None:
        for request in self._locks.taken_through(handle):
            await self._locks.release(request)
