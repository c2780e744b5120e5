"""Checking staged or undone changes against the rows as they are now, and applying them."""

import errno
from collections.abc import Sequence

from backends.tables.model import Database, Table, Transaction
from backends.tables.values import Row
from vfs.sources.tables.access import Access
from vfs.sources.tables.changing import differing, given, moved_columns, settable, texts_of
from vfs.sources.tables.names import CASCADE, NO_ROW, ROW, key_of
from vfs.sources.tables.state import CATALOG_SECONDS, Tables, row_in, row_text
from vfs.workspace import Assessment, CairnError, Level, Logged, OutsideChange, shown


class _CannotError(Exception):
    """Its text is the reason."""


async def _row_of(tables: Tables, path: bytes) -> tuple[Access, bytes]:
    name, _, file = path.removeprefix(tables.site.path + b"/").partition(b"/")
    if path.endswith(CASCADE):
        raise _CannotError("a delete cascaded to other rows, which the log does not hold")
    if not file.endswith(ROW):
        raise _CannotError("the log does not hold the rows of so large a load, or of a table with no key")
    access = await tables.access(name, CATALOG_SECONDS)
    if access is None or not access.table.key:
        raise _CannotError("its table is gone, or has lost its key")
    return access, file.removesuffix(ROW)


async def assess_changes(
    tables: Tables, changes: Sequence[OutsideChange], found: Assessment, *, strict: bool, for_anyone: bool
) -> None:
    by_path: dict[bytes, list[OutsideChange]] = {}
    for change in changes:
        by_path.setdefault(change.path, []).append(change)
    for path, own in by_path.items():
        try:
            found.changes.extend(await _assess(tables, own, strict=strict, for_anyone=for_anyone))
        except _CannotError as error:
            found.refused[path] = str(error)
        except ValueError:
            found.refused[path] = "what it held has been removed by gc or purge"


async def _assess(
    tables: Tables, changes: list[OutsideChange], *, strict: bool, for_anyone: bool
) -> list[OutsideChange]:
    first, settings = changes[0], tables.site.settings
    access, stem = await _row_of(tables, first.path)
    if any(change.is_partial for change in changes):
        raise _CannotError("it changes columns that are out of your sight")
    visible = access.table_for(stem)
    table = access.whole_table if for_anyone else visible
    key = key_of(row_in(first.before) or row_in(first.after) or {}, table)
    stored = await (await tables.database(first.agent)).row(table, key) if key else None
    row = current = stored[1] if stored else None
    for change in changes:
        row = _folded(table, row, row_in(change.before), row_in(change.after), strict=strict, visible=visible)
    if row == current:
        return []
    if not settings.writable:
        raise _CannotError("its source is read-only")
    if row is None and not settings.allow_delete:
        raise _CannotError("that would delete the row, and its source deletes nothing")
    if for_anyone:
        return []
    level, needed = access.row(stem), Level.WRITE if current else Level.APPEND
    touched = access.all_columns if row is None else differing(current, row) if current else given(row)
    if any(own < needed and own != Level.PROPOSE for own in access.levels(stem, touched, level)):
        raise _CannotError(f"{tables.site.outside.agent} may not write it")
    old, new = (None if one is None else row_text(one) for one in (current, row))
    return [OutsideChange(first.source, first.path, old, new, first.agent)]


def _folded(
    table: Table, row: Row | None, before: Row | None, after: Row | None, *, strict: bool, visible: Table
) -> Row | None:
    """The row with a change applied. A refusal names only the columns of `visible`."""
    changes = settable(differing(before or {}, after or {}), table)
    if unknown := changes.keys() - {column.name for column in table.columns}:
        raise _CannotError(f"it sets {len(unknown)} columns that are gone or out of your sight")
    if row is None:
        if before is not None and (after is not None or strict):
            raise _CannotError("the row has been deleted meanwhile")
        return after
    if before is None:
        if strict or differing(row, changes):
            raise _CannotError("a row with its key has been made meanwhile")
        return row
    moved = (
        [name for name in differing(row, before) if name in row]
        if strict or after is None
        else moved_columns(row, before, changes)
    )
    if moved:
        named = [column.name for column in visible.columns if column.name in moved]
        raise _CannotError(f"{', '.join(named) or 'the row'} changed meanwhile")
    return None if after is None else row | changes


async def apply_change(
    tables: Tables, database: Database, transaction: Transaction, change: OutsideChange
) -> list[Logged]:
    """For a change that has just been assessed. Returns what the log is to have of it."""
    site = tables.site
    try:
        access, stem = await _row_of(tables, change.path)
        table, before, after = access.table_for(stem), row_in(change.before), row_in(change.after)
        if not database.atomic:
            await site.outside.check(site.id, change.path, Level.WRITE if before else Level.APPEND)
        if before is None:
            key, row = await transaction.insert(table, settable(after or {}, table))
            path = access.row_path(tables.stem_of(key))
            return [Logged(site.id, path, None, row_text(row))]
        key = key_of(before, table) or ()
        current = await transaction.row(table, key)
        wanted = _folded(table, current, before, after, strict=False, visible=table)
        if current is None or wanted == current:
            return []
        if wanted is None:
            gone = {change.path: row_text(current)}
            if await transaction.delete(table, key, cascade=site.settings.allow_cascade):
                gone[access.path + CASCADE] = NO_ROW
            return [Logged(site.id, path, text, None) for path, text in gone.items()]
        changes = differing(current, wanted)
        stored = await transaction.update(table, key, changes, current)
        old, new = texts_of(table, current, stored, changes)
        return [Logged(site.id, change.path, old, new)] if old != new else []
    except _CannotError as error:
        raise CairnError(errno.ESTALE, f"Nothing was changed: {shown(change.path)}: {error}.") from None
    except CairnError as error:
        raise CairnError(
            error.errno, f"Nothing was changed: {shown(change.path)}: {error.message}", change.path
        ) from error
