"""Staged or undone changes: checking them against today's rows, applying them, and who may read them.

A load that the log has as one entry is taken back from its journal, together with the undo's other loads into
that table. A row that also has entries of its own is taken back by itself, with the loads' changes to it.
"""

import errno
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import NamedTuple, cast

import msgspec
from msgspec.structs import replace

from backends import CairnError
from backends.postgres.arguments import Logged
from backends.postgres.replies import SourceChange
from backends.tables.journal import DELIMITER, Journal, header_for, lines_in
from backends.tables.model import Conflict, Database, Loaded, Reverted, Table, Texts, Transaction
from backends.tables.values import Row, Value, parse
from vfs.core.access.globs import Level
from vfs.formats.paths import display_path, is_within
from vfs.history.source_changes import Assessment
from vfs.sources.tables.access import Access
from vfs.sources.tables.loader import UNDOABLE
from vfs.sources.tables.names import ALL_ROWS, CASCADE, NO_ROW, ROW, counts_text, key_of, row_stem
from vfs.sources.tables.row_writer import differing, given, kept_texts, moved_columns, settable, texts_of
from vfs.sources.tables.state import CATALOG_SECONDS, Tables, row_in, row_text


class CannotError(Exception):
    """A change cannot be taken back. The text is the reason."""


def reason_for(conflict: Conflict) -> str:
    return {
        "deleted": "the row has been deleted meanwhile",
        "made": "a row with its key has been made meanwhile",
        "changed": f"{', '.join(conflict.columns) or 'the row'} changed meanwhile",
        "columns": "it sets columns that are gone or out of your sight",
    }[conflict.cause]


class Step(NamedTuple):
    """A change to make to one row."""

    before: Row | None
    after: Row | None
    # Of the row after, as far as they are known.
    texts: Texts


class LoadsReversal(SourceChange, frozen=True):
    """What an undo is to do at TABLE/+rows. It is partial if a later one could take back more."""

    # Newest first.
    loads: tuple[SourceChange, ...] = ()
    # The paths of the rows that are taken back by themselves.
    apart: frozenset[bytes] = frozenset()
    conflicts: int = 0


class AssessedLoads(NamedTuple):
    """What an undo can and cannot take back of one table's loads."""

    reversal: LoadsReversal | None
    refused: dict[bytes, str]
    # For each row that is apart, the loads' steps, newest first. Each has its load's place among them.
    steps: dict[bytes, list[tuple[int, Step]]]


async def assess_loads(
    tables: Tables, access: Access, loads: Sequence[SourceChange], apart: Collection[bytes]
) -> AssessedLoads:
    site, table, path = tables.site, access.table, loads[0].path
    if access.exceptions - {Level.WRITE}:
        raise CannotError("your view keeps you from some of its table's rows or columns")
    if not all(load.kept for load in loads):
        raise CannotError(
            f"its rows were not kept, or have been removed by gc or purge. A load keeps {UNDOABLE}"
        )
    if not site.settings.writable:
        raise CannotError("its source is read-only")
    if site.source_log.view.covering(path) < Level.WRITE:
        raise CannotError(f"{site.source_log.agent} may not write it")
    plan = LoadsReversal(
        site.id, path, NO_ROW, None, loads[0].agent, loads=tuple(loads), apart=frozenset(apart)
    )
    lines: dict[bytes, list[tuple[int, bytes]]] = defaultdict(list)
    database = await tables.database(plan.agent)
    with tables.redacting_errors():
        async with database.transaction() as transaction:
            source = _lines(tables, access, plan, lambda row, place, line: lines[row].append((place, line)))
            found = await transaction.revert(table, source, None, may_delete=True, cascade=False)
    steps: dict[bytes, list[tuple[int, Step]]] = defaultdict(list)
    for row, own in lines.items():
        for place, line in reversed(own):
            goal, expected = (row_in(side.strip() or None) for side in line.split(DELIMITER)[1:])
            sides = [side and await database.typed(table, _values(side, table)) for side in (expected, goal)]
            steps[row].append((place, Step(sides[0], sides[1], _texts(goal or {}, table))))

    refused, done = _refusals(tables, access, path, found), found.loaded
    if done.deleted and not site.settings.allow_delete:
        refused[path] = f"that would delete {done.deleted:,} rows, and its source deletes nothing"
        done = done._replace(deleted=0)
    if not any(done[:3]) or (refused and not table.key and done.inserted):
        # With no key, an older row would come back beside the one that someone made of the newer.
        return AssessedLoads(None, refused, steps)
    # With no key, to undo it again would delete rows that only look like the load's.
    is_partial = bool(refused and table.key)
    reversal = replace(plan, after=counts_text(done), is_partial=is_partial, conflicts=found.refused)
    return AssessedLoads(reversal, refused, steps)


async def revert_loads(
    tables: Tables, access: Access, transaction: Transaction, plan: LoadsReversal
) -> list[Logged]:
    site, settings = tables.site, tables.site.settings
    with closing(Journal(access.table.key)) as journal:
        found = await transaction.revert(
            access.table, _lines(tables, access, plan, lambda *_: None), journal,
            may_delete=settings.allow_delete, cascade=settings.allow_cascade,
        )  # fmt: skip
        if found.refused > plan.conflicts:
            raise CannotError("more of its rows have changed meanwhile")
        if not any(found.loaded[:3]):
            return []
        kept = await site.source_log.kept.store(journal.finish()) if journal.is_whole else None
    entries = [Logged(site.id, plan.path, NO_ROW, counts_text(found.loaded), kept=kept)]
    return entries + [Logged(site.id, access.path + CASCADE, NO_ROW, None)] * found.loaded.cascaded


def _refusals(tables: Tables, access: Access, path: bytes, found: Reverted) -> dict[bytes, str]:
    refused = {
        access.row_path(tables.stem_of(conflict.key)) if conflict.key else path: reason_for(conflict)
        for conflict in found.conflicts
    }
    if unnamed := found.refused - len(refused):
        refused[path] = f"{unnamed:,}{' more' * bool(refused)} of its rows changed meanwhile"
    return refused


async def _lines(
    tables: Tables, access: Access, plan: LoadsReversal, set_apart: Callable[[bytes, int, bytes], None]
) -> AsyncIterator[bytes]:
    """Oldest first. `set_apart` gets each other line, after its row's path and its load's place."""
    table = access.table
    for place, load in reversed(list(enumerate(plan.loads))):
        is_begun = False
        async for lines in lines_in(tables.site.source_log.kept.read(load)):
            if not is_begun and lines.pop(0) != header_for(table.key):
                raise CannotError("its table has another key now")
            is_begun = True
            others = [] if plan.apart else lines
            for line in lines if plan.apart else ():
                values = cast(list[Value], parse(line.partition(DELIMITER)[0].decode() or "[]"))
                key = key_of(dict(zip(table.key, values, strict=True)), table)
                if key and (row := access.row_path(row_stem(key))) in plan.apart:
                    set_apart(row, place, line)
                else:
                    others.append(line)
            yield b"".join(others)


def _values(texts: Row, table: Table) -> Row:
    """A journal's row, as `Database.typed` takes one."""
    kinds = {column.name: column.kind for column in table.columns}
    if texts.keys() - kinds.keys():
        raise CannotError(reason_for(Conflict((), "columns", [])))
    return {
        name: parse(text) if isinstance(text, str) and kinds[name] == "json" else text
        for name, text in texts.items()
    }


def _texts(row: Row, table: Table) -> Texts:
    """Of a journal's row. A JSON column's counts only where it is JSON's null."""
    kinds = {column.name: column.kind for column in table.columns}
    return {
        name: text
        for name, text in row.items()
        if isinstance(text, str) and (kinds[name] != "json" or text == "null")
    }


class _RowChange(SourceChange, frozen=True):
    # Of the row after.
    texts: Texts | None = None


async def _row_of(tables: Tables, path: bytes) -> tuple[Access, bytes]:
    name, _, file = path.removeprefix(tables.site.path + b"/").partition(b"/")
    if path.endswith(CASCADE):
        raise CannotError("a delete cascaded to other rows, which the log does not hold")
    access = await tables.access(name, CATALOG_SECONDS)
    if access is None or not (access.table.key or path.endswith(ALL_ROWS)):
        raise CannotError("its table is gone, or has lost its key")
    return access, file.removesuffix(ROW)


async def assess_changes(
    tables: Tables, changes: Sequence[SourceChange], found: Assessment, *, strict: bool, for_anyone: bool
) -> None:
    # The places among `changes` of each row's, and of each table's loads. Under a role, those go by agent.
    rows: dict[bytes, list[int]] = {}
    loads: dict[tuple[bytes, str], list[int]] = {}
    for place, change in enumerate(changes):
        if change.path.endswith(ALL_ROWS):
            loads.setdefault((change.path, change.agent * bool(tables.site.settings.role)), []).append(place)
        else:
            rows.setdefault(change.path, []).append(place)
    planned: dict[int, SourceChange] = {}
    loaded: dict[bytes, list[tuple[int, Step]]] = {}
    for (path, _), places in loads.items():
        with _refusing(path, found):
            access, _ = await _row_of(tables, path)
            apart = [row for row in rows if is_within(row, access.path) and row.endswith(ROW)]
            reversal, refused, steps = await assess_loads(tables, access, [changes[n] for n in places], apart)
            found.refused.update(refused)
            for row, own in steps.items():
                loaded.setdefault(row, []).extend((places[n], step) for n, step in own)
            if reversal:
                # Where the oldest was, since rows that came after it may refer to its rows.
                planned[places[-1]] = reversal
    for path, places in rows.items():
        with _refusing(path, found):
            own_changes = {place: changes[place] for place in places}
            if row_change := await _assess(
                tables, own_changes, loaded.get(path, []), strict=strict, for_anyone=for_anyone
            ):
                planned[places[0]] = row_change
    for _, change in sorted(planned.items()):
        is_left = isinstance(change, LoadsReversal) and change.apart & loaded.keys() & found.refused.keys()
        found.changes.append(replace(change, is_partial=True) if is_left else change)


@contextmanager
def _refusing(path: bytes, found: Assessment) -> Iterator[None]:
    try:
        yield
    except CannotError as error:
        found.refused[path] = str(error)
    except ValueError:
        found.refused[path] = "what it held has been removed by gc or purge"


async def _step_of(tables: Tables, change: SourceChange) -> Step:
    kept = (
        b"".join([part async for part in tables.site.source_log.kept.read(change)]) if change.kept else b"{}"
    )
    return Step(row_in(change.before), row_in(change.after), msgspec.json.decode(kept, type=Texts))


async def _assess(
    tables: Tables,
    changes: dict[int, SourceChange],
    loaded: list[tuple[int, Step]],
    *,
    strict: bool,
    for_anyone: bool,
) -> SourceChange | None:
    """`changes` are one row's, by their places, and `loaded` are the steps of loads among them."""
    first, settings = next(iter(changes.values())), tables.site.settings
    access, stem = await _row_of(tables, first.path)
    if any(change.is_partial for change in changes.values()):
        raise CannotError("it changes columns that are out of your sight")
    visible = access.table_for(stem)
    table = access.whole_table if for_anyone else visible
    key = key_of(row_in(first.before) or row_in(first.after) or {}, table)
    stored = await (await tables.database(first.agent)).row(table, key) if key else None
    row = current = stored[1] if stored else None
    steps = [(place, await _step_of(tables, change)) for place, change in changes.items()]
    texts: Texts = {}
    for _, step in sorted(steps + loaded, key=lambda item: item[0]):
        row = _folded(table, row, step.before, step.after, strict=strict, visible=visible)
        texts = {name: texts[name] for name in texts.keys() - (step.after or {}).keys()} | step.texts
    if row == current:
        return None
    if not settings.writable:
        raise CannotError("its source is read-only")
    if row is None and not settings.allow_delete:
        raise CannotError("that would delete the row, and its source deletes nothing")
    if for_anyone:
        return None
    level, needed = access.row(stem), Level.WRITE if current else Level.APPEND
    touched = access.all_columns if row is None else differing(current, row) if current else given(row)
    if any(own < needed and own != Level.PROPOSE for own in access.levels(stem, touched, level)):
        raise CannotError(f"{tables.site.source_log.agent} may not write it")
    old, new = (None if one is None else row_text(one) for one in (current, row))
    return _RowChange(first.source, first.path, old, new, first.agent, texts=texts)


def _folded(
    table: Table, row: Row | None, before: Row | None, after: Row | None, *, strict: bool, visible: Table
) -> Row | None:
    """The row with a change applied. A refusal names only the columns of `visible`."""
    changes = settable(differing(before or {}, after or {}), table)
    if changes.keys() - {column.name for column in table.columns}:
        raise CannotError(reason_for(Conflict((), "columns", [])))
    if row is None:
        if before is not None and (after is not None or strict):
            raise CannotError(reason_for(Conflict((), "deleted", [])))
        return after
    if before is None:
        if strict or differing(row, changes):
            raise CannotError(reason_for(Conflict((), "made", [])))
        return row
    moved = (
        [name for name in differing(row, before) if name in row]
        if strict or after is None
        else moved_columns(row, before, changes)
    )
    if moved:
        named = [column.name for column in visible.columns if column.name in moved]
        raise CannotError(reason_for(Conflict((), "changed", named)))
    return None if after is None else row | changes


async def apply_change(
    tables: Tables, database: Database, transaction: Transaction, change: SourceChange
) -> list[Logged]:
    """For a change that has just been assessed. Returns what the log is to have of it."""
    try:
        access, stem = await _row_of(tables, change.path)
        if isinstance(change, LoadsReversal):
            return await revert_loads(tables, access, transaction, change)
        if not database.atomic:
            needed = Level.WRITE if change.before else Level.APPEND
            await tables.site.source_log.check(change.source, change.path, needed)
        return await _apply(tables, access, access.table_for(stem), transaction, change)
    except CannotError as error:
        raise CairnError(
            errno.ESTALE, f"Nothing was changed: {display_path(change.path)}: {error}."
        ) from None
    except CairnError as error:
        raise CairnError(
            error.errno, f"Nothing was changed: {display_path(change.path)}: {error.message}", change.path
        ) from error


async def _apply(
    tables: Tables, access: Access, table: Table, transaction: Transaction, change: SourceChange
) -> list[Logged]:
    site, before, after = tables.site, row_in(change.before), row_in(change.after)
    texts = change.texts if isinstance(change, _RowChange) else None
    if before is None:
        if made := await transaction.insert(table, settable(after or {}, table), texts):
            return [Logged(site.id, access.row_path(tables.stem_of(made[0])), None, row_text(made[1]))]
        return [Logged(site.id, access.path + ALL_ROWS, None, counts_text(Loaded(1)), change.path)]
    key = key_of(before, table) or ()
    current = await transaction.row(table, key)
    wanted = _folded(table, current, before, after, strict=False, visible=table)
    if current is None or wanted == current:
        return []
    had = await transaction.texts(table, key)
    if wanted is None:
        cascaded = await transaction.delete(table, key, cascade=site.settings.allow_cascade)
        entry = Logged(site.id, change.path, row_text(current), None, kept=kept_texts(had, current))
        return [entry] + [Logged(site.id, access.path + CASCADE, NO_ROW, None)] * cascaded
    changes = differing(current, wanted)
    stored = await transaction.update(table, key, changes, current, texts)
    old, new = texts_of(table, current, stored, changes)
    return [Logged(site.id, change.path, old, new, kept=kept_texts(had, changes))] if old != new else []


async def readable_changes(tables: Tables, changes: Sequence[SourceChange]) -> set[SourceChange]:
    """Those whose row this agent could read both before and after."""
    groups: dict[tuple[bytes, str], list[SourceChange]] = defaultdict(list)
    for change in changes:
        # An empty side has been forgotten, and nothing tells whose row it was.
        if b"" not in (change.before, change.after):
            name = change.path.removeprefix(tables.site.path + b"/").partition(b"/")[0]
            groups[name, change.agent].append(change)
    readable: set[SourceChange] = set()
    for (name, writer), own in groups.items():
        if table := (await tables.catalog(CATALOG_SECONDS)).get(name):
            sides = await _whole_rows(tables, table, writer, own)
            passes = await (await tables.database()).could_read(table, [row for _, row in sides])
            refused = {change for (change, _), passed in zip(sides, passes, strict=True) if not passed}
            readable |= set(own) - refused
    return readable


async def _whole_rows(
    tables: Tables, table: Table, writer: str, changes: list[SourceChange]
) -> list[tuple[SourceChange, Row]]:
    """Each side of each change, with the columns that its writer left out or could not see."""
    database = await tables.database(writer)
    defaults = await database.defaults(table) if any(change.before is None for change in changes) else {}
    sides = []
    for change in changes:
        before, after = row_in(change.before), row_in(change.after)
        rest = defaults if before is None else {}
        if before and any(c.name not in before for c in table.columns) and (key := key_of(before, table)):
            stored = await database.row(table, key)
            rest = stored[1] if stored else {}
        sides += [(change, rest | row) for row in (before, after) if row is not None]
    return sides
