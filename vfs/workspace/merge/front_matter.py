"""Markdown: the front matter by keys, the body by lines."""

import re
from typing import NamedTuple

from .choice import UnmergeableError, choose
from .lines import merge_lines
from .yaml_keys import merge_yaml

_OPENING = re.compile(r"---[ \t]*\r?\n")
_CLOSING = re.compile(r"^(?:---|\.\.\.)[ \t]*\r?\n", re.MULTILINE)


class _Page(NamedTuple):
    opening: str
    matter: str
    closing: str
    body: str


def merge_markdown(base: str, ours: str, theirs: str) -> str:
    old, our, their = _split(base), _split(ours), _split(theirs)
    merged = _Page(
        choose(old.opening, our.opening, their.opening),
        merge_yaml(old.matter, our.matter, their.matter),
        choose(old.closing, our.closing, their.closing),
        merge_lines(old.body, our.body, their.body),
    )
    text = "".join(merged)
    # Keys may have lost their fences, or a body may have gained some.
    if _split(text) != merged:
        raise UnmergeableError
    return text


def _split(text: str) -> _Page:
    if (opening := _OPENING.match(text)) and (closing := _CLOSING.search(text, opening.end())):
        return _Page(opening[0], text[opening.end() : closing.start()], closing[0], text[closing.end() :])
    return _Page("", "", "", text)
