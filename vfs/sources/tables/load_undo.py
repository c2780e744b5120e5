"""Taking back the loads that the log has as one entry, from the journals that are kept with those.

All of an undo's loads into one table are taken back together. A row that also has entries of its own is left
to `staged_changes`, with the loads' changes to it among those.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import closing
from typing import NamedTuple, cast

from msgspec.structs import replace

from backends.postgres.arguments import Logged
from backends.postgres.replies import SourceChange
from backends.tables.journal import DELIMITER, Journal, header_for, lines_in
from backends.tables.model import Conflict, Reverted, Table, Texts, Transaction
from backends.tables.values import Row, Value, parse
from vfs.core.access.globs import Level
from vfs.sources.tables.access import Access
from vfs.sources.tables.loader import UNDOABLE
from vfs.sources.tables.names import CASCADE, NO_ROW, counts_text, key_of, row_stem
from vfs.sources.tables.state import Tables, row_in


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
