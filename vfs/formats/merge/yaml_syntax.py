"""Reads YAML from a parser's events. Nothing is constructed, so aliases and tags cost nothing."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any

from vfs.formats.merge.choice import UnmergeableError
from vfs.formats.merge.documents import Block, Document
from vfs.formats.merge.lines import join_lines, split_lines

DEPTH_LIMIT = 32
# Past these a merge could not be checked in time, so it is refused.
MAX_EVENTS = 100_000
# The parser of YAML 1.2 is pure Python.
SIZE_LIMIT = 32 << 10
EVENT_LIMIT = 1_500
# Its look-ahead is quadratic in the brackets that one line opens, before any event is seen.
BRACKET_LIMIT = 100

Events = Iterator[tuple[str, Any]]


@dataclass(slots=True)
class _Node:
    # A scalar is its text, and an alias is * and its name.
    value: object
    # The line and the value of each key, if it is a block mapping that repeats none.
    keys: "dict[str, tuple[int, _Node]] | None" = None


def parse_yaml(text: str) -> Document | None:
    """None if `text` is invalid."""
    # libyaml is far quicker, but knows only YAML 1.1.
    for events in (_quick_events, parse_events):
        try:
            reader = _Reader(events(text))
            documents = reader.documents() or [_Node({}, {})]
        except (UnmergeableError, ImportError):
            raise
        except Exception:  # noqa: BLE001 - bad input also draws ValueError and AssertionError from the parser
            continue
        root = documents[0] if len(documents) == 1 else _Node("")
        return Document([node.value for node in documents], partial(_root, text, root), reader.faults)
    return None


def parse_events(text: str) -> Events:
    """YAML 1.2's events, each after its kind. Raises UnmergeableError past limits, anything on bad input."""
    from ruamel.yaml import YAML

    if len(text) > SIZE_LIMIT or any(
        line.count("[") + line.count("{") > BRACKET_LIMIT for line in text.split("\n")
    ):
        raise UnmergeableError
    return _named(YAML(typ="safe", pure=True).parse(_readable(text)), EVENT_LIMIT)


def _quick_events(text: str) -> Events:
    from yaml._yaml import CParser

    return _named(iter(CParser(_readable(text)).get_event, None), MAX_EVENTS)


def _named(events: Iterator[Any], limit: int) -> Events:
    for count, event in enumerate(events):
        if count > limit:
            raise UnmergeableError
        yield type(event).__name__.removesuffix("Event"), event


def _readable(text: str) -> str:
    # Stray bytes stand in for themselves as private-use characters, so that other encodings are checked too.
    return text.translate({0xDC00 + byte: 0xF700 + byte for byte in range(128, 256)})


@dataclass(slots=True)
class _Reader:
    events: Events
    faults: Counter[str] = field(default_factory=Counter)
    anchors: set[str] = field(default_factory=set)

    def documents(self) -> list[_Node]:
        found = []
        for kind, _ in self.events:
            if kind == "DocumentStart":
                self.anchors.clear()
                found.append(self._node(*next(self.events), depth=0))
        return found

    def _node(self, kind: str, event: Any, depth: int) -> _Node:
        if kind == "Alias":
            if event.anchor not in self.anchors:
                raise ValueError("an alias with no anchor")
            return _Node(f"*{event.anchor}")
        if event.anchor in self.anchors:
            self.faults[f"anchor {event.anchor}"] += 1
        elif event.anchor:
            self.anchors.add(event.anchor)
        if kind == "Scalar":
            # The newline marks text that is written on lines of its own, and so merges by lines.
            return _Node(event.value + "\n" * (event.style in ("|", ">")))
        if depth >= DEPTH_LIMIT:
            raise UnmergeableError
        if kind == "SequenceStart":
            return _Node([self._node(*item, depth + 1).value for item in self._until("SequenceEnd")])
        value: dict[str, object] = {}
        keys = {}
        for key_kind, key_event in self._until("MappingEnd"):
            key = str(self._node(key_kind, key_event, depth + 1).value)
            child = self._node(*next(self.events), depth + 1)
            keys[key] = key_event.start_mark.line, child
            if key in value:
                self.faults[f"key {key}"] += 1
                key += f"\0{len(value)}"
            value[key] = child.value
        return _Node(value, None if event.flow_style or len(keys) < len(value) else keys)

    def _until(self, end: str) -> Events:
        while (item := next(self.events))[0] != end:
            yield item


def _root(text: str, node: _Node) -> Block:
    lines = split_lines(text)
    return _block(lines, 0, len(lines), node)


def _block(lines: list[str], start: int, end: int, node: _Node) -> Block:
    """Cuts a mapping before each key's comments. Those above the first key stay in the head."""
    text = join_lines(lines[start:end])
    cuts = [*(line for line, _ in (node.keys or {}).values()), end]
    # The parsers also count line ends other than LF.
    if node.keys is None or any(a >= b for a, b in pairwise([start - 1, *cuts])):
        return Block(text)
    indent = _indent(lines[cuts[0]]) if node.keys else 0
    for at in range(1, len(cuts)):
        while cuts[at - 1] + 1 < cuts[at] and _is_filler(lines[cuts[at] - 1], indent):
            cuts[at] -= 1
    children = {
        key: _block(lines, first, last, child)
        for (key, (_, child)), (first, last) in zip(node.keys.items(), pairwise(cuts), strict=True)
    }
    return Block(text, children, join_lines(lines[start : cuts[0]]), join_lines(lines[cuts[-1] : end]))


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" "))


def _is_filler(line: str, indent: int) -> bool:
    """A # that is indented further than the keys may be part of a value."""
    return not line.strip() or (line.lstrip().startswith("#") and _indent(line) <= indent)
