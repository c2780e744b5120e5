"""A backup's rows: reading them as of one moment, and loading them in one transaction. These calls block."""

import errno
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

import msgspec
import psycopg
from psycopg import sql

from backends.errors import CairnError
from backends.postgres.admin.stored_secrets import current_key_id, use_key
from backends.postgres.driver.connection import SCHEMA, connect, translated
from backends.postgres.replies import Block
from backends.postgres.schema import migrate
from backends.system.keyring import Keyring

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

# What `mountctl init` leaves is empty: no commit, nothing set up, and nobody connected.
_USES = """
    select format('the workspace %s has files or settings', name) from workspace w
     where head > 0
        or exists (select from audit where workspace = w.id and action not in ('read', 'refused', 'gc'))
    union all
    select 'it is mounted' from lease where mount is not null and ended is null and expires > now()
    limit 1"""
_DROPS = f"""
    select format('drop table if exists %s cascade', oid::regclass) from pg_class
     where relnamespace = '{SCHEMA}'::regnamespace and relkind = 'r'
    union all
    select format('drop routine if exists %s cascade', oid::regprocedure) from pg_proc
     where pronamespace = '{SCHEMA}'::regnamespace
    union all
    select format('drop type if exists %s cascade', t.oid::regtype)
      from pg_type t left join pg_class c on c.oid = typrelid
     where typnamespace = '{SCHEMA}'::regnamespace and (typtype in ('e', 'd') or relkind = 'c')"""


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


def require_empty(url: str) -> None:
    with long_transaction(url) as connection:
        _require_empty(connection)


def _require_empty(connection: psycopg.Connection[Any]) -> None:
    if migrate.is_installed(connection):
        # A commit that is under way is so either seen here or refused.
        connection.execute("select from workspace for update")
        use = connection.execute(_USES).fetchone()
    else:
        query = "select 'it has a table named ' || tablename from pg_tables where schemaname = %s"
        use = connection.execute(f"{query} and tablename <> 'restoring'", [SCHEMA]).fetchone()
    if use:
        raise CairnError(
            errno.EEXIST,
            f"A restore would overwrite what this database holds: {use[0]}. Nothing was changed. "
            "Name an empty one with --database, or use a new MOUNTCTL_HOME.",
        )


def reserve_id(url: str) -> uuid.UUID:
    """The restored installation's id, under which its blocks go.

    It is new, so that a copy never shares blocks with its original, whose gc would remove them. It is kept,
    so that a second try takes over what an interrupted one has left in the store.
    """
    with long_transaction(url) as connection:
        migrate.exclude_migrations(connection)
        _require_empty(connection)
        migrate.prepare_schema(connection)
        connection.execute("create table if not exists restoring as select gen_random_uuid() as id")
        reserved: uuid.UUID = connection.execute("select id from restoring").fetchall()[0][0]
        return reserved


@contextmanager
def loading(
    url: str,
    installation: uuid.UUID,
    store: str,
    version: int,
    tables: list[Table],
    keyring: Keyring,
    folder: Path,
) -> Iterator["Loader"]:
    """Makes the tables of that schema version. Leaving upgrades them with `folder`'s SQL, and commits."""
    with long_transaction(url) as connection:
        migrate.exclude_migrations(connection)
        _require_empty(connection)
        role = (None, None)
        if migrate.is_installed(connection):
            role = connection.execute("select mount_role, mount_password from installation").fetchall()[0]
        connection.execute("; ".join(drop for (drop,) in connection.execute(_DROPS)).encode())
        migrate.create_tables(connection, version, folder)
        connection.execute(
            "update installation set id = %s, store = %s, mount_role = %s, mount_password = %s",
            [installation, store, *role],
        )
        yield Loader(connection, tables)
        migrate.migrate(connection, folder)
        # Without the backup's key, secrets are set again under one that this host has.
        key = keyring.keys().get(str(current_key_id(connection))) or keyring.latest_or_new()
        use_key(connection, keyring, key)
        connection.execute("select admin_finish_restore()")
        for table in tables_in(connection):
            connection.execute(sql.SQL("analyze {}").format(table.names()[0]))


class Loader:
    def __init__(self, connection: psycopg.Connection[Any], tables: list[Table]) -> None:
        self._connection = connection
        known = {table.name: set(table.columns) for table in tables_in(connection)}
        for table in tables:
            if unknown := set(table.columns) - known.get(table.name, set()):
                raise CairnError(
                    errno.EPROTO,
                    f"The backup has a column {table.name}.{min(unknown)}, which this version does not know. "
                    "Restore it with the version that made it.",
                )
            for column, last in table.counters.items():
                name = table.names()[0].as_string(connection)
                connection.execute("select setval(pg_get_serial_sequence(%s, %s), %s)", [name, column, last])

    def is_alone(self) -> bool:
        """Whether its transaction still keeps every other restore out."""
        try:
            self._connection.execute("select")
        except psycopg.Error:
            return False
        return True

    def add(self, table: Table, lines: bytes) -> None:
        """Whole lines in COPY's text format."""
        with self._connection.cursor().copy(
            sql.SQL("copy {} ({}) from stdin").format(*table.names())
        ) as copy:
            copy.write(lines)
