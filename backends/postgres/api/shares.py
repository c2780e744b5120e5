"""The functions for links and public folders, and what a server asks before it has a lease."""

import errno
import hashlib
from datetime import datetime

from backends.errors import suppress_errno
from backends.postgres.api.leased import NOTHING, SubjectCalls
from backends.postgres.driver.pool import Database
from backends.postgres.replies import Reply


class Share(Reply, frozen=True):
    id: str
    agent: str
    document: int | None
    path: bytes
    # Encrypted. None for a public folder, and for a link that was made on a host without the key.
    signature: str | None
    created: datetime
    expires: datetime | None
    # Of the signature. None for a public folder.
    digest: bytes | None

    def __repr__(self) -> str:
        return f"Share({self.id})"


def digest_of(signature: str) -> bytes:
    return hashlib.sha256(signature.encode(errors="replace")).digest()


class ShareCalls(SubjectCalls):
    is_always_live = True

    async def add(
        self,
        share_id: str,
        document: int | None,
        path: bytes,
        seconds: float | None,
        signature: str | None,
        digest: bytes | None,
    ) -> Share:
        """With no digest, it is a public folder."""
        return await self._call(
            Share, "api_add_share", share_id, document, path, digest is None, seconds, signature, digest
        )

    async def all(self) -> list[Share]:
        return await self._call(list[Share], "api_shares")

    async def revoke(self, share_id: str) -> bool:
        return await self._call(bool, "api_revoke_share", share_id)


async def open_lease_by_token(database: Database, token: str, secret: bytes) -> None:
    await database.call(NOTHING, "api_open_lease", token, None, None, secret)


async def open_lease_as(admin: Database, workspace: str, agent: str, secret: bytes) -> None:
    await admin.call(NOTHING, "admin_open_lease", workspace, agent, secret)


async def shares_in(admin: Database, workspace: str, share_id: str | None) -> list[Share]:
    """One link, or the public folders. A login that does not own the schema finds none."""
    with suppress_errno(errno.EACCES):
        return await admin.call(list[Share], "admin_shares", workspace, share_id)
    return []
