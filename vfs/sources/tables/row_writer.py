"""Changing one row: at once, or by staging it in a branch or a request."""

import errno
from collections.abc import Collection
from typing import NamedTuple

import msgspec

from backends import CairnError
from backends.postgres.arguments import Logged
from backends.postgres.replies import Kept, SourceChange
from backends.tables.arrays import unusual_arrays
from backends.tables.model import Database, Key, Loaded, Table, Texts, Transaction
from backends.tables.values import Row
from vfs.core.access.globs import Level
from vfs.core.processes import Process
from vfs.core.write.merge_bases import MAX_COUNTER
from vfs.formats.paths import display_path
from vfs.formats.tables import changed_columns, fingerprint, same_value
from vfs.formats.tables.row_hashes import cell_hashes
from vfs.sources.common.source_bases import Fingerprints
from vfs.sources.common.source_versions import Versions, how_to_force
from vfs.sources.tables.access import Access
from vfs.sources.tables.names import ALL_ROWS, CASCADE, NO_ROW, counts_text, key_of
from vfs.sources.tables.row_versions import (
    fingerprints,
    is_copy,
    keeps_a_change,
    older_cells,
    older_values,
    row_version,
    shows,
)
from vfs.sources.tables.state import Tables, row_in, row_text


class Found(NamedTuple):
    """A row as this agent sees it."""

    row: Row | None
    # The change to it that waits, if one does.
    staged: SourceChange | None = None


def differing(before: Row, after: Row) -> Row:
    return {
        name: value
        for name, value in after.items()
        if name not in before or not same_value(before[name], value)
    }


def settable(values: Row, table: Table) -> Row:
    computed = {column.name for column in table.columns if column.generated}
    return {name: value for name, value in values.items() if name not in computed}


def given(values: Row) -> list[str]:
    return [name for name, value in values.items() if value is not None]


def moved_columns(current: Row, before: Row, changes: Row) -> list[str]:
    """The changed columns that now hold neither what they held nor what they are to hold."""
    return [
        name
        for name, value in changes.items()
        if name in before and not any(same_value(current.get(name), known) for known in (before[name], value))
    ]


def staged_columns(found: Found) -> Row:
    staged = found.staged
    return (
        differing(row_in(staged.before or None) or {}, row_in(staged.after or None) or {}) if staged else {}
    )


def _as_last_known(current: Row, saved: Row, known: Fingerprints) -> Row:
    """The row that a save was made from, as far as its fingerprints tell.

    A column that has changed since held what the save has, or else a value that equals neither.
    """
    base = dict(current)
    for name in current.keys() & known.keys() & saved.keys():
        if fingerprint(current[name]) != known[name]:
            is_kept = fingerprint(saved[name]) == known[name]
            base[name] = saved[name] if is_kept else f"\0{known[name]}"
    return base


def texts_of(
    table: Table, before: Row | None, after: Row | None, columns: Row | None = None
) -> tuple[bytes | None, bytes | None]:
    """For the log.

    Of an update it keeps the key and the columns that were set, so an undo touches only those.
    """
    if before and after:
        names = {*table.key, *(differing(before, after) if columns is None else columns)}
        before, after = (
            {name: value for name, value in row.items() if name in names} for row in (before, after)
        )
    return row_text(before) if before else None, row_text(after) if after else None


def kept_texts(texts: Texts | None, columns: Collection[str]) -> Kept | None:
    """For the log, since an undo cannot tell them from the row's JSON."""
    own = {name: text for name, text in (texts or {}).items() if name in columns}
    return Kept([], msgspec.json.encode(own)) if own else None


async def as_staged(database: Database, table: Table, values: Row) -> Row:
    return await database.typed(table, values) | unusual_arrays(values, table.columns)


async def find_row(tables: Tables, access: Access, stem: bytes) -> Found:
    table, path = access.table_for(stem), access.row_path(stem)
    key = tables.key_in(stem, table)
    stored = await (await tables.database()).row(table, key) if key is not None else None
    row = stored[1] if stored and tables.stem_of(stored[0]) == stem else None
    staged = next(iter(await tables.site.source_log.staged(path)), None)
    return Found(overlaid(row, staged, table), staged) if staged else Found(row)


def overlaid(row: Row | None, staged: SourceChange, table: Table) -> Row | None:
    """The row with a staged change applied, in the table's columns only: its writer may see more."""
    try:
        before, after = row_in(staged.before), row_in(staged.after)
    except ValueError:
        return row
    if after is None:
        return None
    merged = row | differing(before, after) if row and before else after
    visible = {column.name for column in table.columns}
    return {name: value for name, value in merged.items() if name in visible}


class RowWriter:
    """Changes one row. `through` is the file that is being written: the row's own or one column's."""

    def __init__(self, tables: Tables, access: Access, stem: bytes, through: bytes, pid: int) -> None:
        self._tables, self._site, self._access = tables, tables.site, access
        self._stem, self._through, self._pid = stem, through, pid
        self._table, self._path = access.table_for(stem), access.row_path(stem)

    async def permit(self, level: Level, needed: Level, found: Found) -> bool:
        """Returns whether the change has to wait."""
        site = self._site
        site.require_writable(self._through)
        site.require_level(self._through, level, needed)
        waits = bool(site.source_log.tree.branch or level == Level.PROPOSE or found.staged)
        if waits and (await self._tables.database()).atomic:
            await site.source_log.check(site.id, self._through, needed, staged=True, base=self._path)
            return True
        await site.require_direct(self._through, level, needed, base=self._path)
        return False

    async def require_fresh(self, found: Found, saved: Row, saver: Process) -> None:
        """Raises what `update` would for a stale save, and changes nothing."""
        assert found.row
        base, changes = self._changes(found.row, saved, self._known(saver))
        self._require_unmoved(found.row, base, changes)
        await self._require_no_older_value(found, saved, changes, saver)

    def _known(self, saver: Process) -> Fingerprints:
        site = self._site
        is_forced = site.source_log.versions.is_forced(self._through)
        return {} if is_forced else site.bases.for_save(site.id, self._path, saver).met

    def _is_partial(self, saved: Row) -> bool:
        return any(column.name not in saved for column in self._table.columns)

    def _changes(self, row: Row, saved: Row, known: Fingerprints) -> tuple[Row, Row]:
        """The row that the save was made from, and the columns that it sets."""
        base = _as_last_known(row, saved, known)
        changes = settable(changed_columns(base, saved), self._table)
        if self._is_partial(saved):
            # Whoever gives only some columns means each of them, even one that is as it was when last read.
            changes |= settable(changed_columns(row | changes, saved | changes), self._table)
        return base, changes

    async def update(self, found: Found, saved: Row, saver: Process) -> None:
        assert found.row
        site = self._site
        base, changes = self._changes(found.row, saved, self._known(saver))
        if not changes:
            return
        if fixed := [
            c.name
            for c in self._table.columns
            if c.name in changes and (c.name in self._table.key or c.always_identity)
        ]:
            raise self._site.refusal(
                self._through,
                f"{fixed[0]} identifies the row, and cannot be changed. Save a new row instead.",
                errno.EINVAL,
            )
        own = self._access.row(self._stem)
        levels = [self._access.column(self._stem, name, own) for name in changes]
        waits = await self.permit(min(levels), Level.WRITE, found)
        await self._require_no_older_value(found, saved, changes, saver)
        if waits:
            self._require_unmoved(found.row, base, changes)
            start = (row_in(found.staged.after) if found.staged else None) or found.row
            after = start | await as_staged(await self._tables.database(), self._table, changes)
            await self._stage(start, after)
            # It may be applied or not, so other runs cannot know what these columns hold.
            written, lasting = (
                fingerprints({name: after[name] for name in changes}),
                dict.fromkeys(changes, ""),
            )
        else:
            after = await self._update_now(found.row, base, changes)
            written = lasting = fingerprints({name: after[name] for name in changes if name in after})
            self._note_written(after, saved, changes, saver)
        if site.bases.for_save(site.id, self._path, saver).met:
            site.bases.note_write(site.id, self._path, written, saver, lasting=lasting)
        site.source_log.versions.end_force(self._through)

    def _note_written(self, row: Row, saved: Row, changes: Row, saver: Process) -> None:
        had = fingerprints({name: value for name, value in row.items() if name in saved})
        version = row_version(had, is_partial=len(had) < len(row), sets=changes)
        self._site.source_log.versions.note(self._site.id, self._path, version, saver)

    async def _require_no_older_value(self, found: Found, saved: Row, changes: Row, saver: Process) -> None:
        """A program that has read the row again may have shown it to nobody."""
        assert found.row
        source_log, versions = self._site.source_log, self._site.versions_of(self._path, saver)
        if self._is_partial(saved) and not any(version.is_read for version in versions.agent):
            # It is no copy of anything, and only sets its columns.
            return
        columns = changes.keys() - staged_columns(found).keys()
        older = {name: values for name in columns if (values := older_values(versions, name, found.row))}
        exports = (
            [] if self._is_partial(saved) else await source_log.exports_of(self._site.id, self._access.path)
        )
        exported = older_cells(versions, exports, self._table, found.row)
        doubted = sorted(columns & {*older, *exported})
        if not doubted or source_log.versions.is_forced(self._through):
            return
        is_counter = len(changes) == 1 and len(row_text(changes)) <= MAX_COUNTER + len(*changes)
        if is_counter and any(
            source_log.is_locked_by(path, self._pid) for path in (self._path, self._through)
        ):
            return
        typed = await (await self._tables.database()).typed(
            self._table, {name: changes[name] for name in doubted}
        )
        back = {
            column.name: typed[column.name]
            for column in self._table.columns
            if column.name in doubted and column.name in typed
            if fingerprint(typed[column.name]) in older.get(column.name, ())
            or cell_hashes(typed[column.name], column) & exported.get(column.name, set())
        }
        if back and not self._is_deliberate(versions, found.row, saved, changes, back):
            source_log.versions.note_refusal(self._site.id, self._path, saver)
            raise self._stale(
                f"it would put back your older value of {', '.join(back)}, which someone else has changed"
            )

    def _is_deliberate(self, versions: Versions, row: Row, saved: Row, changes: Row, back: Row) -> bool:
        """Whether the saver has just read what it takes `back`, and the save is no edit of an older copy."""
        is_picked = self._is_partial(saved) and saved.keys() <= {*changes, *self._table.key}
        if shows(versions.own_read, back, row):
            return is_picked or changes.keys() == back.keys() or keeps_a_change(versions, back, saved, row)
        return is_picked and shows(versions.script_read, back, row)

    def require_no_deleted_copy(self, values: Row, saver: Process) -> None:
        """For an insert. An agent's own delete forgets its versions, so any that are left are stale."""
        site, key = self._site, self._table.key
        if self._is_partial(values) or site.source_log.versions.is_forced(self._through):
            return
        rest = {name: value for name, value in values.items() if name not in key}
        if is_copy(site.versions_of(self._path, saver), rest):
            reason = f"the row has been deleted since you read it. {how_to_force(self._through)}"
            raise site.refusal(self._through, reason, errno.ESTALE)

    async def _update_now(self, row: Row, base: Row, changes: Row) -> Row:
        async with self._tables.writing(self._pid) as (transaction, log):
            key = self._key(row)
            current = await self._locked(transaction, key)
            self._require_unmoved(current, base, changes)
            texts = await transaction.texts(self._table, key)
            after = await transaction.update(self._table, key, changes, current)
            self._log(log, current, after, changes, kept_texts(texts, changes))
        return after

    async def insert(self, found: Found, values: Row, saver: Process) -> bytes:
        """Returns the stem of the new row's name."""
        saved, values = values, settable(values, self._table)
        waits = await self.permit(self._inserting(self._stem, values), Level.APPEND, found)
        if not found.staged:
            self.require_no_deleted_copy(saved, saver)
        self._site.source_log.versions.end_force(self._through)
        if waits:
            await self._stage(None, await as_staged(await self._tables.database(), self._table, values))
            self._site.bases.forget(self._site.id, self._path)
            return self._stem
        async with self._tables.writing(self._pid) as (transaction, log):
            if (made := await transaction.insert(self._table, values)) is None:
                path = self._access.path + ALL_ROWS
                log.append(Logged(self._site.id, path, None, counts_text(Loaded(1)), self._through))
                return self._stem
            key, row = made
            stem = self._tables.stem_of(key)
            self._path = self._access.row_path(stem)
            if (level := self._inserting(stem, values)) not in (Level.APPEND, Level.WRITE):
                self._site.require_level(self._through, min(level, Level.READ), Level.APPEND)
            self._log(log, None, row)
        self._site.forget(self._path)
        self._note_written(row, row, row, Process())
        return stem

    async def delete(self, found: Found) -> None:
        assert found.row
        site = self._site
        if not (found.staged and found.staged.before is None):
            site.require_deletable(self._through)
        if await self.permit(self._deleting(found), Level.WRITE, found):
            await self._stage(found.row, None)
            return
        async with self._tables.writing(self._pid) as (transaction, log):
            key = self._key(found.row)
            current = await self._locked(transaction, key)
            texts = await transaction.texts(self._table, key)
            try:
                cascaded = await transaction.delete(self._table, key, cascade=site.settings.allow_cascade)
            except CairnError as error:
                fix = " That needs a source with --allow-cascade." if error.errno == errno.EPERM else ""
                raise site.refusal(self._through, error.message + fix, error.errno) from error
            self._log(log, current, None, kept=kept_texts(texts, current))
            if cascaded:
                log.append(Logged(site.id, self._access.path + CASCADE, NO_ROW, None, self._through))
        site.forget(self._path)

    def _inserting(self, stem: bytes, values: Row) -> Level:
        return self._access.inserting(stem, given(values), self._access.row(stem))

    def _deleting(self, found: Found) -> Level:
        is_own_staged = found.staged and found.staged.before is None
        return self._access.row(self._stem) if is_own_staged else self._access.deleting(self._stem)

    def _key(self, row: Row) -> Key:
        return self._tables.key_in(self._stem, self._table) or key_of(row, self._table) or ()

    async def _locked(self, transaction: Transaction, key: Key) -> Row:
        if current := await transaction.row(self._table, key):
            return current
        raise self._site.refusal(
            self._through, "the row is gone, or its row security does not let you change it.", errno.ESTALE
        )

    def _require_unmoved(self, current: Row, base: Row, changes: Row) -> None:
        if moved := moved_columns(current, base, changes):
            raise self._stale(f"someone else has changed {', '.join(moved)} since you read it")

    def _stale(self, cause: str) -> CairnError:
        advice = f"Read it again, as with cat, and redo your edit. {how_to_force(self._through)}"
        return CairnError(
            errno.ESTALE, f"{display_path(self._through)}: not saved: {cause}. {advice}", self._through
        )

    def _log(
        self,
        log: list[Logged],
        before: Row | None,
        after: Row | None,
        columns: Row | None = None,
        kept: Kept | None = None,
    ) -> None:
        old, new = texts_of(self._table, before, after, columns)
        if old != new:
            log.append(Logged(self._site.id, self._path, old, new, self._through, kept=kept))

    async def _stage(self, before: Row | None, after: Row | None) -> None:
        old, new = (None if row is None else row_text(row) for row in (before, after))
        if old != new:
            await self._site.source_log.stage([SourceChange(self._site.id, self._path, old, new)], self._pid)
