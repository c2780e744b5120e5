"""The part of a query that Postgres can test on a base's records.

It may let through a record that the query does not want, and never holds back one that it does.
"""

import json
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal

from backends.postgres.api.memory import Sieve
from backends.tables.model import Filter, Group, Query
from vfs.formats.tables.evaluator import OPERANDS
from vfs.formats.tables.literals import array_items
from vfs.formats.tables.names import folded
from vfs.formats.tables.patterns import like_parts
from vfs.memory.bases.base import Base
from vfs.memory.bases.renames import Renames
from vfs.rules.field_values import relation_key
from vfs.rules.schema import FILE, Field, Schema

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


def sieve_for(base: Base, query: Query, renames: Renames) -> Sieve:
    """The query must be one that the base's evaluator accepts."""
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
