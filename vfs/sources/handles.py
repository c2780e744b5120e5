"""Open files of a source. What is written gathers on the local disk, and is saved whole."""

import errno
import os
from contextlib import suppress
from typing import BinaryIO

import trio

from vfs.sources.site import Site
from vfs.sources.writers import count_open_for_writing, exit_code
from vfs.workspace import CairnError, Caller, Handle, Holder, LockRequest, Mutex


class SourceHandle(Handle):
    """It can be locked, which binds every mount."""

    direct = True

    def __init__(self, site: Site, path: bytes, caller: Caller) -> None:
        self.site, self.path, self.caller = site, path, caller

    async def lock(self, request: LockRequest, give_up: trio.Event | None) -> None:
        await self.site.outside.lock(self.path, request, self, self.caller.pid, give_up)
        self.forget_content()

    def forget_content(self) -> None:
        """A lock has been taken, and what is read under it must be fetched under it."""

    async def unlock(self, request: LockRequest) -> None:
        await self.site.outside.unlock(self.path, request)

    async def test_lock(self, request: LockRequest) -> Holder | None:
        return await self.site.outside.test_lock(self.path, request)

    async def flush(self, lock_owner: int = 0) -> None:
        await self.site.outside.unlock(self.path, LockRequest(0, "range", lock_owner))

    def is_still_open(self) -> bool:
        """Whether the process that opened it for writing still has it.

        Each of its handles takes a descriptor.
        """
        own = [h for h in self.site.descriptors if (h.path, h.caller.pid) == (self.path, self.caller.pid)]
        return count_open_for_writing(self.caller.pid, self.site.outside.inode_of(self.path)) >= max(
            1, len(own)
        )

    async def aclose(self) -> None:
        self.site.descriptors.discard(self)
        with suppress(CairnError):
            await self.site.outside.unlock_all(self)


class SavingHandle(SourceHandle):
    """A subclass says what a save does. If that fails, the content is kept as refused."""

    def __init__(self, site: Site, path: bytes, caller: Caller, *, appends: bool = False) -> None:
        super().__init__(site, path, caller)
        # If so, the spool holds only what is added, and each save empties it.
        self.appends = appends
        self.spool = site.outside.spool(caller)
        self.size = 0
        self.is_dirty = False
        # Whether anything has been written, beyond truncating.
        self.is_written = False
        # How the last process to close it ended, like the shell's $?.
        self.exit_code = 0
        self._turn = Mutex()
        site.drafts[path] = self
        site.writers.add(self)

    async def save(self) -> None:
        raise NotImplementedError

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
        async with self._turn:
            try:
                self.fill(self.size if self.appends else offset, data)
            except CairnError:
                self.spool.has_failed_write = True
                raise
            self.is_dirty = self.is_written = True
            self.exit_code = 0

    async def truncate(self, size: int) -> None:
        async with self._turn:
            await self.spool.truncate(size, self.caller, None)
            self.size, self.is_dirty = size, True

    async def flush(self, lock_owner: int = 0) -> None:
        """Half a file is no row and no table, so a child's close waits for that of the opener."""
        try:
            if self.is_dirty and self.is_written and not self.is_still_open():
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
        async with self._turn:
            if not self.is_dirty:
                return
            self.is_dirty = False
            try:
                if self.spool.has_failed_write:
                    reason = "a write to it failed, so this is only a part. Write it again."
                    raise self.site.refusal(self.path, reason, errno.EIO)
                await self.site.refresh()
                await self.save()
            except CairnError as error:
                self.site.note_failed_save(self.path, self.caller)
                if not self.size:
                    raise
                raise await self.site.outside.keep_refused(
                    self.path, self.spool, error, replaceable=self.replaces
                ) from error
            else:
                if self.replaces and self.size:
                    self.site.outside.note_saved(self.path)
            finally:
                if self.appends:
                    self.spool, self.size = self.site.outside.spool(self.caller), 0

    async def aclose(self) -> None:
        try:
            await self.sync()
        except CairnError as error:
            self.site.outside.note_refusal(error)
        finally:
            if self.site.drafts.get(self.path) is self:
                del self.site.drafts[self.path]
            self.site.writers.discard(self)
            await super().aclose()

    async def abandon(self) -> None:
        """When the mount ends under its writer. What may be only half is kept, and not saved."""
        if self.is_dirty and self.size:
            self.is_dirty = False
            error = CairnError(errno.EIO, "the mount ended while it was still being written.")
            await self.site.outside.keep_refused(self.path, self.spool, error)
