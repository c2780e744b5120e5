"""WHEN: a commit's number, a tag, a time or an age. Each stands for the tree just after one commit."""

import errno
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from backends import CairnError
from backends.postgres.api.history import HistoryCalls
from vfs.core.access.agents import is_label
from vfs.formats.quantities import parse_duration

When = str | int

_NUMBER = re.compile(r"[0-9]{1,18}")
_TIME_OF_DAY = re.compile(r"[0-9]{1,2}:[0-9]{2}(:[0-9]{2})?")


def _time_or_age(text: str) -> datetime | float | None:
    """A time with no zone is local, and one with no date is today's."""
    if text.lower() in ("now", "head"):
        return 0.0
    if text.lower() in ("today", "yesterday"):
        day = datetime.now(UTC).astimezone().date() - timedelta(days=text.lower() == "yesterday")
        text = day.isoformat()
    with suppress(CairnError):
        return parse_duration(text.lower().removesuffix("ago"))
    with suppress(ValueError, OverflowError, OSError):
        if _TIME_OF_DAY.fullmatch(text):
            text = f"{datetime.now(UTC).astimezone():%Y-%m-%d} {'0' * (text[1] == ':')}{text}"
        return datetime.fromisoformat(text.upper()).astimezone()
    return None


def is_when(text: str) -> bool:
    """Whether it could not be a tag's name."""
    return text.isdigit() or _time_or_age(text) is not None


async def commit_at(calls: HistoryCalls, when: str) -> int:
    when = when.strip()
    if _NUMBER.fullmatch(when):
        if int(when) > (head := await calls.commit_at(None, 0)):
            raise CairnError(errno.EINVAL, f"There is no commit {when}. The latest is {head}.")
        return int(when)
    if (moment := _time_or_age(when)) is not None:
        return await (
            calls.commit_at(moment, None) if isinstance(moment, datetime) else calls.commit_at(None, moment)
        )
    if is_label(when) and (tags := await calls.tags(when)):
        return tags[0].commit
    raise CairnError(
        errno.EINVAL,
        f"{when[:80]!r} is no commit, tag, time or age. Write one like 42, v1, '2026-03-01 14:30' or 2h; "
        "mountctl tag lists the tags.",
    )


def time_at(when: str) -> datetime | None:
    """None for a commit or a tag."""
    moment = None if _NUMBER.fullmatch(when.strip()) else _time_or_age(when.strip())
    return datetime.now(UTC) - timedelta(seconds=moment) if isinstance(moment, float) else moment
