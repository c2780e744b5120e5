"""Which of other agents' staged changes a source's row security lets this agent read."""

from collections import defaultdict
from collections.abc import Sequence

from backends.postgres.replies import SourceChange
from backends.tables.model import Table
from backends.tables.values import Row
from vfs.sources.tables.names import key_of
from vfs.sources.tables.state import CATALOG_SECONDS, Tables, row_in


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
