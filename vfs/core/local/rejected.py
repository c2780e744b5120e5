"""What was refused and why, for an agent whose shell showed only an errno, or nothing."""

import errno
import os
import time
from collections.abc import AsyncIterable
from contextlib import suppress
from datetime import UTC, datetime

import msgspec
import trio
from msgspec.structs import replace

from backends import CairnError
from backends.postgres.api.calls import Calls
from backends.postgres.arguments import LIVE
from backends.postgres.replies import Stat
from vfs.core.commit.save_groups import DirEntry
from vfs.core.content.blocks import BLOCK_SIZE
from vfs.core.content.reader import ContentReader
from vfs.core.content.write_buffer import WriteBuffer
from vfs.core.local.private_files import REJECTED, PrivateFile, PrivateFiles, rejected_place
from vfs.core.local.private_store import Reason
from vfs.core.lru import LruDict
from vfs.core.processes import process_of
from vfs.core.session.audit_buffer import AuditBuffer, as_text
from vfs.core.session.metadata_cache import ROOT
from vfs.formats.paths import display_path

# A refusal often comes from an outage, and keeping the content must not wait that out a second time.
_GLANCE = 2.0
# A partial write to a larger file is kept without the bytes around it.
MAX_COPY_SIZE = 64 << 20
_CLEANUP_SECONDS = 60
_MAX_GUARDS = 1024

_PART = "Part of your text"
_NO_ROOM = ", but only until this mount ends, since its host's disk is full. Copy it elsewhere."


class RejectedFile(msgspec.Struct, frozen=True):
    """Refused content that is still kept."""

    path: bytes
    time: datetime
    reason: str
    # The reason, and where the content is.
    message: str
    # Whether this client kept it.
    is_own: bool
    # Whether it is this client's work, and no later save of the same file has taken its place.
    is_unsaved: bool
    # Whether it ends with this client, because the disk was full.
    is_in_memory: bool


class KeptError(CairnError):
    """A refusal whose content has been kept in `file`."""

    def __init__(self, code: int, message: str, path: bytes | None, file: PrivateFile) -> None:
        super().__init__(code, message, path)
        self.file = file


class CleanupGuards:
    """The files that a process probably takes for the remains of its failed write.

    Keeping a program from removing the old content when it cleans up after a failed write. Node's `copyFile`
    and gzip remove the file that they could not write, which on a local disk would be partial. Here it holds
    the old content.
    """

    def __init__(self) -> None:
        # The process, and when its write failed.
        self._guards: LruDict[DirEntry, tuple[int, float]] = LruDict(_MAX_GUARDS)

    def add(self, place: DirEntry, pid: int) -> None:
        self._guards[place] = process_of(pid), time.monotonic()

    def note_open(self, place: DirEntry, pid: int) -> None:
        """A process that looks at the file again knows what it removes."""
        self.take(place, pid)

    def note_listing(self, folder: int, pid: int) -> None:
        for place in [place for place in self._guards if place.folder == folder]:
            self.take(place, pid)

    def take(self, place: DirEntry, pid: int) -> bool:
        """Whether the file is guarded from this process. That ends the guard, so a second try succeeds."""
        if (guard := self._guards.get(place)) is None:
            return False
        is_recent = time.monotonic() - guard[1] < _CLEANUP_SECONDS
        if is_recent and guard[0] != process_of(pid):
            return False
        del self._guards[place]
        return is_recent


class Refusals:
    """One tree's refusals: it reports them, and keeps their content with the reason."""

    def __init__(
        self, calls: Calls, contents: ContentReader, private: PrivateFiles, audit: AuditBuffer
    ) -> None:
        self._calls = calls
        self._contents = contents
        self._private = private
        self._audit = audit
        # The paths of folders that are not stored, by their inodes.
        self.virtual_folders: LruDict[int, bytes] = LruDict(10_000)
        # The paths that folders were last known to have, for when Postgres cannot say.
        self.folder_paths: LruDict[int, bytes] = LruDict(10_000)
        self.cleanups = CleanupGuards()

    def note(self, error: CairnError) -> None:
        self._audit.refused(self._calls.tree, error)

    async def keep(
        self,
        place: DirEntry,
        buffer: WriteBuffer,
        stored: Stat | None,
        error: CairnError,
        rest: AsyncIterable[bytes] | None = None,
    ) -> KeptError:
        """Keeps refused content as NAME.rejected, and returns the error with where to find it. `rest` is
        what was still to come after the buffer."""
        folder = None
        with trio.move_on_after(_GLANCE), suppress(CairnError):
            folder = await self.folder_path(place.folder) or b""
            place = place if folder else DirEntry(ROOT, place.name)
        if folder is None:
            folder = self.folder_paths.get(place.folder)
        reason = _reason(place, folder, error, _PART)
        rejected, file, complete = await self._keep_buffer(place, buffer, stored, reason)
        file.is_append = buffer.append
        is_cut_short = rest is not None and not await _add_rest(file, buffer.size, rest)
        if not is_cut_short and (buffer.append or complete):
            reason = replace(reason, what="What you appended" if buffer.append else "Your text")
        self._private.set_reason(file, place.folder, reason)
        refusal = KeptError(
            errno.ESTALE if error.errno == errno.ENOENT else error.errno,
            _message(reason, rejected, file),
            error.path or (None if folder is None else folder + b"/" + place.name),
            file,
        )
        self._audit.refused(self._calls.tree, refusal, kept_for=reason.message)
        return refusal

    async def drop_repeats(self, place: DirEntry, latest: PrivateFile) -> None:
        """Discards this client's earlier copies with the same bytes, so that retries do not fill the disk."""
        for _, file in list(self._private.in_folder(place.folder)):
            is_like = file.origin == place and file.is_rejected and not (file.is_append or latest.is_append)
            if is_like and file is not latest and await trio.to_thread.run_sync(_is_same, file, latest):
                with suppress(CairnError):
                    self._private.discard(file, place.folder)

    def take_back(self, place: DirEntry, refusal: CairnError) -> None:
        """Undoes `keep`, for content that has been added to since."""
        self._audit.take_back(refusal)
        if isinstance(refusal, KeptError) and refusal.file.origin == place and refusal.file.reason:
            self._private.discard(refusal.file, place.folder)

    async def keep_file(
        self, place: DirEntry, path: bytes, file: PrivateFile, error: CairnError, *, replaceable: bool = True
    ) -> CairnError:
        """Like `keep`, for content that is already in a local file. It is not `replaceable` if a later save
        under the same name would add to it, as with an insert."""
        reason = _reason(place, path.rpartition(b"/")[0], error, _PART)
        kept = self._private.new_rejected(place, reason)
        kept.is_append = not replaceable
        await trio.to_thread.run_sync(file.copy_to, kept)
        self._private.set_reason(kept, place.folder, reason := replace(reason, what="Your text"))
        code = errno.ESTALE if error.errno in (errno.ENOENT, errno.EEXIST, errno.EAGAIN) else error.errno
        refusal = CairnError(code, _message(reason, rejected_place(place), kept), path)
        self._audit.refused(self._calls.tree, refusal, kept_for=reason.message)
        return refusal

    def note_saved(self, place: DirEntry) -> None:
        """A whole file was saved there, in place of the refused tries before it. They stay kept."""
        for _, file in self._private.in_folder(place.folder):
            if file.origin == place and file.is_rejected and not file.is_append:
                file.is_unsaved = False

    def reject_scratch(self) -> None:
        """Keeps the scratch that is left as refused content, for a client that is ending."""
        left = self._private.reject_scratch()
        for place, file in self._private.all():
            if file in left:
                kept = self._described(place, file)
                # A refusal in a transaction fails it, which a mere backup must not.
                tree = self._calls.tree if kept.is_unsaved else LIVE
                self._audit.refused(
                    tree, CairnError(errno.EACCES, kept.message, kept.path), kept_for=kept.reason
                )

    async def adopt_from_removed_branches(self) -> None:
        """Moves here what was refused in branches that can no longer be opened."""
        if branches := self._private.branches_with_files():
            for removed in branches - {branch.id for branch in await self._calls.review.branches()}:
                self._private.adopt_branch(removed)

    async def locate_rejected(self) -> None:
        """Finds the folders of files that were kept without a path. It does not wait out an outage."""
        self._private.refresh_all()
        places = self._private.places()
        unknown = {
            p.folder for p in places if not (reason := self._private.reason(p)) or reason.folder is None
        }
        with trio.move_on_after(_GLANCE), suppress(CairnError):
            for folder in unknown:
                await self.folder_path(folder)

    def rejected_files(self) -> list[RejectedFile]:
        """It needs no database."""
        self._private.refresh_all()
        return [self._described(place, file) for place, file in self._private.all() if file.is_rejected]

    def _described(self, place: DirEntry, file: PrivateFile) -> RejectedFile:
        reason = self._private.reason(place) or Reason(
            datetime.fromtimestamp(os.fstat(file.descriptor).st_mtime, UTC),
            f"{display_path(place.name.removesuffix(REJECTED))}: not saved, and the reason was not kept.",
            None,
        )
        if reason.folder is None:
            reason = replace(reason, folder=self.folder_paths.get(place.folder))
        return RejectedFile(
            _path(reason.folder, place),
            reason.time,
            reason.message,
            _message(reason, place, file),
            is_own=file.origin is not None,
            is_unsaved=file.is_unsaved and file.size > 0,
            is_in_memory=file.store is None,
        )

    async def folder_path(self, folder: int) -> bytes | None:
        """None if the folder is gone or out of sight."""
        if folder in self.virtual_folders:
            return self.virtual_folders[folder]
        try:
            path = self.folder_paths[folder] = await self._calls.path(folder)
        except CairnError as error:
            if error.errno != errno.ENOENT:
                raise
            return None
        return path

    async def _keep_buffer(
        self, place: DirEntry, buffer: WriteBuffer, stored: Stat | None, reason: Reason
    ) -> tuple[DirEntry, PrivateFile, bool]:
        """Returns the copy's name, the copy, and whether it is complete."""
        rejected, file = rejected_place(place), None
        with suppress(CairnError):
            file = self._private.new_rejected(place, reason)
            return rejected, file, await self._copy(buffer, stored, file)
        if file:
            with suppress(CairnError):
                self._private.discard(file, place.folder)
        rejected, file = self._private.new_rejected_in_memory(place, reason)
        with suppress(CairnError):
            return rejected, file, await self._copy(buffer, stored, file)
        return rejected, file, False

    async def _copy(self, buffer: WriteBuffer, stored: Stat | None, file: PrivateFile) -> bool:
        """Copies what can still be read, and returns whether that was everything."""
        complete = buffer.append or buffer.is_whole or (stored is not None and stored.size <= MAX_COPY_SIZE)
        beneath = stored if complete and not buffer.append else None
        size = buffer.size_over(beneath.size if beneath else 0)
        await file.truncate(size, file.caller, None)
        if beneath and not buffer.is_whole:
            complete = await self._copy_range(buffer, beneath, 0, size, file)
        reachable = True
        for extent in buffer.extents:
            if data := buffer.held_in_memory(extent):
                file.write(extent.start, data)
            elif reachable:
                reachable = await self._copy_range(buffer, None, extent.start, extent.stop, file)
        with suppress(OSError):
            await trio.to_thread.run_sync(os.fsync, file.descriptor)
        return complete and reachable

    async def _copy_range(
        self, buffer: WriteBuffer, beneath: Stat | None, start: int, stop: int, file: PrivateFile
    ) -> bool:
        for offset in range(start, stop, BLOCK_SIZE):
            data = None
            with trio.move_on_after(_GLANCE), suppress(CairnError):
                data = await buffer.read(self._contents, beneath, offset, min(offset + BLOCK_SIZE, stop))
            if data is None:
                return False
            file.write(offset, data)
        return True


async def _add_rest(file: PrivateFile, start: int, rest: AsyncIterable[bytes]) -> bool:
    """Returns whether that was all of it. A stream may break off, or never end."""
    offset = start
    with suppress(CairnError):
        async for chunk in rest:
            file.write(offset, chunk)
            offset += len(chunk)
            if offset - start > MAX_COPY_SIZE:
                return False
        with suppress(OSError):
            await trio.to_thread.run_sync(os.fsync, file.descriptor)
        return True
    return False


def _is_same(one: PrivateFile, other: PrivateFile) -> bool:
    return one.size == other.size and all(
        os.pread(one.descriptor, BLOCK_SIZE, offset) == os.pread(other.descriptor, BLOCK_SIZE, offset)
        for offset in range(0, one.size, BLOCK_SIZE)
    )


def scratch_reason(place: DirEntry, refusal: CairnError) -> Reason:
    """Why a file is private, worded for when it has been left behind."""
    folder = refusal.path.rpartition(b"/")[0] if refusal.path else None
    reason = _reason(place, folder, refusal, "Your text")
    return replace(reason, message=f"{reason.message} It was left behind as private scratch.")


def spool_reason(place: DirEntry, path: bytes) -> Reason:
    """Why what was written for a file is private, worded for when its mount has been killed."""
    cause = CairnError(errno.EIO, "the mount was killed while it was being written. Check what has landed.")
    return _reason(place, path.rpartition(b"/")[0], cause, "What the mount was given")


def _reason(place: DirEntry, folder: bytes | None, error: CairnError, what: str) -> Reason:
    name = display_path(_path(folder, place))
    message = error.message if error.path else f"{name}: not saved: {error.message}"
    return Reason(datetime.now(UTC), as_text(message), folder, what, place.name)


def _path(folder: bytes | None, place: DirEntry) -> bytes:
    return place.name if folder is None else folder + b"/" + place.name


def _message(reason: Reason, place: DirEntry, file: PrivateFile) -> str:
    end = "." if file.store else _NO_ROOM
    where = display_path(_path(reason.folder, place)) + (", beside the file" if reason.folder is None else "")
    return f"{reason.message}\n{reason.what} is in {where}{end}"
