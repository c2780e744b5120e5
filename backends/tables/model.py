"""What a source needs of a database. Every fault is a `CairnError` whose message holds no secret."""

from collections.abc import AsyncIterable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Literal, NamedTuple, Protocol

from backends.errors import CairnError
from backends.tables.journal import Journal
from backends.tables.values import Row, key_text

# What a loader must know of a type, in order to read it as people write it.
# The local ones have no time zone.
Kind = Literal[
    "text",
    "integer",
    "decimal",
    "boolean",
    "date",
    "timestamp",
    "local_timestamp",
    "local_time",
    "uuid",
    "json",
    "other",
]
# By Postgres's name for a type.
KINDS: dict[str, Kind] = {
    **dict.fromkeys(("smallint", "integer", "bigint"), "integer"),
    **dict.fromkeys(("numeric", "real", "double precision"), "decimal"),
    **dict.fromkeys(("json", "jsonb"), "json"),
    "boolean": "boolean",
    "date": "date",
    "timestamp with time zone": "timestamp",
    "timestamp without time zone": "local_timestamp",
    "time without time zone": "local_time",
    "uuid": "uuid",
}
NestedForm = Literal["array", "range", "multirange", "record"]
Format = Literal["csv", "jsonl"]
LoadMode = Literal["insert", "upsert", "replace"]

# A row's key: the text of each key column, as it reads in the row's JSON without quotes.
Key = tuple[str, ...]
# The lower bound of each of an array's dimensions.
Bounds = tuple[int, ...]
# By column, the text of the values that JSON may not show exactly: arrays, records, and JSON's own null.
Texts = dict[str, str]

# By SQLSTATE, and failing that by class.
_UNNAMED = {
    "23001": "That would violate a foreign key constraint: other rows refer to this one.",
    "23502": "That would violate a not-null constraint: a column that needs a value has none.",
    "23503": "That would violate a foreign key constraint: a row that is referred to would be missing.",
    "23505": "That would violate a unique constraint: another row has the same value.",
    "23514": "That would violate a check constraint.",
    "23P01": "That would violate an exclusion constraint: it conflicts with another row.",
    "23": "That would violate a constraint.",
    "44": "That would violate a view's check option.",
}


class Nesting(NamedTuple):
    """What a type is made of: its items, its bounds, or each of its fields."""

    form: NestedForm
    parts: "tuple[Column, ...]"


class Column(NamedTuple):
    """One column of a table."""

    name: str
    # As SQL spells it.
    type: str
    kind: Kind
    nullable: bool = True
    has_default: bool = False
    # Computed from the others. What is given for it in an insert is ignored.
    generated: bool = False
    # GENERATED ALWAYS AS IDENTITY: it may be given in an insert, and never changed.
    always_identity: bool = False
    nesting: Nesting | None = None

    @property
    def item(self) -> "Column | None":
        """For an array, or a domain over one."""
        return self.nesting.parts[0] if self.nesting and self.nesting.form == "array" else None


class Table(NamedTuple):
    """A table or view. A caller may leave out columns outside its key, which are then not read or written."""

    # None for the database's default schema.
    schema: str | None
    name: str
    columns: tuple[Column, ...]
    # Empty if nothing tells its rows apart.
    key: tuple[str, ...]

    def key_of(self, row: Row) -> Key:
        return tuple([key_text(row[name]) for name in self.key])


class Filter(NamedTuple):
    """One condition, by PostgREST's name for its operator. The operand is a list for `in`, or else text."""

    column: str
    operator: str
    operand: str | tuple[str, ...]
    negated: bool = False
    # `any` or `all`, which make the operand a list; or the language of a full-text operator.
    modifier: str | None = None
    # Keys and indexes into a JSON column, from `->` and `->>`, and whether the last step gives text.
    json_path: tuple[str, ...] = ()
    as_text: bool = False


class Group(NamedTuple):
    """Conditions joined by `and` or `or`."""

    operator: Literal["and", "or"]
    conditions: "tuple[Filter | Group, ...]"
    negated: bool = False


def among(table: Table, keys: list[Key]) -> Filter | Group:
    """The condition that a row has one of these keys."""
    if len(table.key) == 1:
        return Filter(table.key[0], "in", tuple(key[0] for key in keys))
    each = (
        tuple(Filter(name, "eq", text) for name, text in zip(table.key, key, strict=True)) for key in keys
    )
    return Group("or", tuple(Group("and", filters) for filters in each))


class Order(NamedTuple):
    """One column to sort by."""

    column: str
    descending: bool = False
    nulls_first: bool | None = None


class Query(NamedTuple):
    """Which rows and columns to read. Every column that it names has been checked to exist."""

    where: tuple[Filter | Group, ...] = ()
    # Each as the name to show, and its column. Empty for all.
    select: tuple[tuple[str, str], ...] = ()
    order: tuple[Order, ...] = ()
    limit: int | None = None
    offset: int = 0


class Staged(NamedTuple):
    """Changes that are not in the table, and that a read is to show as if they were."""

    # Stored rows to leave out.
    without: Sequence[Key] = ()
    # Rows to add. A column that one lacks reads as NULL.
    rows: Sequence[Row] = ()


class RowChange(NamedTuple):
    """One row before and after a change. None is no row."""

    key: Key
    before: Row | None
    after: Row | None
    # Of the row before.
    texts: Texts | None = None


class Loaded(NamedTuple):
    """What a load did."""

    inserted: int
    updated: int = 0
    deleted: int = 0
    # None if there were more than were asked for, or if the table has no key.
    changes: list[RowChange] | None = None
    # Whether its deletes may have reached other rows.
    cascaded: bool = False


class Conflict(NamedTuple):
    """Why a row's change cannot be taken back: it was deleted, made or changed since, or columns are gone."""

    key: Key
    cause: Literal["deleted", "made", "changed", "columns"]
    # Those that were changed.
    columns: list[str]


class Reverted(NamedTuple):
    """What the undoing of loads did, and what it left."""

    loaded: Loaded
    # How many rows are left as they are, and the first of them. A table with no key names none.
    refused: int
    conflicts: list[Conflict]


class LoadError(CairnError):
    """A load was refused. The record counts from 1. It and the column are None where they are not known."""

    def __init__(self, code: int, message: str, record: int | None = None, column: str | None = None) -> None:
        super().__init__(code, message)
        self.record = record
        self.column = column


class Records(Protocol):
    """One result, read from a single snapshot and in bounded memory.

    It may be read by one task after another.
    """

    async def next(self) -> list[bytes]:
        """Whole records, each with its newline, and none at the end. In CSV the first is the header."""

    def keys(self) -> list[Key]:
        """For each record of the last batch, if they were asked for. The header's is empty."""

    async def aclose(self) -> None: ...


class Transaction(Protocol):
    """Changes to one source. `check` checks deferred constraints. A refusal gives the database's reason."""

    async def row(self, table: Table, key: Key) -> Row | None:
        """Locks it."""

    async def texts(self, table: Table, key: Key) -> Texts:
        """Of the row. `insert` and `update` take them in place of those columns' values."""

    async def insert(self, table: Table, values: Row, texts: Texts | None = None) -> tuple[Key, Row] | None:
        """Columns that are left out get their defaults. None if it was routed out of the table."""

    async def update(
        self, table: Table, key: Key, values: Row, expected: Row, texts: Texts | None = None
    ) -> Row:
        """Sets only these columns, of exactly one row. `expected` is the row as `row` gave it: a database
        that cannot lock fails with ESTALE if those columns no longer have those values.

        An array that is given as a list keeps its bounds.
        """

    async def delete(self, table: Table, key: Key, *, cascade: bool) -> bool:
        """Returns whether other rows may have been deleted or changed with it, which needs `cascade`."""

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
        """`csv` is UTF-8 as COPY reads it, with no header, in chunks of whole records. An upsert changes only
        the given columns, and only rows that differ. `replace` also deletes the rows that are not given.
        Up to `details` changes are returned, and `journal` gets all. With `is_json`, an array keeps the
        bounds of the one that it replaces."""

    async def revert(
        self,
        table: Table,
        lines: AsyncIterable[bytes],
        journal: Journal | None,
        *,
        may_delete: bool,
        cascade: bool,
    ) -> Reverted:
        """Takes back the changes in journals' lines, which come oldest first. Rows with a conflict stay.

        Without a journal for its own changes, it only says what it would do.
        """

    async def export(self, table: Table, form: Format, take: Callable[[list[bytes]], None]) -> None:
        """Gives `take` the records of `Database.export`, as this transaction has the table."""

    async def check(self) -> None: ...


class Database(Protocol):
    """One source, as one agent. A call that gets no answer within the source's timeout fails with EIO."""

    # Whether a transaction is one. If not, each of its calls takes effect at once.
    atomic: bool

    async def tables(self) -> list[Table]:
        """Tables and views that may be read, as they are now."""

    async def definition(self, table: Table, shown: Sequence[Table] | None = None) -> str:
        """Its columns, keys and comments, as SQL. With `shown`, no other table or column is mentioned."""

    async def row(self, table: Table, key: Key) -> tuple[Key, Row] | None:
        """With its key as the database spells it. Text that is no value of the key's type finds nothing."""

    async def keys(self, table: Table, query: Query, after: Key | None) -> list[Key]:
        """In the query's order and then the key's. `after` is given only for a query with no order."""

    async def typed(self, table: Table, values: Row) -> Row:
        """The same columns as they would read once stored. It checks their types, and changes nothing."""

    async def defaults(self, table: Table) -> Row:
        """What row security would find in the columns that an insert leaves out, as far as that is known."""

    async def could_read(self, table: Table, rows: Sequence[Row]) -> list[bool]:
        """Whether row security would show each row if it were stored. False where that cannot be told."""

    async def export(
        self,
        table: Table,
        query: Query,
        form: Format,
        *,
        staged: Staged | None = None,
        with_keys: bool = False,
    ) -> Records:
        """With no order, rows come by key. Unfiltered CSV is what COPY gives, with a header."""

    async def run(self, sql: str, form: Format, query: Query) -> Records:
        """One read-only statement, whose result the query then narrows."""

    async def columns_of(self, sql: str) -> tuple[Column, ...]:
        """Without running it."""

    async def mark(self) -> str | None:
        """It differs after any write has been committed. None if nothing tells."""

    async def bypasses_views(self) -> bool:
        """Whether its login could read cairnfs's own tables or the server's files."""

    def transaction(self) -> AbstractAsyncContextManager[Transaction]:
        """Commits if it is left without an error."""

    async def aclose(self) -> None: ...


class Login(NamedTuple):
    """Who a source acts as."""

    # The role to take on, if any, and what goes in `request.jwt.claims`.
    role: str | None
    claims: dict[str, str]
    # Empty for every schema but the system's and cairnfs's own.
    schemas: tuple[str, ...] = ()
    timeout: float = 30.0


class RevealingError(CairnError):
    """A database's refusal, whose own words may name tables, columns and rows that a view hides."""

    # The message with no name or value. Empty if it is not one of those that quote the database.
    unnamed = ""
    # The message without rows' values, where that names nothing but this table and its columns.
    summary = table = ""

    def for_reader_of(self, whole_tables: set[str]) -> str:
        """For one who sees all the columns of those tables, but perhaps not all their rows."""
        return self.summary if self.table in whole_tables else self.unnamed or self.message


def unnamed_refusal(state: str) -> str:
    return _UNNAMED.get(state) or _UNNAMED.get(state[:2], "")
