"""A table's or a base's file that is open for a load.

Shells ignore an error at close, so rows are tried as they come: at a small write, and when a child closes.
"""

import errno
import io
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import BinaryIO

from backends import ProvisionalError
from backends.tables.model import Column, Format
from vfs.sources.handles import BUFFER, SavingHandle
from vfs.sources.site import Site
from vfs.sources.writers import is_shell_pid, is_writing_shell
from vfs.tabular import LineScreen, LoadOptions, titles_in
from vfs.workspace import CairnError, Caller, Process, UnfinishedError, opens_for_children

# So many tries are made while the file is small. After that it must have doubled, which keeps loads linear.
_FREE_TRIES = 16
_SMALL_AT_WRITE, _SMALL_AT_CLOSE = 64 << 10, 1 << 20
_MAX_LINE = 1 << 20


class _Start(io.RawIOBase):
    """The first bytes of a file, as a file."""

    def __init__(self, descriptor: int, size: int) -> None:
        self._descriptor, self._size, self._at = descriptor, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        count = os.preadv(self._descriptor, [memoryview(buffer)[: max(self._size - self._at, 0)]], self._at)
        self._at += count
        return count


class LoadHandle(SavingHandle):
    """A subclass says how rows are tried and saved. What it is given outlasts a killed mount."""

    def __init__(
        self,
        site: Site,
        path: bytes,
        caller: Caller,
        saver: Process,
        form: Format,
        columns: Sequence[Column],
        options: LoadOptions,
        *,
        appends: bool,
    ) -> None:
        super().__init__(site, path, caller, appends=appends, is_lasting=not options.dry_run)
        self.options = replace(options, fallback=site.outside.encoding.for_loads)
        self.is_dry_run = options.dry_run
        self.tell: Callable[[str], None] = lambda summary: None
        self.saver, self._form, self._columns = saver, form, columns
        self._closer = 0
        self._start_over()
        site.descriptors.add(self)

    def _start_over(self) -> None:
        self._screen = LineScreen(self._form, self._columns, self.options)
        self._tries = self._tried_size = self._small_writes = 0

    async def try_rows(self, file: BinaryIO, size: int, *, is_whole: bool) -> None:
        """Raises what would refuse the first `size` bytes, and saves nothing."""
        raise NotImplementedError

    async def save_rows(self) -> None:
        raise NotImplementedError

    async def save(self) -> None:
        self._start_over()
        await self.save_rows()

    def note_counts(self, counts: str) -> None:
        self.summary = self.options.summary(counts)
        self.tell(self.summary)

    async def truncate(self, size: int) -> None:
        await super().truncate(size)
        self._start_over()

    async def check_write(self, data: bytes) -> None:
        self._small_writes += len(data) < BUFFER
        if len(data) >= BUFFER:
            self._screen.skip()
        is_suspect = len(data) < BUFFER and self._screen.suspects(data)
        is_free = self._tries < _FREE_TRIES and self.size <= _SMALL_AT_WRITE
        if is_suspect or (is_free and self.may_be_last(data)):
            try:
                await self._try(is_whole=False)
            except ProvisionalError as error:
                # A failed write ends a load. Other programs can be told at their close, but a shell cannot.
                if self._titles() and is_writing_shell(self.caller.pid):
                    raise CairnError(error.errno, error.message) from error
                self._tried_size = 0

    def note_closer(self, pid: int) -> None:
        super().note_closer(pid)
        self._closer = pid

    async def check_close(self) -> None:
        """dash opens the file of a `>` or `>>` itself, so only its child's close can fail the command."""
        is_whole = (
            opens_for_children(self.saver)
            and self._small_writes <= 1
            and self.size > len(b"[\r\n")
            and not is_shell_pid(self._closer)
        )
        is_free = self._tries < _FREE_TRIES and self.size <= _SMALL_AT_CLOSE
        if is_whole or (self.appends and (is_free or self.size >= 2 * self._tried_size)):
            self._small_writes += is_whole
            await self._try(is_whole=is_whole)

    async def _try(self, *, is_whole: bool) -> None:
        size = self.size if is_whole else self._end_of_lines()
        if not size or (size == self._tried_size and not is_whole):
            return
        self._tries, self._tried_size = self._tries + 1, size
        try:
            with io.BufferedReader(_Start(self.spool.descriptor, size)) as file:
                await self.try_rows(file, size, is_whole=is_whole)
        except CairnError as error:
            # If the source does not answer, the last close will say so.
            if not is_whole and (isinstance(error, UnfinishedError) or error.errno == errno.EIO):
                return
            if not (titles := self._titles()):
                raise
            if not all(len(cells) == 1 and not cells[0][:1].islower() for cells in titles):
                # These are more likely bad rows, though a header would make them titles.
                raise ProvisionalError(error.errno, error.message) from error

    def _titles(self) -> list[list[str]]:
        """The cells of the lines that were last tried, if they may all be titles."""
        if self._form == "csv" and self._tried_size <= _SMALL_AT_WRITE:
            with (
                suppress(CairnError),
                io.BufferedReader(_Start(self.spool.descriptor, self._tried_size)) as file,
            ):
                return titles_in(file, self._columns, self.options)
        return []

    def _end_of_lines(self) -> int:
        """0 if that cannot be told from single bytes, as in UTF-16."""
        start = max(self.size - _MAX_LINE, 0)
        tail = os.pread(self.spool.descriptor, self.size - start, start)
        return 0 if b"\0" in tail or b"\n" not in tail else start + tail.rindex(b"\n") + 1
