"""A base's records as rows, within the caller's tree and view."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import cast

import trio

from backends import CairnError
from backends.postgres.api.memory import FormerName, RecordCalls, Sieve
from backends.tables.model import Filter, Group, Query
from backends.tables.values import Row, Value, parse
from vfs.core.fs.tree_reader import TreeReader
from vfs.formats.paths import name_bytes, name_text
from vfs.formats.tables.evaluator import OPERANDS
from vfs.formats.tables.literals import array_items
from vfs.formats.tables.names import folded
from vfs.formats.tables.patterns import like_parts
from vfs.memory.bases.base import Base
from vfs.rules.field_values import relation_key
from vfs.rules.records import SIZE_LIMIT, parse_record
from vfs.rules.schema import FILE, Field, Schema
from vfs.rules.validation import folder_from
from vfs.rules.wikilinks import slug_of

_Names = dict[str, list[FormerName]]

EVERY_ROW = Query()

_FILES_BETWEEN_PAUSES = 100
# A column that no field can be, with all the bytes of a name that is not UTF-8.
_NAME = "\0"

_SIGNS = {
    "eq": "==",
    "in": "==",
    "cs": "==",
    "ov": "==",
    "neq": "!=",
    "gt": ">",
    "gte": ">=",
    "lt": "<",
    "lte": "<=",
}
_OPPOSITES = {"eq": "neq", "neq": "eq", "gt": "lte", "lte": "gt", "lt": "gte", "gte": "lt"}
_TRUTHS = {"null": "!exists({})", "not_null": "exists({})", "true": "{} == true", "false": "{} == false"}
# The capitals that are not the upper case of their own lower case, such as the Kelvin sign.
_ODD_CAPITALS = "[\u0130\u01c5\u01c8\u01cb\u01f2\u03f4\u1e9e\u1f88-\u1ffc\u2126\u212a\u212b]"
# Postgres parses a jsonpath by recursion, and tests each record against all of it.
_MAX_TESTS = 200
_MAX_DIGITS = 1000


class Renames:
    """The present names of the renamed records that a base's relations name, under their old names."""

    def __init__(self, by_field: dict[str, _Names]) -> None:
        self._by_field = by_field

    def involve(self, field: str, names: list[str] | None) -> bool:
        """Whether a relation that now leads to one of the names, or with None to any, may spell another."""
        renamed = {
            relation_key(name_text(one.name_now))
            for own in self._by_field.get(field, {}).values()
            for one in own
        }
        return bool(renamed) and (names is None or not renamed.isdisjoint(map(relation_key, names)))

    def apply(self, row: Row, written: int) -> Row:
        """`written` is the commit that saved the record."""
        for field, names in self._by_field.items():
            if (value := row.get(field)) is not None:
                row[field] = _name_now(value, names, written)
        return row


def _name_now(value: Value, names: _Names, written: int) -> Value:
    """It agrees with `vfs.rules.graph`."""
    if isinstance(value, list):
        return [_name_now(item, names, written) for item in value]
    former = names.get(slug_of(name_bytes(str(value))), [])
    holder = next((one for one in former if written < one.lost), None)
    if holder is None and former and not former[-1].is_taken:
        holder = former[-1]
    return holder.name_now[:-3].decode(errors="replace") if holder else value


async def renames_for(reader: TreeReader, base: Base) -> Renames:
    by_folder: dict[str, _Names] = {}
    by_field = {}
    for field in base.schema.fields:
        if field.to is not None:
            if (folder := folder_from(base.path, field.to)) not in by_folder:
                by_folder[folder] = defaultdict(list)
                for one in await RecordCalls(reader.calls).former_names(folder.encode()):
                    if one.name_now.lower().endswith(b".md"):
                        by_folder[folder][one.slug].append(one)
            by_field[field.name] = by_folder[folder]
    return Renames({field: names for field, names in by_field.items() if names})


async def rows_of(reader: TreeReader, base: Base, query: Query = EVERY_ROW) -> list[Row]:
    """Each has `file` (such as `ada.md`) and every field, or what the query selects. With no order, they come
    by name. Get the base from `vfs.memory.bases.base.base_at`, and check a query against its `columns`."""
    evaluator = base.evaluator(query)
    renames = await renames_for(reader, base)
    sifted = await RecordCalls(reader.calls).sifted(base.path, base.schema, sieve_for(base, query, renames))
    # A record in a branch may not fit its schema. It is then a row with nothing but its name.
    in_branch: dict[bytes, Row] = {file.path: {} for file in sifted.files if file.size > SIZE_LIMIT}
    async for file, data in reader.texts([file for file in sifted.files if 0 < file.size <= SIZE_LIMIT]):
        try:
            in_branch[file.path] = renames.apply(
                parse_record(data, base.schema, reader.encoding).fields, file.version
            )
        except CairnError:
            in_branch[file.path] = {}
        if len(in_branch) % _FILES_BETWEEN_PAUSES == 0:
            await trio.lowlevel.checkpoint()

    def evaluate() -> list[Row]:
        rows = map(renames.apply, cast("list[Row]", parse(bytes(sifted.fields).decode())), sifted.written)
        found = dict(zip(sifted.names, rows, strict=True))
        found.update((path.rpartition(b"/")[2], fields) for path, fields in in_branch.items())
        for name, row in found.items():
            row[FILE] = name.decode(errors="replace")
            row[_NAME] = name.decode(errors="surrogateescape")
        return evaluator.run(found[name] for name in sorted(found))

    return await trio.to_thread.run_sync(evaluate)


async def names_of(reader: TreeReader, base: Base, query: Query = EVERY_ROW) -> list[bytes]:
    """Of the records that the query finds, in its order."""
    rows = await rows_of(reader, base, query._replace(select=((FILE, _NAME),)))
    return [str(row[FILE]).encode(errors="surrogateescape") for row in rows]


def sieve_for(base: Base, query: Query, renames: Renames) -> Sieve:
    """The part of a query that Postgres can test. The base's evaluator must accept the query.

    It may let through a record that the query does not want, and never holds back one that it does.
    """
    used = {column for _, column in query.select} | {order.column for order in query.order}
    used.update(each.column for each in _filters(query.where))
    unused = [field.name for field in base.schema.fields if query.select and field.name not in used]
    is_in_name_order = not query.where and not query.order
    names = needle = None
    for each in query.where:
        if isinstance(each, Filter) and each.column == FILE and not each.negated and not each.modifier:
            if each.operator in ("eq", "in"):
                names = sorted({operand.encode() for operand in _operands(each)})
            elif each.operator == "like":
                needle = _longest_run(str(each.operand)).encode()
    return Sieve(
        _predicate(Group("and", query.where), base.schema, renames),
        names,
        needle,
        unused,
        min(query.offset + query.limit, 2**62) if is_in_name_order and query.limit is not None else None,
    )


def _filters(conditions: Iterable[Filter | Group]) -> Iterator[Filter]:
    for each in conditions:
        yield from _filters(each.conditions) if isinstance(each, Group) else [each]


def _operands(given: Filter) -> list[str]:
    return [given.operand] if isinstance(given.operand, str) else list(given.operand)


def _predicate(given: Filter | Group, schema: Schema, renames: Renames) -> str | None:
    """None lets everything through."""
    if isinstance(given, Group):
        parts = [_predicate(each, schema, renames) for each in given.conditions]
        return None if given.negated else _joined(parts, every=given.operator == "and")
    field, word = schema.field(given.column), given.operator
    if field is None or given.json_path:
        return None
    subject = f"$.{json.dumps(field.name, ensure_ascii=False)}"
    if word == "is":
        test = _TRUTHS.get(str(given.operand), _TRUTHS["null"]).format(subject)
        return f"!({test})" if given.negated else test
    if field.type == "list":
        if given.negated or word not in ("cs", "ov"):
            return None
        operands, every = [item or "" for item in array_items(str(given.operand))], word == "cs"
    elif given.negated and (given.modifier or word not in _OPPOSITES):
        return None
    else:
        operands, every = _operands(given), given.modifier == "all"
        word = _OPPOSITES[word] if given.negated else word
    if renames.involve(field.name, operands if _SIGNS.get(word) == "==" else None):
        return None
    return _joined([_comparison(subject, field, word, operand) for operand in operands], every=every)


def _joined(parts: list[str | None], *, every: bool) -> str | None:
    known = [f"({part})" for part in parts if part]
    if every:
        return " && ".join(known[:_MAX_TESTS]) or None
    return " || ".join(known) if 0 < len(known) == len(parts) <= _MAX_TESTS else None


def _comparison(subject: str, field: Field, word: str, operand: str) -> str | None:
    kind, sign = field.item_type, _SIGNS.get(word)
    if word in ("like", "ilike") and kind not in ("number", "boolean"):
        if word == "like":
            return _matching(subject, "".join(map(_escaped, _longest_run(operand))))
        return _matching(
            subject, "".join(map(_any_case, _longest_run(operand.lower()))) + f"|{_ODD_CAPITALS}"
        )
    if sign is None or (kind == "relation" and sign == "!="):
        return None
    if kind == "relation" and sign == "==":
        # Only what is printable ASCII is known to fold in this simple way.
        return _matching(subject, "[ _-]*".join(map(_any_case, relation_key(operand)[:50])) + "|[^ -~]")
    if kind == "choice" and sign in ("==", "!="):
        operand = next((choice for choice in field.choices if folded(choice) == folded(operand)), operand)
    value = OPERANDS.get("numeric" if kind == "number" else kind, str)(operand)
    if not isinstance(value, Decimal):
        return f"{subject} {sign} {json.dumps(value, ensure_ascii=False)}"
    is_modest = value.is_finite() and abs(value.adjusted()) + len(operand) < _MAX_DIGITS
    return f"{subject} {sign} {value:f}" if is_modest else None


def _longest_run(pattern: str) -> str:
    """Text that all that is like the pattern must have in it."""
    runs = "\0".join("".join(letter or "\0" for letter in part) for part in like_parts(pattern))
    return max(runs.split("\0"), key=len)[:50]


def _matching(subject: str, pattern: str) -> str:
    return f"{subject} like_regex {json.dumps(pattern, ensure_ascii=False)}"


def _escaped(letter: str) -> str:
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", letter)


def _any_case(letter: str) -> str:
    upper = letter.upper()
    return f"[{letter}{upper}]" if len(upper) == 1 and upper != letter else _escaped(letter)
