"""Changes to rows. Each takes effect at once and nothing can be locked, so conditions stand in for locks."""

import errno
from collections.abc import AsyncIterable, Callable, Sequence

from backends.errors import CairnError
from backends.supabase.catalog import describe
from backends.supabase.errors import needs_postgres
from backends.supabase.grammar import (
    URL_BUDGET,
    Parameters,
    as_text,
    by_key,
    cell,
    column_of,
    comparable,
    equals,
    query_string,
    quoted,
)
from backends.supabase.load import insert_all, post, upsert_all
from backends.supabase.rest import Rest, key_of
from backends.tables.arrays import text_of, with_arrays, with_texts
from backends.tables.journal import Journal
from backends.tables.model import Format, Key, Loaded, LoadMode, Reverted, Table, Texts
from backends.tables.values import Row, compact

# PostgREST rolls back a write that touches more rows, as one to a view whose key repeats would.
_ONE_ROW = ["return=representation", "handling=strict", "max-affected=1"]
_REPLACING = "replace a table's rows in one transaction"
_FLOATS = ("real", "double precision")


class Writes:
    def __init__(self, rest: Rest) -> None:
        self._rest = rest

    async def row(self, table: Table, key: Key) -> Row | None:
        return await self._rest.one(table, key)

    async def texts(self, table: Table, key: Key) -> Texts:
        arrays = {f"t{n}": column for n, column in enumerate(table.columns) if column.item}
        select = ",".join(f"{label}:{as_text(column)}" for label, column in arrays.items())
        texts = await self._present(table, key, select) if arrays else {}
        return {arrays[label].name: str(cell(text)) for label, text in texts.items() if text}

    async def insert(self, table: Table, values: Row, texts: Texts | None = None) -> tuple[Key, Row]:
        body = compact(with_arrays(with_texts(values, table.columns, texts), table.columns))
        rows = await post(self._rest, table, list(values), body, ["return=representation"], [])
        if not rows:
            raise CairnError(errno.EINVAL, f"A trigger or a rule on {table.name} did not let the row in.")
        return key_of(table, rows[0]), rows[0]

    async def update(
        self, table: Table, key: Key, values: Row, expected: Row, texts: Texts | None = None
    ) -> Row:
        if not values:
            return await self._present(table, key)
        guards = await self._guards(table, key, values, expected)
        has_lists = any(column_of(table, name).item and values[name] for name in values)
        own = await self.texts(table, key) if has_lists else {}
        body = compact(with_arrays(with_texts(values, table.columns, texts), table.columns, own))
        # Where `extra_float_digits` is 0, a float's text is rounded, and does not equal the float.
        rounded = {quoted(column.name) for column in table.columns if column.type.startswith(_FLOATS)}
        exact = [guard for guard in guards if guard[0] not in rounded]
        for conditions in [guards] if exact == guards else [guards, exact]:
            parameters = by_key(table, key) + conditions
            if rows := await self._rest.write("PATCH", table, parameters, body, _ONE_ROW):
                return rows[0]
            if await self._guards(table, key, values, expected) != guards:
                raise _changed(table)
        raise _forbidden(table, "change")

    async def delete(self, table: Table, key: Key, *, cascade: bool) -> bool:
        row = await self._present(table, key)
        is_referenced = False
        try:
            await self._refuse_if_referenced(table, row)
        except CairnError as error:
            if not cascade or error.errno != errno.EPERM:
                raise
            is_referenced = True
        if not await self._rest.write("DELETE", table, by_key(table, key), None, _ONE_ROW):
            await self._present(table, key)
            raise _forbidden(table, "delete")
        return is_referenced

    async def load(
        self,
        table: Table,
        columns: Sequence[str],
        csv: AsyncIterable[bytes],
        mode: LoadMode,
        *,
        cascade: bool,
        details: int,
        journal: Journal | None = None,
        is_json: bool = False,
    ) -> Loaded:
        if journal:
            journal.give_up()
        if mode == "replace":
            raise needs_postgres(_REPLACING)
        return await (upsert_all if mode == "upsert" else insert_all)(
            self._rest, table, columns, csv, details
        )

    async def revert(
        self,
        table: Table,
        lines: AsyncIterable[bytes],
        journal: Journal | None,
        *,
        may_delete: bool,
        cascade: bool,
    ) -> Reverted:
        raise needs_postgres("undo a large load")

    async def export(self, table: Table, form: Format, take: Callable[[list[bytes]], None]) -> None:
        raise needs_postgres(_REPLACING)

    async def check(self) -> None:
        """Each request has committed, so nothing is deferred."""

    async def _present(self, table: Table, key: Key, select: str = "*") -> Row:
        row = await self._rest.one(table, key, select)
        if row is None:
            raise CairnError(errno.ESTALE, f"That row of {table.name} is no longer there.")
        return row

    async def _guards(self, table: Table, key: Key, values: Row, expected: Row) -> Parameters:
        """Checks the columns now, and gives conditions that they are still the same.

        A column is left with this check alone if its type has no `=`, or its value is too long for a URL.
        """
        columns = [column_of(table, name) for name in values]
        select = ",".join(
            f"v{n}:{quoted(column.name)},t{n}:{as_text(column)}" for n, column in enumerate(columns)
        )
        now = await self._present(table, key, select)
        guards: Parameters = []
        for number, column in enumerate(columns):
            value, text = now[f"v{number}"], cell(now[f"t{number}"])
            if column.name in expected and value != expected[column.name]:
                raise _changed(table)
            composite = isinstance(value, dict) and column.kind != "json"
            if text is None or (comparable(column) and not composite):
                guard = equals(column.name, text)
                if len(query_string([*guards, guard])) <= URL_BUDGET:
                    guards.append(guard)
        return guards

    async def _refuse_if_referenced(self, table: Table, row: Row) -> None:
        # Only a view has a key that may be NULL, and the document does not show what refers to its rows.
        if any(column_of(table, name).nullable for name in table.key):
            raise CairnError(
                errno.EPERM,
                f"{table.name} is a view, so a delete might cascade unseen. Delete the row from its table.",
            )
        # As the key, not the agent: a cascade also reaches rows and tables that are hidden from the agent.
        for described in await describe(self._rest, table.schema, as_key=True):
            child = described.table
            for column, parent, parent_column in described.references:
                if parent != table.name or row[parent_column] is None:
                    continue
                matching = equals(column, text_of(row[parent_column], column_of(table, parent_column)))
                others = [] if child.name != table.name else [_other_than(table, row)]
                parameters = [("select", quoted(column)), matching, *others, ("limit", "1")]
                if await self._rest.read(child, parameters, as_key=True):
                    raise CairnError(
                        errno.EPERM,
                        f"Rows of {child.name} refer to this row, and might be deleted or changed with it. "
                        "Delete them first, or let the source cascade.",
                    )


def _other_than(table: Table, row: Row) -> tuple[str, str]:
    differs = (
        f"{quoted(name)}.neq.{quoted(text_of(row[name], column_of(table, name)))}" for name in table.key
    )
    return "or", f"({','.join(differs)})"


def _changed(table: Table) -> CairnError:
    return CairnError(
        errno.ESTALE, f"Someone else changed the same columns of this row of {table.name}. Read it again."
    )


def _forbidden(table: Table, verb: str) -> CairnError:
    return CairnError(
        errno.EACCES, f"Row security or a trigger on {table.name} does not let you {verb} this row."
    )
