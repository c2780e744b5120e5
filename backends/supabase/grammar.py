"""Names, values and filters, as PostgREST reads them in a URL.

Reads put their conditions in one `and=(...)`, where every value can be quoted. Writes use a parameter for
each column, because some versions apply `and=(...)` a second time, to the rows as they are after the write.
"""

import errno
import re
from collections.abc import Iterable, Sequence

from backends.errors import CairnError
from backends.supabase.client import escaped
from backends.tables.arrays import quoted_item, text_of
from backends.tables.model import Column, Filter, Group, Key, Order, Table
from backends.tables.values import Value, key_text, parse

Parameters = list[tuple[str, str]]

# Gateways refuse a request line of more than about 8 KiB. This much of it may go to values that we add.
URL_BUDGET = 5000

_UNORDERED = {"json", "jsonpath", "xml", "point", "line", "lseg", "box", "path", "polygon", "circle"}


def query_string(parameters: Parameters) -> str:
    return "&".join(f"{escaped(name)}={escaped(value, ',.()*:')}" for name, value in parameters)


def quoted(text: str) -> str:
    return quoted_item(_storable(text))


def _storable(text: str) -> str:
    # In a list, PostgREST would cut the value there and match what is left.
    if "\0" in text:
        raise CairnError(errno.EINVAL, "Postgres text cannot hold a NUL character.")
    return text


def column_of(table: Table, name: str) -> Column:
    for column in table.columns:
        if column.name == name:
            return column
    raise CairnError(errno.EINVAL, f"{table.name} has no column {name}.")


def comparable(column: Column) -> bool:
    return column.type.removesuffix("[]") not in _UNORDERED


def key_literals(table: Table, key: Key) -> list[str]:
    if not table.key or len(key) != len(table.key):
        raise CairnError(errno.EINVAL, f"No such key can name one row of {table.name}.")
    literals = []
    for name, text in zip(table.key, key, strict=True):
        column = column_of(table, name)
        try:
            structured = column.kind == "json" or column.type.endswith("[]")
            literals.append(text_of(parse(text), column) if structured else text)
        except ValueError:
            literals.append(text_of(text, column))
    return literals


def equals(name: str, text: str | None) -> tuple[str, str]:
    return quoted(name), "is.null" if text is None else f"eq.{_storable(text)}"


def by_key(table: Table, key: Key) -> Parameters:
    return [equals(name, text) for name, text in zip(table.key, key_literals(table, key), strict=False)]


def where(conditions: Sequence[Filter | Group]) -> Parameters:
    return [("and", f"({','.join(map(condition, conditions))})")] if conditions else []


def condition(item: Filter | Group) -> str:
    if isinstance(item, Group):
        return f"{'not.' * item.negated}{item.operator}({','.join(map(condition, item.conditions))})"
    operator, operand, negated = _word(item.operator), item.operand, item.negated
    if operator == "in" and operand == ("",):
        # PostgREST reads a list of one empty string as an empty list.
        operator, operand = "eq", ""
    if operator == "is" and operand == "not_null":
        # Older versions lack it.
        operand, negated = "null", not negated
    if not isinstance(operand, str):
        items = ",".join(map(quoted, operand))
        value = f"({items})" if operator == "in" else quoted(f"{{{items}}}")
    else:
        value = _word(operand) if operator == "is" else quoted(operand)
    modifier = f"({_word(item.modifier)})" if item.modifier else ""
    return f"{_field(item)}.{'not.' * negated}{operator}{modifier}.{value}"


def _word(text: str) -> str:
    """For the places where the grammar has no quotes."""
    if not re.fullmatch(r"\w+", text):
        raise CairnError(errno.EINVAL, f"A filter cannot have {text!r} there.")
    return text


def _field(item: Filter) -> str:
    field = quoted(item.column)
    for number, step in enumerate(item.json_path, 1):
        field += "->>" if item.as_text and number == len(item.json_path) else "->"
        field += step if re.fullmatch(r"-?[0-9]+", step) else quoted(step)
    return field


def ordering(order: Iterable[Order]) -> Parameters:
    nulls = {None: "", True: ".nullsfirst", False: ".nullslast"}
    terms = [
        f"{quoted(by.column)}.{'desc' if by.descending else 'asc'}{nulls[by.nulls_first]}" for by in order
    ]
    return [("order", ",".join(terms))] if terms else []


def as_text(column: Column) -> str:
    """What to select, so that `cell` can make the column's text from it. PostgREST's CSV is not COPY's."""
    # A cast to text gives what COPY gives, except for these types, whose JSON is closer.
    return quoted(column.name) + ("" if column.type in ("boolean", "character", "inet") else "::text")


def cell(value: Value) -> str | None:
    if isinstance(value, bool):
        return "t" if value else "f"
    return None if value is None else key_text(value)
