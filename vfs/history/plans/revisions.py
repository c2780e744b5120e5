"""What some commits did to each document."""

from backends.postgres.api.history import HistoryCalls
from backends.postgres.arguments import Selection
from backends.postgres.replies import Moment, Revised
from vfs.core.write.services import Core
from vfs.history.plans.plan import BATCH

_PAGE = 2000


async def revised(
    calls: HistoryCalls, selection: Selection, path: bytes, *, for_undo: bool = False
) -> list[Revised]:
    """All that has to do with the path, and perhaps some more."""
    documents = await calls.changed(selection, path)
    found = []
    for first in range(0, len(documents), BATCH):
        found += await calls.revisions(selection, documents[first : first + BATCH], for_undo)
    return found


async def moments_from(core: Core, document: int, first: int) -> list[Moment]:
    """Oldest first, from the version before a commit, or the file's making. Empty if that is hidden."""
    found: list[Moment] = []
    before = core.metadata.cursor.commit + 1
    while page := await core.calls.history.timeline(document, before, _PAGE):
        for moment in page:
            found.append(moment)
            if moment.commit < first:
                return found[::-1]
        before = page[-1].commit
    return found[::-1] if found and found[-1].kind == "create" else []
