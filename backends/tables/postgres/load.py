"""Loading CSV: straight into the table where that is enough, and otherwise through a temporary one."""

import errno
import re
import tempfile
from array import array
from bisect import bisect_left
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Iterator, Sequence
from contextlib import aclosing, closing
from dataclasses import dataclass
from itertools import islice

from backends.errors import CairnError, ProvisionalError
from backends.tables.arrays import holds_lists, text_of
from backends.tables.journal import Journal
from backends.tables.model import Loaded, LoadError, LoadMode
from backends.tables.postgres.apply import Application
from backends.tables.postgres.connection import cell, rows_in, statement
from backends.tables.postgres.errors import RefusalError
from backends.tables.postgres.merge_sql import STAGE, Merge, fills_gaps
from backends.tables.postgres.row_counts import Arrivals, Target, target_of
from backends.tables.postgres.session import Session
from backends.tables.postgres.shape import Field, Shape, array_literal
from backends.tables.values import parse

_QUOTED = re.compile(rb'"[^"]*"')
_IN_MEMORY = 1 << 20
_RECORDS_LOOKED_AT = 20_000
_MISSING_REFERENCE = "23503"

_ROWS_AT_ONCE = 2000


class Incoming:
    """CSV on its way into COPY: a look at its start, and which record an error is about."""

    def __init__(self, csv: AsyncIterable[bytes]) -> None:
        self._source = aiter(csv)
        self._held = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._held_sizes: list[int] = []
        # Of those that have been seen so far.
        self.records = 0
        # COPY's line numbers also count line breaks inside quotes. This is the line before each of those.
        self._breaks = array("q")

    async def hold_back(self, records: int) -> None:
        """Reads until it has more than so many, or all."""
        while self.records <= records and (chunk := await self._next()):
            self._held_sizes.append(self._held.write(chunk))

    def close(self) -> None:
        self._held.close()

    def starts_with_gaps(self, positions: Sequence[int]) -> bool:
        """Whether one of the first records, which are held back, has NULL at one of these."""
        chunks = self._held_chunks() if positions else ()
        lines = (line for chunk in chunks for line in _QUOTED.sub(b"q", chunk).splitlines())
        records = (line.split(b",") for line in islice(lines, _RECORDS_LOOKED_AT))
        return any(n < len(cells) and not cells[n] for cells in records for n in positions)

    def _held_chunks(self) -> Iterator[bytes]:
        self._held.seek(0)
        return map(self._held.read, self._held_sizes)

    async def chunks(self) -> AsyncGenerator[bytes, None]:
        for chunk in self._held_chunks():
            yield chunk
        while chunk := await self._next():
            yield chunk

    def record_at(self, line: int) -> int:
        return line - bisect_left(self._breaks, line)

    async def _next(self) -> bytes:
        async for chunk in self._source:
            if chunk:
                self._count(chunk)
                return chunk
        return b""

    def _count(self, chunk: bytes) -> None:
        parts = chunk.split(b'"')
        inside = b"".join(parts[1::2])
        if b"\n" in inside or b"\r" in inside:
            for n, part in enumerate(parts):
                if n % 2 == 0:
                    self.records += part.count(b"\n")
                    continue
                # Until it has seen how a line ends, COPY counts carriage returns instead.
                for _ in range(part.count(b"\n" if self.records else b"\r")):
                    self._breaks.append(self.records + len(self._breaks) + 1)
        else:
            self.records += chunk.count(b"\n")
        self.records += not chunk.endswith(b"\n")


def copy_position(context: str, table: str, columns: Iterable[str]) -> tuple[int, str]:
    """The line and column that COPY's error is about, or 0 and "". `context` is in the server's language."""
    name = re.escape(table)
    place = re.search(rf"^(?:COPY {name},|{name}のCOPY|{name} 복사)\D+(\d+)(.*)", context, re.MULTILINE)
    if not place:
        return 0, ""
    # The word for "column" comes before the name, or in Korean after it. A colon starts the value.
    named = (one for one in columns if re.match(rf"[^:]* {re.escape(one)}( 열)? ?(:|$)", place[2]))
    return int(place[1]), max(named, key=len, default="")


@dataclass
class Load:
    """One load of CSV into one table."""

    session: Session
    shape: Shape
    columns: Sequence[str]
    mode: LoadMode
    cascade: bool
    details: int
    journal: Journal | None

    def __post_init__(self) -> None:
        table, columns = self.shape.table, self.columns
        self._fields = [self.shape.field(name) for name in columns]
        if not columns or len(set(columns)) < len(columns):
            raise LoadError(errno.EINVAL, f"Name the columns of {table.name} that are given, each once.")
        if self.mode != "insert" and (absent := ", ".join(one for one in table.key if one not in columns)):
            raise LoadError(errno.EINVAL, f"Rows of {table.name} are matched by key, so give {absent}.")

    async def run(self, csv: AsyncIterable[bytes], *, is_json: bool) -> Loaded:
        target = await target_of(self.session, self.shape)
        try:
            with closing(Incoming(csv)) as incoming:
                return await self._load(incoming, target, is_json=is_json)
        except LoadError as error:
            cause = error.__cause__
            if (
                target.refers_to_itself
                and isinstance(cause, RefusalError)
                and cause.state == _MISSING_REFERENCE
            ):
                raise ProvisionalError(error.errno, error.message) from error
            raise

    async def _load(self, incoming: Incoming, target: Target, *, is_json: bool) -> Loaded:
        shape, journal = self.shape, self.journal
        merge = Merge(shape, self._fields, target, self.mode)
        only_adds = self.mode != "replace" and not merge.by_key
        if only_adds:
            await incoming.hold_back(max(self.details, journal.room if journal else 0))
            if journal and (incoming.records > journal.room or not target.may_stage):
                journal.give_up()
        detailed = bool(shape.key) and not (only_adds and incoming.records > self.details)
        gaps = [n for n, field in enumerate(self._fields) if fills_gaps(field)]
        plain = only_adds and not detailed and not (journal and journal.is_whole)
        if plain and merge.stored == self._fields and target.copyable and not incoming.starts_with_gaps(gaps):
            return await self._copy_straight(incoming, target)

        await self.session.run(*map(statement, merge.create()))
        names = {merge.cells[field]: field.column.name for field in self._fields}
        await self._copy(incoming, STAGE.partition(".")[2], f"{STAGE} ({', '.join(names)})", names)
        if merge.by_key:
            await self._prepare(merge, is_json=is_json)
        application = Application(self.session, merge, journal, cascade=self.cascade)
        return await application.run(self.details, is_detailed=detailed)

    async def _copy_straight(self, incoming: Incoming, target: Target) -> Loaded:
        shape, arrivals = self.shape, Arrivals(self.session, self.shape, target)
        names = {field.column.name: field.column.name for field in self._fields}
        columns = ", ".join(field.sql for field in self._fields)
        await arrivals.begin()
        count = await self._copy(incoming, shape.table.name, f"{shape.relation} ({columns})", names)
        await arrivals.require(incoming.records, count)
        return Loaded(incoming.records)

    async def _copy(self, incoming: Incoming, table: str, into: str, names: dict[str, str]) -> int:
        """`names` has the real name of each column that COPY may mention."""
        try:
            async with aclosing(incoming.chunks()) as chunks:
                return await self.session.copy_in(f"copy {into} from stdin (format csv)", chunks)
        except RefusalError as error:
            line, name = copy_position(error.context, table, names)
            record, column = incoming.record_at(line) if line else None, names.get(name, error.column)
            raise LoadError(error.errno, error.message, record, column or None) from error

    async def _prepare(self, merge: Merge, *, is_json: bool) -> None:
        await self.session.run(statement(f"analyze {STAGE}"))
        if self.mode == "replace":
            (result,) = await self.session.run(statement(merge.first_clash()))
            if record := cell(result):
                reason = "an earlier row has the same key and other values. Remove one, or change its key."
                raise LoadError(errno.EINVAL, reason, int(record))
        await self.session.run(statement(merge.drop_repeats()))
        if is_json:
            await _keep_bounds(self.session, merge)
        for field, sql in merge.changed_identities():
            (result,) = await self.session.run(statement(sql))
            if record := cell(result):
                name = field.column.name
                raise LoadError(errno.EINVAL, f"{name} is an identity, and cannot change.", int(record), name)


def _is_unusual(field: Field, array: str) -> str:
    """Whether its JSON would read back with other bounds."""
    if holds_lists(field.column):
        return rf"array_dims({array}) !~ '^\[1:\d+\]$'"
    return rf"array_dims({array}) !~ '^(\[1:\d+\])+$'"


async def _keep_bounds(session: Session, merge: Merge) -> None:
    """Gives arrays from JSON the bounds of those that they replace, which JSON does not show."""
    for field in merge.stored:
        if field.structured and field not in merge.shape.key:
            await _keep_unchanged(session, merge, field)
            if field.array:
                await _reshape(session, merge, field)


async def _keep_unchanged(session: Session, merge: Merge, field: Field) -> None:
    """A value whose JSON is the same stays as it is, though it may hold JSON's null for NULL."""
    given, stored = f"s.{merge.cells[field]}", f"t.{field.sql}"
    shown = [f"coalesce(to_json({one}{field.json_cast})::text, 'null')" for one in (given, stored)]
    is_plain = f"({_is_unusual(field, given)}) is not true" if field.array else "true"
    await session.run(
        statement(
            f"update {STAGE} s set {merge.cells[field]} = {stored} from {merge.shape.relation} t "
            f"where {merge.same_key} and {is_plain} and {given}::text is distinct from {stored}::text "
            f"and {shown[0]} = {shown[1]}"
        )
    )


async def _reshape(session: Session, merge: Merge, field: Field) -> None:
    given, stored = f"s.{merge.cells[field]}", f"t.{field.sql}"
    is_json = field.column.item and field.column.item.kind == "json"
    has_null = f"""strpos({stored}::text, '"null"') > 0""" if is_json else "false"
    items = f"to_json({given}{'' if is_json else '::text[]'})"
    await session.run(
        statement(
            f"declare cairnfs_arrays cursor for select s.ctid, s.n, {items}, {stored}::text "
            f"from {STAGE} s, {merge.shape.relation} t where {merge.same_key} "
            f"and ({_is_unusual(field, stored)} or {has_null}) and not {_is_unusual(field, given)}"
        )
    )
    while (found := (await session.run(statement(f"fetch {_ROWS_AT_ONCE} from cairnfs_arrays")))[0]).ntuples:
        places, texts = [], []
        for place, record, value, replaced in rows_in(found):
            places.append(place)
            try:
                texts.append(text_of(parse(value), field.column, replaced))
            except CairnError as error:
                raise LoadError(error.errno, error.message, int(record), field.column.name) from error
        update = (
            f"update {STAGE} s set {merge.cells[field]} = v.text::{field.bare} "
            "from unnest($1::tid[], $2::text[]) v (place, text) "
            "where s.ctid = v.place and s.ctid = any($1::tid[])"
        )
        await session.run(statement(update, array_literal(places), array_literal(texts)))
    await session.run(statement("close cairnfs_arrays"))
