"""The one reader of values, for cells, JSON, front matter, column files, names and filters.

Nothing reaches a database that a setting of its server would decide, such as the order of 03/04/2024.
"""

import re
from collections.abc import Callable, Collection
from functools import partial

from backends.errors import refusal, shown
from backends.tables.model import Column, Kind, Nesting
from backends.tables.values import Number, Value
from vfs.formats.tables import dates, literals, numbers
from vfs.formats.tables.cells import CLEAN, READINGS, kind_of
from vfs.formats.tables.load_options import NO_OPTIONS, LoadOptions

NUMERIC = ("integer", "decimal")
DATED = ("date", "timestamp", "local_timestamp")
LOCAL = ("local_timestamp", "local_time")

_CONVENTIONS = {"dmy": dates.DAY_FIRST, "mdy": dates.MONTH_FIRST, "point": ".", "comma": ","}
_IS_CLEAN = {kind: re.compile(pattern.decode()).fullmatch for kind, pattern in CLEAN.items()}
_is_bare_with_comma = re.compile(r"[-+( ]*[\d .]*,[\d, ]*[-) ]*").fullmatch


class AmbiguousError(ValueError):
    """A value can be read in two ways. Another value of the same file could settle it."""


def usual_marks(kind: Kind, text: str) -> set[str]:
    """With no sign of a decimal comma, 1.234 is as Postgres writes it, and the integer 1,234 is 1234."""
    return {"."} if kind in NUMERIC and ("," in text) == (kind == "integer") else set()


def option_for(kind: Kind, options: LoadOptions) -> tuple[str, str | None]:
    """The option that says how values of that kind are written, and its value."""
    if kind in DATED:
        return "dates", options.dates
    return "decimal", options.decimal if kind in NUMERIC else None


def meaning(kind: Kind, text: str, options: LoadOptions, settle: Callable[[], Collection[str]]) -> str:
    """Of a value whose kind is in `READINGS`. Raises `ValueError` with the fix.

    `settle` gives the conventions that may apply. It is called only in doubt, and an option overrules it.
    """
    meant = _meaning(kind, text, options, settle)
    if kind in LOCAL:
        dates.require_no_zone(meant)
    return meant


def _meaning(kind: Kind, text: str, options: LoadOptions, settle: Callable[[], Collection[str]]) -> str:
    try:
        readings = READINGS[kind](text)
    except ValueError:
        if kind in DATED and dates.is_left_to_postgres(text):
            return text
        raise
    name, chosen = option_for(kind, options)
    if chosen and _CONVENTIONS[chosen] not in readings:
        raise ValueError(f"does not fit {options.spelled(name, chosen)}. Correct the one or the other.")
    meanings = {readings[_CONVENTIONS[chosen]]} if chosen else set(readings.values())
    if len(meanings) > 1:
        meanings = {readings[each] for each in settle() if each in readings} or meanings
    if len(meanings) > 1:
        fix = (
            "Write it as YYYY-MM-DD." + options.advice("For the day or the month first", name, "dmy", "mdy")
            if kind in DATED
            else "Remove a thousands separator, or add a 0 to the decimals."
            + options.advice("To name the decimal mark", name, "point", "comma")
        )
        raise AmbiguousError(f"is ambiguous: it could be {' or '.join(sorted(meanings))}. {fix}")
    return numbers.whole(meanings.pop()) if kind == "integer" else meanings.pop()


def is_read(column: Column) -> bool:
    """Whether `read_text` has anything to do for it. Among nested values, only dates can be misread."""
    return kind_of(column) in CLEAN or column.type == "money" or _holds_dates(column)


def holds(column: Column, kinds: Collection[str]) -> bool:
    if column.nesting:
        return any(holds(part, kinds) for part in column.nesting.parts)
    return column.kind in kinds


def _holds_dates(column: Column) -> bool:
    return holds(column, DATED + LOCAL)


def read_text(column: Column, text: str, options: LoadOptions = NO_OPTIONS) -> str:
    """A value that stands alone, in a form with one meaning. Raises `ValueError` that quotes it."""
    if column.nesting:
        if not _holds_dates(column):
            return text
        parts = [partial(_read_part, part, options) for part in column.nesting.parts]
        return literals.with_parts_read(text, column.nesting.form, parts)
    kind, given = kind_of(column), text.strip()
    if column.type == "money" and _is_bare_with_comma(given):
        raise ValueError(
            f"{shown(text)} is ambiguous as money. Write it with its currency, as it is exported."
        )
    if kind not in CLEAN or not given or (_IS_CLEAN[kind](text) and not options.decimal):
        return text
    try:
        return meaning(kind, given, options, partial(usual_marks, kind, given))
    except ValueError as error:
        raise ValueError(f"{shown(text)} {error}") from None


def _read_part(column: Column, options: LoadOptions, text: str) -> str:
    return read_text(column, text, options) if _holds_dates(column) else text


def read_value(column: Column, value: Value, options: LoadOptions, line: int | None = None) -> Value:
    """A value from JSON or YAML, whose own numbers have one meaning."""
    try:
        return _value(column, value, options)
    except ValueError as error:
        reason = str(error) if line else f"{column.name}: {error}"
        raise refusal(reason, line, column.name) from None


def _value(column: Column, value: Value, options: LoadOptions) -> Value:
    if isinstance(value, str):
        return read_text(column, value, options)
    if isinstance(value, Number):
        return read_text(column, value.text, options) if column.kind in DATED else value
    match column.nesting, value:
        case Nesting("array", (item,)), list():
            return [_value(column if isinstance(one, list) else item, one, options) for one in value]
        case Nesting("record", fields), dict():
            named = {field.name: field for field in fields}
            return {
                key: _value(named[key], one, options) if key in named else one for key, one in value.items()
            }
    return value
