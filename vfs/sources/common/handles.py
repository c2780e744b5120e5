"""Open files of a source. What is written gathers on the local disk, and is saved whole."""

import errno
import os
from collections.abc import Awaitable
from contextlib import suppress
from typing import BinaryIO

import trio

from backends import CairnError, ProvisionalError
from backends.postgres.arguments import LockRequest
from backends.postgres.replies import Holder
from vfs.core.local.private_files import LastingFile
from vfs.core.nodes import Caller, Handle
from vfs.core.processes import Process, count_open_for_writing, may_still_write
from vfs.core.programs import is_shell
from vfs.core.tasks import Mutex
from vfs.core.write.merge_bases import MAX_COUNTER
from vfs.sources.common.site import Site
from vfs.sources.common.writers import exit_code

# Programs gather their output in multiples of this.
BUFFER = 4096


def is_value(content: bytes) -> bool:
    """Whether it is one short line, such as a state or a count."""
    return len(content) <= MAX_COUNTER and len(content.splitlines()) == 1


class SourceHandle(Handle):
    """An open file of a source. It can be locked, which binds every mount."""

    direct = True

    def __init__(self, site: Site, path: bytes, caller: Caller) -> None:
        self.site, self.path, self.caller = site, path, caller
        # Of the name that was opened, if that has options after the path.
        self.inode: int | None = None

    async def lock(self, request: LockRequest, give_up: trio.Event | None) -> None:
        await self.site.source_log.lock(self.path, request, self, self.caller.pid, give_up)
        self.forget_content()

    def forget_content(self) -> None:
        """A lock has been taken, and what is read under it must be fetched under it."""

    async def unlock(self, request: LockRequest) -> None:
        await self.site.source_log.unlock(self.path, request)

    async def test_lock(self, request: LockRequest) -> Holder | None:
        return await self.site.source_log.test_lock(self.path, request)

    async def flush(self, lock_owner: int = 0) -> None:
        await self.site.source_log.unlock(self.path, LockRequest(0, "range", lock_owner))

    @property
    def opened_inode(self) -> int:
        return self.inode or self.site.source_log.inode_of(self.path)

    def is_still_open(self) -> bool:
        """Whether the process that opened it for writing still has it.

        Each of its handles takes a descriptor.
        """
        opened = (self.path, self.inode, self.caller.pid)
        own = [h for h in self.site.descriptors if (h.path, h.inode, h.caller.pid) == opened]
        return count_open_for_writing(self.caller.pid, self.opened_inode) >= max(1, len(own))

    async def aclose(self) -> None:
        self.site.descriptors.discard(self)
        with suppress(CairnError):
            await self.site.source_log.unlock_all(self)


class SavingHandle(SourceHandle):
    """A file open for writing. A subclass says what a save does. If that fails, it is kept as refused."""

    # If so, a save changes nothing, and what it refuses is not kept.
    is_dry_run = False
    # If so, a file that was only emptied is saved at its last close, which can then say that it is refused.
    refuses_empty = False

    def __init__(
        self, site: Site, path: bytes, caller: Caller, *, appends: bool = False, is_lasting: bool = False
    ) -> None:
        """With `is_lasting`, a killed mount leaves what was written as NAME.rejected."""
        super().__init__(site, path, caller)
        # The process that last opened it for writing.
        self.saver = Process()
        # If so, the spool holds only what is added, and each save empties it.
        self.appends = appends
        self._is_lasting = is_lasting
        self.spool = site.source_log.spool(caller)
        self.size = 0
        self.is_dirty = False
        # Whether anything has been written, beyond truncating.
        self.is_written = False
        # How the last process to close it ended, like the shell's $?.
        self.exit_code = 0
        # Whether each write has gone at the end. Otherwise a later one may yet mend what is there.
        self._is_in_order = True
        # Once the bytes so far have decided it: the refusal, and the last write that got it.
        self._refusal: CairnError | None = None
        self._refused_write: tuple[int, bytes] | None = None
        self._mutex = Mutex()
        site.buffers[path] = self
        site.writers.add(self)

    async def save(self) -> None:
        raise NotImplementedError

    async def check_write(self, data: bytes) -> None:
        """Raises if the bytes so far, which end with these, decide that the save is refused."""

    async def check_close(self) -> None:
        """Likewise, when a process closes it that is not the last."""

    async def end_save(self) -> None:
        """After each save, whatever came of it."""

    def may_be_last(self, data: bytes) -> bool:
        """Whether a write is worth failing. One in the middle would stop its program, and lose the rest."""
        return len(data) < BUFFER or (len(data) % BUFFER > 0 and is_shell(self.saver))

    @property
    def replaces(self) -> bool:
        """Whether a save takes the place of the one before it, rather than adding to it."""
        return not self.appends

    def note_closer(self, pid: int) -> None:
        """A shell may open the file for its child, and then the child's end is the one that counts."""
        if self.is_dirty:
            self.exit_code = exit_code(pid) or (self.exit_code if pid == self.caller.pid else 0)

    def require_finished(self, *, successfully: bool = False) -> None:
        """For a save that would do harm if it were only the first part."""
        if self.exit_code < 0 or (successfully and self.exit_code):
            end = "was killed" if self.exit_code < 0 else f"failed with status {self.exit_code}"
            reason = f"its writer {end}, so this may be only a part. Write it again."
            raise self.site.refusal(self.path, reason, errno.EIO)

    def content(self) -> BinaryIO:
        """The spool, from its start. The caller closes it."""
        file = os.fdopen(os.dup(self.spool.descriptor), "rb")
        file.seek(0)
        return file

    def fill(self, offset: int, data: bytes) -> None:
        """Gives the spool what the file already holds."""
        self.spool.write(offset, data)
        self.size = max(self.size, offset + len(data))

    async def read(self, offset: int, size: int) -> bytes:
        return b"" if self.appends else os.pread(self.spool.descriptor, size, offset)

    async def write(self, offset: int, data: bytes) -> None:
        """Shells ignore an error at close. What is refused here still gathers, to be kept at the close."""
        async with self._mutex:
            if self._refusal is None:
                self._is_in_order = self._is_in_order and (self.appends or offset == self.size)
                await self.take(offset, data)
                if self.caller.is_on_mount and self._is_in_order:
                    await self._check(self.check_write(bytes(data)))
            elif (offset, data) != self._refused_write:
                # The writer's offset has not moved since its write failed.
                await self.take(self.size, data)
            if self._refusal:
                self._refused_write = offset, bytes(data)
                raise self._early_refusal(self._refusal)

    async def take(self, offset: int, data: bytes) -> None:
        """Puts a write in the spool."""
        try:
            if self._is_lasting and not self.size and not isinstance(self.spool, LastingFile):
                self.spool = self.site.source_log.lasting_spool(self.path, self.caller)
            self.fill(self.size if self.appends else offset, data)
        except CairnError:
            self.spool.has_failed_write = True
            raise
        self.is_dirty = self.is_written = True
        self.exit_code = 0

    async def truncate(self, size: int) -> None:
        async with self._mutex:
            await self.resize(size)
            self._refusal, self._is_in_order = None, self._is_in_order or not size

    async def resize(self, size: int) -> None:
        await self.spool.truncate(size, self.caller, None)
        self.size, self.is_dirty = size, True

    async def _check(self, check: Awaitable[None]) -> None:
        try:
            await check
        except ProvisionalError as error:
            raise self._early_refusal(error) from error
        except CairnError as error:
            self._refusal = error

    def _early_refusal(self, error: CairnError) -> CairnError:
        self.site.note_failed_save(self.path, self.caller)
        return error if error.path else self.site.refusal(self.path, error.message, error.errno)

    async def _check_close(self) -> None:
        async with self._mutex:
            if self.is_dirty and self._refusal is None and not self.exit_code:
                await self._check(self.check_close())
                if self._refusal:
                    raise self._early_refusal(self._refusal)

    def _let_go_of_spool(self) -> None:
        if isinstance(self.spool, LastingFile):
            self.spool.let_go()

    async def flush(self, lock_owner: int = 0) -> None:
        """Half a file is no row and no table, so a child's close waits for that of the opener."""
        try:
            if self.is_dirty and (self.is_written or self.refuses_empty):
                if self.is_still_open():
                    await self._check_close()
                # A program may close a file that it has opened for a child, which has yet to write.
                elif self.is_written or not may_still_write(self.caller.pid, self.opened_inode):
                    await self.sync()
        finally:
            await super().flush(lock_owner)

    async def unlock(self, request: LockRequest) -> None:
        try:
            if self.is_written:
                await self.sync()
        finally:
            await super().unlock(request)

    async def sync(self) -> None:
        async with self._mutex:
            if not self.is_dirty:
                return
            self.is_dirty, refusal, self._refusal = False, self._refusal, None
            try:
                if refusal:
                    raise refusal
                if self.spool.has_failed_write:
                    reason = "a write to it failed, so this is only a part. Write it again."
                    raise self.site.refusal(self.path, reason, errno.EIO)
                await self.site.refresh()
                await self.save()
            except CairnError as error:
                self.site.note_failed_save(self.path, self.caller)
                if self.is_dry_run:
                    raise self._early_refusal(error) from error
                if not self.size:
                    raise
                raise await self.site.source_log.keep_refused(
                    self.path, self.spool, error, replaceable=self.replaces
                ) from error
            else:
                if self.replaces and self.size and not self.is_dry_run:
                    self.site.source_log.note_saved(self.path)
            finally:
                await self.end_save()
                if self.appends:
                    self._let_go_of_spool()
                    self.spool, self.size = self.site.source_log.spool(self.caller), 0

    async def aclose(self) -> None:
        try:
            await self.sync()
        except CairnError as error:
            self.site.source_log.note_refusal(error)
        finally:
            if self.site.buffers.get(self.path) is self:
                del self.site.buffers[self.path]
            self.site.writers.discard(self)
            self._let_go_of_spool()
            await super().aclose()

    async def abandon(self) -> None:
        """When the mount ends under its writer. What may be only half is kept, and not saved."""
        if self.is_dirty and self.size:
            self.is_dirty = False
            error = CairnError(errno.EIO, "the mount ended while it was still being written.")
            await self.end_save()
            await self.site.source_log.keep_refused(self.path, self.spool, error)
        self._let_go_of_spool()
