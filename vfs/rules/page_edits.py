"""Changes part of a Markdown file, and keeps its other bytes: comments, order, line ends and encoding."""

import json
import re

from backends import CairnError
from backends.decoding import BOM, decoded, saved_like
from backends.errors import refusal
from backends.tables.values import Number, Value
from vfs.formats.front_matter import FrontMatter, find_front_matter
from vfs.formats.tables.names import loose_name
from vfs.formats.yaml_tree import Node, pairs_of

# What every YAML reader takes for this same text, or for this date.
# Before Python 3.11.5, a group under *+ keeps a part of its last, failed try unless it is atomic.
_SAFE = re.compile(
    r"(?!(?:y|n|yes|no|on|off|true|false|null)\Z)(?:[^\W\d]|/)(?>[\w./@+()'&%=~ -]|:(?=[\w/]))*+(?<! )"
    r"|\d{4}-\d\d-\d\d",
    re.IGNORECASE,
)
_UNPRINTABLE = re.compile(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_LINE_END = re.compile(r"\r\n?|\n")
_COLON = re.compile(r"\s*:")


def with_fields(data: bytes, changes: dict[str, Value], encoding: str | None = None) -> bytes:
    """Sets top-level keys, whatever their case and spacing. None empties one. `b""` starts a new file."""
    text = decoded(data, encoding).lstrip(BOM)
    end = _line_end(text)
    found = find_front_matter(text)
    if found is None:
        lines = "".join(line + end for line in _lines(changes))
        return saved_like(data, f"---{end}{lines}---{end}{text}", encoding) if lines or not data else data
    pairs = pairs_of(found.node)
    loose = {loose_name(name): pair for name, pair in pairs.items()}
    edits, added = {}, {}
    for name, value in changes.items():
        if pair := pairs.get(name) or loose.get(loose_name(name)):
            edits[_span(text, found.origin, *pair)] = f" {_written(value)}".rstrip()
        else:
            added[name] = value
    if lines_to_add := _lines(added):
        place, addition = _addition(text, found, lines_to_add)
        edits[place, place] = edits.get((place, place), "") + addition
    for (start, stop), new in sorted(edits.items(), reverse=True):
        text = text[:start] + new + text[stop:]
    try:
        find_front_matter(text)
    except CairnError:
        raise refusal("its front matter uses YAML that only an editor can change. Edit the file.") from None
    return saved_like(data, text, encoding)


def with_body(data: bytes, body: str, encoding: str | None = None) -> bytes:
    text = decoded(data, encoding).lstrip(BOM)
    end = _line_end(text)
    found = find_front_matter(text)
    head = text[: found.body].rstrip("\r\n") if found else f"---{end}---"
    return saved_like(data, head + end + _LINE_END.sub(end, body), encoding)


def _line_end(text: str) -> str:
    return found[0] if (found := _LINE_END.search(text)) else "\n"


def _span(text: str, origin: int, key: Node, value: Node) -> tuple[int, int]:
    """From after the colon to the end of the value."""
    colon = _COLON.match(text, origin + key.end.index)
    start = colon.end() if colon else origin + key.end.index
    if value.bare and value.value == "":
        return start, start
    return start, start + len(text[start : origin + value.end.index].rstrip())


def _addition(text: str, found: FrontMatter, lines: list[str]) -> tuple[int, str]:
    node = found.node
    if node and not node.bare:
        return found.origin + node.start.index + 1, "".join(f"{line}, " for line in lines)
    margin = " " * node.start.column if node else ""
    return found.closing, "".join(margin + line + _line_end(text) for line in lines)


def _lines(fields: dict[str, Value]) -> list[str]:
    return [f"{_written(name)}: {_written(value)}" for name, value in fields.items() if value is not None]


def _written(value: Value) -> str:
    if isinstance(value, str):
        if _SAFE.fullmatch(value):
            return value
        return _UNPRINTABLE.sub(
            lambda found: f"\\u{ord(found[0]):04x}", json.dumps(value, ensure_ascii=False)
        )
    if isinstance(value, list):
        return f"[{', '.join(_written(item) or 'null' for item in value)}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_written(name)}: {_written(item)}" for name, item in value.items()) + "}"
    return "" if value is None else value.text if isinstance(value, Number) else json.dumps(value)
