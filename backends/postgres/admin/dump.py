"""Reading the schema's rows as of one moment, for a backup. These calls block."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager
from graphlib import TopologicalSorter
from typing import Any

import msgspec
import psycopg
from psycopg import sql

from backends.errors import CairnError
from backends.postgres.driver.connection import SCHEMA, connect, translated
from backends.postgres.replies import Block

# Every other table is in a backup, whoever adds it. `admin_finish_restore` makes up for these.
_LEFT_OUT = re.compile(
    # They describe the database itself.
    r"installation|migration|restoring"
    # Their holders do not come along.
    r"|lock|hold"
    # The search index.
    r"|unindexed|indexed|passage|term|vector_set|vectors_\d+"
    # The queue, which is made again from `step`.
    r"|procrastinate_\w+"
)

# Text is so the same on any server, and no limit that a host sets for its applications cuts the work short.
_SETTINGS = f"""
    select set_config(name, value, true)
      from (values ('search_path', '{SCHEMA}'), ('DateStyle', 'ISO'), ('TimeZone', 'UTC'),
                   ('IntervalStyle', 'postgres'), ('bytea_output', 'hex'), ('extra_float_digits', '3'),
                   ('row_security', 'off'), ('synchronous_commit', 'on'), ('statement_timeout', '0'),
                   ('lock_timeout', '0'), ('transaction_timeout', '0'),
                   ('idle_in_transaction_session_timeout', '0')) wanted (name, value)
     where current_setting(name, true) is not null"""
_TABLES = f"""
    select relname::text,
           array(select attname::text from pg_attribute
                  where attrelid = t.oid and attnum > 0 and not attisdropped and attgenerated = ''
                  order by attnum),
           array(select other.relname::text from pg_constraint k join pg_class other on other.oid = confrelid
                  where conrelid = t.oid and confrelid <> t.oid)
      from pg_class t where relnamespace = '{SCHEMA}'::regnamespace and relkind = 'r' order by relname"""
_COUNTERS = f"""
    select t.relname::text, attname::text, pg_sequence_last_value(s.oid)
      from pg_class s join pg_depend on objid = s.oid and classid = 'pg_class'::regclass
      join pg_class t on t.oid = refobjid and refclassid = 'pg_class'::regclass
      join pg_attribute on attrelid = t.oid and attnum = refobjsubid
     where s.relnamespace = '{SCHEMA}'::regnamespace and s.relkind = 'S'"""


class Table(msgspec.Struct, frozen=True):
    """A table as a backup describes it."""

    name: str
    columns: list[str]
    # The last number that each identity column has given out.
    counters: dict[str, int]

    def names(self) -> tuple[sql.Composable, sql.Composable]:
        return sql.Identifier(SCHEMA, self.name), sql.SQL(", ").join(map(sql.Identifier, self.columns))


@contextmanager
def long_transaction(url: str, opening: str | None = None) -> Iterator[psycopg.Connection[Any]]:
    """It leaves nothing in the session, which a pooler may pass on. `opening` precedes the snapshot."""
    with connect(url) as connection, translated(), connection.transaction():
        if opening:
            connection.execute(opening.encode())
        connection.execute(_SETTINGS)
        yield connection


@contextmanager
def blocks_kept(url: str) -> Iterator[None]:
    """No block leaves the store meanwhile; see `admin/backups.sql`. Leaving fails if the lock was lost."""
    with long_transaction(url, "set transaction isolation level read committed") as connection:
        connection.execute("lock table migration in share mode")
        yield


@contextmanager
def snapshot(url: str, workspace: str | None) -> Iterator["Snapshot"]:
    with long_transaction(url, "set transaction isolation level repeatable read, read only") as connection:
        yield Snapshot(connection, workspace)


def tables_in(connection: psycopg.Connection[Any]) -> list[Table]:
    """Those that a backup holds, each after the ones that it refers to."""
    found = {row[0]: row for row in connection.execute(_TABLES) if not _LEFT_OUT.fullmatch(row[0])}
    counters = connection.execute(_COUNTERS).fetchall()
    order = TopologicalSorter({name: needs for name, _, needs in found.values()}).static_order()
    return [
        Table(name, found[name][1], {column: last for of, column, last in counters if of == name and last})
        for name in order
        if name in found
    ]


class Snapshot:
    """The rows of one workspace, or of all, as of one moment."""

    def __init__(self, connection: psycopg.Connection[Any], workspace: str | None) -> None:
        self._connection = connection
        query = "select id, name, head from workspace where name = coalesce(%s, name) order by name"
        found = connection.execute(query, [workspace]).fetchall()
        if workspace is not None and not found:
            raise CairnError(
                errno.ENOENT, f"There is no workspace named {workspace}. See mountctl workspace list."
            )
        self._ids = sql.SQL("any({}::integer[])").format([number for number, _, _ in found])
        self.heads: dict[str, int] = {name: head for _, name, head in found}
        self.tables = tables_in(connection)

    def rows(self, table: Table) -> Iterator[bytes]:
        """Lines in COPY's text format."""
        query = sql.SQL("select {1} from {0}").format(*table.names())
        if (key := "id" if table.name == "workspace" else "workspace") in table.columns:
            query += sql.SQL(" where {} = {}").format(sql.Identifier(key), self._ids)
        with self._connection.cursor().copy(sql.SQL("copy ({}) to stdout").format(query)) as copy:
            yield from map(bytes, copy)

    def blocks(self) -> Iterator[tuple[int, Block]]:
        """Each that any version or undo needs, with its workspace's id."""
        query = sql.SQL(
            """select workspace, id, size, checksum from block
                where workspace = {} and (workspace, id) in (
                    select workspace, block from extent
                    union all select workspace, unnest(kept_blocks) from outside_change)"""
        )
        with self._connection.cursor("blocks") as cursor:
            cursor.itersize = 5000
            for workspace, *block in cursor.execute(query.format(self._ids)):
                yield workspace, Block(*block)
