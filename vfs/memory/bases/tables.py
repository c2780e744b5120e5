"""A base as a table: `people.csv` and the other formats, and `people?QUERY`, a folder of links to records."""

import errno
import os
import stat as modes
import time
from functools import partial
from typing import BinaryIO

from backends import CairnError
from backends.postgres.replies import Stat
from backends.tables.model import Format
from vfs.core.access.globs import Level
from vfs.core.fs.tree_reader import TreeReader
from vfs.core.nodes import Caller, Handle, Node, Page, is_writing
from vfs.core.processes import Process
from vfs.formats.paths import display_path
from vfs.formats.tables.load_options import listing
from vfs.memory.bases.base import Base, base_and_query, base_at, find_base
from vfs.memory.bases.exports import export, site_of
from vfs.memory.bases.load import SIZE_LIMIT, RecordLoad, too_large
from vfs.memory.bases.rows import names_of
from vfs.rules.names import is_record_name
from vfs.sources.common.nodes import virtual_stat
from vfs.sources.common.source_log import SourceLog
from vfs.sources.tables.load_files import Extent, LoadableFile, LoadHandle, LoadName, is_for_loading
from vfs.sources.tables.names import FORMATS
from vfs.sources.tables.stale_loads import note_export
from vfs.sources.tables.streams import Stream, StreamHandle, fetched_as

_STARTED = time.time_ns()
LOADABLE = (b".csv", b".jsonl", b".json")


class Selection(Node):
    """The folder `BASE?QUERY`, with a link to each record that matches."""

    # What is in it is checked at each lookup, so it does no harm if the folder lingers.
    steady_seconds = 1.0

    def __init__(self, reader: TreeReader, base: bytes, options: bytes) -> None:
        self._reader, self._base, self._options = reader, base, options
        self._path = base + b"?" + options + b"/"
        self.inode = SourceLog.of(reader.opened).inode_of(self._path)

    def read_only(self) -> CairnError:
        return CairnError(
            errno.EPERM, f"A query only lists records. Change them in {display_path(self._base)}."
        )

    async def stat(self) -> Stat:
        return virtual_stat(self.inode, modes.S_IFDIR | 0o555, 0, _STARTED)

    async def names(self, after: bytes = b"") -> Page:
        base, query = await base_and_query(self._reader, self._base, self._options)
        return Page(await names_of(self._reader, base, query))

    async def lookup(self, name: bytes, *, listed: bool = False) -> Node | None:
        if not listed and not (is_record_name(name) and await self._reader.exists(self._base + b"/" + name)):
            return None
        target = b"../" + self._base.rpartition(b"/")[2] + b"/" + name
        return _Link(SourceLog.of(self._reader.opened).inode_of(self._path + name), target)


class _Link(Node):
    """A record has one path, so that the kernel's cache of names and every rule apply to it as usual."""

    def __init__(self, inode: int, target: bytes) -> None:
        self.inode, self._target = inode, target

    async def stat(self) -> Stat:
        return virtual_stat(self.inode, modes.S_IFLNK | 0o777, len(self._target), _STARTED)

    async def readlink(self) -> bytes:
        return self._target


async def table_node(reader: TreeReader, base_path: bytes, suffix: bytes) -> Node | None:
    """`suffix` is all of the name that follows the base's own."""
    form, mark, options = suffix.partition(b"?")
    if not (form in FORMATS or (mark and not form)) or not await find_base(reader, base_path):
        return None
    if form and is_for_loading(options):
        return LoadName(_TableFile(reader, base_path, form, None), options)
    if form:
        return _TableFile(reader, base_path, form, options if mark else None)
    return Selection(reader, base_path, options)


class _TableFile(LoadableFile):
    is_generated = True

    def __init__(self, reader: TreeReader, base: bytes, form: bytes, options: bytes | None) -> None:
        super().__init__(site_of(reader, base), base + form)
        self._reader, self._base, self._form, self._options = reader, base, form, options
        if options is not None:
            self.inode = SourceLog.of(reader.opened).inode_of(self.path + b"?" + options)

    async def prepare_open(self, flags: int) -> None:
        if not is_writing(flags):
            await base_and_query(self._reader, self._base, self._options or b"")
            return
        if self._options is not None or self._form not in LOADABLE:
            reason = (
                f"this is only for reading. Load rows with >> on {display_path(self._base)}.csv. "
                f"{listing('name')}"
            )
            raise self.site.refusal(self.path, reason, errno.EPERM)
        if flags & os.O_TRUNC or not flags & os.O_APPEND:
            reason = "a base is never replaced. Add or update records with >>, and delete one with rm."
            raise self.site.refusal(self.path, reason, errno.EPERM)
        await self._require_some_access()
        folder = self._base.rpartition(b"/")[0]
        if stored := await self._reader.stat(folder):
            self.site.source_log.note_stored_folder(self.path, stored.inode)

    async def open(self, flags: int, caller: Caller) -> Handle:
        process = await self.site.bases.process_of(caller)
        if is_writing(flags):
            base = await base_at(self._reader, self._base)
            return _Load(self, self._reader, base, fetched_as(self._form), caller, process)
        handle, commit = StreamHandle(self.site, self.path, caller, self._export), self._reader.commit
        handle.note_end = partial(
            note_export, self.site, self._base, self.path, process=process, commit=commit
        )
        return handle

    async def _export(self) -> Stream:
        base, query = await base_and_query(self._reader, self._base, self._options or b"")
        return await export(self._reader, base, self._form, query)

    async def _require_some_access(self) -> None:
        """A shell shows a refusal at open, and none at close. The commit checks each record's own path."""
        source_log, folder = self.site.source_log, self._base + b"/"
        if source_log.tree.at is not None:
            raise self.site.refusal(self.path, "the past is read-only.", errno.EROFS)
        await source_log.refresh()
        best = max(source_log.view.covering(folder), *source_log.view.levels_beneath(folder), Level.HIDE)
        self.site.require_level(self.path, best, Level.APPEND)


class _Load(LoadHandle):
    def __init__(
        self, file: _TableFile, reader: TreeReader, base: Base, form: Format, caller: Caller, saver: Process
    ) -> None:
        super().__init__(
            file.site, file.path, caller, saver, form, base.columns, file.load_options, appends=True
        )
        self._reader, self._base = reader, base.path
        # The rows that were last tried, with their base and how many bytes they came from.
        self._tried: tuple[RecordLoad, Base, int] | None = None

    async def write(self, offset: int, data: bytes) -> None:
        # The write that passes the limit is kept, so that the part before it cannot load as the whole.
        if self.size > SIZE_LIMIT:
            raise self.site.refusal(self.path, too_large().message, errno.EFBIG)
        await super().write(offset, data)

    async def try_rows(self, file: BinaryIO, size: int, extent: Extent) -> None:
        load = await self._read(file, size)
        # A relation may be to a record of a later line.
        await load.rehearse(with_rules=extent is not Extent.LINES or not load.refers_to_own_base)

    async def save_rows(self, content: BinaryIO) -> str:
        load = await self._read(content, self.size)
        return (await load.save()).counts

    async def end_save(self) -> None:
        self._tried = None

    async def _read(self, file: BinaryIO, size: int) -> RecordLoad:
        base = await base_at(self._reader, self._base)
        if self._tried is None or self._tried[1:] != (base, size):
            load = RecordLoad(self._reader, base, self.path, self.saver, self.options)
            await load.read(file, self._form)
            self._tried = load, base, size
        return self._tried[0]
