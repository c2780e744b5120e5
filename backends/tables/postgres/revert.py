"""Taking back the changes in loads' journals, column by column, with a few statements for all rows."""

from collections.abc import AsyncIterable

import msgspec

from backends.tables.journal import Journal
from backends.tables.model import Conflict, Loaded, Reverted
from backends.tables.postgres.apply import Application
from backends.tables.postgres.connection import cell, rows_in, statement
from backends.tables.postgres.copy_out import parse_keys
from backends.tables.postgres.merge_sql import JOURNAL_FORMAT, STAGE, Merge, image, imaged, value_in
from backends.tables.postgres.pool import local
from backends.tables.postgres.row_counts import target_of
from backends.tables.postgres.session import Session
from backends.tables.postgres.shape import Field, Shape, array_literal, text_literal

# The journals' lines. A step expects a row as its load left it, and its `goal` is the row before the load.
_STEPS = "pg_temp.cairnfs_steps"
# Each row as it is `now`, and as it is `wanted` after the steps so far.
_ROWS = "pg_temp.cairnfs_rows"
_MAX_NAMED = 1000

# The columns of a step `p` that hold neither what it expects nor its goal.
_MOVED = """array(select e.key from jsonb_each(p.expected) e
    where x.wanted -> e.key <> e.value and (p.goal is null or x.wanted -> e.key <> p.goal -> e.key))"""
# Takes each row's step number $1. $2 is the table's columns.
_STEP = f"""update {_ROWS} x set (cause, stuck_at, wanted) = (
    select cause, case when cause is not null then p.n end, case
        when cause is not null then x.wanted
        when p.goal is null then null
        when x.wanted is null or p.expected is null then coalesce(x.wanted, p.goal)
        else x.wanted || p.goal end
    from (select case
        when p.goal - $2::text[] <> '{{}}' then 'columns'
        when x.wanted is null then case when p.expected is not null and p.goal is not null then 'deleted' end
        when p.expected is null then case when not x.wanted @> p.goal then 'made' end
        when x.wanted @> p.expected then null
        when {_MOVED} <> '{{}}' then 'changed' end offset 0) judged (cause))
    from {_STEPS} p where p.n = x.steps[$1] and x.cause is null"""


class Reversal:
    def __init__(self, session: Session, shape: Shape) -> None:
        self._session, self._shape = session, shape
        self._fields = imaged(shape)

    async def plan(self, lines: AsyncIterable[bytes], *, locks: bool) -> Reverted:
        session = self._session
        columns = '(n bigint generated always as identity, key text collate "C", goal jsonb, expected jsonb)'
        create = statement(f"create temporary table {_STEPS} {columns}")
        await session.run(self._shape.unchanged, create, local({"jit": "off"}))
        await session.copy_in(f"copy {_STEPS} (key, goal, expected) from stdin {JOURNAL_FORMAT}", lines)
        await session.run(statement(f"analyze {_STEPS} (n, key)"))
        if self._shape.key:
            return await self._plan_by_key(locks=locks and self._shape.lockable)
        return await self._plan_by_content()

    async def apply(self, journal: Journal, *, may_delete: bool, cascade: bool) -> Loaded:
        session, shape = self._session, self._shape
        if shape.key:
            fields = await self._fields_to_set()
            rows = f"{_ROWS} where cause is null and wanted is distinct from now and wanted is not null"
            doomed = (
                f"exists (select from {_ROWS} x where cause is null and wanted is null and now is not null "
                f"and {self._same_key('x.now')})"
            )
        else:
            fields, rows = self._fields, f"{_ROWS}, generate_series(1, -surplus)"
            doomed = f"(t.tableoid, t.ctid) in (select part, place from ({self._surplus_rows()}) copies)"
        merge = Merge(
            shape, fields, await target_of(session, shape), "upsert", doomed if may_delete else None
        )
        cells = ", ".join(merge.cells[field] for field in fields)
        values = ", ".join(value_in(field, "wanted") for field in fields)
        filling = (f"insert into {STAGE} ({cells}) select {values} from {rows}", f"analyze {STAGE}")
        await session.run(*map(statement, (*merge.create(), *filling)))
        return await Application(session, merge, journal, cascade=cascade).run(0, is_detailed=False)

    async def end(self) -> None:
        await self._session.run(statement(f"drop table {_STEPS}, {_ROWS}"))

    def _same_key(self, row: str) -> str:
        return " and ".join(f"t.{field.sql} = {value_in(field, row)}" for field in self._shape.key)

    async def _plan_by_key(self, *, locks: bool) -> Reverted:
        shape, run = self._shape, self._session.run
        same_key = self._same_key("coalesce(p.goal, p.expected)")
        if locks:
            locked = f"select from {shape.relation} t, {_STEPS} p where {same_key} for no key update of t"
            await run(statement(f"select count(*) from ({locked}) locked"))
        now = f"case when t.{shape.key[0].sql}::text is not null then {image(self._fields, 't')} end"
        _, rounds = await run(
            statement(
                f"create temporary table {_ROWS} as "
                "select key, steps, now, now as wanted, null::text as cause, null::bigint as stuck_at from ("
                f"select k.key, k.steps, {now} as now "
                f"from (select key, array_agg(n order by n desc) as steps from {_STEPS} group by key) k "
                f"join {_STEPS} p on p.n = k.steps[1] "
                f"left join {shape.relation} t on {same_key} offset 0) found"
            ),
            statement(f"select coalesce(max(cardinality(steps)), 0) from {_ROWS}"),
        )
        names = array_literal(column.name for column in shape.table.columns)
        for number in range(1, int(cell(rounds)) + 1):
            await run(statement(_STEP, str(number), names))
        _, counts, named = await run(
            statement(f"analyze {_ROWS} (cause, stuck_at)"),
            statement(
                "select count(*) filter (where cause is null and now is null), "
                "count(*) filter (where cause is null and now is not null and wanted is not null), "
                "count(*) filter (where cause is null and wanted is null), count(cause) "
                f"from {_ROWS} where cause is not null or wanted is distinct from now"
            ),
            statement(
                f"select x.key, x.cause, to_json({_MOVED}) from {_ROWS} x "
                f"join {_STEPS} p on p.n = x.stuck_at order by p.n limit {_MAX_NAMED}"
            ),
        )
        conflicts = [
            msgspec.convert((*parse_keys(shape, f"[{key}]"), cause, msgspec.json.decode(moved)), Conflict)
            for key, cause, moved in rows_in(named)
        ]
        inserted, updated, deleted, refused = (int(cell(counts, n)) for n in range(4))
        return Reverted(Loaded(inserted, updated, deleted), refused, conflicts)

    async def _fields_to_set(self) -> list[Field]:
        """The key and the columns that differ, since the login may have no right to set the others."""
        names = [text_literal(field.column.name) for field in self._fields]
        tests = ", ".join(f"bool_or(wanted -> {name} is distinct from now -> {name})" for name in names)
        (differs,) = await self._session.run(
            statement(f"select {tests} from {_ROWS} where cause is null and wanted is not null")
        )
        return [f for n, f in enumerate(self._fields) if f in self._shape.key or cell(differs, n) == "t"]

    async def _plan_by_content(self) -> Reverted:
        """A table with no key has a `surplus` of copies of some rows, and a negative one of others."""
        run = self._session.run
        _, first = await run(
            statement(
                f"create temporary table {_ROWS} as select coalesce(goal, expected) as wanted, "
                f"count(expected) - count(goal) as surplus from {_STEPS} group by 1 order by min(n)"
            ),
            statement(f"select jsonb_object_keys(wanted) from (select wanted from {_ROWS} limit 1) one"),
        )
        names = {name for (name,) in rows_in(first)}
        self._fields = [field for field in self._fields if field.column.name in names]
        if len(self._fields) < len(names):
            return Reverted(Loaded(0), 1, [Conflict((), "columns", [])])
        (counts,) = await run(
            statement(
                "select coalesce(sum(greatest(-surplus, 0)), 0), coalesce(sum(greatest(surplus, 0)), 0), "
                f"(select count(*) from ({self._surplus_rows()}) copies) from {_ROWS}"
            )
        )
        inserted, surplus, deleted = (int(cell(counts, n)) for n in range(3))
        return Reverted(Loaded(inserted, 0, deleted), surplus - deleted, [])

    def _surplus_rows(self) -> str:
        """The last copies of each, by their place."""
        return (
            "select part, place from (select c.tableoid as part, c.ctid as place, x.surplus, "
            "row_number() over (partition by x.ctid order by c.ctid desc) as copy "
            f"from {self._shape.relation} c join {_ROWS} x on x.surplus > 0 "
            f"and x.wanted = {image(self._fields, 'c')}) numbered where copy <= surplus"
        )
