"""Installing and upgrading the schema.

Tables change only through `migrations/NNNN_name.sql`, each applied once. Its first line names the oldest
client that can still use the result. Functions hold no data, so every upgrade replaces them all.
"""

import errno
import hashlib
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import psycopg
from psycopg import sql

from backends.errors import CairnError
from backends.postgres.driver.connection import SCHEMA
from backends.postgres.replies import Installation

SQL_FOLDER = Path(__file__).parent
OLDEST_POSTGRES = 15

_ENGINE_SCHEMA = "procrastinate/sql/schema.sql"
_MIGRATION_LOCK = 0x636169726E6673
# Those that `functions/` defines, and then the two that only the first release did.
_FUNCTION_TYPES = """caller, commit_check, dir_entry, finding, former_path, lineage, moved_glob, path_move,
    scope, selection, stored_file, touched_name, listed, touched"""

# The plans must suit a large table even if they were made while it was small.
_API_SETTINGS = f"""security definer set search_path = {SCHEMA}, pg_temp
    set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off
    set jit = off"""


class Migration(NamedTuple):
    """One file of `migrations/`."""

    number: int
    name: str
    oldest_client: int
    text: str


def migrations(folder: Path = SQL_FOLDER) -> list[Migration]:
    found = []
    for number, file in enumerate(sorted((folder / "migrations").glob("*.sql")), 1):
        text = file.read_text("utf-8")
        oldest = re.match(r"-- oldest client: (\d+)\n", text)
        if not oldest or not file.name.startswith(f"{number:04}_"):
            raise CairnError(errno.EINVAL, f"{file.name} must be number {number} and name its oldest client.")
        found.append(Migration(number, file.stem, int(oldest[1]), text))
    return found


@cache
def client_version() -> int:
    """The number of the last migration that this process knows, even after its files have been upgraded."""
    return len(migrations())


def require_compatible(installation: Installation) -> None:
    client = client_version()
    if installation.oldest_client > client:
        raise CairnError(
            errno.EPROTO,
            f"The database needs a client of schema version {installation.oldest_client} or later, and this "
            f"is version {client}.",
            fix="Upgrade cairnfs on this host.",
        )
    if installation.schema_version < client:
        raise CairnError(
            errno.EPROTO,
            f"The database has schema version {installation.schema_version}, and this client needs {client}.",
            fix="Run mountctl migrate.",
        )


def is_installed(connection: psycopg.Connection[Any]) -> bool:
    query = "select from pg_tables where schemaname = %s and tablename = 'migration'"
    return connection.execute(query, [SCHEMA]).rowcount > 0


def _function_definitions(folder: Path) -> str:
    lines = (folder / "load_order.txt").read_text("utf-8").splitlines()
    return "\n".join((folder / name).read_text("utf-8") for name in lines if not name.startswith("#"))


def migrate(connection: psycopg.Connection[Any], folder: Path = SQL_FOLDER) -> list[str]:
    """Applies what is missing, all or nothing, and returns its names. A newer schema is left alone."""
    _require_suitable_server(connection)
    known = migrations(folder)
    functions = _function_definitions(folder / "functions")
    digest = hashlib.sha256((functions + _API_SETTINGS).encode()).hexdigest()
    with connection.transaction():
        exclude_migrations(connection)
        _add_pgvector(connection)
        connection.execute(f"set local search_path = {SCHEMA}")
        if not is_installed(connection):
            _create_schema(connection)
        applied = connection.execute("select functions from migration order by number").fetchall()
        if len(applied) > len(known) or (len(applied) == len(known) and applied[-1][0] == digest):
            if len(applied) > len(known) or not outsiders(connection):
                return []
            set_privileges(connection)
            return ["privileges"]
        _drop_functions(connection)
        _apply(connection, known[len(applied) :])
        _add_engine(connection)
        connection.execute(functions.encode())
        connection.execute("update migration set functions = %s where number = %s", [digest, len(known)])
        set_privileges(connection)
    return [step.name for step in known[len(applied) :]] or ["functions"]


def create_tables(connection: psycopg.Connection[Any], version: int, folder: Path = SQL_FOLDER) -> None:
    """As an earlier version had them, for a backup's rows. `migrate` must follow in the same transaction."""
    _create_schema(connection)
    _apply(connection, migrations(folder)[:version])


def exclude_migrations(connection: psycopg.Connection[Any]) -> None:
    """Until the transaction ends."""
    connection.execute("select pg_advisory_xact_lock(%s)", [_MIGRATION_LOCK])


def _apply(connection: psycopg.Connection[Any], steps: list[Migration]) -> None:
    for step in steps:
        connection.execute(step.text.encode())
        connection.execute("insert into migration values (%s, %s, %s)", step[:3])


def outsiders(connection: psycopg.Connection[Any]) -> list[str]:
    """The roles that have been granted anything of ours, but for the mount's. Each is quoted for SQL."""
    mount = f"select coalesce(to_regrole(quote_ident(mount_role))::text, '') from {SCHEMA}.installation"
    return sorted(_grantees(connection) - {connection.execute(mount).fetchall()[0][0]})


def _grantees(connection: psycopg.Connection[Any]) -> set[str]:
    rows = connection.execute(
        """select case grantee when 0 then 'public' else grantee::regrole::text end
             from pg_namespace n,
                  lateral (select n.nspacl, n.nspowner
                           union select relacl, relowner from pg_class where relnamespace = n.oid
                           union select proacl, proowner from pg_proc where pronamespace = n.oid
                          ) object (acl, owner), aclexplode(acl)
            where nspname = %s and grantee not in (owner, nspowner)
              and pg_get_userbyid(grantee) <> current_user""",
        [SCHEMA],
    )
    return {role for (role,) in rows}


def set_privileges(connection: psycopg.Connection[Any]) -> None:
    """Leaves the mount's role the api_* functions, and every other role nothing."""
    everyone = ", ".join({"public", *_grantees(connection)})
    for kind in ("all tables in schema", "all sequences in schema", "all functions in schema", "schema"):
        connection.execute(f"revoke all on {kind} {SCHEMA} from {everyone} cascade".encode())
    roles = connection.execute(f"select mount_role from {SCHEMA}.installation where mount_role is not null")
    mount_roles = [sql.Identifier(role).as_string(connection) for (role,) in roles]
    for role in mount_roles:
        connection.execute(f"grant usage on schema {SCHEMA} to {role}".encode())
    for name, signature in _functions(connection):
        if name.startswith("api_"):
            connection.execute(f"alter function {signature} {_API_SETTINGS}".encode())
            for role in mount_roles:
                connection.execute(f"grant execute on function {signature} to {role}".encode())
        elif name.startswith("admin_"):
            connection.execute(f"alter function {signature} set search_path = {SCHEMA}, pg_temp".encode())


def _require_suitable_server(connection: psycopg.Connection[Any]) -> None:
    major = connection.info.server_version // 10000
    if major < OLDEST_POSTGRES:
        raise CairnError(errno.EPROTO, f"The server is Postgres {major}. Use {OLDEST_POSTGRES} or later.")
    if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
        raise CairnError(errno.EPROTO, f"The database's encoding is {encoding}. Create one in UTF8.")


def _add_pgvector(connection: psycopg.Connection[Any]) -> None:
    """If the server has it and this role may. It goes where an application would look for it."""
    wanted = "select from pg_available_extensions where name = 'vector' and installed_version is null"
    if connection.execute(wanted).rowcount:
        has_own = connection.execute("select from pg_namespace where nspname = 'extensions'").rowcount
        with suppress(psycopg.DatabaseError), connection.transaction():
            connection.execute(f"create extension vector schema {'extensions' if has_own else 'public'}")


def _add_engine(connection: psycopg.Connection[Any]) -> None:
    """Procrastinate's tables and functions, as the installed version has them."""
    if connection.execute("select where to_regclass('procrastinate_jobs') is null").rowcount:
        from importlib.metadata import distribution

        connection.execute(Path(str(distribution("procrastinate").locate_file(_ENGINE_SCHEMA))).read_bytes())


def role_and_database(connection: psycopg.Connection[Any]) -> tuple[str, str]:
    """As the server knows them. A pooler may have other names for both."""
    role, database = connection.execute("select session_user::text, current_database()::text").fetchall()[0]
    return role, database


def prepare_schema(connection: psycopg.Connection[Any]) -> None:
    _require_suitable_server(connection)
    user, database = role_and_database(connection)
    # An administrator may have made the schema for a role that could not make it itself.
    if not connection.execute("select from pg_namespace where nspname = %s", [SCHEMA]).rowcount:
        try:
            connection.execute(f"create schema {SCHEMA}")
        except psycopg.errors.InsufficientPrivilege as error:
            raise CairnError(
                errno.EACCES,
                f"The role {user} may not create a schema. Have an administrator run: "
                f'GRANT CREATE ON DATABASE "{database}" TO "{user}".',
            ) from error


def _create_schema(connection: psycopg.Connection[Any]) -> None:
    prepare_schema(connection)
    connection.execute(
        """create table migration (number integer primary key, name text not null,
               oldest_client integer not null, applied timestamptz not null default now(), functions text)"""
    )


def _functions(connection: psycopg.Connection[Any]) -> list[tuple[str, str]]:
    query = """select proname, oid::regprocedure::text from pg_proc
                where pronamespace = %s::regnamespace and not starts_with(proname, 'procrastinate_')"""
    return connection.execute(query, [SCHEMA]).fetchall()


def _drop_functions(connection: psycopg.Connection[Any]) -> None:
    if signatures := [signature for _, signature in _functions(connection)]:
        connection.execute(f"drop function {', '.join(signatures)}".encode())
    connection.execute(f"drop type if exists {_FUNCTION_TYPES}")
