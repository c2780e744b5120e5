"""The values of a JSON or YAML document, in one form for both."""

import json
from dataclasses import dataclass
from typing import NamedTuple

Comments = tuple[str, ...]


class IncomparableError(Exception):
    """A list of fields would leave out part of the change, or would take too long to make."""


@dataclass(slots=True)
class Value:
    # One line, like JSON.
    text: str
    # Equal for values that differ only in layout and key order. Comments count.
    identity: str
    # The comments on this value itself, and whether it or anything in it has one.
    comments: Comments
    commented: bool
    # A mapping's keys are the `text` of each, so that 1 and "1" are two.
    children: "dict[str, Value] | list[Value] | None" = None


class Document(NamedTuple):
    root: Value | None = None
    # Those above and below all values.
    comments: tuple[Comments, Comments] = ((), ())


def scalar(text: str, comments: Comments = ()) -> Value:
    return Value(text, _identity(text, comments), comments, bool(comments))


def sequence(items: list[Value], comments: Comments = ()) -> Value:
    text = ", ".join(item.text for item in items)
    identity = ",".join(item.identity for item in items)
    commented = bool(comments) or any(item.commented for item in items)
    return Value(f"[{text}]", _identity(f"[{identity}]", comments), comments, commented, items)


def mapping(members: dict[str, Value], comments: Comments = ()) -> Value:
    text = ", ".join(f"{key}: {value.text}" for key, value in members.items())
    identity = ",".join(f"{key}:{members[key].identity}" for key in sorted(members))
    commented = bool(comments) or any(value.commented for value in members.values())
    return Value(f"{{{text}}}", _identity(f"{{{identity}}}", comments), comments, commented, members)


def quoted(string: str) -> str:
    """A JSON string, in which whatever would not show on a screen is escaped."""
    text = json.dumps(string, ensure_ascii=False)
    if text.isprintable():
        return text
    return text.translate({ord(char): json.dumps(char)[1:-1] for char in set(text) if not char.isprintable()})


def _identity(text: str, comments: Comments) -> str:
    return f"{text}#{comments!r}" if comments else text
