"""A database's folder, each table's folder of rows, and a Supabase project's `.storage`."""

import errno
import os

import msgspec

from backends import CairnError
from backends.postgres.arguments import RenameMode
from backends.tables.model import Key, Query
from vfs.core.access.globs import Level
from vfs.core.nodes import Caller, Handle, Node, Page
from vfs.formats.file_names import ANY_FILE, is_mkstemp, is_set_aside, scratch_targets
from vfs.formats.tables import parse_query
from vfs.history.row_masks import column_name
from vfs.sources.buckets.folders import BucketFolder
from vfs.sources.buckets.objects import Objects
from vfs.sources.common.connections import storage_for
from vfs.sources.common.nodes import SourceFolder
from vfs.sources.common.writers import is_mover
from vfs.sources.tables.access import Access
from vfs.sources.tables.columns import RowFolder
from vfs.sources.tables.load_files import LoadName, is_for_loading
from vfs.sources.tables.names import ROW, split_name
from vfs.sources.tables.queries import SchemaFolder, SqlFolder
from vfs.sources.tables.row_writer import Found, RowWriter, find_row
from vfs.sources.tables.rows import RowFile, is_for_inserts
from vfs.sources.tables.state import CATALOG_SECONDS, Tables
from vfs.sources.tables.whole import TableFile

_LISTED_FORMATS = (b".csv", b".jsonl")
# A small first page lets `ls -f | head` end soon.
_FIRST_PAGE, _PAGE = 500, 5000


class StorageFolder(SourceFolder):
    """A Supabase project's `.storage`, with a folder for each bucket."""

    def __init__(self, tables: Tables) -> None:
        super().__init__(tables.site, tables.site.path + b"/.storage")
        self._tables = tables

    async def _buckets(self, *, fresh: bool) -> dict[bytes, Node]:
        site, known = self.site, self._tables.buckets
        await site.refresh()
        # This drops the buckets that were opened with another key.
        await self._tables.database()
        if fresh:
            storage = await storage_for(site, site.source_log.agent)
            names = {column_name(name): name for name in await storage.buckets()}
            for name in known.keys() - names.keys():
                del known[name]
            for name in names.keys() - known.keys():
                known[name] = BucketFolder(
                    Objects(site, storage.bucket(names[name]), self.path + b"/" + name)
                )
        return {
            name: root
            for name, root in known.items()
            if site.source_log.view.level(self.path + b"/" + name + b"/")
        }

    async def names(self, after: bytes = b"") -> Page:
        return Page(sorted(await self._buckets(fresh=True)))

    async def lookup(self, name: bytes, *, listed: bool = False) -> Node | None:
        return (await self._buckets(fresh=False)).get(name) or (await self._buckets(fresh=True)).get(name)


class DatabaseFolder(SourceFolder):
    """The top folder of a database source."""

    def __init__(self, tables: Tables, stored: Node) -> None:
        super().__init__(tables.site, tables.site.path)
        self._tables, self._stored = tables, stored

    def _saved_queries(self) -> dict[bytes, int]:
        places = (
            (source.path.rpartition(b"/"), source.id) for source in self.site.source_log.sources.values()
        )
        return {name: number for (folder, _, name), number in places if folder == self.path}

    def _special(self, name: bytes) -> Node | None:
        if name == b".sql" and SqlFolder.is_open_to(self._tables):
            return SqlFolder(self._tables)
        if name == b".storage" and self.site.settings.kind == "supabase":
            return (
                StorageFolder(self._tables)
                if self.site.source_log.view.level(self.path + b"/.storage/")
                else None
            )
        is_hidden = self.site.source_log.view.hides(self.path + b"/.schema/", self.path + b"/")
        return SchemaFolder(self._tables) if name == b".schema" and not is_hidden else None

    async def names(self, after: bytes = b"") -> Page:
        await self.site.refresh()
        names = {
            *self._saved_queries(),
            *(name for name in (b".schema", b".sql", b".storage") if self._special(name)),
        }
        for name, table in (await self._tables.catalog()).items():
            access = self._tables.access_to(name, table)
            names.update(name + form for form in _LISTED_FORMATS if access.shows(form))
            if table.key and access.is_visible:
                names.add(name)
        return Page(sorted(names))

    async def lookup(self, name: bytes, *, listed: bool = False) -> Node | None:
        if not listed:
            await self.site.refresh()
        table, form, options = split_name(name)
        if number := self._saved_queries().get(table + form):
            stored = await self._stored.lookup(table + form, listed=True)
            node = stored and await self.site.source_log.shown_for(number, stored)
            return node.with_options(options) if node and options is not None else node
        if name.startswith(b".") or self.site.has_made_way(self.path + b"/" + name):
            return self._special(name)
        access = await self._tables.access(table, 1 if listed else CATALOG_SECONDS)
        if access and form and options and is_for_loading(options) and access.shows(form):
            return LoadName(TableFile(self._tables, table, form, None), options)
        if access and form:
            return TableFile(self._tables, table, form, options) if access.shows(form) else None
        return (
            TableFolder(self._tables, table, options)
            if access and access.table.key and access.is_visible
            else None
        )

    async def hosts_scratch(self, name: bytes, targets: list[bytes]) -> bool:
        if not self.site.settings.writable or await self.lookup(name, listed=True):
            return False
        return ANY_FILE in targets or any(
            [await self.lookup(one, listed=True) for one in targets if b"." in one]
        )

    async def create(self, name: bytes, mode: int, flags: int, caller: Caller) -> tuple[Node, Handle]:
        return await self.open_existing(name, flags, caller, "there is no such table. Make tables with SQL.")

    async def remove(self, name: bytes, caller: Caller, *, folder: bool) -> None:
        if folder or not self.site.makes_way(self.path + b"/" + name, caller):
            raise self.site.refusal(
                self.path + b"/" + name, "a table or query cannot be removed here.", errno.EPERM
            )

    async def rename(
        self, name: bytes, new_parent: Node, new_name: bytes, how: RenameMode, caller: Caller
    ) -> None:
        raise self.not_renamed(name, errno.EPERM)


class _Position(msgspec.Struct, array_like=True):
    """How far a listing has come: among the stored rows, and among those that it may show."""

    key: Key | None = None
    fetched: int = 0
    admitted: int = 0


class TableFolder(SourceFolder):
    """A table as a folder of its rows."""

    def __init__(self, tables: Tables, table: bytes, options: bytes | None) -> None:
        super().__init__(tables.site, tables.site.path + b"/" + table)
        self._tables, self._table, self._options = tables, table, options
        if options is not None:
            self.inode = tables.site.source_log.inode_of(self.path + b"?" + options + b"/")

    async def names(self, after: bytes = b"") -> Page:
        await self.site.refresh()
        access = await self._tables.existing(self._table, 1 if after else 0)
        query = parse_query(self._options or b"", access.table.columns)
        at = msgspec.json.decode(after, type=_Position) if after else _Position()
        size = _PAGE if after else _FIRST_PAGE
        asked = Query(query.where, (), query.order, size, at.fetched if query.order else 0)
        keys = await (await self._tables.database()).keys(
            access.table, asked, None if query.order else at.key
        )
        stems = [self._tables.stem_of(key) for key in keys]
        if access.filters(None):
            stems = [
                stem
                for stem in stems
                if (access.exports(stem, None) if query.where or query.order else access.row(stem))
            ]
        stop = None if query.limit is None else max(0, query.offset + query.limit - at.admitted)
        names = [stem + ROW for stem in stems[max(0, query.offset - at.admitted) : stop]]
        if staged := await self.site.source_log.staged(self.path):
            own = {change.path.rpartition(b"/")[2]: change for change in staged}
            names = [
                name for name in names if name not in own or None not in (own[name].before, own[name].after)
            ]
            names += [
                name
                for name, change in own.items()
                if change.before is None and not after and not self._options
            ]
        is_last = len(keys) < size or (stop is not None and stop <= len(stems))
        return Page(
            names,
            None
            if is_last
            else msgspec.json.encode(_Position(keys[-1], at.fetched + size, at.admitted + len(stems))),
        )

    async def lookup(self, name: bytes, *, listed: bool = False) -> Node | None:
        path, stem = self.path + b"/" + name, name.removesuffix(ROW)
        if self.site.has_made_way(path) or (listed and stem == name):
            return None
        if listed:
            return RowFile(self._tables, self._table, stem, path, None)
        await self.site.refresh()
        own = self._tables.inserted.get(path, stem)

        async def find(access: Access) -> Found:
            is_visible = access.row(own) or (stem == name and self.site.source_log.view.level(path + b"/"))
            return await find_row(self._tables, access, own) if is_visible else Found(None)

        found = await self._tables.with_table(self._table, find)
        if stem == name:
            return RowFolder(self._tables, self._table, stem) if found.row is not None else None
        return (
            RowFile(self._tables, self._table, own, path, found)
            if found.row is not None or path in self.site.buffers
            else None
        )

    async def hosts_scratch(self, name: bytes, targets: list[bytes]) -> bool:
        access = await self._tables.existing(self._table, 1)
        may_write = (
            max(self.site.source_log.view.covering(self.path + b"/"), *access.exceptions, Level.HIDE)
            > Level.READ
        )
        return (
            may_write
            and self.site.settings.writable
            and (not name.endswith(ROW) or (bool(targets) and not await self.lookup(name)))
        )

    async def create(self, name: bytes, mode: int, flags: int, caller: Caller) -> tuple[Node, Handle]:
        path = self.path + b"/" + name
        self.site.require_writable(path)
        if not name.endswith(ROW):
            # EACCES makes it private scratch, which must not swallow what was meant as rows.
            is_temporary = any(
                one == ANY_FILE or one.endswith(ROW) for one in scratch_targets(name, flags, mode)
            )
            may_be_rows = not is_temporary and (b"." in name or is_mover(caller.pid))
            raise self.site.refusal(
                path,
                "a row's file is named KEY.json, or new.json to have its key made. Add many rows with >> on "
                "the table's .csv.",
                errno.EPERM if may_be_rows else errno.EACCES,
            )
        if self.site.has_made_way(path) or await self.lookup(name):
            return await self.open_existing(name, flags, caller, "the row is gone.")
        if is_mkstemp(flags, mode) and not is_for_inserts(name):
            raise self.site.refusal(path, "a temporary file is no row. Rename it to KEY.json.")
        file = RowFile(self._tables, self._table, name.removesuffix(ROW), path, Found(None))
        await file.permit(caller)
        return file, await file.open(flags | os.O_TRUNC, caller)

    async def remove(self, name: bytes, caller: Caller, *, folder: bool) -> None:
        path, stem = self.path + b"/" + name, name.removesuffix(ROW)
        if folder:
            raise self.site.refusal(path, "delete a row by its .json file.", errno.EPERM)
        if self._tables.inserted.pop(path, None) or self.site.makes_way(path, caller):
            return
        self.site.require_no_cleanup(path, caller)
        await self.site.refresh()
        access = await self._tables.existing(self._table)
        found = await find_row(self._tables, access, stem) if access.row(stem) else Found(None)
        if found.row is None:
            raise CairnError(errno.ENOENT, "No such row.")
        await RowWriter(self._tables, access, stem, path, caller.pid).delete(found)

    async def rename(
        self, name: bytes, new_parent: Node, new_name: bytes, how: RenameMode, caller: Caller
    ) -> None:
        is_backup = new_parent.inode == self.inode and is_set_aside(new_name)
        raise self.not_renamed(name, errno.EACCES if is_backup else errno.EPERM)
