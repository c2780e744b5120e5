"""Refusing at `write` the bytes that take an agent past its quota, since shells ignore an error from `close`.

The reply to `open` says how much is left. Postgres is asked again only once the writes may have used that up,
and the commit has the last word.
"""

from collections.abc import Iterable

from backends.postgres.records import Extent, QuotaRoom
from vfs.workspace.core import Core
from vfs.workspace.open_file import OpenFile


class QuotaCheck:
    """Counts one descriptor's writes."""

    def __init__(self, core: Core, file: OpenFile, room: QuotaRoom) -> None:
        self._core, self._file = core, file
        self._room: QuotaRoom | None = room
        self._written = 0

    async def check(self, offset: int | None, data: bytes) -> None:
        """An append has no offset."""
        room, draft = self._room, self._file.draft
        self._written += len(data)
        if room is None or draft is None or self._written <= room.left:
            return
        stored = (await self._core.replica.stat(self._file.inode)).size
        start = draft.size if offset is None else offset
        stop = start + len(data)
        size = stored + stop if draft.append else max(draft.size_over(stored), stop)
        if size <= room.charged + room.left:
            return

        def held_from(first: int) -> int:
            """How many bytes the draft will hold from an offset on."""
            new = max(first, start)
            replaced = _overlap(draft.extents, new, stop)
            return _overlap(draft.extents, first, size) - replaced + max(stop - new, 0)

        added = None if draft.keep is not None else held_from(0 if draft.append else stored)
        self._room = await self._core.calls.require_quota_room(self._file.inode, held_from(0), added)
        self._written = 0


def _overlap(extents: Iterable[Extent], start: int, stop: int) -> int:
    return sum(max(min(extent.stop, stop) - max(extent.start, start), 0) for extent in extents)
