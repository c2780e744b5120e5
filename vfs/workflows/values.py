"""The plain values of a workflow's YAML, each read with a refusal that gives its line."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from backends import CairnError
from backends.errors import refusal, shown
from vfs.formats.quantities import duration_text, parse_duration, parse_size
from vfs.formats.tables.cells import BOOLEANS
from vfs.formats.yaml_tree import Node
from vfs.rules.yaml_text import settings_in, word_in

_LEAST_MEMORY, _MAX_MEMORY, MEMORY = 16 << 20, 64 << 30, 1 << 30


@contextmanager
def at_line(node: Node) -> Iterator[None]:
    try:
        yield
    except CairnError as error:
        raise (error if error.fault.line else refusal(error.message, node.line)) from None


def mapping_in(node: Node, known: Collection[str], example: str) -> dict[str, Node]:
    if not isinstance(node.value, dict):
        raise refusal(f"keys and values are needed here, as in {example}.", node.line)
    return settings_in(node.value, known)


def text_in(node: Node, what: str) -> str:
    """With its spaces and line ends."""
    if not isinstance(node.value, str):
        raise refusal(f"{what} is needed here, as text. Put quotes around it.", node.line)
    return node.value


def seconds_in(node: Node | None, default: float, most: float, least: float = 0) -> float:
    if node is None:
        return default
    with at_line(node):
        seconds = parse_duration(word_in(node, "a length of time"))
    if not least <= seconds <= most:
        bound = f"at most {duration_text(most)}" if seconds > most else f"at least {duration_text(least)}"
        raise refusal(f"that may be {bound}. Change it.", node.line)
    return seconds


def count_in(node: Node | None, default: int, most: int) -> int:
    if node is None:
        return default
    word = word_in(node, "a number")
    if not re.fullmatch(r"[0-9]{1,9}", word) or int(word) > most:
        raise refusal(f"{shown(word)} is not a number from 0 to {most}. Write one.", node.line)
    return int(word)


def truth_in(node: Node | None) -> bool:
    if node and (word := word_in(node, "true or false").lower()) not in BOOLEANS:
        raise refusal(f"{shown(word)} is neither true nor false. Write one of those.", node.line)
    return node is not None and BOOLEANS[word] == "t"


def memory_in(node: Node | None) -> int:
    if node is None:
        return MEMORY
    with at_line(node):
        size = parse_size(word_in(node, "a size"))
    if not _LEAST_MEMORY <= size <= _MAX_MEMORY:
        raise refusal("memory is a size from 16M to 64G. Write it like 512M.", node.line)
    return size
