"""Ending a save that is refused: keeping its content, taking back its parts, and noting what is left."""

import errno
import time
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from backends import CairnError, UnfinishedError
from backends.postgres.replies import Stat
from vfs.core.commit.save_groups import DirEntry, OpenSave
from vfs.core.commit.validation import BrokenRuleError
from vfs.core.content.write_buffer import MAX_FILE_SIZE, WriteBuffer
from vfs.core.local.private_files import PrivateFile
from vfs.core.local.rejected import MAX_COPY_SIZE, KeptError, Refusals
from vfs.core.lru import LruDict
from vfs.core.session.metadata_cache import MetadataCache
from vfs.core.write.rollback import CommittedParts, Rollback
from vfs.core.write.stale_saves import Target
from vfs.formats.file_names import is_log, is_scratch, is_set_aside
from vfs.formats.paths import display_path

# The longest pause, in seconds, between two steps that write one file.
_BUILD_PAUSE = 60
_MAY_STOP_SHORT = "What is kept may lack the end, if the program stopped at the write that failed."


class Remains(Enum):
    """What a failed write has left under its file's name."""

    # The file was new, and has been removed.
    NOTHING = auto()
    # An empty file, or first parts that could not be taken back.
    PART = auto()
    # All that the save was to replace.
    OLD_CONTENT = auto()
    # What an append or a partial write was to add to.
    EARLIER_WRITES = auto()


class RefusedWrites:
    """The refusal of an open file's content, and the copy that was kept of it.

    A shell goes on with its next line after a failed write, and those lines are added to the copy. A failed
    write does not move the descriptor, so they all come at one offset. So does a retry, as Python makes at
    close, which is known by starting with the same bytes.
    """

    def __init__(self, cause: CairnError, told: CairnError, copy: PrivateFile | None) -> None:
        # Not the errors themselves, whose tracebacks would keep the refused blocks from gc.
        self._errno, self._message, self._path = told.errno, told.message, told.path
        self._breaks_rule = isinstance(cause, BrokenRuleError)
        self._copy = copy
        self._room = MAX_COPY_SIZE
        # The offset that the descriptor is stuck at, and where in the copy its next bytes go.
        self._stuck_at: int | None = None
        self._end = 0
        # The first write that failed, until one comes that is no retry of it.
        self._first = b""

    def error(self) -> CairnError:
        return CairnError(self._errno, self._message, self._path)

    def keep(self, offset: int | None, data: bytes) -> None:
        """Adds a failed write to the copy. An append has no offset."""
        if self._copy is None or self._room <= 0 or (offset or 0) + len(data) > MAX_FILE_SIZE:
            return
        if self._stuck_at is None or offset not in (None, self._stuck_at):
            start = self._copy.size if offset is None else offset
            self._stuck_at, self._first = start, data
        elif self._first.startswith(data):
            return
        elif self._first and data.startswith(self._first):
            start, self._first = self._stuck_at, data
        else:
            start, self._first = self._end, b""
        self._end = start + len(data)
        self._room -= len(data)
        # The writer is told that this write has failed, whether or not the disk takes it.
        with suppress(CairnError):
            self._copy.write(start, data)

    def without_retry(self, data: bytes) -> bytes:
        """What an append adds to the bytes that a rule refused. A buffered logger sends those again with each
        later line, and would otherwise never get another one in."""
        return (data.removeprefix(self._first) if self._breaks_rule else data) or data


class IncompleteFiles:
    """The files that a failed write on this mount has left incomplete.

    `cmd > tmp; mv tmp f` must not put one over f.
    """

    def __init__(self, metadata: MetadataCache) -> None:
        self._metadata = metadata
        self._inodes: LruDict[int, None] = LruDict(10_000)
        # The names of new files that a refusal removed, and when.
        self._removed: LruDict[DirEntry, float] = LruDict(10_000)

    def note_failure(self, place: DirEntry, inode: int, left: Remains, idle_seconds: float) -> None:
        """`idle_seconds` is how long the file had been unchanged when it was opened."""
        if left is Remains.NOTHING:
            self._removed[place] = time.monotonic()
        is_gapped = left is Remains.EARLIER_WRITES and _is_being_built(place.name, idle_seconds)
        if is_gapped or left in (Remains.NOTHING, Remains.PART) or is_scratch(place.name):
            self._inodes[inode] = None

    def note_made(self, place: DirEntry, inode: int, *, is_whole: bool) -> None:
        """`>>` or `touch` goes on with a file that a refusal removed, and `>` starts afresh."""
        removed = self._removed.pop(place, None)
        if removed is not None and not is_whole and _is_being_built(place.name, time.monotonic() - removed):
            self._inodes[inode] = None

    def discard(self, inode: int) -> None:
        self._inodes.pop(inode, None)

    async def require_renamable(self, old: DirEntry, new: DirEntry) -> None:
        """It may be moved aside, as to `f.bak` or `log.1`, or to a free name unless it is scratch."""
        if not self._inodes or (new.name != old.name and new.name.startswith(old.name)):
            return
        source = await self._metadata.child(*old, fresh=False)
        if source is None or source.inode not in self._inodes:
            return
        if is_scratch(old.name) or (
            not is_set_aside(new.name) and await self._metadata.child(*new, fresh=True)
        ):
            raise CairnError(
                errno.EPERM,
                f"{display_path(old.name)}: not renamed to {display_path(new.name)}: a write to it "
                "failed, so it is "
                "incomplete. Write it again, or use cp to take it as it is.",
            )


class Unsaved(NamedTuple):
    """An open file's save, as it stands when it is refused."""

    place: DirEntry
    group: OpenSave | None
    buffer: WriteBuffer | None
    changed_at: int


class _EarlyCopy(NamedTuple):
    """A NAME.rejected that was made of a write buffer which more bytes could still put right."""

    changed_at: int
    refusal: CairnError


@dataclass(eq=False, repr=False)
class Recovery:
    """Follows one open file's saves, so that it can end one that is refused."""

    _metadata: MetadataCache
    _rollback: Rollback
    _refusals: Refusals
    _incomplete: IncompleteFiles
    # The file as it was opened, which gc must keep and a failed save is compared with.
    opened: Stat

    def __post_init__(self) -> None:
        self.inode = self.opened.inode
        # How long its content had been at rest by then.
        self._idle_seconds = (time.time_ns() - self.opened.ctime) / 1e9 if self.opened.size else 0
        # The latest refusal. Each handle reports it to its writer.
        self.refusal: RefusedWrites | None = None
        # Whether the save began by emptying or replacing the file.
        self.is_rewrite = False
        # What its failure must take back, and the number of the handle whose work that is.
        self.parts: CommittedParts | None = None
        self._writer: int | None = None
        self._kept: _EarlyCopy | None = None

    def begin(self, *, is_rewrite: bool = False) -> None:
        """Nothing that has been committed so far is to be taken back."""
        self.is_rewrite, self.parts = is_rewrite, None

    def note_made(self, place: DirEntry, save: OpenSave, *, is_whole: bool) -> None:
        self._incomplete.note_made(place, self.inode, is_whole=is_whole)
        if save.displaced:
            self.is_rewrite, self.parts = True, CommittedParts(self.inode, save, {save.last_commit})

    def note_writer(self, handle_number: int) -> None:
        """One descriptor's failure must not take back what another has committed."""
        if self._writer not in (None, handle_number):
            self.parts = None
        self._writer = handle_number

    def note_synced(self) -> None:
        """A database or a log counts on what it has synced. Half of a rewrite is still only half."""
        if not self.is_rewrite:
            self.parts = None

    def note_flushed(
        self, place: DirEntry, save: OpenSave, written: WriteBuffer | None, target: Target | None
    ) -> None:
        """`written` is None if only attributes were committed."""
        self._take_back_kept(place)
        if written and not written.append:
            self.parts = self.parts or CommittedParts(self.inode, save)
            self._incomplete.discard(self.inode)
            if written.is_whole and written.size:
                self._refusals.note_saved(place)
        if written and self.parts:
            self.parts.add(save.last_commit, target)

    def early_refusal(self, changed_at: int) -> CairnError | None:
        """What `keep_early` returned, if the buffer has not changed since."""
        return self._kept.refusal if self._kept and self._kept.changed_at == changed_at else None

    async def keep_early(self, save: Unsaved, error: UnfinishedError) -> CairnError:
        """Saves the buffer as NAME.rejected now. FUSE's release is asynchronous, and can return no error."""
        self._kept = _EarlyCopy(save.changed_at, await self._keep(save, error))
        return self._kept.refusal

    async def end(self, save: Unsaved, cause: CairnError, *, has_more: bool) -> CairnError:
        """Keeps the content as refused, and leaves the file as it was before. Returns what to raise."""
        error, self._kept = await self._keep(save, cause, has_more=has_more), None
        self._refusals.note(error)
        left = await self._roll_back(save, cause)
        self._incomplete.note_failure(save.place, self.inode, left, self._idle_seconds)
        self._guard_old_content(save, left)
        self.refusal = RefusedWrites(cause, error, error.file if isinstance(error, KeptError) else None)
        return error

    async def _keep(self, save: Unsaved, error: CairnError, *, has_more: bool = False) -> CairnError:
        """`has_more` says that there are bytes to keep beside the buffer's."""
        if early := self.early_refusal(save.changed_at):
            return early
        place, buffer = save.place, save.buffer
        self._take_back_kept(place)
        if buffer and (has_more or (buffer.extents and buffer.dirty_from is not None)):
            if has_more:
                error = CairnError(error.errno, f"{error.message} {_MAY_STOP_SHORT}", error.path)
            stored = self._metadata.cached_stat(self.inode)
            if (folder := self._metadata.cached_path(place.folder)) is not None:
                self._refusals.folder_paths[place.folder] = folder
            return await self._refusals.keep(place, buffer, stored, error)
        if error.errno == errno.ENOENT:
            return CairnError(errno.ESTALE, "The file has left your view.")
        return CairnError(error.errno, error.message, error.path)

    def _take_back_kept(self, place: DirEntry) -> None:
        if self._kept:
            self._refusals.take_back(place, self._kept.refusal)
        self._kept = None

    async def _roll_back(self, unsaved: Unsaved, cause: CairnError) -> Remains:
        place, save, buffer, metadata = unsaved.place, unsaved.group, unsaved.buffer, self._metadata
        is_whole = self.is_rewrite or (buffer is not None and buffer.is_whole)
        is_empty = (stored := metadata.cached_stat(self.inode)) is None or not stored.size
        if isinstance(cause, BrokenRuleError | UnfinishedError) and save and save.made and is_empty:
            is_back = await self._rollback.unmake(place, self.inode, save)
            return Remains.OLD_CONTENT if is_back else Remains.NOTHING
        if self.parts and not await self._rollback.roll_back(self.parts, place, cause):
            return Remains.PART
        if self.parts and self.parts.has_removed_file:
            return Remains.NOTHING
        if not is_whole:
            return Remains.EARLIER_WRITES
        stored = metadata.cached_stat(self.inode)
        has_content = stored.size if stored else self.opened.size
        return Remains.OLD_CONTENT if has_content else Remains.PART

    def _guard_old_content(self, unsaved: Unsaved, left: Remains) -> None:
        """What is quiet is left to git and SQLite, which count on removing their locks and journals."""
        save, metadata = unsaved.group, self._metadata
        place: tuple[int, bytes] | None = None
        if save is None or is_scratch(unsaved.place.name):
            return
        if left is Remains.OLD_CONTENT:
            stored = metadata.cached_stat(self.inode)
            place = None if stored and stored.quiet else unsaved.place
        elif save.backed_up:
            place = metadata.cached_place(save.backed_up.inode)
        if place:
            self._refusals.cleanups.add(DirEntry(*place), save.pid)


def _is_being_built(name: bytes, idle_seconds: float) -> bool:
    """Whether a write is one piece of a file that is put together in steps. A log is whole at every line."""
    return is_scratch(name) or (idle_seconds < _BUILD_PAUSE and not is_log(name))
