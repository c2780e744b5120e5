"""Dates as people write them. Postgres would read 03/04/2024 by a setting of the server, without a word."""

import datetime
import re

DAY_FIRST = "day first"
MONTH_FIRST = "month first"

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    name[:length]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for length in (3, 4, None)
}
_ISO = re.compile(r"\d{4,}-\d\d-\d\d(?:[ T]\d\d:\d\d:[\d.:+\-Z]+)?(?: BC)?|[+-]?infinity", re.ASCII)
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?:(\d{4})(\d\d)(\d\d)|(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?:[-/. ]|\. )"
    r"(\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?(?:[-/. ]|[.,] )(\d{1,4}))"
    r"(?:(?:,? |t)(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?(?:([ap])\.?m\.?)?"
    r" ?(z|utc|gmt|[+-]\d\d?(?::?\d\d){0,2}| [a-z]+/[a-z_/]+)?)?",
    re.ASCII | re.IGNORECASE,
)
# A word, a time after a date in ISO form, or what the `date` command prints.
_FOR_POSTGRES = re.compile(
    r"now|epoch|[+-]?infinity|(?:today|tomorrow|yesterday)(?: \d\d?:.*)?|\d{4}-\d\d-\d\d(?:[ t]+\d|[z+]).*"
    r"|(?:[a-z]{3} )?[a-z]{3} +\d\d? \d\d:[\d:.]+ (?:[ap]m )?(?:[a-z]+ )?\d{4}(?: [a-z]+)?",
    re.ASCII | re.IGNORECASE,
)
# Postgres takes UTC+2 for two hours behind, India's IST for Israel's, and China's CST for Chicago's.
_DOUBTFUL_ZONE = re.compile(
    r"\d:\d\d.*?(?<![a-z/])(?:ist\b|cst\b|[a-z]{3,} ?[+-]\d)", re.ASCII | re.IGNORECASE
)
_TIME_OF_DAY = re.compile(r".*\d:\d.*|t?\d{4}.*|now|allballs", re.ASCII | re.IGNORECASE)
# All that has a letter or a sign and shifts no time, in what `readings` gives and what is left to Postgres.
_BUT_ZONE = re.compile(
    r"^\d{4,}-\d\d-\d\dt?|^t(?=\d)|^(?:[a-z]{3} )?[a-z]{3} +\d|[ap]\.?m\b|\b(?:bc|ad)\b"
    r"|^(?:now|epoch|[+-]?infinity|today|tomorrow|yesterday|allballs)|(?<![a-z])(?:z|utc|gmt)\b|[+-]00(?::?00)?$",
    re.ASCII | re.IGNORECASE,
)
_FIX = "Write it as YYYY-MM-DD."


def readings(text: str) -> dict[str, str]:
    """The date in ISO form, by each order in which it can be read. Raises `ValueError` with the fix."""
    if _ISO.fullmatch(text):
        return dict.fromkeys((DAY_FIRST, MONTH_FIRST), text)
    if _DOUBTFUL_ZONE.search(text):
        raise ValueError("has an ambiguous time zone. Write its offset alone, as in 10:00+02:00.")
    found = _DATE.fullmatch(" ".join(text.split()))
    if not found:
        raise ValueError(f"is not a date. {_FIX}")
    first, second, third = found.group(1, 2, 3) if found[1] else found.group(4, 5, 6)
    if first.isdigit() and len(first) == 4:
        orders = dict.fromkeys((DAY_FIRST, MONTH_FIRST), (first, second, third))
    elif len(third) != 4:
        raise ValueError(f"is ambiguous, as its year does not have four digits. {_FIX}")
    elif first.isdigit() and second.isdigit():
        orders = {DAY_FIRST: (third, second, first), MONTH_FIRST: (third, first, second)}
    else:
        month, day = (second, first) if first.isdigit() else (first, second)
        orders = dict.fromkeys((DAY_FIRST, MONTH_FIRST), (third, month, day))
    time = _time(*found.groups("")[6:])
    dates = {order: date + time for order, parts in orders.items() if (date := _date(*parts))}
    if not dates:
        raise ValueError(f"is not a date. {_FIX}")
    return dates


def is_left_to_postgres(text: str) -> bool:
    """Whether it has one meaning there, whatever the server's settings, though `readings` may not know it."""
    return _FOR_POSTGRES.fullmatch(text) is not None and not _DOUBTFUL_ZONE.search(text)


def time_of_day(text: str) -> dict[str, str]:
    if not _TIME_OF_DAY.fullmatch(text):
        raise ValueError("is not a time of day. Write it as HH:MM.")
    return {"": text}


def require_no_zone(text: str) -> None:
    """For a column that has none. Postgres would drop it, where the writer may have meant it to convert.

    For UTC, which is what such columns hold by custom, the two agree.
    """
    if re.search("[-+a-zA-Z]", _BUT_ZONE.sub("", text)):
        raise ValueError(
            "has a time zone, which this column cannot store. Write the time that the column is to hold, "
            "in UTC or with no zone."
        )


def day(text: str) -> str:
    """The one day of the calendar that it names, in ISO form and without its time."""
    days = sorted({each[:10] for each in readings(text.strip()).values() if _is_in_calendar(each)})
    if len(days) > 1:
        raise ValueError(f"is ambiguous. Write {' or '.join(days)}.")
    if not days:
        raise ValueError(f"is not a day in the calendar. {_FIX}")
    return days[0]


def _is_in_calendar(date: str) -> bool:
    try:
        datetime.date.fromisoformat(date[:10])
    except ValueError:
        return False
    return not date.endswith(" BC")


def _date(year: str, month: str, day: str) -> str | None:
    number = int(month) if month.isdigit() else _MONTHS.get(month.lower(), 0)
    if 1 <= number <= 12 and day.isdigit() and 1 <= int(day) <= 31:
        return f"{year}-{number:02}-{int(day):02}"
    return None


def _time(hour: str, minute: str, second: str, half: str, zone: str) -> str:
    if not hour:
        return ""
    if half and int(hour) > 12:
        raise ValueError("has both a 24-hour time and AM or PM. Remove one.")
    hours = int(hour) % 12 + 12 * (half in "pP") if half else int(hour)
    zone = "+00" if zone.lower() in ("z", "utc", "gmt") else zone
    return f" {hours:02}:{minute}:{second.replace(',', '.') or '00'}{zone}"
