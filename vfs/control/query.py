"""Options after a `?` in a name, in PostgREST's grammar: `agent=eq.planner&commit=gt.40&limit=5`."""

import errno
import operator
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from fnmatch import fnmatchcase
from typing import Any, NamedTuple
from urllib.parse import unquote_to_bytes

from vfs.workspace import CairnError, name_text

Convert = Callable[[str], Any]


def _like(text: object, pattern: str) -> bool:
    """Only `*` is special."""
    return fnmatchcase(str(text), pattern.replace("[", "[[]").replace("?", "[?]"))


_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "eq": operator.eq,
    "neq": operator.ne,
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
    "in": lambda value, choices: value in choices,
    "like": _like,
    "ilike": lambda value, pattern: _like(str(value).casefold(), pattern.casefold()),
}


def moment(text: str) -> datetime:
    """A time with no zone is local."""
    return datetime.fromisoformat(text).astimezone()


def count(text: str) -> int:
    if not text.isascii() or not text.isdigit() or len(text) > 18:
        raise ValueError(text)
    return int(text)


class Filter(NamedTuple):
    field: str
    comparison: str
    operand: Any
    negated: bool


class Query(NamedTuple):
    filters: list[Filter]
    # Options that take a plain number, such as `limit`.
    numbers: dict[str, int]
    # Each field to sort by, and whether it descends.
    order: list[tuple[str, bool]]

    def admits(self, row: Mapping[str, Sequence[Any]]) -> bool:
        """A field may have several values, of which one must match."""
        return all(
            any(_COMPARISONS[f.comparison](value, f.operand) for value in row[f.field]) != f.negated
            for f in self.filters
        )


def parse_query(
    text: bytes, fields: Mapping[str, Convert], numbers: Sequence[str], *, sortable: bool = False
) -> Query:
    query = Query([], {}, [])
    for option in filter(None, text.split(b"&")):
        name, _, value = (name_text(unquote_to_bytes(part)) for part in option.partition(b"="))
        try:
            if name in numbers:
                query.numbers[name] = count(value)
            elif name == "order" and sortable:
                query.order.extend(_parse_order(term, fields) for term in value.split(","))
            else:
                query.filters.append(_parse_filter(name, value, fields[name]))
        except (KeyError, ValueError, OverflowError) as error:
            forms = [f"{number}=N" for number in numbers] + ["order=FIELD.asc|desc"] * sortable
            if fields:
                forms.append(
                    f"FIELD=OPERATOR.VALUE (fields: {', '.join(fields)}; "
                    f"operators: {', '.join(_COMPARISONS)})"
                )
            raise CairnError(
                errno.EINVAL,
                f"{name_text(option)!r} is not an option of this file. Use {' or '.join(forms)}.",
            ) from error
    return query


def _parse_order(term: str, fields: Mapping[str, Convert]) -> tuple[str, bool]:
    field, _, direction = term.partition(".")
    if field not in fields or direction not in ("", "asc", "desc"):
        raise ValueError(term)
    return field, direction == "desc"


def _parse_filter(field: str, text: str, convert: Convert) -> Filter:
    comparison, dot, operand = text.removeprefix("not.").partition(".")
    if comparison not in _COMPARISONS or not dot:
        raise ValueError(text)
    value: Any = operand
    if comparison == "in":
        if not (operand.startswith("(") and operand.endswith(")")):
            raise ValueError(text)
        value = [convert(choice.strip().strip('"')) for choice in operand[1:-1].split(",")]
    elif not comparison.endswith("like"):
        value = convert(operand)
    return Filter(field, comparison, value, text.startswith("not."))
