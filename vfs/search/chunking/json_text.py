"""JSON as text, line for line: a conversation as `role: content`, and a table's row as `column: value`."""

import json
import re
from collections.abc import Iterator
from typing import Any

from vfs.search.chunking.passage import LINE, WITHIN_LINE, Passage, Rendering, cut, storable, text_of

# Cutting before a question keeps it with its answer.
_BOUNDARIES = (re.compile(r"\n(?=(?:user|human): )", re.IGNORECASE), LINE, *WITHIN_LINE)

_SPEAKERS = ("role", "speaker", "author", "user", "from", "sender")
_CONTENTS = ("content", "text", "value", "parts", "tool_calls")
_ENVELOPES = ("message", "payload", "messages", "conversation", "conversations")
_BOOKKEEPING = frozenset(
    {"type", "id", "tool_use_id", "call_id", "signature", "cache_control", "media_type", "is_error"}
)
_BLOB = re.compile(r"(?<![A-Za-z0-9+/_-])(?=[a-z0-9+/_-]*+[A-Z])[A-Za-z0-9+/_-]{256,}+=*")
_DATA_URL = re.compile(r"data:[\w/+.-]{1,80};base64,[A-Za-z0-9+/=]*")
# Output from a terminal has these, and each would run into the word after it.
_COLOUR = re.compile(r"\x1b\[[0-9;]*+m")

# Numbers keep their spelling, and one of any length is no error.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str, strict=False)

# The file is read a line at a time, since a parser would lose the line numbers and respell the numbers.
_NAME = re.compile(r'("(?:[^"\\]|\\.){0,1000}"): *')
_NOTHING = {"", "null", "{}", "[]"}


def conversation_passages(text: str) -> list[Passage]:
    rendered = "\n".join(_rendered(line) if line else "" for line in text.split("\n"))
    return cut(storable(rendered), boundaries=_BOUNDARIES)


def _rendered(line: str) -> str:
    try:
        record = _DECODER.decode(line)
        turns = list(_turns(record))
    except (ValueError, RecursionError):
        return _one_line(line)
    return " ".join(filter(None, turns)) if turns else _values(record)


def _turns(record: Any) -> Iterator[str]:
    """A message that says nothing is an empty turn."""
    if isinstance(record, list):
        for item in record:
            yield from _turns(item)
    elif isinstance(record, dict):
        contents = [record[key] for key in _CONTENTS if key in record]
        if contents and (speaker := _speaker(record)):
            said = _values(contents, _BOOKKEEPING)
            yield said and f"{speaker}: {said}"
        elif record.get("type") in ("user_message", "agent_message") and "message" in record:
            speaker = "user" if record["type"] == "user_message" else "assistant"
            yield f"{speaker}: {_values(record['message'])}"
        else:
            for key in _ENVELOPES:
                if key in record:
                    yield from _turns(record[key])


def _speaker(message: dict[str, Any]) -> str:
    for key in _SPEAKERS:
        speaker = message.get(key)
        if isinstance(speaker, dict):
            speaker = speaker.get("name") or speaker.get("username") or speaker.get("role")
        if speaker and isinstance(speaker, str):
            return _one_line(speaker)
    return ""


def _values(record: Any, skipped: frozenset[str] = frozenset()) -> str:
    found, waiting = [], [record]
    while waiting:
        value = waiting.pop()
        if isinstance(value, str):
            found.append(value)
        elif isinstance(value, list):
            waiting += reversed(value)
        elif isinstance(value, dict) and value.get("type") != "base64":
            waiting += (item for key, item in reversed(value.items()) if key not in skipped)
    return _one_line(" ".join(found))


def _one_line(text: str) -> str:
    words = _COLOUR.sub("", _DATA_URL.sub("", text)).split()
    if len(text) >= 256 and max(map(len, words), default=0) >= 256:
        words = _BLOB.sub("", " ".join(words)).split()
    return " ".join(words)


def row_passages(data: bytes) -> list[Passage]:
    """`data` is a JSON object with a member on each line. Nested ones read as `column.key: value`."""
    rendering = Rendering()
    for number, member in _members(text_of(data)):
        rendering.add(number, member)
    return rendering.passages()


def _members(text: str) -> Iterator[tuple[int, str]]:
    labels = [""]
    for number, line in enumerate(text.split("\n"), 1):
        member = line.strip().removesuffix(",")
        named = _NAME.match(member)
        name, value = (named[1], member[named.end() :]) if named else ("", member)
        label = ".".join(filter(None, (labels[-1][:200], _unquoted(name))))
        if value in ("{", "["):
            labels.append(label)
        elif value in ("}", "]"):
            del labels[max(1, len(labels) - 1) :]
        elif value not in _NOTHING and (shown := _unquoted(value).strip()):
            yield number, f"{label}: {shown}" if label else shown


def _unquoted(value: str) -> str:
    try:
        return storable(json.loads(value)) if value.startswith('"') else value
    except ValueError:
        return value
