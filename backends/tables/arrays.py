"""JSON values as Postgres's text. JSON shows no lower bounds, nor which lists of a json[] are dimensions."""

import errno
import re
from collections.abc import Iterable, Iterator
from itertools import chain, repeat

from backends.errors import CairnError
from backends.tables.model import Bounds, Column, Texts
from backends.tables.values import Row, Value, compact

_USUAL: Bounds = (1,)
_ELEMENT = re.compile(r'"(?:\\.|[^"\\])*"|[^{},]+')
_LOWER_BOUND = re.compile(r"\[(-?\d+):")


def _bounds_in(text: str) -> Bounds:
    """Of an array's text. An empty array, or none, has the usual ones."""
    if text.startswith("["):
        return tuple(map(int, _LOWER_BOUND.findall(text.partition("=")[0])))
    return _USUAL * max(len(text) - len(text.lstrip("{")), 1)


def holds_lists(column: Column) -> bool:
    """Whether it is an array whose items may be lists in JSON, and so look like another dimension."""
    return bool(column.item and (column.item.kind == "json" or column.item.item))


def text_of(value: Value, column: Column, replaced: str = "") -> str:
    """An array gets the bounds of the `replaced` one, unless it plainly has another number of dimensions."""
    if column.item and isinstance(value, list):
        return _array_text(value, column, replaced) if value else "{}"
    if column.nesting and column.nesting.form == "record" and isinstance(value, dict):
        if unknown := value.keys() - {part.name for part in column.nesting.parts}:
            raise CairnError(errno.EINVAL, f"{column.type} has no field {compact(min(unknown))}. Remove it.")
        parts = ((value.get(part.name), part) for part in column.nesting.parts)
        return f"({','.join('' if one is None else quoted_item(text_of(one, part)) for one, part in parts)})"
    return value if isinstance(value, str) and column.kind != "json" else compact(value)


def with_arrays(row: Row, columns: Iterable[Column], replaced: Texts | None = None) -> Row:
    """The row with text in place of each value whose JSON Postgres would read with other bounds."""
    replaced = replaced or {}
    return row | {
        column.name: text_of(value, column, own)
        for column in columns
        if column.nesting and isinstance(value := row.get(column.name), list | dict)
        if set(_bounds_in(own := replaced.get(column.name) or "")) != {1} or _is_misread(column)
    }


def with_texts(row: Row, columns: Iterable[Column], texts: Texts | None) -> Row:
    """A JSON column would take its text for a string, and so keeps its value."""
    texts = texts or {}
    return row | {
        c.name: texts[c.name] for c in columns if c.name in texts and c.name in row and c.kind != "json"
    }


def unusual_arrays(row: Row, columns: Iterable[Column]) -> Row:
    """Those that are given as text, and that as a list would be read with other bounds."""
    return {
        column.name: text
        for column in columns
        if column.item and isinstance(text := row.get(column.name), str)
        if set(own := _bounds_in(text.strip())) != {1} or (holds_lists(column) and own != _USUAL)
    }


def _is_misread(column: Column) -> bool:
    return holds_lists(column) or any(map(_is_misread, column.nesting.parts if column.nesting else ()))


def _array_text(items: list[Value], column: Column, replaced: str) -> str:
    lengths, bounds = _lengths(items), _bounds_in(replaced)
    if not holds_lists(column) and len(lengths) != len(bounds):
        bounds = _USUAL * len(lengths)
    if len(lengths) < len(bounds):
        raise CairnError(
            errno.EINVAL,
            f"{column.name} is an array of {len(bounds)} dimensions, so its lists must be of equal length. "
            'To change its dimensions, give it as a string in the form of Postgres, such as "{1,2}".',
        )
    spans = (f"[{lower}:{lower + length - 1}]" for lower, length in zip(bounds, lengths, strict=False))
    braced = _braced(items, column, len(bounds), _nulls_in(replaced if holds_lists(column) else ""))
    return f"{''.join(spans)}=" * (set(bounds) != {1}) + braced


def _nulls_in(text: str) -> Iterator[str]:
    """How an array of JSON spells each of its nulls, since its own JSON shows both kinds alike."""
    found = [one for one in _ELEMENT.findall(text) if one in ("NULL", '"null"')]
    return chain(found, repeat(found[-1] if found else "NULL"))


def _lengths(items: list[Value]) -> list[int]:
    """Of each dimension, as far as the lists are rectangular."""
    lengths, level = [len(items)], items
    while len(sizes := {len(one) if isinstance(one, list) else 0 for one in level}) == 1 and 0 not in sizes:
        lengths += sizes
        level = [item for one in level if isinstance(one, list) for item in one]
    return lengths


def _braced(items: list[Value], column: Column, dimensions: int, nulls: Iterator[str]) -> str:
    """Ragged lists of plain items stay lists, which Postgres then refuses."""

    def element(item: Value) -> str:
        assert column.item
        if isinstance(item, list) and (dimensions > 1 or not holds_lists(column)):
            return _braced(item, column, dimensions - 1, nulls)
        return next(nulls) if item is None else quoted_item(text_of(item, column.item))

    return "{" + ",".join(map(element, items)) + "}"


def quoted_item(text: str) -> str:
    """As an item of an array or a record. PostgREST quotes names and values in the same way."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
