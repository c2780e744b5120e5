"""The YAML of records and rule files, read with refusals that give the line.

Every scalar is text, so that `NO`, `1.10` and dates mean what a schema says.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from backends import CairnError, UnfinishedError
from backends.decoding import BOM, Decoder, NotTextError, decoded
from backends.errors import refusal, shown
from vfs.formats.front_matter import find_front_matter, line_breaks, not_closed
from vfs.formats.tables.names import did_you_mean, loose_name
from vfs.formats.yaml_tree import SIZE_LIMIT, Node, Pairs, mapping_node, pairs_of

Yaml: TypeAlias = "str | list[Yaml] | dict[str, Yaml] | None"


class Mapping(NamedTuple):
    """The fields of front matter."""

    values: dict[str, Yaml]
    # Of the top-level keys.
    lines: dict[str, int]


class Page(NamedTuple):
    """A Markdown file, as its fields and its body."""

    # None with no front matter.
    fields: Mapping | None
    body: str
    body_line: int


@contextmanager
def maybe_unfinished() -> Iterator[None]:
    """Nothing marks the end of a YAML file, so one that is refused may only be half written."""
    try:
        yield
    except CairnError as error:
        raise UnfinishedError(error.errno, error.message, faults=error.faults) from None


def parse_pairs(data: bytes, encoding: str | None = None) -> Pairs:
    """A whole file, for a reader that wants the line of every value."""
    if len(data) > 4 * SIZE_LIMIT:
        raise refusal(f"the file is over the limit of {SIZE_LIMIT >> 10} KiB. Move long text out of it.")
    return pairs_of(mapping_node(_text(data, encoding), "the file"))


def parse_page(data: bytes, encoding: str | None = None) -> Page:
    text = _text(data, encoding)
    if found := find_front_matter(text):
        return Page(_mapping(pairs_of(found.node)), text[found.body :], 1 + line_breaks(text[: found.body]))
    if text.strip() in ("-", "--", "---"):
        raise not_closed()
    return Page(None, text, 1)


def as_text(node: Node) -> Yaml:
    value = node.value
    if isinstance(value, str):
        return None if node.is_null else value
    if isinstance(value, list):
        return [as_text(item) for item in value]
    return {name: as_text(item) for name, (_, item) in value.items()}


def _mapping(pairs: Pairs) -> Mapping:
    values, lines = {}, {}
    for name, (key, node) in pairs.items():
        values[name] = as_text(node)
        lines[name] = key.line
    return Mapping(values, lines)


def _text(data: bytes, encoding: str | None) -> str:
    try:
        return decoded(data, encoding).lstrip(BOM)
    except NotTextError as error:
        # Unless this raises too, it only ends within a character.
        Decoder(encoding).decode(data)
        raise UnfinishedError(error.errno, error.message, faults=error.faults) from None


def settings_in(pairs: Pairs, known: Collection[str]) -> dict[str, Node]:
    """By their proper names, and without those that are empty."""
    found, proper = {}, {loose_name(name): name for name in known}
    for key, value in pairs.values():
        given = word_in(key, "a key")
        if (name := proper.get(loose_name(given))) is None:
            require_whole_texts(pairs)
            hint = did_you_mean(given, known)
            raise refusal(
                f"there is no key {shown(given)}.{hint} The keys are: {', '.join(known)}.", key.line
            )
        if name in found:
            raise refusal(f"{name} is given twice. Remove one.", key.line)
        found[name] = value
    return {name: value for name, value in found.items() if not value.is_null and value.value != ""}


def require_whole_texts(pairs: Pairs) -> None:
    """`{text: Hello, world}` is valid YAML, with a key `world`."""
    for (_, before), (key, value) in pairwise(pairs.values()):
        follows_text = isinstance(before.value, str) and before.bare and before.end.line == key.start.line
        if follows_text and before.value and value.bare and value.value == "":
            whole = shown(f"{before.value}{',':<{key.start.column - before.end.column}}{key.value}")
            reason = f"between braces a comma ends a value, so {shown(str(key.value))} is a key with none."
            raise refusal(f"{reason} Put quotes around {whole}, or give it a value such as null.", key.line)


def word_in(node: Node, what: str) -> str:
    if not isinstance(node.value, str) or not node.value.strip():
        raise refusal(f"{what} is needed here, as plain text.", node.line)
    return node.value.strip()


def items_in(node: Node | None) -> list[Node]:
    """One value stands for a list of one."""
    return [] if node is None else node.value if isinstance(node.value, list) else [node]
