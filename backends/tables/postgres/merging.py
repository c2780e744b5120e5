"""The SQL that takes a load from its temporary table into the real one."""

from collections.abc import Sequence
from itertools import product

import msgspec

from backends.tables.model import LoadMode
from backends.tables.postgres.shape import Field, Shape

STAGE = "pg_temp.cairnfs_load"
# It numbers the records, and then follows the one being stored. No rollback resets a sequence, so after
# an error it still tells which that was.
PROGRESS = "pg_temp.cairnfs_record"


class Target(msgspec.Struct):
    copyable: bool
    deferrable: bool
    refers_to_itself: bool
    identities: list[str]
    # Each as SQL.
    defaults: dict[str, str]
    # A view's columns that cannot be written.
    computed: list[str]


def fills_gaps(field: Field) -> bool:
    return field.column.has_default and not field.column.nullable


class Merge:
    """In its SQL the temporary table is called `s`. Its columns are `n`, and the given ones by position."""

    def __init__(self, shape: Shape, fields: Sequence[Field], target: Target, mode: LoadMode) -> None:
        self._shape = shape
        self._target = target
        self._mode = mode
        self.cells = {field: f"c{n}" for n, field in enumerate(fields)}
        self.stored = [f for f in fields if not f.column.generated and f.column.name not in target.computed]
        self.by_key = mode != "insert" and bool(shape.key)
        self._same_key = "false"
        if self.by_key:
            self._same_key = " and ".join(f"t.{field.sql} = s.{self.cells[field]}" for field in shape.key)
        self._others = [field for field in self.stored if field not in shape.key]

    def create(self) -> list[str]:
        def type_of(field: Field) -> str:
            if field not in self.stored:
                return field.plain if field in self._shape.key else "text"
            # A domain might refuse the NULL that stands for the default.
            return field.plain if fills_gaps(field) else field.column.type

        cells = ", ".join(f"{cell} {type_of(field)}" for field, cell in self.cells.items())
        return [
            f"create temporary sequence {PROGRESS} minvalue 0 start 1",
            f"create temporary table {STAGE} (n bigint default nextval('{PROGRESS}'), {cells})",
        ]

    def drop_repeats(self) -> str:
        key = ", ".join(self.cells[field] for field in self._shape.key)
        return (
            f"delete from {STAGE} where n in (select n from ("
            f"select n, lead(n) over (partition by {key} order by n) as later from {STAGE} "
            f"where ({key}) is not null) numbered where later is not null)"
        )

    def lock(self) -> str:
        return (
            f"select from {self._shape.relation} t, {STAGE} s where {self._same_key} for no key update of t"
        )

    def changed_identities(self) -> list[tuple[Field, str]]:
        """For each column that can never be updated, a query for the first record that would."""
        pairs = f"{self._shape.relation} t, {STAGE} s where {self._same_key}"
        return [
            (field, f"select min(s.n) from {pairs} and t.{field.sql} <> s.{self.cells[field]}")
            for field in self._others
            if field.column.always_identity
        ]

    def apply(self, detailed: bool) -> str:
        """One statement, so that foreign keys are checked at its end and rows may come in any order.

        It gives how many rows were deleted, updated and inserted, how many should have been, and up to $1
        changes. The steps run in the order in which they are counted, which frees unique values first.
        """
        shape, table = self._shape, self._shape.relation
        row, old = (shape.json(), shape.json("old")) if detailed else ("null::json", "null::json")
        nothing = "select null::json, null::json where false"
        steps = {"deleted": nothing, "updated": nothing}
        due = ["0", "0"]
        if self._mode == "replace":
            missing = f"{table} t where not exists (select from {STAGE} s where {self._same_key})"
            steps["deleted"] = f"delete from {missing} returning {row}, null::json"
            due[0] = f"(select count(*) from {missing})"
        if self.by_key and (fields := [f for f in self._others if not f.column.always_identity]):
            # As text, since some types have no equality and others have one that overlooks differences.
            differs = " or ".join(
                f't.{f.sql}::text collate "C" is distinct from {self._new(f)}::text' for f in fields
            )
            values = _tracked([self._new(field) for field in fields])
            sets = ", ".join(f"{field.sql} = {value}" for field, value in zip(fields, values, strict=True))
            same_row = " and ".join(f"old.{field.sql} = t.{field.sql}" for field in shape.key)
            steps["updated"] = (
                f"update {table} t set {sets} from {STAGE} s, {table} old "
                f"where {self._same_key} and {same_row} and ({differs}) returning {old}, {row}"
            )
            due[1] = f"(select count(*) from {table} t, {STAGE} s where {self._same_key} and ({differs}))"
        inserts = {
            f"inserted{n}": f"{sql} returning null::json, {row}" for n, sql in enumerate(self._inserts())
        }
        steps |= inserts
        counts = [f"(select count(*) from {name})" for name in steps]
        changes = " union all ".join(f"select json_build_array(before, after) from {name}" for name in steps)
        return (
            f"with {', '.join(f'{name} (before, after) as ({sql})' for name, sql in steps.items())} "
            f"select {counts[0]}, {counts[1]}, {' + '.join(counts[2:])}, {', '.join(due)}, "
            f"to_json(array({changes} limit $1))"
        )

    def _value(self, field: Field) -> str:
        cell = f"s.{self.cells[field]}"
        default = self._target.defaults.get(field.column.name)
        return f"coalesce({cell}, ({default})::{field.plain})" if default and fills_gaps(field) else cell

    def _new(self, field: Field) -> str:
        if field.column.name in self._target.identities:
            return f"coalesce(s.{self.cells[field]}, t.{field.sql})"
        return self._value(field)

    def _inserts(self) -> list[str]:
        """An identity's next value has no SQL that every role may run, so rows without one go in apart."""
        table = self._shape.relation
        new = f"not exists (select from {table} t where {self._same_key})" if self.by_key else "true"
        identities = [field for field in self.stored if field.column.name in self._target.identities]
        inserts = []
        for gaps in product((False, True), repeat=len(identities)):
            absent = dict(zip(identities, gaps, strict=True))
            tests = [f"s.{self.cells[field]} is {'' if gap else 'not '}null" for field, gap in absent.items()]
            fields = [field for field in self.stored if not absent.get(field)]
            names = f"({', '.join(field.sql for field in fields)}) overriding system value" if fields else ""
            values = ", ".join(_tracked([self._value(field) for field in fields]))
            records = f"select * from {STAGE} s where {' and '.join([new, *tests])} order by n offset 0"
            inserts.append(f"insert into {table} as t {names} select {values} from ({records}) s")
        return inserts


def _tracked(values: list[str]) -> list[str]:
    return [f"case when setval('{PROGRESS}', s.n) > 0 then {value} end" for value in values[:1]] + values[1:]
