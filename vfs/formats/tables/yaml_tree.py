"""YAML as a tree of text. It is built from a parser's events, so no tag runs and no digit is lost."""

import re
from collections.abc import Callable
from typing import Any

import msgspec

from backends import CairnError
from vfs.formats.tables.refusals import refusal, shown

# The parser of last resort is pure Python.
SIZE_LIMIT = 64 << 10
DEPTH_LIMIT = 32
# In characters, with every alias written out.
EXPANDED_LIMIT = 1 << 20

NULLS = frozenset(("", "~", "null", "Null", "NULL"))


class Node(msgspec.Struct, gc=False):
    # A mapping gives each key's own node, and its value's.
    value: "str | list[Node] | dict[str, tuple[Node, Node]]"
    # Whether it is a scalar with no quotes, or a collection with no brackets.
    bare: bool
    # The parser's marks. A bare collection ends where its last item does.
    start: Any
    end: Any

    @property
    def line(self) -> int:
        return int(self.start.line) + 1

    @property
    def is_null(self) -> bool:
        return self.bare and isinstance(self.value, str) and self.value in NULLS


Pairs = dict[str, tuple[Node, Node]]


def mapping_node(source: str, what: str) -> Node | None:
    """None if there are only comments. `what` names the text in a refusal."""
    from yaml import YAMLError
    from yaml._yaml import CParser

    if len(source) > SIZE_LIMIT:
        raise refusal(f"{what} is over the limit of {SIZE_LIMIT >> 10} KiB. Move long text out of it.")
    try:
        return _Builder(CParser(source).get_event).document(what)
    except (YAMLError, UnicodeError):
        # libyaml is thirty times as quick, but knows only YAML 1.1, and lets a tag spell what is not UTF-8.
        return _by_yaml_1_2(source, what)


def pairs_of(node: Node | None) -> Pairs:
    return node.value if node and isinstance(node.value, dict) else {}


def _by_yaml_1_2(source: str, what: str) -> Node | None:
    from ruamel.yaml import YAML
    from ruamel.yaml.scanner import Scanner
    from ruamel.yaml.tokens import Token

    class ShallowScanner(Scanner):
        """It looks far ahead of the builder, at a cost that is quadratic in the brackets that are open."""

        def fetch_flow_collection_start(self, *arguments: Any, **options: Any) -> None:
            if self.flow_level > DEPTH_LIMIT:
                mark = self.reader.get_mark()
                raise _too_deep(Token(mark, mark))
            super().fetch_flow_collection_start(*arguments, **options)

    yaml = YAML(typ="safe", pure=True)
    yaml.Scanner = ShallowScanner
    events = map(_with_whole_characters, yaml.parse(source))
    try:
        return _Builder(events.__next__).document(what)
    except CairnError:
        raise
    except Exception as error:  # noqa: BLE001 - bad input also draws ValueError and AssertionError
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or "it has a character that YAML forbids"
        fix = "Indent with spaces." if "'\\t'" in problem else "Put quotes around text with punctuation."
        if "alias" in (getattr(error, "context", None) or ""):
            problem, fix = "a * begins an alias", "Put quotes around text that starts with *."
        if re.search(r"(?m)(?:^ *|:)\u00a0", source):
            fix = "Use plain spaces, not no-break ones, after a colon and to indent."
        reason = f"{what} is not valid YAML: {problem}. {fix}"
        raise (refusal(reason, mark.line + 1, mark.column + 1) if mark else refusal(reason)) from None


def _with_whole_characters(event: Any) -> Any:
    """YAML's escapes can spell a character as a surrogate pair, or half of one."""
    if hasattr(event, "value"):
        try:
            event.value = str(event.value).encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeDecodeError:
            raise _at(event, "this has half of a surrogate pair. Write the whole character.") from None
    return event


class _Builder:
    def __init__(self, next_event: Callable[[], Any]) -> None:
        self._next = next_event
        self._anchors: dict[str, Node] = {}
        self._size = 0

    def document(self, what: str) -> Node | None:
        self._next()
        if type(self._next()).__name__ == "StreamEndEvent":
            return None
        first = self._next()
        node = self._node(first, 0)
        self._next()
        extra = self._next()
        if not isinstance(node.value, dict) and not node.is_null:
            raise _at(first, f"{what} must be lines such as `name: value`.")
        if type(extra).__name__ != "StreamEndEvent":
            raise _at(extra, "a second YAML document begins here. Remove it.")
        return None if node.is_null else node

    def _node(self, event: Any, depth: int) -> Node:
        kind = type(event).__name__
        if kind == "ScalarEvent":
            if "\0" in event.value:
                raise _at(event, "a NUL character cannot be stored. Remove it.")
            bare = not event.style and not (event.tag and str(event.tag).endswith(":str"))
            node = Node(event.value, bare, event.start_mark, event.end_mark)
        elif kind == "AliasEvent":
            return self._alias(event, depth)
        elif depth >= DEPTH_LIMIT:
            raise _too_deep(event)
        else:
            node = self._collection(event, kind == "MappingStartEvent", depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _collection(self, opening: Any, is_mapping: bool, depth: int) -> Node:
        items = []
        closing = "MappingEndEvent" if is_mapping else "SequenceEndEvent"
        while type(event := self._next()).__name__ != closing:
            items.append(self._node(event, depth))
        bare = not opening.flow_style
        end = items[-1].end if bare and items else event.end_mark
        return Node(_paired(items) if is_mapping else items, bare, opening.start_mark, end)

    def _alias(self, event: Any, depth: int) -> Node:
        if event.anchor not in self._anchors:
            reason = f"{shown('*' + event.anchor)} reads as an alias, and nothing above has that name."
            raise _at(event, f"{reason} Put quotes around text that starts with *.")
        node = self._anchors[event.anchor]
        self._count(node, depth, event)
        return Node(node.value, node.bare, event.start_mark, event.end_mark)

    def _count(self, node: Node, depth: int, alias: Any) -> None:
        self._size += 16 + len(node.value)
        if self._size > EXPANDED_LIMIT:
            raise _at(alias, "the aliases expand to over 1 MiB. Use fewer of them.")
        if depth > DEPTH_LIMIT:
            raise _too_deep(alias)
        if isinstance(node.value, list):
            for item in node.value:
                self._count(item, depth + 1, alias)
        for pair in pairs_of(node).values():
            for item in pair:
                self._count(item, depth + 1, alias)


def _paired(items: list[Node]) -> Pairs:
    pairs: Pairs = {}
    for key, value in zip(items[::2], items[1::2], strict=True):
        if not isinstance(key.value, str):
            reason = "a key must be text. Put quotes around text with brackets."
            raise refusal(reason, key.line, key.start.column + 1)
        if key.value in pairs:
            raise refusal(f"the key {shown(key.value)} is given twice. Remove one.", key.line)
        pairs[key.value] = key, value
    return pairs


def _at(event: Any, reason: str) -> CairnError:
    return refusal(reason, event.start_mark.line + 1, event.start_mark.column + 1)


def _too_deep(event: Any) -> CairnError:
    return _at(event, f"this is nested more than {DEPTH_LIMIT} deep. Flatten it.")
