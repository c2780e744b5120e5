"""What the files of sources use of the core, in one tree: the log, staging, locks and refusals."""

import errno
import hashlib
import itertools
from abc import abstractmethod
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from typing import BinaryIO

import trio
from msgspec.structs import replace

from backends import CairnError
from backends.postgres.api.sources import PendingChange, SourceCalls
from backends.postgres.arguments import LockRequest, Logged, Stage
from backends.postgres.replies import Holder, Kept, SourceChange, SourceVersion
from vfs.core.access.globs import Level
from vfs.core.commit.save_groups import DirEntry, OpenSave
from vfs.core.content.blocks import BLOCK_SIZE, Blocks
from vfs.core.content.reader import INLINE_LIMIT
from vfs.core.fs.open_trees import OpenTree
from vfs.core.local.private_files import LastingFile, PrivateFile
from vfs.core.local.rejected import scratch_reason, spool_reason
from vfs.core.lru import LruDict
from vfs.core.nodes import FIRST_VIRTUAL_INODE, Caller, Node
from vfs.core.processes import Process
from vfs.core.session.metadata_cache import ROOT
from vfs.history.row_masks import shows_row
from vfs.history.source_changes import SourceChanges
from vfs.sources.common.source_bases import SourceBases
from vfs.sources.common.source_versions import SourceVersions, Versions

_UNLOCK_SECONDS = 3
_MAX_TABLES = 1000
_lock_owners = itertools.count(1)


def _digest(text: bytes) -> int:
    return int.from_bytes(hashlib.sha256(text).digest()[:7])


class KeptContent:
    """Stores and reads the bytes that go with entries of a source's log."""

    def __init__(self, calls: SourceCalls, blocks: Blocks) -> None:
        self._calls, self._blocks = calls, blocks

    async def store(self, file: BinaryIO) -> Kept:
        """Uploads the rest of a file. Unless a `Logged` with the result is committed, gc frees it."""
        uploads = []
        while len(data := await trio.to_thread.run_sync(file.read, BLOCK_SIZE)) > INLINE_LIMIT:
            uploads.append(await self._blocks.upload(data))
            # A failed upload holds on to its bytes.
            if error := next((upload.error for upload in uploads if upload.error), None):
                raise error
        for upload in uploads:
            await upload.wait()
        return Kept([upload.block for upload in uploads], data)

    async def read(self, change: SourceChange) -> AsyncIterator[bytes]:
        """What is kept with a change on record, a block at a time. The view's masks have not been applied."""
        async for chunk in self.chunks(await self.of(change)):
            yield chunk

    async def of(self, change: SourceChange) -> Kept:
        kept = await self._calls.kept(change.kept)
        if kept is None:
            raise CairnError(errno.ENODATA, "What the change replaced has been removed by gc or purge.")
        return kept

    async def chunks(self, kept: Kept) -> AsyncIterator[bytes]:
        for block in kept.blocks:
            yield await self._blocks.get(block)
        if kept.tail:
            yield kept.tail


class SourceLog(SourceChanges):
    """Logs and stages the changes to one tree's sources, and lends them locks and private files."""

    def __init__(self, opened: OpenTree) -> None:
        super().__init__(opened)
        self.bases = SourceBases(self.tree, opened.audit, opened.processes)
        self.versions = SourceVersions(self.tree, opened.audit)
        self.kept = KeptContent(self.calls, opened.contents.blocks)
        self.encoding, self.keyring = opened.metadata.encoding, opened.calls.keyring
        self._committer, self._locks, self._audit = opened.committer, opened.locks, opened.audit
        self._refusals, self._private = opened.refusals, opened.private
        self.note_read = opened.files.report_path_read
        # For the tables whose rows were saved last. The hashes of one may take megabytes.
        self._exports: LruDict[tuple[int, bytes], dict[int, SourceVersion]] = LruDict(2)
        self._stored_folders: LruDict[bytes, int] = LruDict(_MAX_TABLES)

    @abstractmethod
    async def shown_for(self, mark: int, stored: Node) -> Node:
        """What to show in place of the stored node that marks a source."""

    async def claims_of(self, agent: str) -> dict[str, str]:
        return self._claims[agent] if agent in self._claims else await self.calls.claims(agent)

    def inode_of(self, path: bytes) -> int:
        """The same in every run, so that refused content is found again.

        A folder's path ends with a slash.
        """
        return FIRST_VIRTUAL_INODE * 3 // 2 + _digest(f"{self.agent} {self.tree}".encode() + path) // 2

    def note_folder(self, path: bytes) -> None:
        """So that private files in it can be named."""
        self._refusals.virtual_folders[self.inode_of(path + b"/")] = path

    def note_listing(self, folder: int) -> None:
        """Does nothing for a folder that is not a source's."""
        if folder in self._refusals.virtual_folders:
            self._audit.read_set.note_path(self.tree, self._refusals.virtual_folders[folder])

    def note_stored_folder(self, path: bytes, inode: int) -> None:
        """So that what is refused of the base's table at a path is kept in the folder that shows it."""
        self._stored_folders[path] = inode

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
        stored = await self.calls.check(source, path, int(needed), staged, base, with_writers)
        if base and stored:
            self.bases.note_stored(source, base, stored)

    async def versions_of(self, source: int, path: bytes, saver: Process) -> Versions:
        """For a table or a base. Those of a row or an object come with `check`."""
        stored = await self.calls.versions(source, path, {})
        return self.versions.for_save(source, path, stored.values(), saver)

    async def versions_of_others(self, source: int, path: bytes) -> list[SourceVersion]:
        """What other agents have lately had of a table or a base, if this one could have had it too."""
        return [*(await self.calls.versions(source, path, {}, of_others=True)).values()]

    async def exports_of(self, source: int, path: bytes) -> list[SourceVersion]:
        """What this agent has had of a table in any run, oldest first. Each save of a row asks."""
        had = self._exports.get((source, path), {})
        stored = self._exports[source, path] = await self.calls.versions(source, path, had)
        latest = self.versions.latest(source, path)
        if latest is None or any(one.tag == latest.tag for one in stored.values()):
            return [*stored.values()]
        return [*stored.values(), latest]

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
        numbers, earlier = await self.calls.prepare(bucket, changes)
        for change, number in zip(changes, numbers, strict=False):
            change.pending, change.kept = number, None
        return earlier

    async def withdraw(self, changes: Sequence[Logged]) -> None:
        """Drops this client's pending changes, unless they are in the log."""
        await self.calls.settle(self._committer.run, [change.pending for change in changes], [])

    async def stage(self, changes: Sequence[SourceChange], pid: int) -> None:
        if changes:
            await self._committer.commit(
                [Stage(c.source, c.path, c.before, c.after) for c in changes], OpenSave(pid)
            )

    async def staged(self, path: bytes) -> list[SourceChange]:
        """What waits in this tree under a path, oldest first. Hidden columns are still in it."""
        may_have = self.tree.branch or (self.tree.proposals and self.view.proposes)
        found = await self.calls.staged(path) if may_have else []
        return [change for change in found if shows_row(self.view, change.path)]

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
