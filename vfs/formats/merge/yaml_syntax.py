"""Reads YAML for a merge, and cuts it into blocks of lines under keys. No alias is expanded."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from backends import CairnError
from vfs.formats.merge.choice import UnmergeableError
from vfs.formats.merge.documents import Block, Document
from vfs.formats.merge.sequences import join_lines, split_lines
from vfs.formats.yaml_tree import Event, Walker, is_mapping, kind_of, yaml_1_1_events, yaml_1_2_events

# Past these a merge could not be checked in time, so it is refused.
MAX_EVENTS = 100_000
# The parser of YAML 1.2 is pure Python.
SIZE_LIMIT = 32 << 10
EVENT_LIMIT = 1_500
# Its look-ahead is quadratic in the brackets that one line opens, before any event is seen.
BRACKET_LIMIT = 100


@dataclass(slots=True)
class _Node:
    # A scalar is its text, and an alias is * and its name.
    value: object
    line: int = 0
    # The line and the value of each key, if it is a block mapping that repeats none.
    keys: "dict[str, tuple[int, _Node]] | None" = None


def parse_yaml(text: str) -> Document | None:
    """None if `text` is invalid."""
    for events in (_quick_events, parse_events):
        try:
            reader = _Reader(events(text))
            documents = reader.documents() or [_Node({}, keys={})]
        except (UnmergeableError, ImportError):
            raise
        except CairnError:
            raise UnmergeableError from None
        except Exception:  # noqa: BLE001 - bad input also draws ValueError and AssertionError from the parser
            continue
        root = documents[0] if len(documents) == 1 else _Node("")
        return Document([node.value for node in documents], partial(_root, text, root), reader.faults)
    return None


def parse_events(text: str) -> Iterator[Event]:
    """YAML 1.2's events. Raises UnmergeableError past the limits, and anything on bad input."""
    if len(text) > SIZE_LIMIT or any(
        line.count("[") + line.count("{") > BRACKET_LIMIT for line in text.split("\n")
    ):
        raise UnmergeableError
    return _limited(yaml_1_2_events(_readable(text)), EVENT_LIMIT)


def _quick_events(text: str) -> Iterator[Event]:
    return _limited(yaml_1_1_events(_readable(text)), MAX_EVENTS)


def _limited(events: Iterator[Event], limit: int) -> Iterator[Event]:
    for count, event in enumerate(events):
        if count > limit:
            raise UnmergeableError
        yield event


def _readable(text: str) -> str:
    # Stray bytes stand in for themselves as private-use characters, so that other encodings are checked too.
    return text.translate({0xDC00 + byte: 0xF700 + byte for byte in range(128, 256)})


class _Reader(Walker[_Node]):
    """A repeated key or anchor is counted in `faults`, since a merge may keep one that a side had."""

    def __init__(self, events: Iterator[Event]) -> None:
        super().__init__(events)
        self.faults: Counter[str] = Counter()
        self._anchors: set[str] = set()

    def documents(self) -> list[_Node]:
        found = []
        for event in self.events:
            if kind_of(event) == "DocumentStartEvent":
                self._anchors.clear()
                found.append(self.node(next(self.events)))
        return found

    def node(self, event: Event, depth: int = 0) -> _Node:
        if event.anchor and kind_of(event) != "AliasEvent":
            if event.anchor in self._anchors:
                self.faults[f"anchor {event.anchor}"] += 1
            self._anchors.add(event.anchor)
        return Walker.node(self, event, depth)

    def alias(self, event: Event, depth: int) -> _Node:
        if event.anchor not in self._anchors:
            raise ValueError("an alias with no anchor")
        return _Node(f"*{event.anchor}", event.start_mark.line)

    def scalar(self, event: Event) -> _Node:
        # The newline marks text that is written on lines of its own, and so merges by lines.
        return _Node(event.value + "\n" * (event.style in ("|", ">")), event.start_mark.line)

    def collection(self, opening: Event, items: list[_Node], closing: Event) -> _Node:
        if not is_mapping(opening):
            return _Node([item.value for item in items], opening.start_mark.line)
        value: dict[str, object] = {}
        keys = {}
        for key_node, child in zip(items[::2], items[1::2], strict=True):
            keys[key := str(key_node.value)] = key_node.line, child
            if key in value:
                self.faults[f"key {key}"] += 1
                key += f"\0{len(value)}"
            value[key] = child.value
        return _Node(
            value, opening.start_mark.line, None if opening.flow_style or len(keys) < len(value) else keys
        )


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
