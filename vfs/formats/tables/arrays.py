"""Arrays of one dimension, as Postgres writes and reads them."""

import re
from collections.abc import Iterable

_needs_quotes = re.compile(r'[{},"\\ \t\n\r\v\f]|\A(?:null)?\Z', re.IGNORECASE).search
_ITEM = re.compile(r'\s*+(?:"((?>[^"\\]|\\.)*+)"\s*+|((?>[^{},"\\]|\\.)++))(,|\}\Z)', re.DOTALL)
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)


def array_text(items: Iterable[str]) -> str:
    return "{" + ",".join(_quoted(item) if _needs_quotes(item) else item for item in items) + "}"


def _quoted(item: str) -> str:
    return '"' + item.replace("\\", "\\\\").replace('"', '\\"') + '"'


def array_items(text: str) -> list[str | None]:
    """Raises `ValueError` with the fix."""
    text = text.strip()
    if re.fullmatch(r"\{\s*\}", text):
        return []
    items: list[str | None] = []
    at = 1
    while text.startswith("{") and (found := _ITEM.match(text, at)):
        quoted, plain, end = found.groups()
        item = plain.strip() if quoted is None else quoted
        items.append(None if quoted is None and item.lower() == "null" else _ESCAPE.sub(r"\1", item))
        if end == "}":
            return items
        at = found.end()
    raise ValueError('is not a list. Write it as {a,b,"c, d"}.')
