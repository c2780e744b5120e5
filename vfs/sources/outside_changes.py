"""Finding what others have changed in a source: how it differs from its last survey plus the log since."""

import errno
import json
import os
import sqlite3
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import aclosing, closing
from pathlib import Path
from typing import NamedTuple

import trio
from trio.to_thread import run_sync

from backends import CairnError, OutageError
from backends.postgres.api.sources import OUTSIDE
from backends.postgres.arguments import Selection
from backends.postgres.replies import Source, SourceChange
from backends.tables.values import Row, compact
from vfs.formats.paths import display_path
from vfs.sources.common.settings import settings_of
from vfs.sources.common.source_admin import SourceAdmin
from vfs.sources.common.source_log import SourceLog
from vfs.sources.parts import Part, parts_of
from vfs.sources.tables.loader import DETAILED_ROWS
from vfs.sources.tables.row_writer import differing, texts_of
from vfs.sources.tables.state import row_in, row_text
from vfs.workspace import Workspace

# A survey that is under way holds its file's lock.
_PURGE_WAIT_SECONDS = 60
# "0" is the byte after "/".
_HELD_WITHIN = "(path = :path or path > :first and path < :last) and text <> :blank"

_SCHEMA = """
pragma secure_delete = on;
create table if not exists part (
    id integer primary key, path blob unique, identity text, followed integer, reported integer);
create table if not exists known (part integer, path blob, text blob, primary key (part, path));
-- These three are about the part that is being looked at.
create temp table found (path blob primary key, text blob);
-- Written through cairnfs since the last survey.
create temp table written (path blob primary key);
-- Written through cairnfs during this survey, which may or may not have seen it.
create temp table unsettled (path blob primary key);
"""

_DIFFERENCES = """
select * from (
    select f.path, k.text, f.text, f.path in written from found f
      left join known k on k.part = :part and k.path = f.path where k.text is not f.text
    union all
    select path, text, null, false from known where part = :part and path not in (select path from found)
) where path not in unsettled
"""

# A row is written just after its entry in the log. This long is allowed between.
SETTLE_SECONDS = 0.3

_COMMITS_PER_PAGE = 500
_DETAILED_BYTES = 32 << 20
_FOLDER_MARKER = b'"application/x-directory"'


class Mark(NamedTuple):
    """Where in the log a part's survey stands."""

    # It takes in every change up to this commit,
    followed: int
    # and those from outside up to this one.
    reported: int


class Difference(NamedTuple):
    """A row or an object that is not what it was. None is its absence."""

    path: bytes
    before: Row | None
    after: Row | None


class Surveys:
    """What one workspace's sources held when this host last looked, under a home's data folder. It blocks."""

    def __init__(self, state: Path, workspace: Workspace) -> None:
        self._folder = state / "surveys"
        self._prefix = workspace.block_store.prefix.replace("/", "-")

    def file(self, source: Source) -> Path:
        return self._folder / f"{self._prefix}{source.id}.sqlite"

    def forget(self, source: Source) -> None:
        self.file(source).unlink(missing_ok=True)

    def purge(self, path: bytes, dry_run: bool) -> int:
        """Blanks the rows at or under a path, and counts them. Without its key, the next survey would take
        a row for new, and log all that it holds."""
        values = {"path": path, "first": path + b"/", "last": path + b"0", "blank": b"{}"}
        count = 0
        for file in self._folder.glob(f"{self._prefix}*.sqlite"):
            try:
                with closing(sqlite3.connect(file, timeout=_PURGE_WAIT_SECONDS)) as db, db:
                    db.executescript(_SCHEMA)
                    (held,) = db.execute(
                        f"select count(*) from known where {_HELD_WITHIN}", values
                    ).fetchone()
                    if held and not dry_run:
                        db.execute(f"update known set text = :blank where {_HELD_WITHIN}", values)
                    count += held
            except sqlite3.Error as error:
                if error.sqlite_errorcode not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                    raise CairnError(
                        errno.EIO, f"The survey in {file} could not be purged: {error}. Purge again."
                    ) from error
                if not dry_run:
                    file.unlink(missing_ok=True)
        return count

    def keep_only(self, sources: Iterable[Source]) -> None:
        for file in {*self._folder.glob(f"{self._prefix}*.sqlite")} - {*map(self.file, sources)}:
            file.unlink(missing_ok=True)


class Survey:
    """One source's survey, a part for each table or bucket. It blocks. What follows `begin` needs `keep`."""

    def __init__(self, file: Path) -> None:
        file.parent.mkdir(mode=0o700, exist_ok=True)
        os.close(os.open(file, os.O_RDWR | os.O_CREAT, 0o600))
        self._db = sqlite3.connect(file, check_same_thread=False)
        self._part = 0
        try:
            self._db.executescript(_SCHEMA)
        except sqlite3.Error:
            self.close()
            raise

    def close(self) -> None:
        self._db.close()

    def keep_only(self, paths: set[bytes]) -> None:
        self._db.rollback()
        with self._db:
            for part, path in self._db.execute("select id, path from part").fetchall():
                if path not in paths:
                    self._db.execute("delete from known where part = ?", [part])
                    self._db.execute("delete from part where id = ?", [part])

    def begin(self, path: bytes, identity: str) -> Mark | None:
        """None if there is nothing to compare with."""
        self._db.rollback()
        for table in ("found", "written", "unsettled"):
            self._db.execute(f"delete from {table}")
        self._db.execute("insert or ignore into part (path) values (?)", [path])
        query = "select id, identity, followed, reported from part where path = ?"
        self._part, earlier, *mark = self._db.execute(query, [path]).fetchone()
        if earlier == identity:
            return Mark(*mark)
        self._db.execute("update part set identity = ? where id = ?", [identity, self._part])
        return None

    def follow(self, changes: Iterable[SourceChange]) -> None:
        for change in changes:
            place = (self._part, change.path)
            if change.after is None:
                self._db.execute("delete from known where part = ? and path = ?", place)
                continue
            # An update is on record with only the columns that it set.
            known = self._db.execute("select text from known where part = ? and path = ?", place).fetchone()
            is_update = known and change.before is not None and change.after
            row = ((row_in(known[0]) if is_update else None) or {}) | (row_in(change.after or None) or {})
            self._db.execute("replace into known values (?, ?, ?)", (*place, compact(row).encode()))
            if change.agent != OUTSIDE:
                self._db.execute("insert or ignore into written values (?)", [change.path])

    def add(self, found: Iterable[tuple[bytes, bytes]]) -> None:
        self._db.executemany("replace into found values (?, ?)", found)

    def leave_for_later(self, paths: Iterable[bytes]) -> None:
        self._db.executemany("insert or ignore into unsettled values (?)", ([path] for path in paths))

    def differences(self, side_effects: frozenset[str]) -> Iterator[Difference]:
        """Columns that only one side has do not count, nor `side_effects` in a row that an agent wrote."""
        for path, known, found, is_written in self._db.execute(_DIFFERENCES, {"part": self._part}):
            before, after = row_in(known), row_in(found)
            if before is not None and after is not None:
                changed = differing(before, after).keys() & before.keys()
                if not (changed - side_effects if is_written else changed):
                    continue
            yield Difference(path, before, after)

    def keep(self, mark: Mark) -> None:
        """Only what differs is written, so an unchanged source costs the disk nothing."""
        part = {"part": self._part} | mark._asdict()
        for statement in (
            """delete from known where part = :part
                and path not in (select path from found) and path not in unsettled""",
            """replace into known select :part, path, text from found f where path not in unsettled
                and text is not (select text from known where part = :part and path = f.path)""",
            """update part set followed = :followed, reported = :reported
                where id = :part and (followed, reported) is not (:followed, :reported)""",
        ):
            self._db.execute(statement, part)
        self._db.commit()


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
