"""Arrays, ranges and records, as Postgres spells them."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import count

from backends.tables.arrays import quoted_item
from backends.tables.model import NestedForm

Reader = Callable[[str], str]

_QUOTED = r'"(?:[^"\\]++|\\.|"")*+"?'
_ITEM = re.compile(rf'\A\s*\[[^{{]*+|((?:{_QUOTED}|\\.|[^{{}},"\\]++)++)', re.DOTALL)
_FIELD = re.compile(rf'(?:\A|(?<=,))(?:{_QUOTED}|\\.|[^,"\\]++)*+', re.DOTALL)
_RANGE = re.compile(rf'[\[(](?:{_QUOTED}|\\.|[^\])"\\]++)*+[\])]?', re.DOTALL)
_QUOTING = re.compile(r'\\(.)|(?<=.)"(")(?=.)|"', re.DOTALL)

_needs_quotes = re.compile(r'[{},"\\ \t\n\r\v\f]|\A(?:null)?\Z', re.IGNORECASE).search
_FLAT_ITEM = re.compile(r'\s*+(?:"((?>[^"\\]|\\.)*+)"\s*+|((?>[^{},"\\]|\\.)++))(,|\}\Z)', re.DOTALL)
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)


def with_parts_read(text: str, form: NestedForm, readers: Sequence[Reader]) -> str:
    """A record has a reader for each field, and the others one. What they leave alone keeps its spelling."""
    if form == "array":
        return _ITEM.sub(lambda item: _item(item, readers[0]), text)
    if form == "multirange":
        return _RANGE.sub(lambda one: with_parts_read(one[0], "range", readers), text)
    whole, places = text.strip(), count()
    if not whole.startswith(("[", "(")) or not whole.endswith(("]", ")")):
        return text

    def field(found: re.Match[str]) -> str:
        return _part(found[0], readers[min(next(places), len(readers) - 1)])

    return whole[0] + _FIELD.sub(field, whole[1:-1]) + whole[-1]


def _item(found: re.Match[str], read: Reader) -> str:
    """Before the items may come the array's bounds."""
    return found[0] if (found[1] or "").strip().lower() in ("", "null") else _part(found[1], read)


def _part(written: str, read: Reader) -> str:
    given = _QUOTING.sub(lambda found: found[1] or found[2] or "", written.strip())
    meant = read(given) if given else given
    return written if meant == given else quoted_item(meant)


def array_text(items: Iterable[str]) -> str:
    return "{" + ",".join(quoted_item(item) if _needs_quotes(item) else item for item in items) + "}"


def array_items(text: str) -> list[str | None]:
    """Raises `ValueError` with the fix."""
    text = text.strip()
    if re.fullmatch(r"\{\s*\}", text):
        return []
    items: list[str | None] = []
    at = 1
    while text.startswith("{") and (found := _FLAT_ITEM.match(text, at)):
        quoted, plain, end = found.groups()
        item = plain.strip() if quoted is None else quoted
        items.append(None if quoted is None and item.lower() == "null" else _ESCAPE.sub(r"\1", item))
        if end == "}":
            return items
        at = found.end()
    raise ValueError('is not a list. Write it as {a,b,"c, d"}.')
