"""What a restore goes back to, for a source whose own clock says when an object was written."""

from datetime import UTC, datetime
from typing import NamedTuple

from backends.postgres.api.history import HistoryCalls


class RestorePoint(NamedTuple):
    """A path and a commit. `time` is what the user named in place of the commit, if so."""

    path: bytes
    commit: int
    time: datetime | None
    history: HistoryCalls

    async def is_before(self, nanoseconds: int) -> bool:
        moment = datetime.fromtimestamp(nanoseconds / 1e9, UTC)
        if self.time:
            return self.time.timestamp() < moment.timestamp()
        return await self.history.commit_at(moment, None) >= self.commit
