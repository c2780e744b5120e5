"""When a workflow's schedules fire. Changes of the clocks are met as Debian's cron meets them."""

import heapq
import itertools
from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from cronsim import CronSim

from vfs.workflows.model import Trigger, Workflow

MAX_CAUGHT_UP = 1000
# Counting what a long stop has missed ends here.
_MAX_COUNTED = 100_000
_EPOCH = datetime.fromtimestamp(0, UTC)


class Due(NamedTuple):
    """The times at which a schedule has fired, and its next."""

    times: list[datetime]
    # How many earlier ones get no run.
    missed: int
    following: datetime | None


def _times(trigger: Trigger, zone: ZoneInfo, after: datetime) -> Iterator[datetime]:
    """In UTC, since two times of one zone compare by their clocks."""
    if trigger.kind == "cron":
        times = (time.astimezone(UTC) for time in CronSim(trigger.cron, after.astimezone(zone)))
        yield from (time for time in times if time > after)
    elif trigger.kind == "every":
        period = timedelta(seconds=trigger.seconds)
        yield from (_EPOCH + period * number for number in itertools.count((after - _EPOCH) // period + 1))


def times_after(workflow: Workflow, after: datetime) -> Iterator[datetime]:
    merged = heapq.merge(
        *(_times(one, ZoneInfo(workflow.zone), after.astimezone(UTC)) for one in workflow.triggers)
    )
    return (time for time, _ in itertools.groupby(merged))


def due_between(workflow: Workflow, since: datetime, now: datetime) -> Due:
    latest: deque[datetime] = deque(maxlen=MAX_CAUGHT_UP if workflow.catches_up else 1)
    count = 0
    for time in itertools.islice(times_after(workflow, since), _MAX_COUNTED):
        if time > now:
            return Due(list(latest), count - len(latest), time)
        latest.append(time)
        count += 1
    if count < _MAX_COUNTED:
        return Due(list(latest), count - len(latest), None)
    rest = due_between(workflow, max(latest[-1], now - (latest[-1] - since) / 2), now)
    return (
        rest._replace(missed=rest.missed + count)
        if rest.times
        else Due(list(latest), count - len(latest), rest.following)
    )
