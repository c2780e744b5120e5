"""The SQL that takes a load from its temporary table into the real one, and that reads what it has changed:
as rows' JSON for the log, and as the lines of a journal."""

from collections.abc import Callable, Sequence
from itertools import product

from backends.tables.model import LoadMode
from backends.tables.postgres.row_counts import Target
from backends.tables.postgres.shape import Field, Shape, text_literal

STAGE = "pg_temp.cairnfs_load"
# It numbers the records, and then follows the one being stored. No rollback resets a sequence, so after
# an error it still tells which that was.
PROGRESS = "pg_temp.cairnfs_record"
# The rows that are to be updated or, where `GONE` is true, deleted, as they were before.
REPLACED, GONE = "pg_temp.cairnfs_replaced", '"cairnfs gone"'
# The keys of the inserted rows, or the rows themselves if there is no key.
ADDED = "pg_temp.cairnfs_added"

_PLACE = '"cairnfs part", "cairnfs place"'

# With these COPY never quotes JSON, and reads and writes a journal's lines.
JOURNAL_FORMAT = r"(format csv, quote e'\x01', delimiter e'\x02')"


def fills_gaps(field: Field) -> bool:
    return field.column.has_default and not field.column.nullable


class Merge:
    """One load's SQL. The temporary table is `s`, with the column `n` and the given ones by position."""

    def __init__(
        self, shape: Shape, fields: Sequence[Field], target: Target, mode: LoadMode, doomed: str | None = None
    ) -> None:
        self.shape, self.target = shape, target
        # A routed row is found by its key, so that is made before the insert.
        self._made_keys = [f for f in shape.key if target.routes and target.default_of(f.column.name)]
        self._made_keys = [field for field in self._made_keys if not field.column.generated]
        fields = [*fields, *(field for field in self._made_keys if field not in fields)]
        self.cells = {field: f"c{n}" for n, field in enumerate(fields)}
        self.stored = [f for f in fields if not f.column.generated and f.column.name not in target.computed]
        self.by_key = mode != "insert" and bool(shape.key)
        self.same_key = self._given_key() if self.by_key else "false"
        self._others = [field for field in self.stored if field not in shape.key]
        self._settable = [f for f in self._others if self.by_key and not f.column.always_identity]
        absent = f"not exists (select from {STAGE} s where {self.same_key})"
        self._doomed = absent if mode == "replace" else doomed
        self._noted = shape.key or shape.fields

    def create(self) -> list[str]:
        def type_of(field: Field) -> str:
            if field not in self.stored:
                return field.plain if field in self.shape.key else "text"
            # A domain might refuse the NULL that stands for the default.
            return field.plain if fills_gaps(field) else field.column.type

        cells = ", ".join(f"{cell} {type_of(field)}" for field, cell in self.cells.items())
        return [
            f"create temporary sequence {PROGRESS} minvalue 0 start 1",
            f"create temporary table {STAGE} (n bigint default nextval('{PROGRESS}'), {cells})",
        ]

    def drop_repeats(self) -> str:
        key = ", ".join(self.cells[field] for field in self.shape.key)
        return (
            f"delete from {STAGE} where n in (select n from ("
            f"select n, lead(n) over (partition by {key} order by n) as later from {STAGE} "
            f"where ({key}) is not null) numbered where later is not null)"
        )

    def first_clash(self) -> str:
        """A query for the first record that has the key of an earlier one, and other values."""
        key = ", ".join(self.cells[field] for field in self.shape.key)
        values = f"row({', '.join(self.cells[field] for field in self._others)})::text"
        return (
            f"select min(n) from (select n, {values} <> lag({values}) over (partition by {key} order by n) "
            f"as differs from {STAGE} where ({key}) is not null) numbered where differs"
        )

    def changed_identities(self) -> list[tuple[Field, str]]:
        """For each column that can never be updated, a query for the first record that would."""
        pairs = f"{self.shape.relation} t, {STAGE} s where {self.same_key}"
        return [
            (field, f"select min(s.n) from {pairs} and t.{field.sql} <> s.{self.cells[field]}")
            for field in self._others
            if field.column.always_identity
        ]

    def prepare(self) -> list[str]:
        """The last gives how many rows are to be deleted, updated and inserted."""
        shape, table = self.shape, self.shape.relation
        chosen = {"true": f"{table} t where {self._doomed or 'false'}"}
        if differs := self._differs(self._new):
            chosen["false"] = f"{table} t, {STAGE} s where {self.same_key} and ({differs})"
        # So that the rows that are reported as replaced are the ones that were.
        locks = [
            f"select count(*) from (select from {rows} for no key update of t) locked"
            for gone, rows in chosen.items()
            if shape.lockable and (shape.key or self._by_place) and (self._doomed or gone == "false")
        ]
        old = [f"t.{field.sql}" for field in shape.fields]
        old += ['t.tableoid as "cairnfs part"', 't.ctid as "cairnfs place"'] if self._by_place else []
        replaced = (f"select {', '.join(old)}, {gone} as {GONE} from {rows}" for gone, rows in chosen.items())
        noted = ", ".join(field.sql for field in self._noted)
        new = f"(select count(*) from {STAGE} s where {self._is_new})"
        return [
            *locks,
            f"create temporary table {REPLACED} as {' union all '.join(replaced)}",
            f"create temporary table {ADDED} as select {noted} from {REPLACED} with no data",
            # Only rows to update or to insert stay, and which they are no longer depends on the table.
            *([self._drop_unchanged()] if self.by_key else []),
            "savepoint merge",
            f"select count(nullif({GONE}, false)), count(nullif({GONE}, true)), {new} from {REPLACED}",
        ]

    def at_once(self, *, is_noted: bool) -> str:
        """One statement, so that foreign keys are checked at its end and rows may come in any order.

        It gives how many rows were deleted, updated and inserted. The steps run in the order in which they
        are counted, which frees unique values first.
        """
        nothing = "select where false"
        noted = ", ".join(f"t.{field.sql}" for field in self._noted) if is_noted else "1"
        inserts = {f"inserted{n}": f"{sql} returning {noted}" for n, sql in enumerate(self._inserts())}
        steps = {
            "deleted": next((f"{sql} returning 1" for sql in self._deletes()), nothing),
            "updated": next((f"{sql} returning 1" for sql in self._updates()), nothing),
        } | inserts
        counts = [f"(select count(*) from {name})" for name in steps]
        if is_noted:
            steps["noted"] = f"insert into {ADDED} {' union all '.join(f'table {name}' for name in inserts)}"
        return (
            f"with {', '.join(f'{name} as ({sql})' for name, sql in steps.items())} "
            f"select {counts[0]}, {counts[1]}, {' + '.join(counts[2:])}"
        )

    def in_steps(self) -> tuple[list[str], list[str], list[str], list[str]]:
        """What deletes, updates, notes the new keys and inserts. Rules allow neither RETURNING nor WITH."""
        shape = self.shape
        notes = [
            f"update {STAGE} s set {self.cells[field]} = {self.target.default_of(field.column.name)} "
            f"where {self.cells[field]} is null"
            for field in self._made_keys
        ]
        if shape.key and all(field in self.cells for field in shape.key):
            notes.append(
                f"insert into {ADDED} select distinct {', '.join(self.cells[field] for field in shape.key)} "
                f"from {STAGE} s where not exists (select from {shape.relation} t where {self._given_key()})"
            )
        return self._deletes(), self._updates(), notes, self._inserts()

    def count_added(self) -> str:
        shape = self.shape
        found = f" join {shape.relation} t on {shape.same_key('a')}" if shape.key else ""
        return f"select count(*) from {ADDED} a{found}"

    def left_as_they_were(self) -> str:
        """Whether a row to delete is still there, and whether one to update is unchanged or lost."""
        shape = self.shape
        there = f"select from {shape.relation} t where {shape.same_key('o')}"
        differs = self._differs(lambda field: f"o.{field.sql}")
        return (
            f"select exists (select from {REPLACED} o where {GONE} and exists ({there})), exists ("
            f"select from {REPLACED} o where not {GONE} and not exists ({there} and ({differs or 'false'})))"
        )

    @property
    def _by_place(self) -> bool:
        return not self.shape.key and self.target.has_places

    @property
    def _is_new(self) -> str:
        same_key = self._given_key("o") if self.by_key else "false"
        return f"not exists (select from {REPLACED} o where {same_key})"

    def _differs(self, other: Callable[[Field], str]) -> str:
        """As text, since some types have no equality and others have one that overlooks differences."""
        tests = (f't.{f.sql}::text collate "C" is distinct from {other(f)}::text' for f in self._settable)
        return " or ".join(tests)

    def _given_key(self, alias: str = "t") -> str:
        return " and ".join(f"{alias}.{field.sql} = s.{self.cells[field]}" for field in self.shape.key)

    def _drop_unchanged(self) -> str:
        return f"delete from {STAGE} s using {self.shape.relation} t where {self.same_key} and {self._is_new}"

    def _deletes(self) -> list[str]:
        if not self._doomed:
            return []
        delete = f"delete from {self.shape.relation} t"
        if self.shape.key:
            return [f"{delete} using {REPLACED} o where o.{GONE} and {self.shape.same_key('o')}"]
        if self._by_place:
            return [f"{delete} where (t.tableoid, t.ctid) in (select {_PLACE} from {REPLACED})"]
        return [f"{delete} where {self._doomed}"]

    def _updates(self) -> list[str]:
        values = _tracked([self._new(field) for field in self._settable])
        sets = ", ".join(
            f"{field.sql} = {value}" for field, value in zip(self._settable, values, strict=True)
        )
        update = f"update {self.shape.relation} t set {sets} from {STAGE} s"
        return [f"{update} where {self.same_key} and not {self._is_new}"] if sets else []

    def _value(self, field: Field) -> str:
        cell = f"s.{self.cells[field]}"
        default = self.target.defaults.get(field.column.name)
        return f"coalesce({cell}, ({default})::{field.plain})" if default and fills_gaps(field) else cell

    def _new(self, field: Field) -> str:
        if field.column.name in self.target.identities:
            return f"coalesce(s.{self.cells[field]}, t.{field.sql})"
        return self._value(field)

    def _inserts(self) -> list[str]:
        """An identity's next value has no SQL that every role may run, so rows without one go in apart."""
        table = self.shape.relation
        identities = [field for field in self.stored if field.column.name in self.target.identities]
        inserts = []
        for gaps in product((False, True), repeat=len(identities)):
            absent = dict(zip(identities, gaps, strict=True))
            tests = [f"s.{self.cells[field]} is {'' if gap else 'not '}null" for field, gap in absent.items()]
            fields = [field for field in self.stored if not absent.get(field)]
            names = f"({', '.join(field.sql for field in fields)}) overriding system value" if fields else ""
            values = ", ".join(_tracked([self._value(field) for field in fields]))
            records = (
                f"select * from {STAGE} s where {' and '.join([self._is_new, *tests])} order by n offset 0"
            )
            inserts.append(f"insert into {table} as t {names} select {values} from ({records}) s")
        return inserts


def _tracked(values: list[str]) -> list[str]:
    return [f"case when setval('{PROGRESS}', s.n) > 0 then {value} end" for value in values[:1]] + values[1:]


def imaged(shape: Shape) -> list[Field]:
    """The columns that a journal holds."""
    return [field for field in shape.fields if not field.column.generated or field in shape.key]


def image(fields: Sequence[Field], alias: str) -> str:
    names = ", ".join(text_literal(field.column.name) for field in fields)
    texts = ", ".join(f"{alias}.{field.sql}::text" for field in fields)
    return f"jsonb_object(array[{names}]::text[], array[{texts}]::text[])"


def value_in(field: Field, row: str) -> str:
    """From an image. A cast to the column's own type would cut short what no longer fits."""
    return f"({row} ->> {text_literal(field.column.name)})::{field.bare}"


def _parts(shape: Shape) -> tuple[str, str, str]:
    """The replaced rows `o` beside what they are now, whether they still are, and the added rows."""
    return (
        f"{REPLACED} o left join {shape.relation} t on not o.{GONE} and {shape.same_key('o')}",
        f"t.{shape.key[0].sql}::text is not null",
        f"{ADDED} a join {shape.relation} t on {shape.same_key('a')}",
    )


def details(shape: Shape) -> str:
    """For a table with a key: each row before and after, and the texts that it had."""
    replaced, stays, added = _parts(shape)
    return (
        f"select {shape.json('o')}, case when {stays} then {shape.json()} end, {shape.texts('o')} "
        f"from {replaced} union all select null, {shape.json()}, null from {added}"
    )


def journal_lines(shape: Shape) -> str:
    fields = imaged(shape)
    if not shape.key:
        # Equal rows cannot be told apart, so only how their number has changed counts.
        counted = (
            f"select {image(fields, 'o')} as image, -1 as n from {REPLACED} o "
            f"union all select {image(fields, 'a')}, 1 from {ADDED} a"
        )
        return (
            "select null, case when n < 0 then image end, case when n > 0 then image end "
            f"from (select image, sum(n) as n from ({counted}) c group by image) net, "
            "generate_series(1, abs(n))"
        )
    replaced, stays, added = _parts(shape)
    same = ", ".join(
        f'case when o.{f.sql}::text collate "C" is not distinct from t.{f.sql}::text '
        f"then {text_literal(f.column.name)} end"
        for f in fields
        if f not in shape.key
    )
    old_key = f"json_build_array({', '.join(field.shown('o') for field in shape.key)})"
    return (
        f"select {old_key}, {image(fields, 'o')} - u.same, "
        f"case when {stays} then {image(fields, 't')} - u.same end "
        f"from {replaced}, "
        f"lateral (select case when {stays} then array[{same}]::text[] else '{{}}' end) u (same) "
        f"union all select {shape.key_json}, null, {image(fields, 't')} from {added}"
    )
