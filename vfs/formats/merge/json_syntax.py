"""Reads JSON one level at a time, keeping the text of every part, and lays it out as its authors did."""

import json
import re
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import NamedTuple

from backends.tables.values import exact_decoder, unique_keys
from vfs.formats.merge.choice import prefer

SPACE = " \t\r\n"
_PUNCTUATION = re.compile(r"[ \t\r\n,:]*")

_INDENT = re.compile(r"\n([ \t]+)")
# Re-indenting multiplies sizes, and nobody indents by more than this.
_WIDEST_INDENT = 8


class Member(NamedTuple):
    """An object's member or an array's element. `gap` precedes it; `label` is its key and colon, if any."""

    key: str
    gap: str
    label: str
    value: str


def _by_key(pairs: list[tuple[str, object]]) -> tuple[tuple[str, object], ...]:
    return tuple(sorted(pairs, key=itemgetter(0)) if len(pairs) > 1 else pairs)


# Numbers become the bytes of their spelling: exact at any size, and equal to no string or boolean.
_SCANNER = exact_decoder(str.encode)
_VALUES = exact_decoder(str.encode, _by_key, float)
_STRICT = exact_decoder(str.encode, unique_keys)


def parse(text: str) -> object:
    """The value, with numbers as bytes. Raises ValueError unless `text` is unambiguous."""
    return _STRICT.decode(text)


def scan(text: str) -> object:
    """The value of valid JSON, with numbers as bytes."""
    return _SCANNER.decode(text)


def is_valid(text: str) -> bool:
    return _parses(_SCANNER, text)


def is_unambiguous(text: str) -> bool:
    """Valid, and with no duplicate key."""
    return _parses(_STRICT, text)


def _parses(decoder: json.JSONDecoder, text: str) -> bool:
    try:
        decoder.decode(text)
    except ValueError:
        return False
    return True


def is_container(text: str) -> bool:
    return text.lstrip(SPACE).startswith(("{", "[")) and is_valid(text)


def meaning(text: str) -> str:
    """Equal for texts that differ only in spacing, escapes and key order. Duplicate keys count."""
    return repr(_VALUES.decode(text))


def fields(text: str) -> dict[str, object]:
    """An object's members that are strings or numbers."""
    pairs = _SCANNER.decode(text).items() if text.startswith("{") else ()
    return {key: value for key, value in pairs if isinstance(value, str | bytes)}


def members(container: str) -> Iterator[Member]:
    """`container` is a valid object or array with no space around it."""
    end = 1
    while (start := _skip(container, end)) < len(container) - 1:
        gap, key, value_start = container[end:start], "", start
        if container[0] == "{":
            key, key_end = _SCANNER.raw_decode(container, start)
            value_start = _skip(container, key_end)
        end = _SCANNER.raw_decode(container, value_start)[1]
        yield Member(key, gap, container[start:value_start], container[value_start:end])


def _skip(text: str, at: int) -> int:
    match = _PUNCTUATION.match(text, at)
    return match.end() if match else at


def same_indent(texts: Sequence[str]) -> list[str]:
    """Base, ours and theirs, all indented as the side that changed the indent. No string holds a newline."""
    units = [match[1] if (match := _INDENT.search(text)) else "" for text in texts]
    wanted = prefer(*units)
    if not 0 < len(wanted) <= _WIDEST_INDENT:
        return list(texts)

    def reindent(text: str, unit: str) -> str:
        return _INDENT.sub(lambda match: match[0].replace(unit, wanted), text)

    return [
        text if unit in ("", wanted) else reindent(text, unit)
        for text, unit in zip(texts, units, strict=True)
    ]


def join(merged: list[Member], texts: Sequence[str], versions: Sequence[list[Member]]) -> str:
    """A container of `merged`, spaced like the three `texts`, whose members are `versions`."""
    opener, closer = texts[0][0], texts[0][-1]
    if not merged:
        return opener + closer
    head = _style([found[0].gap if found else None for found in versions]) or ""
    tails = [text[len(text[:-1].rstrip(SPACE)) : -1] for text in texts]
    tail = _style([space if found else None for space, found in zip(tails, versions, strict=True)]) or ""
    separator = _style([found[1].gap if len(found) > 1 else None for found in versions])
    if separator is None:
        separator = "," + (head or " " * merged[0].label.endswith(" "))
    parts = [opener, head, merged[0].label, merged[0].value]
    for member in merged[1:]:
        parts += (member.gap if "," in member.gap else separator, member.label, member.value)
    return "".join([*parts, tail, closer])


def _style(styles: list[str | None]) -> str | None:
    """None stands for a version too short to show the style."""
    base, *sides = styles
    return next((style for style in sides if style not in (None, base)), base)
