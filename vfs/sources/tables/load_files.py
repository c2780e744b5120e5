"""A table's or a base's file that is open for a load, and its name with the load's options after a `?`.

Shells ignore an error at close, so rows are tried as they come: at a small write, and when a child closes.
"""

import errno
import io
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto
from functools import cached_property, partial
from typing import BinaryIO
from weakref import WeakKeyDictionary

import trio

from backends import CairnError, ProvisionalError, UnfinishedError
from backends.postgres.replies import Stat
from backends.tables.model import Column, Format
from vfs.core.lru import LruDict
from vfs.core.nodes import Caller, Handle, is_writing
from vfs.core.processes import Process, count_open_for_writing
from vfs.core.programs import is_shell, opens_for_children
from vfs.formats.paths import display_path
from vfs.formats.tables import LineScreen, LoadOptions, load_options, titles_in
from vfs.formats.tables.load_options import OPTIONS
from vfs.formats.tables.query import is_filter, options_in
from vfs.sources.common.handles import BUFFER, SavingHandle, SourceHandle
from vfs.sources.common.nodes import SourceFile
from vfs.sources.common.site import Site
from vfs.sources.common.source_log import SourceLog
from vfs.sources.common.writers import (
    Place,
    Script,
    command_of,
    is_shell_pid,
    is_writing_shell,
    script_of,
)

# So many tries are made while the file is small. After that it must have doubled, which keeps loads linear.
_FREE_TRIES = 16
_SMALL_AT_WRITE, _SMALL_AT_CLOSE = 64 << 10, 1 << 20
_MAX_LINE = 1 << 20
# Python's buffer is as large as the mount's blocks, and is written out when the next piece does not fit.
_BLOCK, _PIECE = 128 << 10, 8 << 10

# What the last load through each name said. A write has no way to answer a shell.
_summaries: WeakKeyDictionary[SourceLog, LruDict[bytes, bytes]] = WeakKeyDictionary()


class Extent(Enum):
    """How much of a load is being tried."""

    # Its complete lines so far.
    LINES = auto()
    # All that has come. Loads mostly end in this way, but nothing shows that this one does.
    LIKELY_WHOLE = auto()
    # All of it, by its shell's script.
    WHOLE = auto()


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
    """A file open for a load. A subclass says how rows are tried and saved. It outlasts a killed mount."""

    # If so, the save need not repeat a try's work, and a load of any size can be tried.
    keeps_tried_rows = False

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
        self.options = replace(options, fallback=site.source_log.encoding.name)
        self.is_dry_run = options.dry_run
        self.tell: Callable[[str], None] = lambda summary: None
        self.saver, self._form, self._columns = saver, form, columns
        self._closer = 0
        self._opener_script: Script | None = None
        self._start_over()
        site.descriptors.add(self)

    def _start_over(self) -> None:
        self._screen = LineScreen(self._form, self._columns, self.options)
        self._tries = self._tried_size = self._small_writes = 0
        self._last_length = _BLOCK

    async def try_rows(self, file: BinaryIO, size: int, extent: Extent) -> None:
        """Raises what would refuse the first `size` bytes, and saves nothing."""
        raise NotImplementedError

    async def save_rows(self, content: BinaryIO) -> str:
        """Returns its counts."""
        raise NotImplementedError

    async def save(self) -> None:
        self._start_over()
        if self.size:
            self.require_finished(successfully=not self.appends)
        if self.size or self.refuses_empty:
            with self.content() as content:
                self.summary = self.options.summary(await self.save_rows(content))
            self.tell(self.summary)

    async def truncate(self, size: int) -> None:
        await super().truncate(size)
        self._start_over()

    async def check_write(self, data: bytes) -> None:
        self._small_writes += len(data) < BUFFER
        # A short write after a full one empties a buffer, as a program does at its end.
        is_rest = self._last_length >= max(_BLOCK - _PIECE, len(data) + _PIECE)
        small = self.size if is_rest and self.keeps_tried_rows else _SMALL_AT_WRITE
        self._last_length = len(data)
        if len(data) >= BUFFER:
            self._screen.skip()
        is_suspect = len(data) < BUFFER and self._screen.suspects(data)
        is_own = self.may_be_last(data) and is_shell(self.saver) and is_writing_shell(self.caller.pid)
        place = (await self._script()).place_of_line(self._last_line()) if is_own else Place.EARLIER
        if place is Place.LAST:
            await self._try(Extent.WHOLE)
            return
        if place is Place.UNKNOWN and self._is_one_record(data):
            extent = Extent.LIKELY_WHOLE
        elif is_suspect or (self._is_free(small) and self.may_be_last(data)):
            extent = Extent.LINES
        else:
            return
        try:
            await self._try(extent)
        except ProvisionalError as error:
            # A failed write ends a load. Other programs can be told at their close, but a shell cannot.
            if place is not Place.EARLIER and self._titles():
                raise CairnError(error.errno, error.message, error.path) from error
            self._tried_size = 0

    def note_closer(self, pid: int) -> None:
        super().note_closer(pid)
        self._closer = pid

    async def check_close(self) -> None:
        """Where a shell has opened the file, only its child's close can fail the command."""
        place = await self._place_of_close()
        if place is Place.LAST:
            await self._try(Extent.WHOLE)
        elif (
            place is Place.UNKNOWN
            and opens_for_children(self.saver)
            and self._small_writes <= 1
            and self.size > len(b"[\r\n")
            and not is_shell_pid(self._closer)
        ):
            self._small_writes += 1
            await self._try(Extent.LIKELY_WHOLE)
        elif self.appends and (self._is_free(_SMALL_AT_CLOSE) or self.size >= 2 * self._tried_size):
            try:
                await self._try(Extent.LINES)
            except ProvisionalError:
                self._tried_size = 0
                if place is not Place.EARLIER:
                    raise

    async def _place_of_close(self) -> Place:
        if self._closer == self.caller.pid or count_open_for_writing(self._closer, self.opened_inode):
            return Place.EARLIER
        program = command_of(self.caller.pid, self._closer) if is_shell(self.saver) else None
        return (await self._script()).place_of_close(program) if program else Place.UNKNOWN

    async def _script(self) -> Script:
        if self._opener_script is None:
            name = self.path.rpartition(b"/")[2]
            read = partial(script_of, self.caller.pid, self.saver, name, appends=self.appends)
            self._opener_script = await trio.to_thread.run_sync(read)
        return self._opener_script

    def _is_one_record(self, data: bytes) -> bool:
        """Whether a write is the first, and a whole record of CSV, as that of `echo ROW >> t.csv` is."""
        is_line = data.find(b"\n") == self.size - 1 == len(data) - 1
        return self.appends and self._form == "csv" and is_line and data.count(b'"') % 2 == 0

    def _is_free(self, small: int) -> bool:
        return self._tries < _FREE_TRIES and self.size <= small

    async def _try(self, extent: Extent) -> None:
        size = self._end_of_lines() if extent is Extent.LINES else self.size
        if extent is Extent.LINES and size in (0, self._tried_size):
            return
        self._tries, self._tried_size = self._tries + 1, size
        try:
            with self._first_bytes(size) as file:
                await self.try_rows(file, size, extent)
        except CairnError as error:
            if extent is Extent.WHOLE:
                raise CairnError(error.errno, error.message, error.path) from error
            # If the source does not answer, the last close will say so.
            if extent is Extent.LINES and (isinstance(error, UnfinishedError) or error.errno == errno.EIO):
                return
            if not (titles := self._titles()):
                raise
            if not all(len(cells) == 1 and not cells[0][:1].islower() for cells in titles):
                # These are more likely bad rows, though a header would make them titles.
                raise ProvisionalError(error.errno, error.message, error.path) from error

    def _first_bytes(self, size: int) -> BinaryIO:
        return io.BufferedReader(_Start(self.spool.descriptor, size))

    def _last_line(self) -> str:
        start = max(self.size - BUFFER, 0)
        tail = os.pread(self.spool.descriptor, BUFFER, start)
        return os.fsdecode(tail[tail.rfind(b"\n", 0, -1) + 1 :])

    def _titles(self) -> list[list[str]]:
        """The cells of the lines that were last tried, if they may all be titles."""
        if self._form == "csv" and self._tried_size <= _SMALL_AT_WRITE:
            with suppress(CairnError), self._first_bytes(self._tried_size) as file:
                return titles_in(file, self._columns, self.options)
        return []

    def _end_of_lines(self) -> int:
        """0 if that cannot be told from single bytes, as in UTF-16."""
        start = max(self.size - _MAX_LINE, 0)
        tail = os.pread(self.spool.descriptor, self.size - start, start)
        return 0 if b"\0" in tail or b"\n" not in tail else start + tail.rindex(b"\n") + 1


def is_for_loading(options: bytes | None) -> bool:
    """A column may have an option's name, but then an operator follows it."""
    with suppress(CairnError):
        return any(name in OPTIONS and not is_filter(value) for name, value in options_in(options or b""))
    return False


class LoadableFile(SourceFile):
    """A table's or a base's file, which loads the rows that are written to it."""

    # Those of the next open for writing.
    load_options = LoadOptions(spelling="name")


class LoadName(SourceFile):
    """A name with a load's options. Writing it loads `file`, and reading it tells what came of that."""

    def __init__(self, file: LoadableFile, options: bytes) -> None:
        super().__init__(file.site, file.path)
        self.inode = file.site.source_log.inode_of(file.path + b"?" + options)
        self._file, self._options = file, options
        self._summaries = _summaries.setdefault(file.site.source_log, LruDict(100))
        with suppress(CairnError):
            self.is_generated = self._name in self._summaries

    def _parsed(self) -> LoadOptions:
        try:
            return load_options(((name, value or "") for name, value in options_in(self._options)), "name")
        except CairnError as error:
            raise self.site.refusal(self.path, error.message, error.errno) from None

    @cached_property
    def _name(self) -> bytes:
        """Every dry run of a file answers at one name."""
        return self.path + b"?" + (b"dry-run" if self._parsed().dry_run else self._options)

    def _note(self, summary: str) -> None:
        self._summaries[self._name] = f"{summary}\n".encode()

    async def stat(self) -> Stat:
        with suppress(CairnError):
            self._size = len(self._summaries.get(self._name, b""))
        return await super().stat()

    async def prepare_open(self, flags: int) -> None:
        if is_writing(flags):
            self._summaries.pop(self._name, None)
            self._file.load_options = self._parsed()
            await self._file.prepare_open(flags)
        elif self._name not in self._summaries:
            reason = "these are a load's options. Write rows to this name, and if that succeeds, read it."
            raise CairnError(errno.EINVAL, f"{display_path(self._name)}: {reason}", self.path)

    async def open(self, flags: int, caller: Caller) -> Handle:
        if not is_writing(flags):
            return _Summary(self.site, self.path, caller, self._summaries.get(self._name, b""))
        self._file.load_options = self._parsed()
        handle = await self._file.open(flags, caller)
        assert isinstance(handle, LoadHandle)
        handle.inode, handle.tell = self.inode, self._note
        return handle


class _Summary(SourceHandle):
    def __init__(self, site: Site, path: bytes, caller: Caller, text: bytes) -> None:
        super().__init__(site, path, caller)
        self._text = text

    async def read(self, offset: int, size: int) -> bytes:
        return self._text[offset : offset + size]
