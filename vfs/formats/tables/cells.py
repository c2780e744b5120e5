"""What a cell of each kind of column may hold."""

import re
from collections.abc import Callable

from backends.tables.model import Column, Kind
from backends.tables.values import Value, compact
from vfs.formats.tables import dates, numbers

# Each sticks to what has one meaning, and leaves ranges to the database.
_DATE = rb"[0-9]{4}+-[0-9][0-9]-[0-9][0-9](?: BC|[ T][0-9][0-9]:[0-9][0-9]:[0-9.:+\-Z]++(?: BC|)|)|-?infinity"
CLEAN: dict[Kind, bytes] = {
    "integer": rb"[0-9]++|-[0-9]++",
    "decimal": rb"-?+[0-9]++(?:\.[0-9]++|)(?:e[+-][0-9]++|)|NaN|-?Infinity",
    "boolean": rb"true|false|[tf]",
    "date": _DATE,
    "timestamp": _DATE,
    "local_timestamp": _DATE.replace(rb"+\-Z", b""),
    "local_time": rb"[0-9][0-9]:[0-9:.]++",
    "uuid": rb"[0-9a-f-]{36}+",
}
BOOLEANS = dict.fromkeys(("t", "true", "y", "yes", "on", "1"), "t") | dict.fromkeys(
    ("f", "false", "n", "no", "off", "0"), "f"
)
_INTEGER_LIMITS = {"smallint": 1 << 15, "integer": 1 << 31, "bigint": 1 << 63}
_UUID = re.compile(r"\{?(?:[0-9a-fA-F]{4}-?){8}\}?")


class Typed(bytes):
    """A workbook's number or date, which no convention applies to."""

    is_number: bool

    def __new__(cls, text: bytes, *, is_number: bool) -> "Typed":
        cell = super().__new__(cls, text)
        cell.is_number = is_number
        return cell


class Faulty(bytes):
    """A workbook's cell that is refused if it is loaded. It does no harm in a title or an ignored column."""

    reason: str

    def __new__(cls, text: bytes, reason: str) -> "Faulty":
        cell = super().__new__(cls, text)
        cell.reason = reason
        return cell


def kind_of(column: Column) -> Kind:
    return "other" if column.type.endswith("[]") else column.kind


def _boolean(text: str) -> dict[str, str]:
    if text.lower() not in BOOLEANS:
        raise ValueError("is neither true nor false. Write one of those, or leave the cell empty.")
    return {"": BOOLEANS[text.lower()]}


def _uuid(text: str) -> dict[str, str]:
    if not _UUID.fullmatch(text):
        raise ValueError("is not a UUID. Write its 32 hexadecimal digits, or leave the cell empty.")
    return {"": text}


# Each gives the clean text by every convention under which the cell can be read, or raises `ValueError`.
READINGS: dict[Kind, Callable[[str], dict[str, str]]] = {
    "integer": numbers.readings,
    "decimal": numbers.readings,
    "boolean": _boolean,
    "date": dates.readings,
    "timestamp": dates.readings,
    "local_timestamp": dates.readings,
    "local_time": dates.time_of_day,
    "uuid": _uuid,
}


def could_hold(column: Column, text: str) -> bool | None:
    """None where it shows nothing: the cell is empty, or the column takes any text."""
    read = READINGS.get(kind_of(column))
    if read is None or not text.strip():
        return None
    try:
        read(text.strip())
    except ValueError:
        return False
    return True


def is_doubtful(column: Column, value: Value) -> bool:
    """Whether a value from JSON is not plainly of its column's kind. Only the database can refuse it."""
    clean = CLEAN.get(kind_of(column))
    if clean is None or value is None:
        return False
    text = value if isinstance(value, str) else compact(value)
    if not re.fullmatch(clean, text.encode()):
        return True
    limit = _INTEGER_LIMITS.get(column.type)
    return limit is not None and abs(float(text)) >= limit
