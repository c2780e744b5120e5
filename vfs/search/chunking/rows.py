"""A table's row as `column: value` lines."""

import json
import re
from collections.abc import Iterator

from vfs.search.chunking.passage import Passage, Rendering, storable, text_of

# The file is read a line at a time, since a parser would lose the line numbers and respell the numbers.
_NAME = re.compile(r'("(?:[^"\\]|\\.){0,1000}"): *')
_NOTHING = {"", "null", "{}", "[]"}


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
