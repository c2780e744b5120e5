"""What the files of one database source share: its connections, its tables, and what it knows of rows."""

import errno
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from typing import TypeVar

import trio

from backends import CairnError, OutageError, suppress_errno
from backends.postgres.api.sources import OUTSIDE
from backends.postgres.arguments import Logged, Selection
from backends.postgres.replies import Source
from backends.tables.model import Database, Key, RevealingError, Table, Transaction
from backends.tables.values import Row, indented, parse
from vfs.core.access.globs import Level
from vfs.core.access.view import View
from vfs.core.lru import LruDict
from vfs.core.nodes import Node
from vfs.core.tasks import Mutex
from vfs.formats.paths import display_path
from vfs.formats.tables import LoadOptions
from vfs.formats.tables.row_hashes import header_tag
from vfs.sources.common.connections import login_for, open_database
from vfs.sources.common.site import Site
from vfs.sources.tables.access import Access
from vfs.sources.tables.names import is_shortened, key_in, row_stem, table_name

T = TypeVar("T")

# For how long a lookup may go by the tables as they were. One whose columns have changed is noticed at once.
CATALOG_SECONDS = 2.0

_REMEMBERED = 10_000


def row_text(row: Row) -> bytes:
    return (indented(row) + "\n").encode()


def row_in(text: bytes | None) -> Row | None:
    """Raises `ValueError` if it is not a row."""
    if text is None:
        return None
    row = parse(text.decode())
    if not isinstance(row, dict):
        raise ValueError(text)
    return row


def row_file(record: bytes) -> bytes:
    """A row's line of an export, as its own file has it."""
    return row_text(row_in(record) or {})


class DryRunError(Exception):
    """Rolls back what is done in `Tables.writing`, and goes no further."""


class Tables:
    """One database source, as its files share it."""

    def __init__(self, site: Site) -> None:
        self.site = site
        # The row that was last inserted under a name such as new.json.
        self.inserted: LruDict[bytes, bytes] = LruDict(_REMEMBERED)
        # A digest of each row as it was last seen, and when that was first.
        self.changed_at: LruDict[bytes, tuple[int, int]] = LruDict(_REMEMBERED)
        self.buckets: dict[bytes, Node] = {}
        self._long_keys: LruDict[bytes, Key] = LruDict(_REMEMBERED)
        self._databases: dict[str, tuple[object, Database]] = {}
        self._checked: dict[str, Source] = {}
        self._catalog: dict[bytes, Table] = {}
        self._catalog_at = -math.inf
        self._fetching = Mutex()
        self._access: dict[bytes, tuple[View, Table, Access]] = {}

    async def database(self, agent: str = "") -> Database:
        """As this client's agent. Under a role, a change is applied as the agent who wrote it."""
        source_log, source, settings = self.site.source_log, self.site.source, self.site.settings
        agent = agent if agent and settings.role else source_log.agent
        if self._checked.get(agent) is not source:
            secret, login = self.site.secret, login_for(settings, agent, await source_log.claims_of(agent))
            identity, earlier = (settings.url, secret, login), self._databases.get(agent)
            self._checked[agent] = source
            if earlier is None or earlier[0] != identity:
                self._databases[agent] = identity, open_database(settings, secret, login)
                self._catalog_at = -math.inf
                self.buckets.clear()
                if earlier:
                    await earlier[1].aclose()
        return self._databases[agent][1]

    async def aclose(self) -> None:
        while self._databases:
            await self._databases.popitem()[1][1].aclose()
        self._checked.clear()

    async def catalog(self, age: float = 0) -> dict[bytes, Table]:
        """By their names. Callers that wait together share one trip, and one failure."""
        database, asked = await self.database(), trio.current_time()
        if self._catalog_at < asked - age:
            with trio.move_on_after(self.site.settings.timeout) as waiting:
                async with self._fetching:
                    waiting.deadline = math.inf
                    if self._catalog_at < asked - age:
                        began = trio.current_time()
                        self._catalog = {table_name(table): table for table in await database.tables()}
                        self._catalog_at = began
            if waiting.cancelled_caught:
                raise OutageError(f"The source at {display_path(self.site.path)} did not answer in time.")
        return self._catalog

    async def access(self, name: bytes, age: float = 0) -> Access | None:
        """None if there is no such table."""
        table = (await self.catalog(age)).get(name) or ((await self.catalog()).get(name) if age else None)
        return self.access_to(name, table) if table else None

    def access_to(self, name: bytes, table: Table) -> Access:
        view, known = self.site.source_log.view, self._access.get(name)
        if known is None or known[0] is not view or known[1] != table:
            known = self._access[name] = view, table, Access(view, self.site.path + b"/" + name, table)
        return known[2]

    async def existing(self, name: bytes, age: float = 0) -> Access:
        if access := await self.access(name, age):
            return access
        raise CairnError(errno.ENOENT, f"The table {display_path(self.site.path + b'/' + name)} is gone.")

    async def with_table(self, name: bytes, work: Callable[[Access], Awaitable[T]]) -> T:
        """For reading. If the table has changed under it, it is done again."""
        with suppress_errno(errno.ESTALE):
            return await work(await self.existing(name, CATALOG_SECONDS))
        return await work(await self.existing(name))

    async def options_for(self, table: Table, options: LoadOptions) -> LoadOptions:
        """For a load, with what tells a row of NULLs from an empty row."""
        if not all(column.nullable for column in table.columns):
            return options
        header = header_tag(column.name for column in table.columns)
        return replace(
            options, has_exported_nulls=await self.site.source_log.calls.has_exported_nulls(header)
        )

    def stem_of(self, key: Key) -> bytes:
        stem = row_stem(key)
        if is_shortened(stem):
            self._long_keys[stem] = key
        return stem

    def key_in(self, stem: bytes, table: Table) -> Key | None:
        return self._long_keys.get(stem) if is_shortened(stem) else key_in(stem, table)

    @asynccontextmanager
    async def writing(
        self, pid: int, *, is_dry_run: bool = False
    ) -> AsyncIterator[tuple[Transaction, list[Logged]]]:
        """What is added to the list goes in the log first, so that a refusal there undoes the write."""
        database, source_log = await self.database(), self.site.source_log
        logged: list[Logged] = []
        is_on_record = False
        try:
            with suppress(DryRunError), self.redacting_errors():
                async with database.transaction() as transaction:
                    yield transaction, logged
                    await transaction.check()
                    if is_dry_run:
                        raise DryRunError
                    await source_log.record(logged, pid)
                    is_on_record = True
        except CairnError as error:
            # After an outage it may have been applied. Otherwise the log must say that it did not.
            if is_on_record and not isinstance(error, OutageError):
                with suppress(CairnError):
                    back = [Logged(c.source, c.path, c.after, c.before, c.through) for c in reversed(logged)]
                    await source_log.record(back, pid)
            raise

    @contextmanager
    def redacting_errors(self) -> Iterator[None]:
        try:
            yield
        except CairnError as error:
            self._redact(error)
            raise

    @property
    def may_hide(self) -> bool:
        """Whether any table, row or column of the source could be outside the view."""
        view, folder = self.site.source_log.view, self.site.path + b"/"
        return view.covering(folder) == Level.HIDE or Level.HIDE in view.levels_beneath(folder, dotted=False)

    def shown(self) -> list[Table] | None:
        """The tables in the view, each with its columns there. None if nothing is hidden."""
        tables = (self.access_to(name, table) for name, table in self._catalog.items())
        return [access.table for access in tables if access.is_named] if self.may_hide else None

    def _redact(self, error: CairnError) -> None:
        """The database quotes rows and names tables, which may not all be in the view."""
        cause: BaseException | None = error
        while cause and not isinstance(cause, RevealingError):
            cause = cause.__cause__
        if isinstance(cause, RevealingError) and (shown := self.shown()) is not None:
            tables = (
                self.access_to(name, one) for name, one in self._catalog.items() if one.name == cause.table
            )
            if {access.filters(None) for access in tables} == {False}:
                return
            partial = {table.name for table in self._catalog.values() if table not in shown}
            said, told = cause.message, cause.for_reader_of({table.name for table in shown} - partial)
            error.message = error.message.replace(said, told)
            error.faults = [one._replace(reason=one.reason.replace(said, told)) for one in error.faults]


class FromTables(Node):
    """A file that is generated from a source's tables, and from nothing else."""

    tables: Tables

    async def is_unwritten_since(self, commit: int) -> bool:
        """Whether the log shows no later write by an agent, and would show one. A query reads any source."""
        site = self.tables.site
        await site.refresh()
        source_log, path = site.source_log, b"" if site.settings.is_file else site.path
        if site.settings.role or (path and not source_log.view.covering(path + b"/")):
            return False
        changes = await source_log.changes(Selection(after=commit), path)
        return all(change.agent == OUTSIDE for change in changes) and not await source_log.staged(path)

    async def outside_mark(self) -> str | None:
        return await (await self.tables.database()).mark()
