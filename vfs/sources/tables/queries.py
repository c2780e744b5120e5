"""Saved queries, tables' definitions, and an agent's own SQL."""

import errno
import os
from collections.abc import Awaitable, Callable
from functools import partial

from backends import CairnError
from backends.decoding import decoded
from backends.tables.model import Query
from vfs.core.access.globs import Level
from vfs.core.nodes import Caller, Handle, Node, Page, is_writing
from vfs.formats.tables import parse_query
from vfs.sources.common.nodes import SourceFile, SourceFolder
from vfs.sources.tables.access import Access
from vfs.sources.tables.names import split_name
from vfs.sources.tables.state import FromTables, Tables
from vfs.sources.tables.streams import LocalRecords, Stream, StreamHandle, fetched_as

_MAX_SQL_LENGTH = 1 << 20


def _text(text: str) -> Stream:
    return Stream(LocalRecords(iter([text.encode()])), b"", (), Query())


async def run_query(tables: Tables, sql: str, form: bytes, options: bytes = b"") -> Stream:
    database = await tables.database()
    columns = await database.columns_of(sql)
    query = parse_query(options, columns)
    return Stream(await database.run(sql, fetched_as(form), query), form, columns, query)


async def saved_result(tables: Tables, options: bytes = b"") -> Stream:
    """What a source that is a file holds now."""
    settings = tables.site.settings
    if settings.query is not None:
        return await run_query(
            tables, settings.query, split_name(tables.site.path.replace(b"?", b"_"))[1], options
        )
    database = await tables.database()
    definitions = [await database.definition(table) for _, table in sorted((await tables.catalog()).items())]
    return _text("\n".join(definitions))


class _Result(SourceFile):
    is_generated = True

    def __init__(
        self, tables: Tables, path: bytes, start: Callable[[], Awaitable[Stream]], options: bytes = b""
    ) -> None:
        super().__init__(tables.site, path)
        self.inode = tables.site.source_log.inode_of(path + b"?" * bool(options) + options)
        self._start = start

    async def prepare_open(self, flags: int) -> None:
        if is_writing(flags):
            raise self.read_only()

    async def open(self, flags: int, caller: Caller) -> Handle:
        return StreamHandle(self.site, self.path, caller, self._checked_start)

    async def _checked_start(self) -> Stream:
        await self.site.refresh()
        return await self._start()


class QueryFile(_Result, FromTables):
    """The result of a saved query."""

    def __init__(self, tables: Tables, options: bytes = b"") -> None:
        super().__init__(tables, tables.site.path, partial(saved_result, tables, options), options)
        self.tables = tables

    def with_options(self, options: bytes) -> Node | None:
        return QueryFile(self.tables, options) if self.site.settings.query is not None else None


class SchemaFolder(SourceFolder):
    """The tables' definitions. Each is shown where all its columns are."""

    def __init__(self, tables: Tables) -> None:
        super().__init__(tables.site, tables.site.path + b"/.schema")
        self._tables = tables

    async def _shown(self, age: float) -> dict[bytes, Access]:
        found = {}
        for name, table in (await self._tables.catalog(age)).items():
            access, file = self._tables.access_to(name, table), self.path + b"/" + name + b".sql"
            # A rule on the definition itself can only hide it.
            is_hidden = self.site.source_log.view.hides(file, self.site.path + b"/")
            if access.is_named and access.table == table and not is_hidden:
                found[name + b".sql"] = access
        return found

    async def names(self, after: bytes = b"") -> Page:
        await self.site.refresh()
        return Page(sorted(await self._shown(0)))

    async def lookup(self, name: bytes, *, listed: bool = False) -> Node | None:
        if not listed:
            await self.site.refresh()
        access = (await self._shown(1 if listed else 0)).get(name)
        return (
            _Result(self._tables, self.path + b"/" + name, partial(self._definition, access))
            if access
            else None
        )

    async def _definition(self, access: Access) -> Stream:
        return _text(await (await self._tables.database()).definition(access.table, self._tables.shown()))


class SqlFolder(SourceFolder):
    """`.sql`: an agent writes NAME.sql here, as a private file, and reads its result as NAME.csv or in
    another format."""

    def __init__(self, tables: Tables) -> None:
        super().__init__(tables.site, tables.site.path + b"/.sql")
        self._tables = tables

    @staticmethod
    def is_open_to(tables: Tables) -> bool:
        """SQL can reach any table, so it is only for a view that hides nothing in the source."""
        site = tables.site
        is_shown = site.source_log.view.covering(site.path + b"/.sql/") > Level.HIDE
        return site.settings.allow_sql and is_shown and not tables.may_hide

    async def names(self, after: bytes = b"") -> Page:
        return Page([])

    async def lookup(self, name: bytes, *, listed: bool = False) -> Node | None:
        stem, form, options = split_name(name)
        if not form or not self.site.source_log.scratch_at(self.path + b"/" + stem + b".sql"):
            return None
        return _Result(
            self._tables,
            self.path + b"/" + stem + form,
            partial(self._run, stem, form, options or b""),
            options or b"",
        )

    async def create(self, name: bytes, mode: int, flags: int, caller: Caller) -> tuple[Node, Handle]:
        raise self.site.refusal(self.path + b"/" + name, "write a query here as NAME.sql, and read NAME.csv.")

    async def hosts_scratch(self, name: bytes, targets: list[bytes]) -> bool:
        return not split_name(name)[1]

    async def _run(self, stem: bytes, form: bytes, options: bytes) -> Stream:
        file = self.site.source_log.scratch_at(self.path + b"/" + stem + b".sql")
        if file is None or not self.is_open_to(self._tables):
            raise CairnError(errno.ENOENT, "No such query.")
        # A query that is run has reached the database, which is all that it was written for.
        file.is_unsaved = False
        text = os.pread(file.descriptor, _MAX_SQL_LENGTH + 1, 0)
        if len(text) > _MAX_SQL_LENGTH:
            raise CairnError(errno.EINVAL, "A query has at most 1 MiB. Shorten it.")
        return await run_query(self._tables, decoded(text, self.site.source_log.encoding.name), form, options)
