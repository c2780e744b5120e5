"""Changes to rows. Each takes effect at once and nothing can be locked, so conditions stand in for locks.

An insert or an upsert of many rows writes with one request, and so writes all of them or none.
"""

import errno
import re
from collections.abc import AsyncIterable, Callable, Iterator, Sequence

import trio

from backends.errors import CairnError
from backends.supabase.catalog import describe
from backends.supabase.errors import RefusedError, needs_postgres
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
    where,
)
from backends.supabase.pages import Pages
from backends.supabase.rest import Rest
from backends.tables.arrays import text_of, with_arrays, with_texts
from backends.tables.copy_csv import TextCells, records
from backends.tables.journal import Journal
from backends.tables.model import (
    Column,
    Format,
    Key,
    Loaded,
    LoadMode,
    Query,
    Reverted,
    RowChange,
    Table,
    Texts,
    among,
)
from backends.tables.values import Row, Value, compact, parse

# PostgREST rolls back a write that touches more rows, as one to a view whose key repeats would.
_ONE_ROW = ["return=representation", "handling=strict", "max-affected=1"]
_REPLACING = "replace a table's rows in one transaction"
_FLOATS = ("real", "double precision")

MAX_LOAD_SIZE = 8 * 1024 * 1024
# An upsert first reads the rows that it may change, a URL's worth of keys at a time.
MAX_UPSERTED = 10_000

_GENERATED = re.compile(r'Column "(.*)" is a generated column\.', re.DOTALL)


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
        return table.key_of(rows[0]), rows[0]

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


async def post(
    rest: Rest, table: Table, columns: Sequence[str], body: str, prefer: list[str], parameters: Parameters
) -> list[Row]:
    """Generated columns are known only from Postgres's refusal to set them, which changes nothing."""
    while True:
        named = [("columns", ",".join(map(quoted, columns)))] if columns else []
        try:
            return await rest.write("POST", table, named + parameters, body, prefer)
        except RefusedError as error:
            generated = _GENERATED.fullmatch(error.details) if error.code == "428C9" else None
            if not generated or generated[1] not in columns or len(columns) == 1:
                raise
            columns = [name for name in columns if name != generated[1]]


async def insert_all(
    rest: Rest, table: Table, columns: Sequence[str], csv: AsyncIterable[bytes], details: int
) -> Loaded:
    given = await _gathered(csv, len(columns))
    detailed = bool(table.key) and len(given) <= details
    rows = []
    if given:
        body = await trio.to_thread.run_sync(_body, table, columns, given)
        rows = await post(
            rest, table, columns, body, ["return=representation" if detailed else "return=minimal"], []
        )
    if not detailed:
        return Loaded(len(given))
    return Loaded(len(rows), changes=[RowChange(table.key_of(row), None, row) for row in rows])


async def upsert_all(
    rest: Rest, table: Table, columns: Sequence[str], csv: AsyncIterable[bytes], details: int
) -> Loaded:
    if not table.key or not set(table.key) <= set(columns):
        raise CairnError(
            errno.EINVAL, f"An upsert needs a key of {table.name}, with a value for each of its columns."
        )
    given = await _gathered(csv, len(columns))
    if len(given) > MAX_UPSERTED:
        raise needs_postgres(f"upsert more than {MAX_UPSERTED:,} rows at once")
    keys = [tuple(cells[columns.index(name)] or "" for name in table.key) for cells in given]
    if len(set(keys)) < len(keys):
        raise CairnError(errno.EINVAL, "Two of the rows have the same key. Keep one of them.")
    before, unchanged = await _stored(rest, table, columns, keys)
    differing = [cells for cells in given if tuple(cells) not in unchanged]
    rows = []
    if differing:
        body = await trio.to_thread.run_sync(_body, table, columns, differing)
        prefer = ["resolution=merge-duplicates", "return=representation"]
        rows = await post(
            rest, table, columns, body, prefer, [("on_conflict", ",".join(map(quoted, table.key)))]
        )
    changes = [
        RowChange(key, before.get(key), row) for row in rows if before.get(key := table.key_of(row)) != row
    ]
    inserted = sum(change.before is None for change in changes)
    return Loaded(inserted, len(changes) - inserted, changes=changes if len(changes) <= details else None)


async def _gathered(csv: AsyncIterable[bytes], width: int) -> list[TextCells]:
    data = bytearray()
    async for chunk in csv:
        data += chunk
        if len(data) > MAX_LOAD_SIZE:
            raise needs_postgres(f"load more than {MAX_LOAD_SIZE >> 20} MiB at once")
    try:
        given = await trio.to_thread.run_sync(lambda: list(records(data.decode())))
    except UnicodeDecodeError as error:
        raise CairnError(errno.EINVAL, "The rows are not valid UTF-8.") from error
    for number, cells in enumerate(given, 1):
        if len(cells) != width:
            raise CairnError(errno.EINVAL, f"Row {number} has {len(cells)} values for {width} columns.")
    return given


def _body(table: Table, names: Sequence[str], given: list[TextCells]) -> str:
    columns = [column_of(table, name) for name in names]
    labels = [compact(name) for name in names]
    rows = (
        ",".join(
            f"{label}:{_json(column, text)}"
            for label, column, text in zip(labels, columns, cells, strict=True)
        )
        for cells in given
    )
    return "[{" + "},{".join(rows) + "}]"


def _json(column: Column, text: str | None) -> str:
    """Postgres reads a JSON string as the input of any type but the JSON types."""
    if text is None or column.kind != "json":
        return compact(text)
    try:
        value = parse(text)
    except ValueError as error:
        raise CairnError(errno.EINVAL, f"A value of {column.name} is not JSON: {error}.") from error
    if value is None:
        raise needs_postgres(f"store JSON's null, as opposed to NULL, in {column.name}")
    return text


async def _stored(
    rest: Rest, table: Table, columns: Sequence[str], keys: list[Key]
) -> tuple[dict[Key, Row], set[tuple[Value, ...]]]:
    """The rows with these keys, and their text in `columns`."""
    names = [column.name for column in table.columns]
    fields = [*map(quoted, names), *(as_text(column_of(table, name)) for name in columns)]
    rows = {}
    texts: set[tuple[Value, ...]] = set()
    for batch in _batches(table, keys):
        for values in await Pages(rest, table, Query((among(table, batch),), limit=len(batch)), fields).all():
            row = dict(zip(names, values, strict=False))
            rows[table.key_of(row)] = row
            texts.add(tuple(map(cell, values[len(names) :])))
    return rows, texts


def _batches(table: Table, keys: list[Key]) -> Iterator[list[Key]]:
    if len(keys) > 1 and len(query_string(where([among(table, keys)]))) > URL_BUDGET // 2:
        yield from _batches(table, keys[: len(keys) // 2])
        yield from _batches(table, keys[len(keys) // 2 :])
    elif keys:
        yield keys
