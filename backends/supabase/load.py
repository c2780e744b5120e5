"""Inserts and upserts. Each writes with one request, and so writes all of its rows or none."""

import errno
import re
from collections.abc import AsyncIterable, Iterator, Sequence

import trio

from backends.errors import CairnError
from backends.supabase.errors import RefusedError, needs_postgres
from backends.supabase.grammar import (
    URL_BUDGET,
    Parameters,
    as_text,
    cell,
    column_of,
    query_string,
    quoted,
    where,
)
from backends.supabase.pages import Pages
from backends.supabase.rest import Rest, key_of
from backends.tables.copy_csv import TextCells, records
from backends.tables.model import Column, Filter, Group, Key, Loaded, Query, RowChange, Table
from backends.tables.values import Row, Value, compact, parse

MAX_LOAD_SIZE = 8 * 1024 * 1024
# An upsert first reads the rows that it may change, a URL's worth of keys at a time.
MAX_UPSERTED = 10_000

_GENERATED = re.compile(r'Column "(.*)" is a generated column\.', re.DOTALL)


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
    return Loaded(len(rows), changes=[RowChange(key_of(table, row), None, row) for row in rows])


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
        RowChange(key, before.get(key), row) for row in rows if before.get(key := key_of(table, row)) != row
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
        for values in await Pages(
            rest, table, Query((_among(table, batch),), limit=len(batch)), fields
        ).all():
            row = dict(zip(names, values, strict=False))
            rows[key_of(table, row)] = row
            texts.add(tuple(map(cell, values[len(names) :])))
    return rows, texts


def _among(table: Table, keys: list[Key]) -> Filter | Group:
    if len(table.key) == 1:
        return Filter(table.key[0], "in", tuple(key[0] for key in keys))
    each = (
        tuple(Filter(name, "eq", text) for name, text in zip(table.key, key, strict=True)) for key in keys
    )
    return Group("or", tuple(Group("and", filters) for filters in each))


def _batches(table: Table, keys: list[Key]) -> Iterator[list[Key]]:
    if len(keys) > 1 and len(query_string(where([_among(table, keys)]))) > URL_BUDGET // 2:
        yield from _batches(table, keys[: len(keys) // 2])
        yield from _batches(table, keys[len(keys) // 2 :])
    elif keys:
        yield keys
