"""Reads a JSON document's values."""

import json
from collections.abc import Iterator
from itertools import count

from vfs.formats.diff.values import Document, IncomparableError, Value, mapping, quoted, scalar, sequence
from vfs.formats.merge.json_syntax import parse

VALUE_LIMIT = 100_000
DEPTH_LIMIT = 32


def read_json(text: str) -> Document:
    if not text:
        return Document()
    try:
        parsed = parse(text)
    except ValueError as error:
        raise IncomparableError from error
    return Document(_value(parsed, 0, count(1)))


def _value(parsed: object, depth: int, counter: Iterator[int]) -> Value:
    if depth > DEPTH_LIMIT or next(counter) > VALUE_LIMIT:
        raise IncomparableError
    match parsed:
        case str():
            return scalar(quoted(parsed))
        case bytes():
            return scalar(parsed.decode())
        case dict():
            return mapping({quoted(key): _value(child, depth + 1, counter) for key, child in parsed.items()})
        case list():
            return sequence([_value(child, depth + 1, counter) for child in parsed])
    return scalar(json.dumps(parsed))
