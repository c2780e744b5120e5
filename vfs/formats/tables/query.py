"""What follows `?` in a file's name, in PostgREST's grammar."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TypeVar
from urllib.parse import unquote_to_bytes

from backends import CairnError
from backends.errors import refusal, shown
from backends.tables.model import Column, Filter, Group, Order, Query
from vfs.formats.tables.names import Names
from vfs.formats.tables.values import read_text

_QUANTIFIABLE = ("eq", "neq", "gt", "gte", "lt", "lte", "like", "ilike", "match", "imatch")
_FULL_TEXT = ("fts", "plfts", "phfts", "wfts")
_RANGES = ("cs", "cd", "ov", "sl", "sr", "nxr", "nxl", "adj")
_OPERATORS = (*_QUANTIFIABLE, "in", "is", "isdistinct", *_FULL_TEXT, *_RANGES)
_OF_VALUES = ("eq", "neq", "gt", "gte", "lt", "lte", "in", "isdistinct", *_RANGES)
_IS = ("null", "not_null", "true", "false", "unknown")
_QUOTED = r'"((?:[^"\\]|\\.)*)"'
_BARE_NAME = r'(?:(?!->)[^.,:()"])+'
_DEPTH_LIMIT = 32
_LARGEST = 2**63 - 1

_Item = TypeVar("_Item")


def options_in(text: bytes) -> list[tuple[str, str | None]]:
    """Each name, with its value if it has an `=`."""
    parts = (part.partition(b"=") for part in text.split(b"&") if part)
    return [(_decoded(name), _decoded(value) if equals else None) for name, equals, value in parts]


def is_filter(value: str | None) -> bool:
    """Whether an option's value begins with an operator."""
    found = re.match(r"(?:not\.)?(\w+)(?:\([\w.]+\))?\.", value or "")
    return found is not None and found[1] in _OPERATORS


def parse_query(text: bytes, columns: Sequence[Column]) -> Query:
    return query_of(options_in(text), columns)


def query_of(options: Iterable[tuple[str, str | None]], columns: Sequence[Column]) -> Query:
    query = Query()
    given = set()
    for key, value in options:
        if value is None:
            raise refusal(
                f"{shown(key)} has no value. Write COLUMN=OPERATOR.VALUE, and %26 for & in a value."
            )
        parser = _Parser(value, columns)
        if key in ("select", "order", "limit", "offset"):
            if key in given:
                raise refusal(f"{key} is given twice. Give it once.")
            given.add(key)
        if key == "select":
            query = query._replace(select=parser.selection())
        elif key == "order":
            query = query._replace(order=parser.several(parser.order))
        elif key == "limit":
            query = query._replace(limit=count_in(key, value))
        elif key == "offset":
            query = query._replace(offset=count_in(key, value))
        elif key in ("and", "or", "not.and", "not.or"):
            query = query._replace(where=(*query.where, parser.group(key, 1)))
        else:
            query = query._replace(where=(*query.where, parser.filter(_target(key, columns), nested=False)))
        if key not in ("limit", "offset"):
            parser.end()
    return query


def _decoded(raw: bytes) -> str:
    try:
        text = unquote_to_bytes(raw).decode()
    except UnicodeDecodeError:
        raise refusal(
            "the query is not UTF-8 once decoded. Write %25 for %, or use * in a pattern."
        ) from None
    if "\0" in text:
        raise refusal("the query has a NUL character, which no value can hold. Remove it.")
    return text


def count_in(key: str, value: str) -> int:
    if not re.fullmatch("[0-9]{1,19}", value) or int(value) > _LARGEST:
        raise refusal(f"{key} is {shown(value)}. Give a whole number, as in {key}=10.")
    return int(value)


def _target(key: str, columns: Sequence[Column]) -> Filter:
    if any(column.name == key for column in columns):
        return Filter(key, "", "")
    parser = _Parser(key, columns)
    target = parser.target()
    parser.end()
    return target


class _Parser:
    def __init__(self, text: str, columns: Sequence[Column]) -> None:
        self._text = text
        self._at = 0
        self._columns = columns

    def end(self) -> None:
        self._need(r"\Z", "nothing more")

    def several(self, item: Callable[[], _Item]) -> tuple[_Item, ...]:
        items = [item()]
        while self._take(" *, *"):
            items.append(item())
        return tuple(items)

    def selection(self) -> tuple[tuple[str, str], ...]:
        if self._take(r"\*\Z"):
            return ()
        pairs = tuple(pair for pairs in self.several(self._selected) for pair in pairs)
        counts = Counter(name for name, _ in pairs)
        if doubled := next((name for name, count in counts.items() if count > 1), None):
            raise refusal(f"select gives {shown(doubled)} twice. Remove one, or rename it as NAME:COLUMN.")
        return pairs

    def order(self) -> Order:
        column = self._column(self._name())
        direction = self._take(r"\.(asc|desc)\b")
        nulls = self._take(r"\.nulls(first|last)\b")
        self._need(r"(?= *,|\Z)", ".asc or .desc, then .nullsfirst or .nullslast")
        return Order(column.name, bool(direction and direction[1] == "desc"), nulls and nulls[1] == "first")

    def group(self, word: str, depth: int) -> Group:
        if depth > _DEPTH_LIMIT:
            raise refusal(f"conditions are nested more than {_DEPTH_LIMIT} deep. Flatten them.")
        self._need(r" *\( *", "conditions in brackets, as in or=(a.eq.1,b.gt.2)")
        conditions = self.several(lambda: self._condition(depth))
        self._need(r" *\)", "a comma or a closing bracket")
        return Group("and" if word.endswith("and") else "or", conditions, word.startswith("not."))

    def target(self) -> Filter:
        """A filter that still lacks its operator."""
        column = self._column(self._name())
        path: list[str] = []
        as_text = False
        while not as_text and (arrow := self._take("->>?")):
            path.append(self._name())
            as_text = arrow[0] == "->>"
        if path and column.kind not in ("json", "other"):
            raise refusal(
                f"{shown(column.name)} is {column.type}, so -> cannot look inside it. Remove the path."
            )
        return Filter(column.name, "", "", json_path=tuple(path), as_text=as_text)

    def filter(self, target: Filter, *, nested: bool) -> Filter:
        negated = bool(self._take(r"not\."))
        operator = self._need("[^.(,)]*", "an operator")[0]
        if operator not in _OPERATORS:
            raise refusal(
                f"there is no operator {shown(operator)}. Write COLUMN=OPERATOR.VALUE, as in id=eq.1. "
                f"The operators are: {', '.join(_OPERATORS)}."
            )
        modifier = self._modifier(operator)
        self._need(r"\.", f"a dot and a value after {operator}")
        operand: str | tuple[str, ...]
        if operator == "in":
            operand = self._list("(", ")")
        elif modifier and operator in _QUANTIFIABLE:
            operand = self._list("{", "}")
        else:
            operand = self._operand(operator, nested)
        if operator in _OF_VALUES and not target.json_path:
            read = partial(_read, self._column(target.column))
            operand = read(operand) if isinstance(operand, str) else tuple(map(read, operand))
        return target._replace(operator=operator, operand=operand, negated=negated, modifier=modifier)

    def _condition(self, depth: int) -> Filter | Group:
        if word := self._take(r"(?:not\.)?(?:and|or)(?= *\()"):
            return self.group(word[0], depth + 1)
        target = self.target()
        self._need(r"\.", "COLUMN.OPERATOR.VALUE")
        return self.filter(target, nested=True)

    def _modifier(self, operator: str) -> str | None:
        found = self._take(r"\(([\w.]+)\)")
        if (
            found
            and operator not in _FULL_TEXT
            and (operator not in _QUANTIFIABLE or found[1] not in ("any", "all"))
        ):
            raise refusal(
                f"{operator}{found[0]} is not an operator. (any) and (all) follow "
                f"{', '.join(_QUANTIFIABLE)}; a language follows {', '.join(_FULL_TEXT)}."
            )
        return found[1] if found else None

    def _operand(self, operator: str, nested: bool) -> str:
        # Outside brackets a value runs to the end and its quotes are its own, as in PostgREST.
        if not nested:
            value = self._need(".*", "a value")[0]
        elif quoted := self._take(_QUOTED + "(?= *[,)])"):
            value = _unescaped(quoted[1])
        elif operator in _RANGES and (literal := self._bracketed()):
            value = literal
        else:
            value = self._need("[^,)]*", "a value")[0]
        if operator != "is":
            return value
        if value.lower() not in _IS:
            raise refusal(f"is.{value} is not a test. Use eq for a value, or one of: {', '.join(_IS)}.")
        return value.lower()

    def _bracketed(self) -> str | None:
        """An array, a range or JSON, whose commas are its own."""
        depth = 0
        if self._text.startswith(("{", "[", "("), self._at):
            for token in re.compile(_QUOTED + r"|[\[\](){}]").finditer(self._text, self._at):
                depth += (token[0] in "{[(") - (token[0] in ")]}")
                if not depth:
                    start, self._at = self._at, token.end()
                    return self._text[start : self._at]
            raise self._expected("a value whose brackets are closed")
        return None

    def _list(self, opening: str, closing: str) -> tuple[str, ...]:
        self._need(re.escape(opening), f"a list, as in {opening}1,2{closing}")
        end = re.escape(closing)
        if self._take(f" *{end}"):
            return ()

        def item() -> str:
            quoted = self._take(f" *{_QUOTED} *(?=[,{end}])")
            return _unescaped(quoted[1]) if quoted else self._need(f"[^,{end}]*", "a value")[0]

        items = self.several(item)
        self._need(end, f"a comma or {closing}")
        return items

    def _selected(self) -> list[tuple[str, str]]:
        if self._take(r"\*"):
            return [(column.name, column.name) for column in self._columns]
        alias = name = self._name()
        if self._take(":(?!:)"):
            name = self._name()
        if self._take(r"::|->|\(|\."):
            raise refusal("select takes columns, * and NAME:COLUMN. For casts, paths or joins, save a query.")
        return [(alias, self._column(name).name)]

    def _name(self) -> str:
        quoted = self._take(_QUOTED)
        name = _unescaped(quoted[1]) if quoted else self._need(_BARE_NAME, "a name")[0].strip()
        if not name:
            raise self._expected("a name")
        return name

    def _column(self, name: str) -> Column:
        for column in self._columns:
            if column.name == name:
                return column
        raise refusal(f"there is no column {shown(name)}. {Names(self._columns).listing()}")

    def _take(self, pattern: str) -> re.Match[str] | None:
        found = re.compile(pattern, re.DOTALL).match(self._text, self._at)
        if found:
            self._at = found.end()
        return found

    def _need(self, pattern: str, wanted: str) -> re.Match[str]:
        if found := self._take(pattern):
            return found
        raise self._expected(wanted)

    def _expected(self, wanted: str) -> CairnError:
        rest = self._text[self._at :]
        return refusal(
            f"{shown(self._text)} cannot be read at {shown(rest) if rest else 'its end'}: expected {wanted}. "
            "Put double quotes around a name or a listed value that holds , . : ( or )."
        )


def _read(column: Column, operand: str) -> str:
    try:
        return read_text(column, operand)
    except ValueError as error:
        raise refusal(f"{column.name}: {error}") from None


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text, flags=re.DOTALL)
