"""One row as a JSON file, and one of its columns as a text file."""

import errno
import os
import re
import time
import uuid
from contextlib import suppress

from backends.tables.model import Column
from backends.tables.values import Row, Value, indented, parse
from vfs.sources.handles import SavingHandle, SourceHandle
from vfs.sources.nodes import SourceFile, SourceFolder
from vfs.sources.tables.access import Access
from vfs.sources.tables.changing import Found, RowWriter, differing, find_row, fingerprints, settable
from vfs.sources.tables.names import key_of
from vfs.sources.tables.state import Tables, row_in, row_text
from vfs.tabular import changed_columns, is_doubtful, parse_row, parse_row_so_far
from vfs.workspace import (
    CairnError,
    Caller,
    Handle,
    Level,
    Node,
    OutsideChange,
    Page,
    Process,
    RenameMode,
    column_name,
    is_scratch,
    is_writing,
    shown,
)

LARGEST_ROW = 64 << 20

# A row is checked at each write up to the first size, and up to the second at those that may end it.
_ALWAYS_CHECKED, _LARGEST_CHECKED = 64 << 10, 1 << 20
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


class _Draft(SavingHandle):
    def __init__(self, file: "RowFile", caller: Caller, saver: Process, *, appends: bool) -> None:
        super().__init__(file.site, file.path, caller, appends=appends)
        self._file, self.saver = file, saver
        self._is_outdated = False
        # Whether it holds the row for a program that may read it, and has yet to.
        self.is_unread = False
        # Whether each write has gone at the end. Otherwise a later one may yet mend what is there.
        self._is_in_order = True
        # Once the bytes so far have decided it: the refusal, and the last write that got it.
        self._refusal: CairnError | None = None
        self._refused_write: tuple[int, bytes] | None = None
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

    async def write(self, offset: int, data: bytes) -> None:
        """Shells ignore an error at close. What is refused here still gathers, to be kept at the close."""
        if self._refusal is None:
            self._is_in_order = self._is_in_order and (self.appends or offset == self.size)
            await super().write(offset, data)
            may_end = self.size <= _LARGEST_CHECKED and bytes(data).rstrip().endswith(b"}")
            if self.caller.is_on_mount and self._is_in_order and (self.size <= _ALWAYS_CHECKED or may_end):
                self._refusal = await self._file.refusal_of(os.pread(self.spool.descriptor, self.size, 0))
        elif (offset, data) != self._refused_write:
            await super().write(offset, data)
        if self._refusal:
            self._refused_write = offset, bytes(data)
            self.site.note_failed_save(self.path, self.caller)
            raise self.site.refusal(self.path, self._refusal.message, self._refusal.errno)

    async def truncate(self, size: int) -> None:
        await super().truncate(size)
        self._refusal, self._is_in_order = None, self._is_in_order or not size

    async def save(self) -> None:
        if refusal := self._refusal:
            self._refusal = None
            raise refusal
        if self.size > LARGEST_ROW:
            raise CairnError(errno.EFBIG, "A row has at most 64 MiB. Put large content in a bucket.")
        self.require_finished()
        await self._file.save(os.pread(self.spool.descriptor, self.size, 0), self)


class RowFile(SourceFile):
    def __init__(self, tables: Tables, table: bytes, stem: bytes, path: bytes, found: Found | None) -> None:
        """Without `found`, it has only been listed."""
        self._tables, self._table, self._stem = tables, table, stem
        self._row_path = tables.site.path + b"/" + table + b"/" + stem + b".json"
        self._found, self._found_at = found or Found(None), time.monotonic() if found else 0
        self._text = self.render(found.row) if found and found.row is not None else b""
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
        row, outside = self._found.row, self.site.outside
        self.site.note_read(self.path, caller)
        if row is not None and not caller.is_glance:
            read, process = fingerprints(self.part_of(row)), await self.site.bases.process_of(caller)
            # A staged change may land or not, so other runs cannot know what its columns hold.
            lasting = read | dict.fromkeys(read.keys() & self._staged_columns(), "")
            self.site.bases.note_read(
                self.site.id,
                self._row_path,
                read,
                process,
                lasting=lasting,
                name=self.path.rpartition(b"/")[2],
            )
            if outside.tree.branch and not self._found.staged:
                text = row_text(row)
                await outside.stage([OutsideChange(self.site.id, self._row_path, text, text)], caller.pid)

    def _staged_columns(self) -> Row:
        staged = self._found.staged
        return (
            differing(row_in(staged.before or None) or {}, row_in(staged.after or None) or {})
            if staged
            else {}
        )

    def part_of(self, row: Row) -> Row:
        return row

    async def peek(self) -> bytes:
        await self.prepare_open(os.O_RDONLY)
        return self._text

    async def prepare_open(self, flags: int) -> None:
        if time.monotonic() - self._found_at > _LOOKUP_SECONDS:
            await self.fetch()
            if self._found.row is None and self.path not in self.site.drafts:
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
            draft = self.site.drafts.get(self.path)
            return _Text(
                self, caller, await draft.read(0, draft.size) if draft and draft.is_written else self._text
            )
        saver = await self.site.bases.process_of(caller)
        draft = _Draft(self, caller, saver, appends=self._inserts and bool(flags & os.O_APPEND))
        if flags & os.O_TRUNC:
            draft.is_dirty = True
        elif not draft.appends:
            draft.fill(0, self._text)
            draft.is_unread = flags & os.O_ACCMODE == os.O_RDWR
        return draft

    def _writer(self, access: Access, caller: Caller) -> RowWriter:
        stem = self.path.rpartition(b"/")[2].removesuffix(b".json") if self._inserts else self._stem
        return RowWriter(self._tables, access, stem, self.path, caller.pid)

    async def refusal_of(self, start: bytes) -> CairnError | None:
        """For a file that starts with these bytes, if they decide it. Only a doubt costs a round trip."""
        stem = self.path.rpartition(b"/")[2].removesuffix(b".json")
        if self._found.row is None and _is_temporary(stem):
            return None
        # If the source does not answer, the close will say so.
        with suppress(CairnError):
            if await self._refusal_by(await self._tables.existing(self._table, _OPEN_SECONDS), stem, start):
                return await self._refusal_by(await self._tables.existing(self._table), stem, start)
        return None

    async def _refusal_by(self, access: Access, stem: bytes, start: bytes) -> CairnError | None:
        table, row = access.table_for(stem), None if self._inserts else self._found.row
        try:
            values = parse_row_so_far(start, table.columns) or {}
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
        except CairnError as error:
            return error if error.errno == errno.EINVAL else None
        return None

    async def save(self, text: bytes, draft: _Draft) -> None:
        tables, own_stem = self._tables, self.path.rpartition(b"/")[2].removesuffix(b".json")
        access = await tables.existing(self._table)
        found = await find_row(tables, access, own_stem) if access.row(own_stem) else Found(None)
        is_draft_of_new = found.staged and found.staged.before is None and is_for_inserts(own_stem)
        if not text.strip():
            if found.row is not None:
                raise self.site.refusal(
                    self.path, "an empty file is no row, so the row is as it was.", errno.EINVAL
                )
            if not draft.caller.is_on_mount:
                raise self.site.refusal(self.path, "an empty file is no row. Write its JSON.", errno.EINVAL)
            return
        try:
            saved = parse_row(text, access.table_for(own_stem).columns)
        except CairnError as error:
            if found.row is None and _is_temporary(own_stem) and draft.caller.is_on_mount:
                await self._keep_as_scratch(draft, error.message)
                return
            raise
        if found.row is None or is_draft_of_new:
            await self._insert(access, own_stem, saved, draft)
        else:
            await RowWriter(tables, access, own_stem, self.path, draft.caller.pid).update(
                found, saved, draft.saver
            )

    async def _insert(self, access: Access, name: bytes, values: Row, draft: _Draft) -> None:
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
            values = {
                column: value
                for column, value in values.items()
                if value is not None or column not in table.key
            }
            if named and not (generates and is_for_inserts(name)):
                values |= named
        given = {column: values[column] for column in table.key if column in values}
        key = key_of(await (await tables.database()).typed(table, given), table) if given else None
        stem = tables.stem_of(key) if key else None
        found = await find_row(tables, access, stem) if stem and access.row(stem) else Found(None)
        if stem and found.row is not None and stem == tables.inserted.get(self.path):
            writer = RowWriter(tables, access, stem, self.path, draft.caller.pid)
            await writer.update(found, values, draft.saver)
            return
        if stem != name and (stem is None or not is_for_inserts(name) or found.row is not None):
            # `jq … 1.json > x.json && mv x.json 1.json` must not insert anything.
            is_copy = found.row is not None and (not named or is_for_inserts(name))
            if stem and (is_copy or _is_temporary(name)) and draft.caller.is_on_mount:
                await self._keep_as_scratch(draft, f"the row in it is {shown(stem)}.json.")
                return
            if stem and found.row is not None:
                advice = "Write it there to change that row, or give it another key."
                reason = f"the row in it is {shown(stem)}.json. {advice}"
                raise self.site.refusal(self.path, reason, errno.EINVAL)
            if stem or not is_for_inserts(name):
                self._refuse_name(stem)
        own = stem or name + b"-" + uuid.uuid4().hex[:8].encode()
        made = await RowWriter(tables, access, own, self.path, draft.caller.pid).insert(found, values)
        if made != name:
            tables.inserted[self.path] = made

    async def _keep_as_scratch(self, draft: _Draft, reason: str) -> None:
        await self.site.outside.keep_as_scratch(self.path, draft.spool, self.site.refusal(self.path, reason))

    async def _key_in_name(self, access: Access, name: bytes) -> Row:
        """Empty if the name is no value of the key's type."""
        key = self._tables.key_in(name, access.table)
        try:
            values: Row = dict(zip(access.table.key, key, strict=True)) if key else {}
            return await (await self._tables.database()).typed(access.table, values) if values else {}
        except CairnError as error:
            if error.errno != errno.EINVAL:
                raise
            return {}

    def _refuse_name(self, stem: bytes | None) -> None:
        what = (
            f"the row in it is {shown(stem)}.json"
            if stem
            else "neither its name nor its text gives the row's key"
        )
        raise self.site.refusal(
            self.path, f"{what}. Name a new row by its key, or write it to new.json.", errno.EINVAL
        )


class ColumnFile(RowFile):
    """NULL reads as an empty file, and any other value ends with a newline."""

    def __init__(
        self, tables: Tables, table: bytes, stem: bytes, path: bytes, found: Found | None, column: Column
    ) -> None:
        self._column = column
        super().__init__(tables, table, stem, path, found)

    def render(self, row: Row) -> bytes:
        value = row.get(self._column.name)
        is_plain = isinstance(value, str) and self._column.kind != "json"
        return b"" if value is None else f"{value if is_plain else indented(value)}\n".encode()

    def level(self, access: Access) -> Level:
        return access.column(self._stem, self._column.name, access.row(self._stem))

    def part_of(self, row: Row) -> Row:
        return {self._column.name: row.get(self._column.name)}

    async def refusal_of(self, start: bytes) -> CairnError | None:
        return None

    async def save(self, text: bytes, draft: _Draft) -> None:
        if not draft.is_written:
            raise self.site.refusal(
                self.path, "an empty file sets nothing. For NULL, write null in the row's JSON.", errno.EINVAL
            )
        access = await self._tables.existing(self._table)
        found = await find_row(self._tables, access, self._stem)
        if found.row is None:
            raise self.site.refusal(self.path, "the row has been deleted.", errno.ESTALE)
        saved = {self._column.name: self._value(text, found.row.get(self._column.name))}
        await self._writer(access, draft.caller).update(found, saved, draft.saver)

    def _value(self, data: bytes, now: Value) -> Value:
        try:
            text = re.sub(r"\r?\n\Z", "", data.decode("utf-8-sig"))
            is_json = (
                self._column.kind == "json"
                or isinstance(now, dict)
                or (self._column.type.endswith("[]") and text.startswith("["))
            )
            return (
                parse(text)
                if is_json or (now is not None and text == indented(now) and not isinstance(now, str))
                else text
            )
        except (ValueError, RecursionError) as error:
            raise CairnError(errno.EINVAL, f"that is no value for {self._column.name} ({error}).") from None


class RowFolder(SourceFolder):
    def __init__(self, tables: Tables, table: bytes, stem: bytes) -> None:
        super().__init__(tables.site, tables.site.path + b"/" + table + b"/" + stem)
        self._tables, self._table, self._stem = tables, table, stem

    def _columns(self, access: Access) -> dict[bytes, Column]:
        level = access.row(self._stem)
        return {
            column_name(c.name): c for c in access.table.columns if access.column(self._stem, c.name, level)
        }

    async def names(self, after: bytes = b"") -> Page:
        await self.site.refresh()
        return Page(list(self._columns(await self._tables.existing(self._table))))

    async def lookup(self, name: bytes, *, listed: bool = False) -> Node | None:
        async def find(access: Access) -> Node | None:
            column = self._columns(access).get(name)
            found = await find_row(self._tables, access, self._stem) if column and not listed else None
            if column is None or (found and found.row is None):
                return None
            return ColumnFile(self._tables, self._table, self._stem, self.path + b"/" + name, found, column)

        if not listed:
            await self.site.refresh()
        return (
            None
            if self.site.has_made_way(self.path + b"/" + name)
            else await self._tables.with_table(self._table, find)
        )

    async def hosts_scratch(self, name: bytes, targets: list[bytes]) -> bool:
        return self.site.settings.writable and not await self.lookup(name, listed=True)

    async def create(self, name: bytes, mode: int, flags: int, caller: Caller) -> tuple[Node, Handle]:
        return await self.open_existing(name, flags, caller, "the table has no such column.")

    async def remove(self, name: bytes, caller: Caller, *, folder: bool) -> None:
        if not self.site.makes_way(self.path + b"/" + name, caller):
            raise self.read_only()

    async def rename(
        self, name: bytes, new_parent: Node, new_name: bytes, how: RenameMode, caller: Caller
    ) -> None:
        raise self.not_renamed(name)
