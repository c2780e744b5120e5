"""The one way that a file's content is saved: by a flush, a rename or a put, from any front end.

Each try finds what the file is now, decides what to commit, commits on condition that the file is still
that, and notes what the agent then knows.
"""

import errno
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import trio
from msgspec import Struct
from msgspec.structs import replace

from backends import CairnError
from backends.postgres.arguments import Edit, Op
from backends.postgres.driver.errors import ChangedError
from backends.postgres.replies import Invalidations, Receipt, SaveContext, Stat
from vfs.core.commit.committer import Committer
from vfs.core.commit.save_groups import DirEntry, OpenSave, SaveGroups
from vfs.core.content.reader import ContentReader
from vfs.core.content.write_buffer import edit_of
from vfs.core.programs import Attention, is_git, is_mover
from vfs.core.session.locks import Locks
from vfs.core.session.metadata_cache import MetadataCache
from vfs.core.write.merge_bases import MergeBase, MergeBases
from vfs.core.write.stale_saves import MergeDecision, StaleSaves, Submission, Target

T = TypeVar("T")


class SaveRequest(ABC):
    """One try at a save, worked out from the file as it is believed to be."""

    # None while its folder has yet to be made.
    place: DirEntry | None
    group: OpenSave
    # Set for a whole-file save over another version.
    target: Target | None = None
    submission: Submission | None = None
    # Set for a save that changes this version only in part: an append, byte ranges, or text that is found
    # and replaced.
    changes: Stat | None = None

    @abstractmethod
    async def commit(self, committer: Committer, merged: Edit | None, stale_op: Sequence[Op]) -> Receipt:
        """With `merged` in place of its own bytes. With a `target`, the file must still be as believed."""

    @abstractmethod
    async def version(self, metadata: MetadataCache, receipt: Receipt) -> Stat | None:
        """The version that its commit made, if that can still be told."""


class SaveResult(Struct, frozen=True):
    """What a save has committed."""

    receipt: Receipt
    version: Stat | None
    decision: MergeDecision
    merged: Edit | None


@dataclass(eq=False, repr=False)
class Saver:
    """Carries out the saves in one tree, and owns what the client remembers between them."""

    _metadata: MetadataCache
    _contents: ContentReader
    _committer: Committer
    _locks: Locks
    groups: SaveGroups
    bases: MergeBases
    stale: StaleSaves

    async def until_unchanged(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Tries again for as long as other agents change the file between a try's look and its commit."""
        deadline = trio.current_time() + self._metadata.calls.database.retry_timeout
        while trio.current_time() < deadline:
            try:
                return await attempt()
            except ChangedError:
                await self._metadata.catch_up()
        raise CairnError(
            errno.ESTALE, "Other agents kept changing the file. Read it again, or lock it first."
        )

    async def save(self, request: SaveRequest) -> SaveResult:
        """Raises `ChangedError` if the try is out of date."""
        target, submission, decision = request.target, request.submission, MergeDecision()
        if target and submission:
            decision = await self.stale.resolve(target, submission)
        merged = None if decision.merged is None else await edit_of(self._contents.blocks, decision.merged)
        stale_op = decision.stale_op
        receipt = await request.commit(self._committer, merged, [stale_op] if stale_op else [])
        if target:
            target.is_recorded = stale_op is not None and stale_op.outcome is not None
            self.stale.keep_context(target.place, target.theirs.version, None)
        version = await request.version(self._metadata, receipt)
        if request.place and version:
            self._note(request, request.place, version, receipt, decision)
        return SaveResult(receipt, version, decision, merged)

    async def require_acceptable(self, place: DirEntry, theirs: Stat, group: OpenSave) -> None:
        """Refuses early a whole-file save that `on-conflict` is sure to refuse."""
        if not self._is_by_git(group):
            await self.stale.require_acceptable(self.target_of(place, theirs, group))

    def needs_context(self, place: DirEntry) -> bool:
        """Whether a name is probably about to be saved over, by a rename or after a removal, unseen."""
        unlinked = self.groups.unlinked_at(place)
        if not (unlinked and unlinked.save.is_recent) and not self.groups.awaits_rename(place):
            return False
        theirs = self._metadata.cached_child(*place) or (unlinked.stat if unlinked else None)
        return theirs is None or not (
            theirs.quiet
            or self.bases.is_probably_current(place, theirs)
            or self.stale.has_context(place, theirs.version)
        )

    async def look_up_for_save(self, place: DirEntry) -> Stat | None:
        """A lookup that brings the context along, so that the save takes no trip for it."""

        def keep(_: Invalidations, found: tuple[Stat | None, int | None, SaveContext | None]) -> None:
            self._metadata.keep_child(*place, found[0])
            self.stale.keep_context(place, found[1] or 0, found[2])

        unlinked = self.groups.unlinked_at(place)
        call = partial(
            self._metadata.calls.lookup_for_save,
            folder=place.folder,
            name=place.name,
            removed=unlinked.stat if unlinked else None,
        )
        found = await self._metadata.ask(call, keep)
        return await self._metadata.child(*place, fresh=False) if found[0] else None

    def target_of(
        self, place: DirEntry, theirs: Stat, group: OpenSave, *, is_removed: bool = False
    ) -> Target:
        """For a save by the processes of `group`, or by a client without a mount."""
        # An editor that backs a file up by copying reads it once more, and that shows it to nobody.
        backup = self._metadata.cached_child(place.folder, place.name + b"~")
        bases = self.bases.for_save(
            place, group.processes, copied=bool(backup and backup.written > theirs.written)
        )
        return Target(place, theirs, bases, is_removed=is_removed)

    def submission_of(
        self, target: Target, group: OpenSave, inode: int, size: int, read: Callable[[], Awaitable[bytes]]
    ) -> Submission:
        """For a save on a mount, whose programs may mean to overwrite."""
        overwrites = None
        is_moved = group.removed and group.dated and all(map(is_mover, group.processes))
        if target.is_removed and not is_moved:
            overwrites = "the file was removed first"
        elif group.dated and not is_moved:
            overwrites = "it set its own modification time"
        elif self._locks.covers(group.pid, target.theirs.inode):
            overwrites = "it was made under a lock"
        return Submission(inode, size, read, overwrites, is_by_git=self._is_by_git(group))

    def _is_by_git(self, group: OpenSave) -> bool:
        """Where git's process cannot be seen, it shows by holding `index.lock` while it rewrites files."""
        if any(map(is_git, group.processes[-1:])):
            return True
        lock = self.groups.index_locks.get(group.pid)
        return lock is not None and self._metadata.cached_child(*lock) is not None

    def note_made(self, place: DirEntry, empty: Stat, group: OpenSave, target: Target | None) -> None:
        """Notes a new file as its maker's. Without `target`, earlier bases under its name are dropped."""
        if target is None:
            self.bases.forget_after(place, 0)
        self.bases.note_save(place, MergeBase(empty, Attention.SEEN, is_written=True, save=group.number))

    def _note(
        self, request: SaveRequest, place: DirEntry, version: Stat, receipt: Receipt, decision: MergeDecision
    ) -> None:
        """What a function has made of a save is that save, and so the base of the next."""
        if request.changes:
            if receipt.replaced == request.changes.written:
                self.bases.carry_over(place, request.changes, version)
            return
        base, stale_op, target = decision.base, decision.stale_op, request.target
        written = MergeBase(
            version, Attention.SEEN, is_written=True, save=receipt.save, is_edit=decision.has_read
        )
        written.process = request.group.processes[-1] if request.group.processes else None
        if base and base.is_own:
            # A filter passes on what it read, and its agent knows that no better than before.
            written.attention, written.is_own = self.bases.attention_to(place, base.version), True
        elif target and request.submission and request.submission.is_by_git:
            # Git may bring back another's edit that the agent never saw, as from a stash.
            is_seen = self.bases.attention_to(place, target.theirs) == Attention.SEEN
            written.attention = Attention.SEEN if is_seen else Attention.GLANCE
        if stale_op and stale_op.submitted is not None:
            written.submitted, written.merged_since = stale_op.submitted, stale_op.since
        self.bases.note_save(place, written)


def version_after(before: Stat, edit: Edit, receipt: Receipt) -> Stat:
    """The version that a commit's first op made, which the metadata cache may have passed already."""
    kept = before.size if edit.keep is None else min(edit.keep, before.size)
    return replace(
        before,
        size=kept + edit.size if edit.append else max(kept, edit.size),
        version=receipt.commit,
        written=receipt.commit,
        content=receipt.content or (receipt.first_id if edit.keep == 0 else before.content),
        forgotten=False,
    )
