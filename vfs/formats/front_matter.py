"""Front matter: the fields at the top of a Markdown file, between two fences."""

import re
from typing import NamedTuple

from backends.errors import CairnError, refusal
from vfs.formats.yaml_tree import Node, mapping_node

YAML_FENCE, TOML_FENCE = "---", "+++"

_OPENING = re.compile(r"\s*+(---|\+\+\+)[^\S\r\n]*+(?:\r\n?|\n)")
_CLOSING = re.compile(r"[\r\n]((---|\.\.\.|\+\+\+)[^\S\r\n]*+)(?=(\r\n?|\n|\Z))")


class PageParts(NamedTuple):
    """A file's text, cut at its fences. With no front matter, all of it is the body."""

    # With any blank lines above the fence.
    opening: str
    matter: str
    closing: str
    body: str

    @property
    def is_toml(self) -> bool:
        return TOML_FENCE in self.opening

    @property
    def lines_above_body(self) -> int:
        return (self.opening + self.matter).count("\n") + bool(self.closing)


class FrontMatter(NamedTuple):
    """Parsed YAML front matter. `node` is None if it has no fields."""

    node: Node | None
    # Places in the text: that of the nodes' index 0, of the closing line, and of the body.
    origin: int
    closing: int
    body: int


def opens_yaml(text: str) -> bool:
    """Whether the first line that is not blank is three dashes."""
    return (opening := _OPENING.match(text)) is not None and opening[1] == YAML_FENCE


def split_page(
    text: str, *, cr_ends_lines: bool = False, dots_close: tuple[str, ...] = (YAML_FENCE,)
) -> PageParts:
    """Front matter that is never closed is none. A fence closes its like, and `...` those in `dots_close`."""
    lines = text if cr_ends_lines else text.replace("\r", " ")
    if opening := _OPENING.match(lines):
        for closing in _CLOSING.finditer(lines, opening.end() - 1):
            if closing[2] == opening[1] or (closing[2] == "..." and opening[1] in dots_close):
                matter, end, body = opening.end(), closing.start(1), closing.end(3)
                return PageParts(text[:matter], text[matter:end], text[end:body], text[body:])
    return PageParts("", "", "", text)


def find_front_matter(text: str) -> FrontMatter | None:
    """For records, rules and rows, whose fields are YAML. Raises if that is invalid or is not closed."""
    opening, matter, closing, body = split_page(text, cr_ends_lines=True)
    if not closing and opens_yaml(text):
        raise not_closed()
    if YAML_FENCE not in opening:
        return None
    # Blank lines stand in for the opening, so that the parser counts lines as the file does.
    blanks = "\n" * line_breaks(opening)
    node = mapping_node(blanks + matter, "the front matter")
    return FrontMatter(node, len(opening) - len(blanks), len(opening + matter), len(text) - len(body))


def line_breaks(text: str) -> int:
    return text.count("\n") or text.count("\r")


def not_closed() -> CairnError:
    return refusal("the front matter is not closed. End it with a line of three dashes.", 1, is_final=False)
