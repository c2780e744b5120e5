"""The one reader of YAML: its two parsers, a walker of their events, and a tree of text built by that.

Nothing is constructed by a library, so no tag runs and no digit is lost. libyaml is tried first, since it is
thirty times as quick, but it knows only YAML 1.1. Both libraries are slow to import.
"""

import re
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import msgspec

from backends.errors import CairnError, refusal, shown
from backends.tables.values import Number, Value

T = TypeVar("T")
# The two libraries' events have the same names and fields, but no class in common.
Event = Any

# The parser of last resort is pure Python.
SIZE_LIMIT = 64 << 10
DEPTH_LIMIT = 32
# In characters, with every alias written out.
EXPANDED_LIMIT = 1 << 20

NULLS = frozenset(("", "~", "null", "Null", "NULL"))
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


def yaml_1_1_events(source: str) -> Iterator[Event]:
    import yaml

    return iter(yaml.CBaseLoader(source).get_event, None)


def yaml_1_2_events(source: str) -> Iterator[Event]:
    """Bad input also draws ValueError and AssertionError from this parser."""
    from ruamel.yaml import YAML
    from ruamel.yaml.scanner import Scanner
    from ruamel.yaml.tokens import Token

    class ShallowScanner(Scanner):
        """ruamel looks far ahead of its events, at a cost that is quadratic in the brackets that are open.
        It has no public way to bound that, so pyproject.toml bounds its version."""

        def fetch_flow_collection_start(self, *arguments: Any, **options: Any) -> None:
            if self.flow_level > DEPTH_LIMIT:
                mark = self.reader.get_mark()
                raise _too_deep(Token(mark, mark))
            super().fetch_flow_collection_start(*arguments, **options)

    yaml = YAML(typ="safe", pure=True)
    yaml.Scanner = ShallowScanner
    events: Iterator[Event] = yaml.parse(source)
    return events


def kind_of(event: Event) -> str:
    return type(event).__name__


class Walker(Generic[T]):
    """Builds a value from events, innermost first. A subclass says what each kind of node becomes."""

    def __init__(self, events: Iterator[Event]) -> None:
        self.events = events

    def node(self, event: Event, depth: int = 0) -> T:
        """Reads the node that `event` begins. Raises `CairnError` if it is nested too deep."""
        kind = type(event).__name__
        if kind == "ScalarEvent":
            return self.scalar(event)
        if kind == "AliasEvent":
            return self.alias(event, depth)
        if depth >= DEPTH_LIMIT:
            raise _too_deep(event)
        items, closing = [], "MappingEndEvent" if kind == "MappingStartEvent" else "SequenceEndEvent"
        while type(following := next(self.events)).__name__ != closing:
            items.append(self.node(following, depth + 1))
        return self.collection(event, items, following)

    def scalar(self, event: Event) -> T:
        raise NotImplementedError

    def alias(self, event: Event, depth: int) -> T:
        raise NotImplementedError

    def collection(self, opening: Event, items: list[T], closing: Event) -> T:
        """A mapping's items are its keys and values in turn."""
        raise NotImplementedError


def is_mapping(opening: Event) -> bool:
    return type(opening).__name__ == "MappingStartEvent"


class Node(msgspec.Struct, gc=False):
    """A value as it is written, with its place in the text. An alias has the value of its anchor."""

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

    if len(source) > SIZE_LIMIT:
        raise refusal(f"{what} is over the limit of {SIZE_LIMIT >> 10} KiB. Move long text out of it.")
    try:
        return _Builder(yaml_1_1_events(source)).document(what)
    except (YAMLError, UnicodeError):
        # libyaml lets a tag spell what is not UTF-8.
        return _by_yaml_1_2(source, what)


def pairs_of(node: Node | None) -> Pairs:
    return node.value if node and isinstance(node.value, dict) else {}


def typed_value(node: Node, as_text: bool = False) -> Value:
    """An unquoted number or truth is one, as in YAML 1.2."""
    if isinstance(node.value, list):
        return [typed_value(item, as_text) for item in node.value]
    if isinstance(node.value, dict):
        return {name: typed_value(item) for name, (_, item) in node.value.items()}
    if node.is_null:
        return None
    return node.value if as_text or not node.bare else unquoted_value(node.value)


def unquoted_value(text: str) -> Value:
    """What a scalar with no quotes means in YAML 1.2, unless it is one of `NULLS`."""
    if number := _DECIMAL.fullmatch(text):
        sign, whole, fraction, exponent = number.groups("")
        return Number(sign.strip("+") + (whole.lstrip("0") or "0") + (fraction and "." + fraction) + exponent)
    return Number(str(int(text, 0))) if _BASED.fullmatch(text) else _WORDS.get(text, text)


def _by_yaml_1_2(source: str, what: str) -> Node | None:
    events = map(_with_whole_characters, yaml_1_2_events(source))
    try:
        return _Builder(events).document(what)
    except CairnError:
        raise
    except Exception as error:  # noqa: BLE001
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or "it has a character that YAML forbids"
        fix = "Indent with spaces." if "'\\t'" in problem else "Put quotes around text with punctuation."
        if "alias" in (getattr(error, "context", None) or ""):
            problem, fix = "a * begins an alias", "Put quotes around text that starts with *."
        if re.search(r"(?m)(?:^ *|:)\u00a0", source):
            fix = "Use plain spaces, not no-break ones, after a colon and to indent."
        reason = f"{what} is not valid YAML: {problem}. {fix}"
        raise (refusal(reason, mark.line + 1, mark.column + 1) if mark else refusal(reason)) from None


def _with_whole_characters(event: Event) -> Event:
    """YAML's escapes can spell a character as a surrogate pair, or half of one."""
    if hasattr(event, "value"):
        try:
            event.value = str(event.value).encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeDecodeError:
            raise _at(event, "this has half of a surrogate pair. Write the whole character.") from None
    return event


class _Builder(Walker[Node]):
    def __init__(self, events: Iterator[Event]) -> None:
        super().__init__(events)
        self._anchors: dict[str, Node] = {}
        self._size = 0

    def document(self, what: str) -> Node | None:
        next(self.events)
        if kind_of(next(self.events)) == "StreamEndEvent":
            return None
        node = self.node(first := next(self.events))
        next(self.events)
        extra = next(self.events)
        if not isinstance(node.value, dict) and not node.is_null:
            raise _at(first, f"{what} must be lines such as `name: value`.")
        if kind_of(extra) != "StreamEndEvent":
            raise _at(extra, "a second YAML document begins here. Remove it.")
        return None if node.is_null else node

    def scalar(self, event: Event) -> Node:
        if "\0" in event.value:
            raise _at(event, "a NUL character cannot be stored. Remove it.")
        bare = not event.style and not (event.tag and str(event.tag).endswith(":str"))
        node = Node(event.value, bare, event.start_mark, event.end_mark)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def collection(self, opening: Event, items: list[Node], closing: Event) -> Node:
        bare = not opening.flow_style
        end = items[-1].end if bare and items else closing.end_mark
        node = Node(_paired(items) if is_mapping(opening) else items, bare, opening.start_mark, end)
        if opening.anchor:
            self._anchors[opening.anchor] = node
        return node

    def alias(self, event: Event, depth: int) -> Node:
        if event.anchor not in self._anchors:
            reason = f"{shown('*' + event.anchor)} reads as an alias, and nothing above has that name."
            raise _at(event, f"{reason} Put quotes around text that starts with *.")
        node = self._anchors[event.anchor]
        self._count(node, depth, event)
        return Node(node.value, node.bare, event.start_mark, event.end_mark)

    def _count(self, node: Node, depth: int, alias: Event) -> None:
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


def _at(event: Event, reason: str) -> CairnError:
    return refusal(reason, event.start_mark.line + 1, event.start_mark.column + 1)


def _too_deep(event: Event) -> CairnError:
    return _at(event, f"this is nested more than {DEPTH_LIMIT} deep. Flatten it.")
