"""One row as a JSON file."""

import errno
import os
import re
import time
import uuid
from contextlib import suppress

from backends import CairnError, suppress_errno
from backends.postgres.replies import SourceChange
from backends.tables.model import Table
from backends.tables.values import Row
from vfs.core.access.globs import Level
from vfs.core.nodes import Caller, Handle, is_writing
from vfs.core.processes import Process
from vfs.core.programs import Attention
from vfs.formats.file_names import is_scratch
from vfs.formats.paths import display_path
from vfs.formats.tables import (
    NO_OPTIONS,
    changed_columns,
    is_doubtful,
    parse_row,
    parse_row_so_far,
    read_value,
)
from vfs.sources.common.handles import SavingHandle, SourceHandle, is_value
from vfs.sources.common.nodes import SourceFile
from vfs.sources.tables.access import Access
from vfs.sources.tables.names import key_of
from vfs.sources.tables.row_versions import fingerprints, row_version
from vfs.sources.tables.row_writer import Found, RowWriter, find_row, settable, staged_columns
from vfs.sources.tables.state import Tables, row_text

MAX_ROW_SIZE = 64 << 20

# A row is checked at each write up to the first size, and up to the second at those that may end it.
_ALWAYS_CHECKED, _MAX_CHECKED_SIZE = 64 << 10, 1 << 20
# What a lookup has fetched serves the open that it was made for, and no later one.
_LOOKUP_SECONDS = 0.05
# The columns that an open has found serve its writes for this long.
_OPEN_SECONDS = 60.0
_FOR_INSERTS = re.compile(rb"new(?:[-_.].*)?", re.DOTALL)


def is_for_inserts(stem: bytes) -> bool:
    return _FOR_INSERTS.fullmatch(stem) is not None


def _is_temporary(stem: bytes) -> bool:
    return is_scratch(stem) or is_scratch(stem + b".json")


class _Text(SourceHandle):
    def __init__(self, file: "RowFile", caller: Caller, text: bytes) -> None:
        super().__init__(file.site, file.path, caller)
        self._file, self._text = file, text
        self._is_read = self._is_outdated = False

    async def read(self, offset: int, size: int) -> bytes:
        if self._is_outdated:
            self._is_outdated, self._text = False, await self._file.fetch()
        if not self._is_read:
            self._is_read = True
            await self._file.note_read(self.caller)
        return self._text[offset : offset + size]

    def forget_content(self) -> None:
        self._is_read, self._is_outdated = False, True

    def note_seen(self) -> None:
        self._file.note_seen()


class RowBuffer(SavingHandle):
    """The write buffer of a row's or a column's file."""

    def __init__(self, file: "RowFile", caller: Caller, saver: Process, *, appends: bool) -> None:
        super().__init__(file.site, file.path, caller, appends=appends)
        self._file, self.saver = file, saver
        self._is_outdated = False
        # Whether it holds the row for a program that may read it, and has yet to.
        self.is_unread = False
        file.site.descriptors.add(self)

    @property
    def replaces(self) -> bool:
        return not self.appends and not is_for_inserts(self.path.rpartition(b"/")[2])

    def forget_content(self) -> None:
        self._is_outdated = not self.is_dirty

    async def read(self, offset: int, size: int) -> bytes:
        if self._is_outdated and not self.is_dirty:
            self._is_outdated, text = False, await self._file.fetch()
            await self.truncate(0)
            self.fill(0, text)
            self.is_dirty, self.is_unread = False, True
        if self.is_unread and not self.is_dirty:
            self.is_unread = False
            await self._file.note_read(self.caller)
        return await super().read(offset, size)

    async def check_write(self, data: bytes) -> None:
        may_end = self.size <= _MAX_CHECKED_SIZE and data.rstrip().endswith(b"}")
        if self.size <= _ALWAYS_CHECKED or may_end:
            await self._file.check_start(os.pread(self.spool.descriptor, self.size, 0), self)

    async def save(self) -> None:
        if self.size > MAX_ROW_SIZE:
            raise CairnError(errno.EFBIG, "A row has at most 64 MiB. Put large content in a bucket.")
        self.require_finished()
        await self._file.save(os.pread(self.spool.descriptor, self.size, 0), self)


class RowFile(SourceFile):
    """One row as a JSON file."""

    def __init__(self, tables: Tables, table: bytes, stem: bytes, path: bytes, found: Found | None) -> None:
        """Without `found`, it has only been listed."""
        self._tables, self._table, self._stem = tables, table, stem
        # It differs from the row's for a name such as new.json.
        self._name = path.rpartition(b"/")[2].removesuffix(b".json")
        self._row_path = tables.site.path + b"/" + table + b"/" + stem + b".json"
        self._found, self._found_at = found or Found(None), time.monotonic() if found else 0
        self._text = self.render(found.row) if found and found.row is not None else b""
        self._read_tag = ""
        seen, digest = tables.changed_at.get(path), hash(self._text)
        if found and (seen is None or seen[0] != digest):
            seen = tables.changed_at[path] = digest, time.time_ns()
        super().__init__(tables.site, path, len(self._text), seen[1] if seen else None)

    def render(self, row: Row) -> bytes:
        return row_text(row)

    def level(self, access: Access) -> Level:
        return access.row(self._stem)

    async def fetch(self) -> bytes:
        await self.site.refresh()

        async def find(access: Access) -> Found:
            return await find_row(self._tables, access, self._stem) if self.level(access) else Found(None)

        self._found = await self._tables.with_table(self._table, find)
        self._text = b"" if self._found.row is None else self.render(self._found.row)
        return self._text

    async def note_read(self, caller: Caller) -> None:
        """The row as it was read is what a later save is compared with."""
        row, source_log = self._found.row, self.site.source_log
        self.site.note_read(self.path, caller)
        if row is not None and not caller.is_glance:
            read, process = fingerprints(self.part_of(row)), await self.site.bases.process_of(caller)
            # A staged change may be applied or not, so other runs cannot know what its columns hold.
            lasting = read | dict.fromkeys(read.keys() & staged_columns(self._found), "")
            attention = self.site.bases.note_read(
                self.site.id,
                self._row_path,
                read,
                process,
                lasting=lasting,
                name=self.path.rpartition(b"/")[2],
                is_value=is_value(self._text),
            )
            version = row_version(
                lasting, is_partial=len(read) < len(row), is_seen=attention == Attention.SEEN
            )
            source_log.versions.note_read(self.site.id, self._row_path, version, process, attention)
            self._read_tag = version.tag
            if source_log.tree.branch and not self._found.staged:
                text = row_text(row)
                await source_log.stage([SourceChange(self.site.id, self._row_path, text, text)], caller.pid)

    def note_seen(self) -> None:
        self.site.source_log.versions.note_seen(self.site.id, self._row_path, self._read_tag)

    def part_of(self, row: Row) -> Row:
        return row

    async def peek(self) -> bytes:
        await self.prepare_open(os.O_RDONLY)
        return self._text

    async def prepare_open(self, flags: int) -> None:
        if time.monotonic() - self._found_at > _LOOKUP_SECONDS:
            await self.fetch()
            if self._found.row is None and self.path not in self.site.buffers:
                raise CairnError(errno.ENOENT, "No such row.")
        self._found_at = 0
        if is_writing(flags):
            await self.permit(Caller.myself())

    async def permit(self, caller: Caller) -> None:
        access = await self._tables.existing(self._table, 1)
        needed = Level.WRITE if self._found.row is not None and not self._inserts else Level.APPEND
        await self._writer(access, caller).permit(self.level(access), needed, self._found)

    @property
    def _inserts(self) -> bool:
        """Whether this is a name such as new.json, which shows the row that it last inserted."""
        return self.path in self._tables.inserted

    async def open(self, flags: int, caller: Caller) -> Handle:
        if not is_writing(flags):
            buffer = self.site.buffers.get(self.path)
            text = await buffer.read(0, buffer.size) if buffer and buffer.is_written else self._text
            return _Text(self, caller, text)
        saver = await self.site.bases.process_of(caller)
        buffer = RowBuffer(self, caller, saver, appends=self._inserts and bool(flags & os.O_APPEND))
        if flags & os.O_TRUNC:
            buffer.is_dirty = True
        elif not buffer.appends:
            buffer.fill(0, self._text)
            buffer.is_unread = flags & os.O_ACCMODE == os.O_RDWR
        return buffer

    def _writer(self, access: Access, caller: Caller, stem: bytes | None = None) -> RowWriter:
        if stem is None:
            stem = self._name if self._inserts else self._stem
        return RowWriter(self._tables, access, stem, self.path, caller.pid)

    async def check_start(self, start: bytes, buffer: RowBuffer) -> None:
        """Raises if a file that starts with these bytes is refused. Only a doubt costs a round trip."""
        refusal = None
        if self._found.row is None and _is_temporary(self._name):
            return
        # If the source does not answer, the close will say so.
        with suppress(CairnError):
            access = await self._tables.existing(self._table, _OPEN_SECONDS)
            if await self._refusal_by(access, self._found, start, buffer):
                access = await self._tables.existing(self._table)
                found = await find_row(self._tables, access, self._stem) if self._found.row else self._found
                refusal = await self._refusal_by(access, found, start, buffer)
        if refusal:
            raise refusal

    def values_so_far(self, start: bytes, table: Table, row: Row | None) -> Row:
        """Empty until the bytes decide them."""
        return parse_row_so_far(start, table.columns, self.site.source_log.encoding.name) or {}

    async def _refusal_by(
        self, access: Access, found: Found, start: bytes, buffer: RowBuffer
    ) -> CairnError | None:
        stem = self._stem if found.row and not self._inserts else self._name
        table, row = access.table_for(stem), None if self._inserts else found.row
        try:
            values = self.values_so_far(start, table, row)
        except CairnError as error:
            return error
        if row is None and key_of(values, table) not in (None, self._tables.key_in(stem, table)):
            # It may be a copy of another row, which is scratch.
            return None
        # A number that a tool has rounded gets its digits back.
        changes = settable(changed_columns(row or {}, values), table)
        doubtful = {c.name: changes[c.name] for c in table.columns if is_doubtful(c, changes.get(c.name))}
        try:
            if doubtful:
                await (await self._tables.database()).typed(table, doubtful)
            if row and values:
                await self._writer(access, buffer.caller).require_fresh(found, values, buffer.saver)
            elif values and not (found.staged or self._inserts):
                self._writer(access, buffer.caller).require_no_deleted_copy(values, buffer.saver)
        except CairnError as error:
            return error if error.errno in (errno.EINVAL, errno.ESTALE) else None
        return None

    async def save(self, text: bytes, buffer: RowBuffer) -> None:
        tables, own_stem = self._tables, self._name
        access = await tables.existing(self._table)
        found = await find_row(tables, access, own_stem) if access.row(own_stem) else Found(None)
        is_staged_insert = found.staged and found.staged.before is None and is_for_inserts(own_stem)
        if not text.strip():
            if found.row is not None:
                raise self.site.refusal(
                    self.path, "an empty file is no row, so the row is as it was.", errno.EINVAL
                )
            if not buffer.caller.is_on_mount:
                raise self.site.refusal(self.path, "an empty file is no row. Write its JSON.", errno.EINVAL)
            return
        try:
            saved = parse_row(text, access.table_for(own_stem).columns, self.site.source_log.encoding.name)
        except CairnError as error:
            if found.row is None and _is_temporary(own_stem) and buffer.caller.is_on_mount:
                await self._keep_as_scratch(buffer, error.message)
                return
            raise
        if found.row is None or is_staged_insert:
            await self._insert(access, own_stem, saved, buffer)
        else:
            await self._writer(access, buffer.caller, own_stem).update(found, saved, buffer.saver)

    async def _insert(self, access: Access, name: bytes, values: Row, buffer: RowBuffer) -> None:
        tables, table = self._tables, access.table_for(name)
        if self._found.row is not None and not self._inserts and not is_for_inserts(name):
            raise self.site.refusal(self.path, "the row has been deleted since you opened it.", errno.ESTALE)
        named = await self._key_in_name(access, name)
        if key_of(values, table) is None:
            generates = all(
                c.has_default or c.always_identity
                for c in table.columns
                if c.name in table.key and values.get(c.name) is None
            )
            values = {c: value for c, value in values.items() if value is not None or c not in table.key}
            if named and not (generates and is_for_inserts(name)):
                values |= named
        given = {column: values[column] for column in table.key if column in values}
        key = key_of(await (await tables.database()).typed(table, given), table) if given else None
        stem = tables.stem_of(key) if key else None
        found = await find_row(tables, access, stem) if stem and access.row(stem) else Found(None)
        if stem and found.row is not None and stem == tables.inserted.get(self.path):
            await self._writer(access, buffer.caller, stem).update(found, values, buffer.saver)
            return
        if stem != name and (stem is None or not is_for_inserts(name) or found.row is not None):
            # `jq … 1.json > x.json && mv x.json 1.json` must not insert anything.
            holds = f"the row in it is {display_path(stem or b'')}.json."
            is_copy = found.row is not None and (not named or is_for_inserts(name))
            if stem and (is_copy or _is_temporary(name)) and buffer.caller.is_on_mount:
                await self._keep_as_scratch(buffer, holds)
                return
            if stem and found.row is not None:
                reason = f"{holds} Write it there to change that row, or give it another key."
                raise self.site.refusal(self.path, reason, errno.EINVAL)
            if stem or not is_for_inserts(name):
                what = holds if stem else "neither its name nor its text gives the row's key."
                reason = f"{what} Name a new row by its key, or write it to new.json."
                raise self.site.refusal(self.path, reason, errno.EINVAL)
        own = stem or name + b"-" + uuid.uuid4().hex[:8].encode()
        made = await self._writer(access, buffer.caller, own).insert(found, values, buffer.saver)
        if made != name:
            tables.inserted[self.path] = made

    async def _keep_as_scratch(self, buffer: RowBuffer, reason: str) -> None:
        await self.site.source_log.keep_as_scratch(
            self.path, buffer.spool, self.site.refusal(self.path, reason)
        )

    async def _key_in_name(self, access: Access, name: bytes) -> Row:
        """Empty if the name is no value of the key's type."""
        key = self._tables.key_in(name, access.table)
        with suppress_errno(errno.EINVAL):
            parts = dict(zip(access.table.key, key, strict=True)) if key else {}
            columns = (column for column in access.table.columns if column.name in parts)
            values = {column.name: read_value(column, parts[column.name], NO_OPTIONS) for column in columns}
            return await (await self._tables.database()).typed(access.table, values) if values else {}
        return {}
