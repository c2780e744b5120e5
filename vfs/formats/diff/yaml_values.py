"""Reads a YAML 1.2 document's values from the parser's events, so no alias is ever expanded."""

import re
from collections import defaultdict
from typing import Any

from vfs.formats.diff.values import (
    Comments,
    Document,
    IncomparableError,
    Value,
    mapping,
    quoted,
    scalar,
    sequence,
)
from vfs.formats.merge.yaml_syntax import DEPTH_LIMIT, parse_events

ABOVE_ALL, BELOW_ALL = -1, -2
_COMMENT = re.compile(r"#.*")
_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL"), "null"),
    **dict.fromkeys(("true", "True", "TRUE"), "true"),
    **dict.fromkeys(("false", "False", "FALSE"), "false"),
}
_NUMBER = re.compile(
    r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?|0o[0-7]+|0x[0-9a-fA-F]+"
    r"|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)"
)
# Keys with one spelling. Among others, such as 1 and 0x1, a duplicate would go unnoticed.
_KEY = re.compile(r'".*|0|-?[1-9][0-9]*|true|false|null')
# Parsers disagree on whether these end a line, and so on where a comment ends.
_ODD_BREAK = re.compile("[\r\x85\u2028\u2029]")
_DIRECTIVE = re.compile("^%", re.MULTILINE)


def find_comments(text: str, events: list[tuple[str, Any]]) -> dict[int, Comments]:
    """By the number of a scalar's event: the scalar before a comment on its line, or else the next one."""
    found: dict[int, Comments] = defaultdict(tuple)
    previous, done = ABOVE_ALL, 0

    # Outside scalars, and with no anchor, tag or directive, every # starts a comment.
    def share(between: str, following: int) -> None:
        if previous == ABOVE_ALL:
            found[ABOVE_ALL] += _comments(between)
            return
        beside, _, below = ("", "", between) if text[done - 1] == "\n" else between.partition("\n")
        found[previous] += _comments(beside)
        found[following] += _comments(below)

    for number, (kind, event) in enumerate(events):
        start, end = event.start_mark.index, event.end_mark.index
        # An omitted value has no text, and its marks may lie past the next key.
        if kind != "Scalar" or start == end:
            continue
        share(text[done:start], number)
        if event.style in ("|", ">"):
            found[number] += _comments(text[start:end].partition("\n")[0])
        previous, done = number, end
    share(text[done:], BELOW_ALL)
    return found


def _comments(text: str) -> Comments:
    return tuple(comment.rstrip(" \t") for comment in _COMMENT.findall(text))


def read_yaml(text: str) -> Document:
    text = text.replace("\r\n", "\n")
    try:
        events = list(parse_events(text))
    except ImportError:
        raise
    except Exception as error:  # Bad input also draws ValueError and AssertionError from the parser.
        raise IncomparableError from error
    documents = sum(kind == "DocumentStart" for kind, _ in events)
    if (
        documents > 1
        or any(getattr(event, "anchor", None) or getattr(event, "ctag", None) for _, event in events)
        or _DIRECTIVE.search(text)
        or _ODD_BREAK.search(text)
    ):
        raise IncomparableError
    comments = find_comments(text, events)
    root = _Reader(events, comments).value(0) if documents else None
    return Document(root, (comments.get(ABOVE_ALL, ()), comments.get(BELOW_ALL, ())))


class _Reader:
    def __init__(self, events: list[tuple[str, Any]], comments: dict[int, Comments]) -> None:
        self._events, self._comments = events, comments
        # Past the starts of the stream and of the document.
        self._at = 2

    def value(self, depth: int, on_key: Comments = ()) -> Value:
        if depth > DEPTH_LIMIT:
            raise IncomparableError
        kind, event = self._events[self._at]
        comments = on_key + self._comments.get(self._at, ())
        self._at += 1
        if kind == "Scalar":
            return scalar(_scalar_text(event), comments)
        if kind == "SequenceStart":
            items = []
            while not self._closes():
                items.append(self.value(depth + 1))
            return sequence(items, comments)
        members: dict[str, Value] = {}
        while not self._closes():
            key = self.value(depth + 1)
            # The merge key, <<, brings in fields as an alias does.
            if key.text in members or key.text == '"<<"' or not _KEY.fullmatch(key.text):
                raise IncomparableError
            members[key.text] = self.value(depth + 1, key.comments)
        return mapping(members, comments)

    def _closes(self) -> bool:
        closes = self._events[self._at][0].endswith("End")
        self._at += closes
        return closes


def _scalar_text(event: Any) -> str:
    text: str = event.value
    if event.style:
        return quoted(text)
    return _WORDS.get(text) or (text if _NUMBER.fullmatch(text) else quoted(text))
