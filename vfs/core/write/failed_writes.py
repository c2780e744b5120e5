"""What is left of a failed write: the copy that its later writes go to, and a file that is not whole."""

import errno
import time
from contextlib import suppress
from enum import Enum, auto

from backends import CairnError
from vfs.core.commit.save_groups import DirEntry
from vfs.core.commit.validation import BrokenRuleError
from vfs.core.content.write_buffer import MAX_FILE_SIZE
from vfs.core.local.private_files import PrivateFile
from vfs.core.local.rejected import MAX_COPY_SIZE
from vfs.core.lru import LruDict
from vfs.core.session.metadata_cache import MetadataCache
from vfs.formats.file_names import is_log, is_scratch, is_set_aside
from vfs.formats.paths import display_path

# The longest pause, in seconds, between two steps that write one file.
_BUILD_PAUSE = 60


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


def _is_being_built(name: bytes, idle_seconds: float) -> bool:
    """Whether a write is one piece of a file that is put together in steps. A log is whole at every line."""
    return is_scratch(name) or (idle_seconds < _BUILD_PAUSE and not is_log(name))
