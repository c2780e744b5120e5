"""Putting the old content back when a save fails after its first parts were committed.

Each close of a shared descriptor commits, and nothing says which is the last. So `{ cat a; cat b; } > f` has
replaced f with a by the time that b fails.
"""

import errno
import os
from contextlib import suppress
from dataclasses import dataclass, field

import trio

from backends import CairnError
from backends.postgres.arguments import Make, Op, Remove, StaleSave, Update
from backends.postgres.driver.errors import EndedError
from backends.postgres.replies import Stat
from vfs.core.commit.committer import Committer
from vfs.core.commit.save_groups import DirEntry, OpenSave
from vfs.core.local.rejected import Refusals
from vfs.core.session.metadata_cache import MetadataCache
from vfs.core.write.merge_bases import MergeBases
from vfs.core.write.stale_saves import Target
from vfs.formats.paths import display_path

_PAGE_SIZE = 500
# A writer that has just waited out an outage is not made to wait it out again.
_OUTAGE_WAIT = 2.0
_RETRY_PAUSE = 1.0


@dataclass(slots=True)
class CommittedParts:
    """The commits that one descriptor has made of a save that is not over yet."""

    inode: int
    save: OpenSave
    commits: set[int] = field(default_factory=set)
    # The version that a part was logged as a stale save over. That entry goes with the parts.
    overwritten: Stat | None = None
    # Set by a rollback that could not be done.
    is_stuck: bool = False
    # Set by a rollback that has removed the file, which the save had made.
    has_removed_file: bool = False

    def add(self, commit: int, target: Target | None) -> None:
        self.commits.add(commit)
        if target and target.is_recorded:
            self.overwritten = target.theirs


@dataclass(eq=False, repr=False)
class Rollback:
    """Takes back what failed saves have already committed in one tree."""

    _metadata: MetadataCache
    _committer: Committer
    _bases: MergeBases
    _refusals: Refusals
    _nursery: trio.Nursery

    async def roll_back(self, parts: CommittedParts, place: DirEntry, cause: CairnError) -> bool:
        """Restores what the first part replaced, and returns False if that cannot be done. In an outage it
        goes on trying in the background."""
        done = trio.Event()
        self._nursery.start_soon(self._roll_back_with_retries, parts, place, done)
        retry_timeout = self._metadata.calls.database.retry_timeout
        with trio.move_on_after(
            min(_OUTAGE_WAIT, retry_timeout) if cause.errno == errno.EIO else retry_timeout
        ):
            await done.wait()
        return not parts.is_stuck

    async def unmake(self, place: DirEntry, inode: int, save: OpenSave) -> bool:
        """Removes the empty file that a refused save began with. Returns whether it put an older one back."""
        removal, old = Remove(*place, False, unmakes=inode), save.displaced
        if old:
            again = Make(*place, like=(old.inode, old.version), mode=old.mode, uid=old.uid, gid=old.gid)
            again.atime, again.mtime, again.xattrs = old.atime, old.mtime, dict(old.xattrs or {}) or None
            with suppress(CairnError):
                await self._committer.commit([removal, again], save)
                self._bases.forget_after(place, old.version)
                return True
        with suppress(CairnError):
            await self._committer.commit([removal], save)
            if old and (folder := await self._refusals.folder_path(place.folder)) is not None:
                path = folder + b"/" + place.name
                lost = "the refused save had removed the file or moved it aside, and it could not be put back"
                where = (
                    f".vfs/at/{old.version}{display_path(path)}"
                    if save.removed
                    else f".vfs/history{display_path(path)}"
                )
                self._refusals.note(
                    CairnError(errno.EINVAL, f"{display_path(path)}: {lost}. It is in {where}.", path)
                )
        return False

    async def _roll_back_with_retries(self, parts: CommittedParts, place: DirEntry, done: trio.Event) -> None:
        while not done.is_set():
            try:
                await self._roll_back(parts, place)
            except CairnError as error:
                if error.errno == errno.EIO and not isinstance(error, EndedError):
                    await trio.sleep(_RETRY_PAUSE)
                    continue
                parts.is_stuck = True
                with suppress(CairnError):
                    await self._report_left(place, error.message)
            done.set()

    async def _roll_back(self, parts: CommittedParts, place: DirEntry) -> None:
        removed = parts.save.displaced
        since, replaced = await self._versions(parts)
        old = removed if removed and not (replaced and replaced.size) else replaced
        if old is None or not since or since[0].content_version == old.content_version:
            return
        if any(version.written not in parts.commits for version in since):
            raise CairnError(errno.ESTALE, "It has been changed since.")
        last = since[0]
        if not (await self._metadata.stat(last.inode)).nlink:
            return
        restore = Update(
            inode=last.inode, like=(old.inode, old.version), expect=last.written, mtime=old.mtime
        )
        ops: list[Op] = [restore]
        if old is removed:
            restore.mode, restore.xattrs = old.mode, dict(old.xattrs or {}) or None
        if theirs := parts.overwritten:
            ops.append(StaleSave(last.inode, theirs.inode, theirs.version, None, "", None))
        if parts.save.made and not old.size and old is not removed:
            named = await self._metadata.child(*place, fresh=False)
            if named and named.inode == last.inode:
                ops.append(Remove(*place, False))
                parts.has_removed_file = True
        await self._committer.commit(ops, OpenSave(os.getpid(), number=parts.save.number))
        self._bases.forget_after(place, min(parts.commits) - 1)

    async def _versions(self, parts: CommittedParts) -> tuple[list[Stat], Stat | None]:
        """The versions since the first part, newest first, and the one that it replaced."""
        await self._metadata.catch_up()
        document = (await self._metadata.stat(parts.inode)).document
        first, before = min(parts.commits), 1 << 62
        since: list[Stat] = []
        while page := await self._metadata.calls.history.timeline(document, before, _PAGE_SIZE):
            for moment in page:
                if moment.commit < first:
                    return since, moment.stat
                since.append(moment.stat)
            before = page[-1].commit
        return since, None

    async def _report_left(self, place: DirEntry, reason: str) -> None:
        if (folder := await self._refusals.folder_path(place.folder)) is not None:
            path = folder + b"/" + place.name
            message = (
                f"{display_path(path)}: the first part of a failed save could not be taken back. {reason}\n"
                f"What it replaced is in .vfs/history{display_path(path)}."
            )
            self._refusals.note(CairnError(errno.EIO, message, path))
