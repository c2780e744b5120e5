"""What only the role that owns the schema can do. These calls block."""

import errno
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import msgspec
import psycopg
from psycopg import sql
from psycopg.types.string import TextLoader

from backends.decoding import local_text
from backends.errors import CairnError
from backends.postgres.admin.stored_secrets import StoredSecret, current_key_id, stored_secrets, use_key
from backends.postgres.driver.connection import SCHEMA, connect, is_pooled, translated
from backends.postgres.driver.portable import Login, login_of
from backends.postgres.driver.spares import Spare, put_aside, take_spare
from backends.postgres.driver.urls import with_login
from backends.postgres.replies import Block, Installation, LiveLease, WorkspaceSummary
from backends.postgres.schema import migrate
from backends.system.keyring import Key, Keyring, NoKeyError

T = TypeVar("T")


@contextmanager
def administer(url: str) -> Iterator["Admin"]:
    with connect(url) as connection, translated():
        yield Admin(url, connection)


@contextmanager
def administer_briefly(url: str) -> Iterator["Admin"]:
    """For calls that leave nothing behind in the session, so that a spare connection will do."""
    key = f"admin {url}"
    spare = take_spare(key) or Spare(connect(url), False, set())
    try:
        with translated():
            yield Admin(url, spare.blocking)
    except BaseException:
        spare.blocking.close()
        raise
    put_aside(key, spare)


class Admin:
    def __init__(self, url: str, connection: psycopg.Connection[Any]) -> None:
        self._url = url
        self._connection = connection

    def _call(self, shape: type[T], function: str, *arguments: object) -> T:
        slots = ", ".join(["%s"] * len(arguments))
        rows = self._connection.execute(f"select {SCHEMA}.{function}({slots})::text".encode(), arguments)
        return msgspec.json.decode(rows.fetchall()[0][0] or "null", type=shape)

    def is_installed(self) -> bool:
        return migrate.is_installed(self._connection)

    def migrate(self, keyring: Keyring) -> list[str]:
        """A database that has no key gets this host's, in the same transaction."""
        with self._connection.transaction():
            applied = migrate.migrate(self._connection)
            if self.key_id() is None:
                use_key(self._connection, keyring, keyring.latest_or_new())
        return applied

    def key_id(self) -> str | None:
        return current_key_id(self._connection)

    def stored_secrets(self) -> list[StoredSecret]:
        return list(stored_secrets(self._connection))

    def rotate_key(self, keyring: Keyring, key: Key) -> bool:
        """A password of the mount role that cannot be read is replaced. Returns whether it was."""
        with self._connection.transaction():
            use_key(self._connection, keyring, key)
            try:
                self.mount_url(keyring)
            except NoKeyError:
                self._set_password(str(self.mount_role()), key)
                return True
        return False

    def installation(self) -> Installation:
        return self._call(Installation, "api_hello")

    def set_store(self, url: str) -> None:
        self._connection.execute(f"update {SCHEMA}.installation set store = %s", [url])

    def is_store_in_use(self) -> bool:
        """Whether it holds content, or a mount could be about to put some there."""
        query = f"""select from {SCHEMA}.extent where block is not null union all
                    select from {SCHEMA}.lease where mount is not null and ended is null and expires > now()
                    limit 1"""
        return self._connection.execute(query).rowcount > 0

    def mount_role(self) -> str | None:
        role: str | None = self._connection.execute(
            f"select mount_role from {SCHEMA}.installation"
        ).fetchall()[0][0]
        return role

    def mount_url(self, keyring: Keyring) -> str | None:
        """The mount role's login. None if there is no such role, or if this is that role."""
        query = f"select mount_role, mount_password from {SCHEMA}.installation"
        try:
            role, stored = self._connection.execute(query).fetchall()[0]
        except psycopg.errors.InsufficientPrivilege:
            return None
        if not role:
            return None
        password = stored and keyring.decrypt(stored, "the mount role's password")
        return with_login(self._url, role + self._tenant(), password, self._connection.info.dbname)

    def url_for_mounts(self, keyring: Keyring) -> str:
        """The mount role's login if it is to be had, and otherwise this one. Views hold either way."""
        with suppress(NoKeyError):
            return self.mount_url(keyring) or self._url
        return self._url

    def mount_login(self, keyring: Keyring) -> Login | None:
        """The mount role's login, for another host."""
        url = self.mount_url(keyring)
        return login_of(url, self._connection) if url else None

    def owns_schema(self) -> bool:
        query = "select from pg_namespace where nspname = %s and pg_has_role(nspowner, 'usage')"
        return self._connection.execute(query, [SCHEMA]).rowcount > 0

    def outsiders(self) -> list[str]:
        return migrate.outsiders(self._connection)

    def _tenant(self) -> str:
        """Supavisor tells projects apart by the end of the user's name, as in `postgres.project`."""
        login = self._connection.info.user
        if "." not in login:
            return ""
        role, _ = migrate.role_and_database(self._connection)
        return login.removeprefix(role) if login.startswith(f"{role}.") else ""

    def is_pooled(self) -> bool:
        return is_pooled(self._connection)

    def add_mount_role(self, keyring: Keyring) -> None:
        """Does nothing if this role may not create roles."""
        role = f"cairnfs_mount_{secrets.token_hex(4)}"
        name, database = sql.Identifier(role), self._database()
        with suppress(psycopg.errors.InsufficientPrivilege), self._connection.transaction():
            self._connection.execute(sql.SQL("create role {} login").format(name))
            self._connection.execute(sql.SQL("grant connect on database {} to {}").format(database, name))
            # The functions lock a row, then read what came before. A database's own default may hide that.
            isolation = "alter role {} set default_transaction_isolation = 'read committed'"
            self._connection.execute(sql.SQL(isolation).format(name))
            self._set_mount_role(role)
            self._set_password(role, keyring.require(str(self.key_id()), "make the mount role"))

    def _set_password(self, role: str, key: Key) -> None:
        password = secrets.token_urlsafe(24)
        # Sent as a verifier, so that the server's log cannot show the password.
        verifier = self._connection.pgconn.encrypt_password(password.encode(), role.encode()).decode()
        self._connection.execute(sql.SQL("alter role {} password {}").format(sql.Identifier(role), verifier))
        self._connection.execute(
            f"update {SCHEMA}.installation set mount_password = %s", [key.encrypt(password)]
        )

    def drop_mount_role(self) -> None:
        with self._connection.transaction():
            name, database = sql.Identifier(str(self.mount_role())), self._database()
            self._set_mount_role(None)
            self._connection.execute(
                sql.SQL("revoke all on schema {} from {}").format(sql.Identifier(SCHEMA), name)
            )
            self._connection.execute(sql.SQL("revoke all on database {} from {}").format(database, name))
            self._connection.execute(sql.SQL("drop role {}").format(name))

    def _database(self) -> sql.Identifier:
        return sql.Identifier(migrate.role_and_database(self._connection)[1])

    def _set_mount_role(self, role: str | None) -> None:
        query = f"update {SCHEMA}.installation set mount_role = %s, mount_password = null"
        self._connection.execute(query, [role])
        migrate.set_privileges(self._connection)

    def open_lease(self, workspace: str, agent: str | None, secret: bytes) -> None:
        self._call(type(None), "admin_open_lease", workspace, agent, secret)

    def open_lease_by_token(
        self, token: str, workspace: str | None, agent: str | None, secret: bytes
    ) -> None:
        """The mount's role may do this too."""
        self._call(type(None), "api_open_lease", token, workspace, agent, secret)

    def leases(self) -> list[LiveLease]:
        """The live ones, of every workspace."""
        return self._call(list[LiveLease], "admin_leases")

    def workspaces(self) -> list[WorkspaceSummary]:
        return self._call(list[WorkspaceSummary], "admin_workspaces")

    def workspace(self, name: str) -> WorkspaceSummary:
        for workspace in self.workspaces():
            if workspace.name == name:
                return workspace
        raise CairnError(errno.ENOENT, f"There is no workspace named {name}. See mountctl workspace list.")

    def busy_workspaces(self) -> set[str]:
        """Those with a source that has an interval, or with something to index."""
        return self._call(set[str], "admin_busy_workspaces")

    def add_workspace(self, name: str, owner: str = "owner") -> None:
        self._call(type(None), "admin_add_workspace", name, owner, os.getuid(), os.getgid())

    def remove_workspace(self, name: str) -> int:
        """Returns the id that it had."""
        return self._call(int, "admin_remove_workspace", name)

    def broken_rows(self, workspace: str) -> list[tuple[str, int, str]]:
        """Each broken invariant, how many rows break it, and one of them."""
        return self._call(list[tuple[str, int, str]], "admin_check_rows", workspace)

    def used_blocks(self, workspace: str) -> list[tuple[Block, bytes | None]]:
        return self._call(list[tuple[Block, bytes | None]], "admin_used_blocks", workspace)

    def known_blocks(self, workspace_id: int) -> set[str]:
        query = f"select replace(id::text, '-', '') from {SCHEMA}.block where workspace = %s"
        return {name for (name,) in self._connection.execute(query, [workspace_id])}

    def query(self, text: bytes) -> tuple[list[str], list[tuple[Any, ...]]]:
        """The columns and rows of a user's SQL, which finds our tables without their schema's name."""
        # Python's times have no infinity, which our own tables hold.
        for name in ("date", "timestamp", "timestamptz", "interval"):
            self._connection.adapters.register_loader(name, TextLoader)
        try:
            cursor = self._run_script(local_text(text, "The SQL").encode())
            while cursor.nextset():
                pass
            if cursor.description is None:
                return [], []
            return [column.name for column in cursor.description], cursor.fetchall()
        except psycopg.DatabaseError as error:
            raise CairnError(
                errno.EINVAL, f"The SQL failed: {error.diag.message_primary or error}."
            ) from error

    def _run_script(self, text: bytes) -> psycopg.Cursor[Any]:
        """The likes of VACUUM need a session's setting, and go without where it would outlive us."""
        with suppress(psycopg.errors.ActiveSqlTransaction), self._connection.transaction():
            self._connection.execute(f"set local search_path = public, {SCHEMA}")
            return self._connection.execute(text)
        if self.is_pooled():
            return self._connection.execute(text)
        self._connection.execute(f"set search_path = public, {SCHEMA}")
        try:
            return self._connection.execute(text)
        finally:
            self._connection.execute("reset search_path")
