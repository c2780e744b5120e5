"""Reads TOML, and cuts it into tables and their keys."""

import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby

from vfs.formats.merge.documents import Block, Document
from vfs.formats.merge.identity import NAME_FIELDS

_STRING = r""""(?:[^"\\\n]|\\.)*+"|'[^'\n]*+\'"""
_TOKEN = re.compile(
    rf'''"""(?:[^"\\]|\\.|"(?!""))*+"{{3,5}}|\'\'\'.*?'{{3,5}}|{_STRING}|#[^\n]*|[\[\]{{}}\n]''', re.DOTALL
)
_KEY_PART = re.compile(rf"{_STRING}|[\w-]+")
# A statement up to the end of its key, after the blank lines and comments above it.
_START = re.compile(
    rf"(?:\s|#[^\n]*+)*+(?P<brackets>\[*+)(?P<key>(?:{_KEY_PART.pattern}|[ \t.])++)(?:=\s*(?P<value>.*))?"
)


@dataclass(slots=True)
class _Table:
    """A table, or one of an array with the tables that belong to it."""

    name: str
    head: str
    is_item: bool = False
    keys: dict[str, Block] = field(default_factory=dict)
    identity: str = ""

    @property
    def text(self) -> str:
        return self.head + "".join(block.text for block in self.keys.values())


def parse_toml(text: str) -> Document | None:
    try:
        # A float is kept as it is spelled, since nan is not equal to itself.
        value = tomllib.loads(text, parse_float=str.encode)
    except ValueError:
        return None
    return Document([value], lambda: _root(text), Counter())


def _root(text: str) -> Block:
    """The keys at the top are the table "". An array's tables go by name, and those of one name together."""
    tables, done = [_Table("", "")], 0
    for start, statement in _statements(text):
        done += len(statement)
        last, name = tables[-1], ".".join(part.strip("\"'") for part in _KEY_PART.findall(start["key"]))
        if last.is_item and (not start["brackets"] or name.startswith(last.name + ".")):
            last.head += statement
            if not start["brackets"] and name in NAME_FIELDS and not last.identity:
                last.identity = "".join(_KEY_PART.findall(start["value"])[:1]).strip("\"'")
        elif start["brackets"]:
            tables.append(_Table(name, statement, is_item=start["brackets"] == "[["))
        else:
            last.keys[name] = Block(statement)
    children: dict[str, Block] = {}
    for key, group in groupby(tables, lambda table: f"{table.name}.{table.identity}".removesuffix(".")):
        first, *others = group
        whole = first.text + "".join(table.text for table in others)
        children[key] = Block(whole) if first.is_item or others else Block(whole, first.keys, first.head)
    # Two keys that are spelled alike, or tables of one name that lie apart, would be one block.
    if sum(len(block.text) for block in children.values()) != done:
        return Block(text)
    return Block(text, children, tail=text[done:])


def _statements(text: str) -> Iterator[tuple[re.Match[str], str]]:
    """Each header or key of valid TOML: how it starts, and its lines from the comments above it."""
    done = line = depth = 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in "[{") - (token[0] in "]}")
        if token[0] == "\n" and not depth:
            if _START.match(text, line, token.end()) and (start := _START.match(text, done, token.end())):
                yield start, text[done : token.end()]
                done = token.end()
            line = token.end()
