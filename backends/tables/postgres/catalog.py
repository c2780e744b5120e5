"""What tables there are, what their columns are made of, and the same of a query that a user wrote."""

import errno
import re
from collections.abc import Awaitable, Callable
from functools import cache
from importlib.resources import files

import msgspec

from backends.errors import CairnError
from backends.tables.model import KINDS, Column, Kind, Nesting, Table
from backends.tables.postgres.connection import Result, Statement, cell, encoded, statement
from backends.tables.postgres.errors import RefusalError, changed
from backends.tables.postgres.shape import Field, Shape, Signature, array_literal, quoted, signature_of

# Runs statements in one round trip.
Runner = Callable[..., Awaitable[list[Result]]]

_TOKEN = re.compile(
    r"""--[^\n\r]* | /\* | ; | [eE]'(?>[^'\\]|\\.|'')*+' | '[^']*' | "[^"]*"
    | (\$(?:[^\W\d]\w*)?\$).*?\1 | \w[\w$]*""",
    re.VERBOSE | re.DOTALL,
)
_COMMENT_MARK = re.compile(r"/\*|\*/")


@cache
def sql_file(name: str) -> str:
    text = (files(__package__) / "sql" / f"{name}.sql").read_text("utf-8")
    return re.sub(r"^-- (types|family)\n", lambda part: sql_file(part[1]), text, flags=re.MULTILINE)


class _Type(msgspec.Struct):
    oid: int
    name: str
    category: str
    base: int
    base_modifier: int
    base_spelled: str
    element: int
    fields: list[tuple[str, int]]
    bound: int | None
    is_multirange: bool
    required: bool
    has_default: bool
    own_json: bool


class _Attribute(msgspec.Struct):
    name: str
    type: int
    modifier: int
    spelled: str
    readable: bool = True
    required: bool = False
    has_default: bool = False
    generated: bool = False
    always_identity: bool = False


class _Relation(msgspec.Struct):
    schema: str
    name: str
    in_default_schema: bool
    lockable: bool
    attributes: list[_Attribute]
    key: tuple[str, ...]


def _kind(entry: _Type) -> Kind:
    return KINDS.get(entry.name, "text" if entry.category == "S" else "other")


class _Types:
    def __init__(self, listing: str) -> None:
        self._all = {entry.oid: entry for entry in msgspec.json.decode(listing, type=list[_Type])}

    def without_domains(self, attribute: _Attribute) -> _Attribute:
        while (domain := self._all[attribute.type]).base:
            attribute = msgspec.structs.replace(
                attribute,
                type=domain.base,
                modifier=domain.base_modifier,
                spelled=domain.base_spelled,
                required=attribute.required or domain.required,
                has_default=attribute.has_default or domain.has_default,
            )
        return attribute

    def field(self, attribute: _Attribute, sql: str) -> Field:
        plain = self.without_domains(attribute)
        base = self._all[plain.type]
        kind = _kind(base)
        column = Column(
            attribute.name,
            attribute.spelled,
            kind,
            nullable=not plain.required,
            has_default=plain.has_default,
            generated=plain.generated,
            always_identity=plain.always_identity,
            nesting=self._nesting(base),
        )
        array = bool(base.element)
        cast = ("::text[]" if array else "::text") if self._has_own_json(base.oid) else ""
        structured = array or (not cast and (kind == "json" or base.category == "C"))
        return Field(column, sql, plain.spelled, base.name, array, structured, cast)

    def _nesting(self, entry: _Type) -> Nesting | None:
        if entry.element:
            return Nesting("array", (self._part("", entry.element),))
        if entry.bound:
            return Nesting("multirange" if entry.is_multirange else "range", (self._part("", entry.bound),))
        return Nesting("record", tuple(self._part(*one) for one in entry.fields)) if entry.fields else None

    def _part(self, name: str, oid: int) -> Column:
        while (entry := self._all[oid]).base:
            oid = entry.base
        return Column(name, entry.name, _kind(entry), nesting=self._nesting(entry))

    def _has_own_json(self, oid: int) -> bool:
        entry = self._all[oid]
        parts = (entry.base, entry.element, *(oid for _, oid in entry.fields))
        return entry.own_json or any(self._has_own_json(part) for part in parts if part)


def _shape(relation: _Relation, types: _Types) -> Shape:
    fields = [types.field(a, quoted(a.name)) for a in relation.attributes if a.readable]
    schema = None if relation.in_default_schema else relation.schema
    return Shape(
        Table(schema, relation.name, tuple(field.column for field in fields), relation.key),
        f"{quoted(relation.schema)}.{quoted(relation.name)}",
        fields,
        [(a.name.encode(), a.type, a.modifier) for a in map(types.without_domains, relation.attributes)],
        lockable=relation.lockable,
    )


class Catalog:
    def __init__(self, schemas: tuple[str, ...]) -> None:
        self._schemas = array_literal(schemas)
        self._shapes: dict[tuple[str | None, str], Shape] = {}

    async def tables(self, run: Runner) -> list[Table]:
        # The planner overrates this query, and compiling it would take far longer than running it.
        no_jit = statement("select set_config('jit', 'off', true)")
        _, result = await run(no_jit, statement(sql_file("tables"), self._schemas))
        types = _Types(cell(result))
        shapes = [
            _shape(entry, types) for entry in msgspec.json.decode(cell(result, 1), type=list[_Relation])
        ]
        self._shapes = {(shape.table.schema, shape.table.name): shape for shape in shapes}
        return [shape.table for shape in shapes]

    async def shape(self, table: Table, run: Runner) -> Shape:
        if not (shape := self._known(table)):
            await self.tables(run)
            if not (shape := self._known(table)):
                raise changed(table.name)
        return shape

    def _known(self, table: Table) -> Shape | None:
        shape = self._shapes.get((table.schema, table.name))
        if shape is None or shape.outdated:
            return None
        return shape if shape.table == table else shape.narrowed(table)


async def _result_shape(sql: str, signature: Signature, run: Runner) -> Shape:
    """Its columns go by position, since two may have one name."""
    oids, modifiers = (array_literal(str(column[n]) for column in signature) for n in (1, 2))
    (result,) = await run(statement(sql_file("result_types"), oids, modifiers))
    types = _Types(cell(result))
    spellings = msgspec.json.decode(cell(result, 1), type=list[str])
    fields = [
        types.field(_Attribute((name or b"").decode(), oid, modifier, spellings[n]), f"c{n}")
        for n, (name, oid, modifier) in enumerate(signature)
    ]
    table = Table(None, "The query", tuple(field.column for field in fields), ())
    relation = f"(select * from (\n{sql}\n) q ({', '.join(field.sql for field in fields)}))"
    return Shape(table, relation, fields, signature, lockable=False)


def _without_semicolons(sql: str) -> str:
    position = 0
    while token := _TOKEN.search(sql, position):
        position = token.end()
        if token[0] == ";":
            sql = f"{sql[: token.start()]} {sql[position:]}"
        depth = int(token[0] == "/*")
        while depth and (mark := _COMMENT_MARK.search(sql, position)):
            position = mark.end()
            depth += 1 if mark[0] == "/*" else -1
    return sql


def _parsed(sql: str) -> Statement:
    return Statement(encoded(sql), (), _takes_no_parameters)


def _takes_no_parameters(description: Result) -> None:
    if description.nparams:
        raise CairnError(errno.EINVAL, "A query cannot have parameters such as $1.")


def _no_query(reason: str = "") -> CairnError:
    return CairnError(errno.EINVAL, f"Give one query that only reads, such as a SELECT. {reason}".strip())


async def checked(sql: str, run: Runner) -> Shape:
    """Makes sure that it is one query, and that it can stand inside parentheses.

    Safety rests on the server's parser alone. Text that it accepts by itself closes every parenthesis,
    quote and comment that it opens, and no other. Only a query can be a subquery."""
    body = _without_semicolons(sql)
    try:
        _, description = await run(_parsed(sql), _parsed(body))
    except RefusalError as error:
        if error.errno != errno.ESTALE:
            raise
        raise CairnError(errno.EINVAL, error.message) from error
    if not description.nfields:
        raise _no_query()
    try:
        await run(_parsed(f"select from (\n{body}\n) q"))
    except RefusalError as error:
        raise _no_query("" if error.state == "42601" else error.message) from error
    return await _result_shape(body, signature_of(description), run)
