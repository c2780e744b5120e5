"""Filling an empty database with a backup's rows, in one transaction. These calls block."""

import errno
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg
from psycopg import sql

from backends.errors import CairnError
from backends.postgres.admin.dump import Table, long_transaction, tables_in
from backends.postgres.admin.stored_secrets import current_key_id, use_key
from backends.postgres.driver.connection import SCHEMA
from backends.postgres.schema import migrate
from backends.system.keyring import Keyring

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
