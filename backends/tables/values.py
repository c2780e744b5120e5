"""Rows and documents as JSON, with every number kept to the digit."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from backends.errors import shown


@dataclass(frozen=True, slots=True)
class Number:
    """A number as it was spelled."""

    text: str


Value: TypeAlias = "bool | str | Number | list[Value] | dict[str, Value] | None"
Row = dict[str, Value]

_quoted = json.JSONEncoder(ensure_ascii=False).encode


def _no_constant(name: str) -> None:
    raise ValueError(f'{name} is not JSON; write it as the string "{name}"')


def unique_keys(pairs: list[tuple[str, Value]]) -> Row:
    found = dict(pairs)
    if len(found) < len(pairs):
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"the key {shown(key)} is given twice. Remove one.")
            seen.add(key)
    return found


def exact_decoder(
    number: Callable[[str], object] = Number,
    members: Callable[[list[tuple[str, Any]]], object] | None = None,
    constant: Callable[[str], object] = _no_constant,
) -> json.JSONDecoder:
    """A decoder that gives `number` each number's spelling, `members` each object's, and `constant` a NaN."""
    return json.JSONDecoder(
        parse_float=number, parse_int=number, parse_constant=constant, object_pairs_hook=members
    )


_decoder = exact_decoder()


def parse(text: str) -> Value:
    """Raises `ValueError`."""
    value: Value = _decoder.decode(text)
    return value


def compact(value: Value) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_quoted(key)}:{compact(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(compact, value)) + "]"
    return value.text if isinstance(value, Number) else _quoted(value)


def key_text(value: Value) -> str:
    """A string as it is, and any other value as JSON. The parts of a `Key` are so."""
    return value if isinstance(value, str) else compact(value)


def indented(value: Value, margin: str = "") -> str:
    """As jq lays it out."""
    inner = margin + "  "
    if isinstance(value, dict) and value:
        items = (f"{inner}{_quoted(key)}: {indented(item, inner)}" for key, item in value.items())
        return "{\n" + ",\n".join(items) + f"\n{margin}}}"
    if isinstance(value, list) and value:
        return "[\n" + ",\n".join(inner + indented(item, inner) for item in value) + f"\n{margin}]"
    return compact(value)
