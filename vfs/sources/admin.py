"""Adding and changing sources, and probing one to see that it answers.

A probe takes bounded time, changes nothing and reads no content.
"""

import errno
from contextlib import aclosing

import trio
from msgspec.structs import replace

from backends import CairnError, OutageError
from backends.postgres.replies import Source
from backends.tables.model import Database, Query, Table
from vfs.formats.paths import display_path, is_within
from vfs.sources.common.connections import login_for, open_bucket, open_database, open_storage
from vfs.sources.common.settings import DEFAULT_KEEP, Secret, Settings, secret_of, settings_of
from vfs.sources.common.source_admin import SourceAdmin
from vfs.sources.common.source_log import SourceLog
from vfs.sources.tables.names import FORMATS, table_name
from vfs.workspace import Workspace

SHORTEST_INTERVAL = 1.0
# Long enough for a database that sleeps when it is idle.
_REQUEST_SECONDS = 10.0
_SECONDS = 15.0


async def source_at(workspace: Workspace, path: bytes) -> Source:
    for source in await SourceAdmin(workspace).all():
        if source.path == path:
            return source
    raise CairnError(errno.ENOENT, f"There is no source at {display_path(path)}. See mountctl source list.")


async def add_source(
    workspace: Workspace, path: bytes, settings: Settings, secret: Secret | Source
) -> Source:
    """In place of a secret, a query may have the source whose secret it shares."""
    await require_owner(workspace)
    for other in await SourceAdmin(workspace).all():
        if other.path == path:
            raise CairnError(
                errno.EEXIST,
                f"There is a source at {display_path(path)} already. Change it with mountctl source set.",
            )
        if is_within(path, other.path) and settings_of(other).kind != "postgres":
            raise CairnError(
                errno.EINVAL, f"{display_path(path)} is inside another source. Choose another path."
            )
    if not path:
        raise CairnError(errno.EINVAL, "A source cannot be the root. Choose a path such as /db.")
    if isinstance(secret, Source):
        parent, own, secret = secret.id, None, secret_of(secret, workspace.secrets.keyring)
    else:
        parent, own = None, await secret.stored(workspace, settings.url)
    await _check(workspace, path, settings, secret)
    await SourceAdmin(workspace).add(path, settings.stored(), own, parent, is_folder=not settings.is_file)
    return await source_at(workspace, path)


async def change_source(
    workspace: Workspace, source: Source, settings: Settings, secret: Secret | None
) -> None:
    await require_owner(workspace)
    before = settings_of(source)
    if (settings.kind, settings.is_file) != (before.kind, before.is_file):
        raise CairnError(errno.EINVAL, "A source cannot become another kind. Remove it, and add it anew.")
    stored = await secret.stored(workspace, settings.url) if secret else None
    if secret or _asks_more(before, settings):
        await _check(workspace, source.path, settings, secret or secret_of(source, workspace.secrets.keyring))
    else:
        _require_consistent(source.path, settings)
    await SourceAdmin(workspace).change(source, settings.stored(), stored)


async def check_source(workspace: Workspace, source: Source) -> None:
    await _check(workspace, source.path, settings_of(source), secret_of(source, workspace.secrets.keyring))


def _asks_more(before: Settings, after: Settings) -> bool:
    """Taking a right away must work while the source is down, and on a host without the key."""
    return (
        (before.query, before.role, before.watched) != (after.query, after.role, after.watched)
        or after.allow_sql > before.allow_sql
        or not {*after.indexed} <= {*before.indexed}
    )


async def require_owner(workspace: Workspace) -> None:
    if not (await workspace.agents.named(workspace.agent)).owner:
        raise CairnError(
            errno.EACCES, f"Only the workspace's owner may manage sources, and you are {workspace.agent}."
        )


def _require_consistent(path: bytes, settings: Settings) -> None:
    is_postgres = settings.kind == "postgres"
    problems = {
        "--allow-delete needs --writable too.": settings.allow_delete and not settings.writable,
        "--allow-cascade needs --allow-delete too.": settings.allow_cascade and not settings.allow_delete,
        "Queries and --allow-sql need a postgresql:// URL.": (settings.is_file or settings.allow_sql)
        and not is_postgres,
        "A query is read-only. Drop --writable and --allow-sql.": settings.is_file
        and (settings.writable or settings.allow_sql),
        "Give --query or --schema-snapshot, not both.": settings.snapshot and settings.query is not None,
        "A query's path ends with .csv, .jsonl, .json or .md.": settings.query is not None
        and not path.endswith(tuple(FORMATS)),
        "An agent's own SQL could leave its role. Drop --allow-sql or --role.": settings.allow_sql
        and settings.role,
        "A bucket has no roles, schemas or tables.": settings.kind == "bucket"
        and (settings.role or settings.schemas or settings.watched),
        "--keep is for the objects of a bucket.": is_postgres and settings.keep != DEFAULT_KEEP,
        "--watch is for a folder of tables, and needs --every.": settings.watched
        and (settings.is_file or not settings.every),
        "--index is for tables and buckets. Search finds a query that has --every.": settings.indexed
        and settings.is_file,
        "A bucket is indexed whole. Write --index '*'.": settings.kind == "bucket"
        and settings.indexed not in ((), ("*",)),
        "--every is at least 1s.": settings.every is not None and settings.every < SHORTEST_INTERVAL,
    }
    if problem := next((problem for problem, is_so in problems.items() if is_so), None):
        raise CairnError(errno.EINVAL, problem)


async def _check(workspace: Workspace, path: bytes, settings: Settings, secret: Secret) -> None:
    _require_consistent(path, settings)
    if settings.kind == "supabase" and settings.role and not secret.secret:
        raise CairnError(errno.EINVAL, "--role needs the project's JWT secret, in SUPABASE_JWT_SECRET.")
    if settings.kind == "bucket":
        async with aclosing(open_bucket(settings, secret)) as bucket:
            await bucket.list("", None, limit=1)
        return
    async with aclosing(
        open_database(settings, secret, login_for(settings, workspace.agent, {}))
    ) as database:
        tables = await _tables_by_name(database)
        for name in settings.indexed:
            if name != "*" and not name.startswith(".storage/") and not (name in tables and tables[name].key):
                raise CairnError(errno.EINVAL, await _why_not_indexable(workspace, settings, secret, name))
        if settings.query is not None:
            await database.columns_of(settings.query)
        if settings.allow_sql and await database.bypasses_views():
            raise CairnError(
                errno.EINVAL,
                "With that login, an agent's SQL could read the workspace's own tables or the server's "
                "files. "
                "Use one that is no superuser and does not own the cairnfs schema.",
            )


async def _tables_by_name(database: Database) -> dict[str, Table]:
    return {table_name(table).decode(): table for table in await database.tables()}


async def _why_not_indexable(workspace: Workspace, settings: Settings, secret: Secret, name: str) -> str:
    """A database lists only what its asker may read, so this asks again without the role."""
    login = login_for(replace(settings, role=None), workspace.agent, {})
    async with aclosing(open_database(settings, secret, login)) as database:
        table = (await _tables_by_name(database)).get(name)
    otherwise = "Or give --index with other tables, or --no-index."
    if table is None:
        where = " in those schemas" if settings.schemas else ""
        return (
            f"There is no table {name}{where} that the source's login may read, so it cannot be indexed. "
            f"Name it as ls shows it, or grant the login SELECT on it. {otherwise}"
        )
    if not table.key:
        return (
            f"The table {name} has no key that the source's login may read, so it cannot be indexed. "
            f"Give it a primary key. {otherwise}"
        )
    return (
        f"The role {settings.role} may not read the table {name}, which --index names. "
        f"Grant it SELECT on that table, and USAGE on its schema. {otherwise}"
    )


async def probe_source(workspace: Workspace, source: Source) -> bool:
    """Returns False for a database that answers, but has no table to show.

    An error names an object only to the owner, from whom nothing is hidden.
    """
    settings, secret = settings_of(source), secret_of(source, workspace.secrets.keyring)
    settings = replace(settings, timeout=min(settings.timeout, _REQUEST_SECONDS))
    with trio.move_on_after(_SECONDS):
        if settings.kind != "bucket":
            return await _probe_database(workspace, settings, secret)
        async with aclosing(open_bucket(settings, secret)) as bucket:
            listing = await bucket.list("", None, limit=1, deep=True)
            # Listing and reading are separate rights.
            if listing.objects and workspace.source_log.is_owner:
                await bucket.head(listing.objects[0].key)
        return True
    raise OutageError(f"It gave no answer within {_SECONDS:g} s.")


async def _probe_database(workspace: Workspace, settings: Settings, secret: Secret) -> bool:
    login = login_for(
        settings, workspace.agent, await SourceLog.of(workspace.opened).claims_of(workspace.agent)
    )
    async with aclosing(open_database(settings, secret, login)) as database:
        tables = await database.tables()
        if settings.query is not None:
            # Postgres checks rights only once a query starts.
            async with aclosing(await database.run(settings.query, "csv", Query(limit=0))) as records:
                while await records.next():
                    pass
    if settings.kind == "supabase":
        async with aclosing(open_storage(settings, secret, login)) as storage:
            return bool(await storage.buckets() or tables)
    return bool(tables) or settings.query is not None
