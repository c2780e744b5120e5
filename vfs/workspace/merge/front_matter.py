"""Markdown: the front matter by keys, the body by lines."""

import re
from typing import NamedTuple

from .choice import Attempt, UnmergeableError
from .lines import PROSE, merge_lines
from .yaml_keys import merge_yaml

_OPENING = re.compile(r"---[ \t]*\r?\n")
_CLOSING = re.compile(r"^(?:---|\.\.\.)[ \t]*\r?\n", re.MULTILINE)


class Page(NamedTuple):
    opening: str
    matter: str
    closing: str
    body: str


def merge_markdown(base: str, ours: str, theirs: str, attempt: Attempt) -> str:
    old, our, their = split_page(base), split_page(ours), split_page(theirs)
    merged = Page(
        attempt.choose(old.opening, our.opening, their.opening, "the front matter"),
        merge_yaml(old.matter, our.matter, their.matter, attempt),
        attempt.choose(old.closing, our.closing, their.closing, "the front matter"),
        merge_lines(old.body, our.body, their.body, PROSE, attempt),
    )
    text = "".join(merged)
    # Keys may have lost their fences, or a body may have gained some.
    if split_page(text) != merged:
        raise UnmergeableError
    return text


def split_page(text: str) -> Page:
    if (opening := _OPENING.match(text)) and (closing := _CLOSING.search(text, opening.end())):
        return Page(opening[0], text[opening.end() : closing.start()], closing[0], text[closing.end() :])
    return Page("", "", "", text)
