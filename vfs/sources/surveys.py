"""What a source held when this host last looked, kept on disk. Everything here blocks."""

import errno
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from backends import CairnError
from backends.postgres.api.sources import OUTSIDE
from backends.postgres.replies import Source, SourceChange
from backends.tables.values import Row, compact
from vfs.sources.tables.row_writer import differing
from vfs.sources.tables.state import row_in
from vfs.workspace import Workspace

# The agent that the log names for a change that was not made through cairnfs.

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
    """One workspace's surveys, under a home's data folder."""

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
    """One source's survey, a part for each table or bucket. What follows `begin` lasts only with `keep`."""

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
