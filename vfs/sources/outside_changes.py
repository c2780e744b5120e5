"""Finding what others have changed in a source: how it differs from its last survey plus the log since."""

import errno
import json
import sqlite3
from collections.abc import AsyncIterator
from contextlib import aclosing, closing
from pathlib import Path

import trio
from trio.to_thread import run_sync

from backends import CairnError, OutageError
from backends.postgres.api.sources import OUTSIDE
from backends.postgres.arguments import Selection
from backends.postgres.replies import Source, SourceChange
from vfs.formats.paths import display_path
from vfs.sources.common.settings import settings_of
from vfs.sources.common.source_admin import SourceAdmin
from vfs.sources.common.source_log import SourceLog
from vfs.sources.parts import Part, parts_of
from vfs.sources.surveys import Difference, Mark, Survey
from vfs.sources.tables.loader import DETAILED_ROWS
from vfs.sources.tables.row_writer import texts_of
from vfs.sources.tables.state import row_text
from vfs.workspace import Workspace

# A row is written just after its entry in the log. This long is allowed between.
SETTLE_SECONDS = 0.3

_COMMITS_PER_PAGE = 500
_DETAILED_BYTES = 32 << 20
_FOLDER_MARKER = b'"application/x-directory"'


async def record_outside_changes(workspace: Workspace, source: Source, file: Path) -> int:
    """Returns how many there were. A part with a problem does not keep the others from being looked at."""
    count = 0
    try:
        async with parts_of(workspace, source, settings_of(source).watched) as (parts, unknown):
            problems = [
                f"{display_path(source.path)} has no table {name} with a key that its login may read, "
                "so that cannot be watched."
                for name in unknown
            ]
            with closing(Survey(file)) as survey:
                await run_sync(survey.keep_only, {part.path for part in parts})
                for part in parts:
                    try:
                        count += await _Look(workspace, source, survey, part).run()
                    except OutageError:
                        raise
                    except CairnError as error:
                        problems.append(error.message)
    except sqlite3.Error as error:
        if error.sqlite_errorcode in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            await trio.Path(file).unlink(missing_ok=True)
        raise CairnError(errno.EIO, f"The last survey, in {file}, could not be used: {error}.") from error
    if problems:
        raise CairnError(errno.EINVAL, " ".join(problems))
    return count


class _Look:
    def __init__(self, workspace: Workspace, source: Source, survey: Survey, part: Part) -> None:
        self._workspace, self._source, self._survey, self._part = workspace, source, survey, part
        # What the database itself is likely to set when a row is written.
        self._side_effects = frozenset(
            column.name
            for column in (part.table.columns if part.table else ())
            if column.generated or column.kind in ("timestamp", "local_timestamp")
        )

    async def run(self) -> int:
        workspace, survey, part = self._workspace, self._survey, self._part
        identity = json.dumps([settings_of(self._source).url, part.table and part.table.key])
        mark = await run_sync(survey.begin, part.path, identity)
        start = await workspace.head()
        is_comparable = mark is not None and await self._follow(mark, start)
        async with aclosing(part.read()) as batches:
            async for batch in batches:
                await run_sync(survey.add, batch)
        count, changes = await run_sync(self._changes) if is_comparable else (0, [])
        if count:
            await trio.sleep(SETTLE_SECONDS)
            pending = [] if part.table else await SourceLog.of(workspace.opened).calls.pending(part.path)
            await run_sync(survey.leave_for_later, [one.change.path for one in pending])
            async for late in self._logged(start, await workspace.head()):
                if any(map(self._is_summary, late)):
                    return 0
                await run_sync(survey.leave_for_later, [change.path for change in late])
            count, changes = await run_sync(self._changes)
            await SourceAdmin(workspace).record_from_outside(changes)
        # If this is never reached, the next look finds those changes in the log, and does not repeat them.
        await run_sync(survey.keep, Mark(start, await workspace.head() if count else start))
        return count

    async def _follow(self, mark: Mark, until: int) -> bool:
        """Brings the last survey up to a commit. Returns False if the log does not say enough for that."""
        is_written = False
        for after, last in ((mark.followed, mark.reported), (mark.reported, until)):
            async for page in self._logged(after, last):
                changes = [c for c in page if c.agent != OUTSIDE or after >= mark.reported]
                if any(map(self._is_summary, changes)):
                    await trio.sleep(SETTLE_SECONDS)
                    return False
                await run_sync(self._survey.follow, changes)
                is_written = is_written or any(change.agent != OUTSIDE for change in changes)
        if is_written:
            await trio.sleep(SETTLE_SECONDS)
        return True

    async def _logged(self, after: int, until: int) -> AsyncIterator[list[SourceChange]]:
        for first in range(after, until, _COMMITS_PER_PAGE):
            selection = Selection(after=first, until=min(until, first + _COMMITS_PER_PAGE))
            yield [
                change
                for change in await self._workspace.source_log.changes(selection, self._part.path)
                if change.source == self._source.id
                and (self._part.table or _FOLDER_MARKER not in (change.after or change.before or b""))
            ]

    def _is_summary(self, change: SourceChange) -> bool:
        return change.path == self._part.summary_path

    def _changes(self) -> tuple[int, list[SourceChange]]:
        counts, size = {"inserted": 0, "updated": 0, "deleted": 0}, 0
        changes: list[SourceChange] = []
        for found in self._survey.differences(self._side_effects):
            counts[
                "inserted" if found.before is None else "deleted" if found.after is None else "updated"
            ] += 1
            if len(changes) <= DETAILED_ROWS and size <= _DETAILED_BYTES:
                changes.append(change := self._change(found))
                size += len(change.before or b"") + len(change.after or b"")
        if len(changes) > DETAILED_ROWS or size > _DETAILED_BYTES:
            summary = f"{json.dumps(counts)}\n".encode()
            changes = [SourceChange(self._source.id, self._part.summary_path, b"{}\n", summary)]
        return sum(counts.values()), changes

    def _change(self, found: Difference) -> SourceChange:
        path, before, after = found
        if not self._part.table:
            old, new = (None if side is None else row_text(side) for side in (before, after))
            return SourceChange(self._source.id, path, old, new)
        if before and after:
            after = {name: value for name, value in after.items() if name in before}
        old, new = texts_of(self._part.table, before, after)
        # The log may have forgotten all that a row held.
        return SourceChange(self._source.id, path, b"{}\n" if before == {} else old, new)
