"""Trying a source as a reader would use it, in bounded time. Nothing is changed, and no content is read."""

from contextlib import aclosing

import trio
from msgspec.structs import replace

from backends import OutageError
from backends.postgres.replies import Source
from backends.tables.model import Query
from vfs.sources.connections import login_for, open_bucket, open_database, open_storage
from vfs.sources.settings import Secret, Settings, secret_of, settings_of
from vfs.workspace import Workspace

# Long enough for a database that sleeps when it is idle.
_REQUEST_SECONDS = 10.0
_SECONDS = 15.0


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
            if listing.objects and workspace.outside.is_owner:
                await bucket.head(listing.objects[0].key)
        return True
    raise OutageError(f"It gave no answer within {_SECONDS:g} s.")


async def _probe_database(workspace: Workspace, settings: Settings, secret: Secret) -> bool:
    login = login_for(settings, workspace.agent, await workspace.outside.claims_of(workspace.agent))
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
