"""Runs a query over rows in memory, with the meaning that Postgres gives it in the C.UTF-8 locale.

The columns hold text, decimals, dates, times or booleans, or arrays of one of those with no NULL in them.
"""

import operator
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation
from typing import Any

from backends.errors import refusal, shown
from backends.tables.model import Column, Filter, Group, Order, Query
from backends.tables.values import Row, Value, compact, parse
from vfs.formats.tables import dates, patterns
from vfs.formats.tables.cells import BOOLEANS
from vfs.formats.tables.export import cell_text
from vfs.formats.tables.literals import array_items

# None is SQL's unknown.
_Test = Callable[[Any], bool | None]
Fold = Callable[[str], str]

TIME = "timestamp with time zone"

_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "eq": operator.eq,
    "in": operator.eq,
    "neq": operator.ne,
    "isdistinct": operator.ne,
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
}
_OF_ARRAYS: dict[str, Callable[[Any, Any], bool]] = {
    "cs": lambda have, given: set(have).issuperset(given),
    "cd": lambda have, given: set(have).issubset(given),
    "ov": lambda have, given: not set(have).isdisjoint(given),
}
_PATTERNS = {
    "like": patterns.like,
    "ilike": patterns.like,
    "match": patterns.regular_expression,
    "imatch": patterns.regular_expression,
}
EQUALITIES = ("eq", "in", "neq", "isdistinct", *_OF_ARRAYS)


def _number(text: str) -> Decimal:
    try:
        if not (number := Decimal(text)).is_nan():
            return number
    except InvalidOperation:
        pass
    raise ValueError("is not a number. Write digits alone, as in -1234.5.")


def _boolean(text: str) -> bool:
    if (word := text.strip().lower()) not in BOOLEANS:
        raise ValueError("is neither true nor false. Write one of those.")
    return BOOLEANS[word] == "t"


def time_value(time: datetime) -> str:
    """As a row holds it, so that times compare as text. One with no zone is local."""
    return time.astimezone(UTC).isoformat(" ", "microseconds")


def _time(text: str) -> str:
    try:
        return time_value(datetime.fromisoformat(text))
    except (ValueError, OverflowError):
        raise ValueError("is not a time. Write it as YYYY-MM-DD, or YYYY-MM-DDTHH:MM.") from None


# From an operand's text to what it is compared as. Each raises `ValueError` with the fix.
OPERANDS: dict[str, Callable[[str], Any]] = {
    "text": str,
    "numeric": _number,
    "date": dates.day,
    TIME: _time,
    "boolean": _boolean,
}


class Evaluator:
    """A query that Postgres would refuse is refused when this is made."""

    def __init__(
        self, columns: Sequence[Column], query: Query, folds: Mapping[str, Fold], any_of: Collection[str] = ()
    ) -> None:
        """`folds` has the columns of text in which two spellings may be equal.

        A column in `any_of` holds a list of values, and meets a filter if one of them does.
        """
        self._any_of = any_of
        self._types = {column.name: column.type for column in columns}
        self._query, self._folds = query, folds
        self._selected = query.select or tuple((name, name) for name in self._types)
        self.names = [name for name, _ in self._selected]
        self.admits = self._condition(Group("and", query.where))

    def run(self, rows: Iterable[Row]) -> list[Row]:
        """Rows that the order does not tell apart stay as they came. A row may leave out its NULLs."""
        query = self._query
        found = self.in_order(list(filter(self.admits, rows) if query.where else rows))
        shown_rows = found[query.offset :][: query.limit]
        return [{name: row.get(column) for name, column in self._selected} for row in shown_rows]

    def in_order(self, rows: list[Row]) -> list[Row]:
        for order in reversed(self._query.order):
            rows = self._sorted(rows, order)
        return rows

    def _sorted(self, rows: list[Row], order: Order) -> list[Row]:
        name, key = order.column, _comparable(self._types[order.column], None)
        nulls = [row for row in rows if row.get(name) is None]
        others = [row for row in rows if row.get(name) is not None]
        others.sort(key=lambda row: key(row[name]), reverse=order.descending)
        nulls_first = order.descending if order.nulls_first is None else order.nulls_first
        return nulls + others if nulls_first else others + nulls

    def _condition(self, given: Filter | Group) -> _Test:
        if isinstance(given, Group):
            test = _joined([self._condition(each) for each in given.conditions], given.operator == "or")
        else:
            test = self._filter(given)
        return (lambda row: None if (truth := test(row)) is None else not truth) if given.negated else test

    def _filter(self, given: Filter) -> _Test:
        name, type_name = given.column, self._types[given.column]
        if given.json_path:
            type_name = "text" if given.as_text else type_name.removesuffix("[]")
        operands = [given.operand] if isinstance(given.operand, str) else given.operand
        tests = []
        for operand in operands:
            try:
                tests.append(self._test(given, type_name, operand))
            except ValueError as error:
                raise refusal(f"{name}: {shown(operand)} {error}") from None
        test = _joined(tests, given.modifier != "all")
        if given.json_path:
            return lambda row: test(_inside(row.get(name), given))
        if name in self._any_of:
            return lambda row: any(map(test, row[name] or [None]))
        return lambda row: test(row.get(name))

    def _test(self, given: Filter, type_name: str, operand: str) -> _Test:
        name, word = given.column, given.operator
        if word == "is":
            return _is(name, type_name, operand)
        if word in _PATTERNS:
            matches = _PATTERNS[word](operand, ignore_case=word.startswith("i"))
            return lambda value: None if value is None else matches(_as_text(value))
        compare = _COMPARISONS.get(word) or (type_name.endswith("[]") and _OF_ARRAYS.get(word))
        if not compare:
            fix = "Use ilike.*WORD*, or search." if word.endswith("fts") else "Use eq, in, gt, lt or like."
            raise refusal(f"{word} does not apply to {name}, which is {type_name} here. {fix}")
        fold = self._folds.get(name) if word in EQUALITIES else None
        if given.json_path and not given.as_text:
            operand = _from_json(operand)
        wanted, key = _operand(type_name, operand, fold), _comparable(type_name, fold)
        if_null = True if word == "isdistinct" else None
        return lambda value: if_null if value is None else compare(key(value), wanted)


def _joined(tests: list[_Test], decisive: bool) -> _Test:
    """OR if it is truth that decides, and otherwise AND."""

    def joined(subject: Any) -> bool | None:
        result: bool | None = not decisive
        for test in tests:
            if (truth := test(subject)) is decisive:
                return decisive
            if truth is None:
                result = None
        return result

    return tests[0] if len(tests) == 1 else joined


def _is(name: str, type_name: str, word: str) -> _Test:
    if word == "not_null":
        return lambda value: value is not None
    if word != "null" and type_name != "boolean":
        raise refusal(f"is.{word} needs a boolean, and {name} is {type_name}. Use eq, or is.null.")
    wanted = {"true": True, "false": False}.get(word)
    return lambda value: value is wanted


def _operand(type_name: str, text: str, fold: Fold | None) -> Any:
    read = fold or OPERANDS[type_name.removesuffix("[]")]
    if not type_name.endswith("[]"):
        return read(text)
    items = array_items(text)
    if None in items:
        raise ValueError("has a NULL, which no list holds. Put double quotes around the word.")
    return [read(item) for item in items if item is not None]


def _comparable(type_name: str, fold: Fold | None) -> Callable[[Any], Any]:
    if type_name.endswith("[]"):
        of_item = _comparable(type_name.removesuffix("[]"), fold)
        return lambda items: [of_item(item) for item in items]
    if type_name == "numeric":
        return lambda number: Decimal(number.text)
    return fold or (lambda value: value)


def _as_text(value: Value) -> str:
    return compact(value) if isinstance(value, bool) else cell_text(value)


def _from_json(operand: str) -> str:
    try:
        return _as_text(parse(operand))
    except ValueError:
        raise ValueError("is not JSON. Use ->> to compare text.") from None


def _inside(value: Value, given: Filter) -> Value:
    for step in given.json_path:
        is_index = isinstance(value, list) and re.fullmatch("-?[0-9]{1,9}", step)
        if not is_index or not isinstance(value, list) or not -len(value) <= int(step) < len(value):
            return None
        value = value[int(step)]
    return _as_text(value) if given.as_text else value
