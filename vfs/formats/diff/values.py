"""Reads the values of a JSON or YAML document, in one form for both. No alias is ever expanded."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from backends import CairnError
from vfs.formats.merge.json_keys import parse
from vfs.formats.merge.yaml_syntax import parse_events
from vfs.formats.yaml_tree import DEPTH_LIMIT, NULLS, Event, Walker, is_mapping, kind_of, unquoted_value

Comments = tuple[str, ...]

VALUE_LIMIT = 100_000

_ABOVE_ALL, _BELOW_ALL = -1, -2
_COMMENT = re.compile(r"#.*")
# Keys with one spelling. Among others, such as 1 and 0x1, a duplicate would go unnoticed.
_KEY = re.compile(r'".*|0|-?[1-9][0-9]*|true|false|null')
# Parsers disagree on whether these end a line, and so on where a comment ends.
_ODD_BREAK = re.compile("[\r\x85\u2028\u2029]")
_DIRECTIVE = re.compile("^%", re.MULTILINE)


class IncomparableError(Exception):
    """A list of fields would leave out part of the change, or would take too long to make."""


@dataclass(slots=True)
class Value:
    """A scalar, a sequence or a mapping, as it is compared and shown."""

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
    """A file's values. An empty file has no root."""

    root: Value | None = None
    # Those above and below all values.
    comments: tuple[Comments, Comments] = ((), ())


def _scalar(text: str, comments: Comments = ()) -> Value:
    return Value(text, f"{text}#{comments!r}" if comments else text, comments, bool(comments))


def _sequence(items: list[Value]) -> Value:
    text = ", ".join(item.text for item in items)
    identity = ",".join(item.identity for item in items)
    return Value(f"[{text}]", f"[{identity}]", (), any(item.commented for item in items), items)


def _mapping(members: dict[str, Value]) -> Value:
    text = ", ".join(f"{key}: {value.text}" for key, value in members.items())
    identity = ",".join(f"{key}:{members[key].identity}" for key in sorted(members))
    return Value(
        f"{{{text}}}", f"{{{identity}}}", (), any(value.commented for value in members.values()), members
    )


def _quoted(string: str) -> str:
    """A JSON string, in which whatever would not show on a screen is escaped."""
    text = json.dumps(string, ensure_ascii=False)
    if text.isprintable():
        return text
    return text.translate({ord(char): json.dumps(char)[1:-1] for char in set(text) if not char.isprintable()})


def read_json(text: str) -> Document:
    if not text:
        return Document()
    try:
        parsed = parse(text)
    except ValueError as error:
        raise IncomparableError from error
    return Document(_json_value(parsed, 0, count(1)))


def _json_value(parsed: object, depth: int, counter: Iterator[int]) -> Value:
    if depth > DEPTH_LIMIT or next(counter) > VALUE_LIMIT:
        raise IncomparableError
    match parsed:
        case str():
            return _scalar(_quoted(parsed))
        case bytes():
            return _scalar(parsed.decode())
        case dict():
            return _mapping(
                {_quoted(key): _json_value(child, depth + 1, counter) for key, child in parsed.items()}
            )
        case list():
            return _sequence([_json_value(child, depth + 1, counter) for child in parsed])
    return _scalar(json.dumps(parsed))


def _find_comments(text: str, events: list[Event]) -> dict[int, Comments]:
    """By the `id` of a scalar's event: the scalar before a comment on its line, or else the next one."""
    found: dict[int, Comments] = defaultdict(tuple)
    previous, done = _ABOVE_ALL, 0

    # Outside scalars, and with no anchor, tag or directive, every # starts a comment.
    def share(between: str, following: int) -> None:
        if previous == _ABOVE_ALL:
            found[_ABOVE_ALL] += _comments(between)
            return
        beside, _, below = ("", "", between) if text[done - 1] == "\n" else between.partition("\n")
        found[previous] += _comments(beside)
        found[following] += _comments(below)

    for event in events:
        start, end = event.start_mark.index, event.end_mark.index
        # An omitted value has no text, and its marks may lie past the next key.
        if kind_of(event) != "ScalarEvent" or start == end:
            continue
        share(text[done:start], id(event))
        if event.style in ("|", ">"):
            found[id(event)] += _comments(text[start:end].partition("\n")[0])
        previous, done = id(event), end
    share(text[done:], _BELOW_ALL)
    return found


def _comments(text: str) -> Comments:
    return tuple(comment.rstrip(" \t") for comment in _COMMENT.findall(text))


def read_yaml(text: str) -> Document:
    text = text.replace("\r\n", "\n")
    try:
        events = list(parse_events(text))
        is_marked = any(getattr(event, "anchor", None) or getattr(event, "tag", None) for event in events)
    except ImportError:
        raise
    except Exception as error:
        raise IncomparableError from error
    documents = sum(kind_of(event) == "DocumentStartEvent" for event in events)
    if documents > 1 or is_marked or _DIRECTIVE.search(text) or _ODD_BREAK.search(text):
        raise IncomparableError
    comments = _find_comments(text, events)
    try:
        # The first two events start the stream and the document.
        root = _YamlReader(iter(events[3:]), comments).node(events[2]) if documents else None
    except CairnError as error:
        raise IncomparableError from error
    return Document(root, (comments.get(_ABOVE_ALL, ()), comments.get(_BELOW_ALL, ())))


class _YamlReader(Walker[Value]):
    def __init__(self, events: Iterator[Event], comments: dict[int, Comments]) -> None:
        super().__init__(events)
        self._comments = comments

    def scalar(self, event: Event) -> Value:
        text: str = event.value
        if event.style or (meaning := None if text in NULLS else unquoted_value(text)) == text:
            text = _quoted(text)
        elif isinstance(meaning, bool | None):
            text = json.dumps(meaning)
        return _scalar(text, self._comments.get(id(event), ()))

    def collection(self, opening: Event, items: list[Value], closing: Event) -> Value:
        if not is_mapping(opening):
            return _sequence(items)
        members: dict[str, Value] = {}
        for key, value in zip(items[::2], items[1::2], strict=True):
            # The merge key, <<, brings in fields as an alias does.
            if key.text in members or key.text == '"<<"' or not _KEY.fullmatch(key.text):
                raise IncomparableError
            members[key.text] = _with_comments(value, key.comments) if key.comments else value
        return _mapping(members)


def _with_comments(value: Value, comments: Comments) -> Value:
    """A key's comments count as its value's."""
    if value.children is None:
        return _scalar(value.text, comments + value.comments)
    return Value(value.text, f"{value.identity}#{comments!r}", comments, True, value.children)
