"""What a server asks before it has a lease."""

import errno

from backends.errors import CairnError
from backends.postgres.api.leased import NOTHING
from backends.postgres.api.shares import Share
from backends.postgres.driver.pool import Database


async def open_lease_by_token(database: Database, token: str, secret: bytes) -> None:
    await database.call(NOTHING, "api_open_lease", token, None, None, secret)


async def open_lease_as(admin: Database, workspace: str, agent: str, secret: bytes) -> None:
    await admin.call(NOTHING, "admin_open_lease", workspace, agent, secret)


async def shares_in(admin: Database, workspace: str, share_id: str | None) -> list[Share]:
    """One link, or the public folders. A login that does not own the schema finds none."""
    try:
        return await admin.call(list[Share], "admin_shares", workspace, share_id)
    except CairnError as error:
        if error.errno != errno.EACCES:
            raise
        return []
