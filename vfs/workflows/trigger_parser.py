"""A workflow's `on`."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache
from itertools import islice
from typing import TypeVar
from zoneinfo import available_timezones

from cronsim import CronSim, CronSimError
from msgspec.structs import replace

from backends.errors import refusal, shown
from vfs.core.access.globs import compile_glob
from vfs.formats.quantities import duration_text
from vfs.formats.tables.names import did_you_mean
from vfs.formats.yaml_tree import Node
from vfs.rules.yaml_text import items_in, word_in
from vfs.workflows.model import Trigger, TriggerKind, Workflow
from vfs.workflows.values import at_line, mapping_in, seconds_in, truth_in

Word = TypeVar("Word", bound=str)

MAX_TRIGGERS = 50

_BY_GLOB: tuple[TriggerKind, ...] = ("created", "changed", "removed", "source")
_OF_REQUESTS: tuple[TriggerKind, ...] = ("opened", "decided")
_KEYS = ("manual", *_BY_GLOB, "field", "request", "every", "daily", "weekly", "cron", "zone", "missed")
_TIME = re.compile(r"(?:at +)?(\d\d?)(?:[:.](\d\d))? *([ap]m)?", re.IGNORECASE)
_DAYS = ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")
_YEAR = 366 * 86400
MANUAL = Trigger("manual", "by hand")


def with_triggers(workflow: Workflow, node: Node | None) -> Workflow:
    """With the settings of its schedules too. A list of mappings reads as one mapping would."""
    triggers = []
    for item in items_in(node):
        if isinstance(item.value, str) and item.value.strip().lower() == "manual":
            triggers.append(MANUAL)
            continue
        for key, value in mapping_in(item, _KEYS, "on: {created: /inbox/*.txt}").items():
            if key == "zone":
                workflow = replace(workflow, zone=_zone(value))
            elif key == "missed":
                workflow = replace(workflow, catches_up=_one_of(value, ("once", "all")) == "all")
            else:
                more = (trigger for one in items_in(value) for trigger in _triggers(key, one))
                # One too many is enough to refuse it, and aliases can give thousands.
                triggers += islice(more, max(MAX_TRIGGERS + 1 - len(triggers), 0))
    if node and not triggers:
        raise refusal(
            "`on` names no trigger. Give one, such as {created: /inbox/*.txt}, or remove it.", node.line
        )
    if node and len(triggers) > MAX_TRIGGERS:
        raise refusal(f"a workflow has at most {MAX_TRIGGERS} triggers. Use wider globs.", node.line)
    return replace(workflow, triggers=tuple(triggers))


def _triggers(key: str, node: Node) -> Iterator[Trigger]:
    if key == "manual":
        yield from [MANUAL] * truth_in(node)
    elif key in _BY_GLOB:
        yield glob_trigger(key, key, node)
    elif key == "field":
        yield _field(node)
    elif key == "request":
        kind = _one_of(node, _OF_REQUESTS)
        yield Trigger(kind, f"request {kind}")
    elif key == "every":
        seconds = seconds_in(node, 0, _YEAR, 1)
        yield Trigger("every", f"every {duration_text(seconds)}", seconds=seconds)
    else:
        text = " ".join(word_in(node, "a time").split())
        cron = {"daily": _daily, "weekly": _weekly, "cron": _cron}[key](text, node.line)
        yield Trigger("cron", f"{key} {text}", cron=cron)


def glob_trigger(kind: TriggerKind, verb: str, node: Node) -> Trigger:
    with at_line(node):
        glob = word_in(node, "a glob")
        return Trigger(kind, f"{verb} {glob}", compile_glob(glob), line=node.line)


def _one_of(node: Node, words: tuple[Word, ...]) -> Word:
    if (word := word_in(node, " or ".join(words)).lower()) not in words:
        raise refusal(f"{shown(word)} will not do here. Write {' or '.join(words)}.", node.line)
    return word


def _field(node: Node) -> Trigger:
    example = "field: {in: /memory/deals, name: status, to: ready}"
    given = mapping_in(node, ("in", "name", "to"), example)
    if not {"in", "name"} <= given.keys():
        raise refusal(f"it needs `in` and `name`, as in {example}.", node.line)
    name = word_in(given["name"], "a field's name")
    to = word_in(given["to"], "a value") if "to" in given else None
    trigger = glob_trigger("field", f"{name} changes{f' to {to}' if to else ''} in", given["in"])
    return replace(trigger, field=name, to=to)


@cache
def _zones() -> dict[str, str]:
    """Listing them opens hundreds of files."""
    return {name.lower(): name for name in available_timezones()}


def _zone(node: Node) -> str:
    given, known = word_in(node, "a time zone"), _zones()
    if given.lower() not in known or given.lower() == "localtime":
        city = f"/{given.lower().replace(' ', '_')}"
        cities = [name for lower, name in known.items() if lower.endswith(city)]
        hint = f" Did you mean {cities[0]}?" if cities else did_you_mean(given, known.values())
        raise refusal(
            f"there is no time zone {shown(given)}.{hint or ' Write one like Europe/Berlin.'}", node.line
        )
    return known[given.lower()]


def _time(text: str, line: int) -> str:
    if found := _TIME.fullmatch(text):
        hour, minute, half = int(found[1]), int(found[2] or 0), (found[3] or "").lower()
        if minute <= 59 and (1 <= hour <= 12 if half else hour <= 23 and found[2]):
            return f"{minute} {hour % 12 + 12 * (half == 'pm') if half else hour}"
    raise refusal(f"{shown(text)} is not a time of day. Write one like 09:00 or 17:30.", line)


def _daily(text: str, line: int) -> str:
    return f"{_time(text, line)} * * *"


def _weekly(text: str, line: int) -> str:
    day, _, time = text.lower().partition(" ")
    days = [
        number for number, name in enumerate(_DAYS) if len(day) > 2 and f"{name}s".startswith(day.rstrip(","))
    ]
    if not days or not time:
        raise refusal(f"{shown(text)} is not a day and a time. Write them like Monday 09:00.", line)
    return f"{_time(time, line)} * * {days[0]}"


def _cron(text: str, line: int) -> str:
    try:
        if len(text.split()) != 5:
            raise CronSimError("it needs five parts")
        if re.search(r"\d{10}", text):
            raise CronSimError("a number in it is too large")
        next(CronSim(text, datetime.now(UTC)))
    except (CronSimError, StopIteration) as error:
        reason = str(error).lower() or "that time never comes"
        raise refusal(
            f"{shown(text)} is no schedule: {reason}. Write one like '0 9 * * 1-5'.", line
        ) from None
    return text
