"""A step's `if`. It is cut into words before any variable is filled in, so no value can change its shape."""

import errno
import operator
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from fnmatch import fnmatchcase
from typing import Any

from backends import CairnError
from vfs.formats.tables.names import folded
from vfs.workflows.model import Condition
from vfs.workflows.variables import filled

_ORDERS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
}
_OPERATORS = (*_ORDERS, "contains", "matches")
_WORD = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|([=!<>&|]+|[^\s"'=!<>&|]+))""")
_NUMBER = re.compile(r"[+-]?[0-9]{1,100}(?:\.[0-9]{1,100})?")
_DATE = re.compile(r"\d{4}-\d\d-\d\d.*")
_FALSE = ("", "0", "false", "no", "off")


def parse_condition(text: str) -> Condition:
    condition: Condition = [[[]]]
    at, text = 0, text.strip()
    while found := _WORD.match(text, at):
        at, bare, test = found.end(), (found[3] or "").lower(), condition[-1][-1]
        if bare in ("or", "||"):
            condition.append([[]])
        elif bare in ("and", "&&"):
            condition[-1].append([])
        elif len(test) == 1:
            test.append("==" if bare == "=" else bare)
        else:
            test.append(found[found.lastindex or 0])
    tests = [test for group in condition for test in group]
    if at < len(text) or not all(
        len(test) == 1 or (len(test) == 3 and test[1] in _OPERATORS) for test in tests
    ):
        raise CairnError(
            errno.EINVAL,
            f"that is no condition. Write $OUTPUT_COUNT > 10, with one of {' '.join(_OPERATORS)}. "
            "Join several with `and` and `or`, and quote a value with spaces.",
        )
    return condition


def holds(condition: Condition, variables: Mapping[str, str]) -> bool:
    return any(all(_passes(test, variables) for test in group) for group in condition)


def _passes(test: list[str], variables: Mapping[str, str]) -> bool:
    left, right = (filled(word, variables).strip() for word in (test[0], test[-1]))
    if len(test) == 1:
        return left.lower() not in _FALSE
    if test[1] == "contains":
        return right.casefold() in left.casefold()
    if test[1] == "matches":
        return fnmatchcase(left.casefold(), right.casefold())
    if _NUMBER.fullmatch(left) and _NUMBER.fullmatch(right):
        return _ORDERS[test[1]](Decimal(left), Decimal(right))
    if test[1] not in ("==", "!=") and not (_DATE.fullmatch(left) and _DATE.fullmatch(right)):
        reason = f"{left[:40]!r} {test[1]} {right[:40]!r} is not between two numbers or two dates."
        raise CairnError(errno.EINVAL, f"{reason} Correct the condition, or what it reads.")
    return _ORDERS[test[1]](folded(left), folded(right))
