"""YAML with every scalar as text, so that `NO`, `1.10` and dates mean what a schema says."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

from backends import CairnError, UnfinishedError
from backends.decoding import BOM, Decoder, NotTextError, decoded
from backends.errors import refusal
from vfs.formats.front_matter import find_front_matter, line_breaks, not_closed
from vfs.formats.yaml_tree import SIZE_LIMIT, Node, Pairs, mapping_node, pairs_of

Yaml: TypeAlias = "str | list[Yaml] | dict[str, Yaml] | None"


class Mapping(NamedTuple):
    values: dict[str, Yaml]
    # Of the top-level keys.
    lines: dict[str, int]


class Page(NamedTuple):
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
        raise UnfinishedError(error.errno, error.message) from None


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
        raise UnfinishedError(error.errno, error.message) from None
