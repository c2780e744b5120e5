"""Finds a Markdown file's front matter, and reads a row from it."""

import errno
import re
from collections.abc import Sequence
from typing import NamedTuple

from backends import UnfinishedError
from backends.tables.model import Column
from backends.tables.values import Number, Row, Value
from vfs.formats.tables.load_options import NO_OPTIONS, LoadOptions
from vfs.formats.tables.names import Names
from vfs.formats.tables.refusals import refusal
from vfs.formats.tables.values import read_value
from vfs.formats.tables.yaml_tree import Node, mapping_node, pairs_of

_OPENING = re.compile(r"\s*+---[^\S\r\n]*+(?:\r\n?|\n)")
_CLOSING = re.compile(r"[\r\n]((?:---|\.\.\.)[^\S\r\n]*+(?:\r\n?|\n|\Z))")
_DECIMAL = re.compile(r"([+-]?)(?=\.?\d)(\d*)(?:\.(\d*))?([eE][+-]?\d+)?", re.ASCII)
_BASED = re.compile(r"0x[0-9a-fA-F]{1,256}|0o[0-7]{1,256}")
_WORDS: dict[str, Value] = {
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **dict.fromkeys((".nan", ".NaN", ".NAN"), "NaN"),
    **{
        sign + word: sign.strip("+") + "Infinity"
        for sign in ("", "+", "-")
        for word in (".inf", ".Inf", ".INF")
    },
}
_TEXT_ARRAY = re.compile(r"(?:text|citext|char|varchar).*\[\]")


class FrontMatter(NamedTuple):
    node: Node | None
    # Places in the text: that of the nodes' index 0, of the closing line, and of the body.
    origin: int
    closing: int
    body: int


def line_breaks(text: str) -> int:
    return text.count("\n") or text.count("\r")


def not_closed() -> UnfinishedError:
    reason = "line 1: the front matter is not closed. End it with a line of three dashes."
    return UnfinishedError(errno.EINVAL, reason)


def find_front_matter(text: str) -> FrontMatter | None:
    opening = _OPENING.match(text)
    if not opening:
        return None
    closing = _CLOSING.search(text, opening.end() - 1)
    if not closing:
        raise not_closed()
    # Blank lines stand in for the opening, so that the parser counts lines as the file does.
    blanks = "\n" * line_breaks(opening[0])
    node = mapping_node(blanks + text[opening.end() : closing.start(1)], "the front matter")
    return FrontMatter(node, opening.end() - len(blanks), closing.start(1), closing.end())


def front_matter_row(data: bytes, columns: Sequence[Column], options: LoadOptions = NO_OPTIONS) -> Row:
    text, names = options.decoder().decode(data, final=True), Names(columns, options)
    body = names.find("body") or names.find("content")
    row: Row = {}
    if found := find_front_matter(text):
        for name, (key, node) in pairs_of(found.node).items():
            if names.is_ignored(name):
                continue
            column = names.match([*row, name], key.line)[-1]
            as_text = column.kind == "text" or bool(_TEXT_ARRAY.fullmatch(column.type))
            row[column.name] = read_value(column, typed_value(node, as_text), options, key.line)
        text = text[found.body :]
    elif not body:
        raise refusal("there is no front matter. Begin with the fields, between lines of three dashes.", 1)
    if body:
        row.setdefault(body.name, text)
    return row


def typed_value(node: Node, as_text: bool = False) -> Value:
    """An unquoted number or truth is one, as in YAML 1.2."""
    if isinstance(node.value, list):
        return [typed_value(item, as_text) for item in node.value]
    if isinstance(node.value, dict):
        return {name: typed_value(item) for name, (_, item) in node.value.items()}
    if node.is_null:
        return None
    text = node.value
    if as_text or not node.bare:
        return text
    if number := _DECIMAL.fullmatch(text):
        sign, whole, fraction, exponent = number.groups("")
        return Number(sign.strip("+") + (whole.lstrip("0") or "0") + (fraction and "." + fraction) + exponent)
    return Number(str(int(text, 0))) if _BASED.fullmatch(text) else _WORDS.get(text, text)
