"""The text that an HTML page shows.

It is scanned and not parsed: `html.parser` is quadratic on unclosed markup, and libxml2 has limits on depth
and gives no line for a text.
"""

import re
from collections.abc import Iterator
from html import unescape

from backends import CairnError
from backends.decoding import encoding_named, is_utf8
from vfs.search.chunking.passage import Passage, Rendering, text_of

# Each repeat of a group takes memory, hence the bound. `(...)*+` matches wrongly before Python 3.11.5.
_ATTRIBUTES = r"""(?>(?:[^>=]++|=\s*+(?:"[^"]*+"|'[^']*+')?){0,1000})[^>]*+"""
# Whatever is left open runs to the end of the file, as in a browser, so nothing is scanned twice.
_MARKUP = re.compile(
    r"<(?:!(?=--).*?(?:-->|\Z)|[!?][^>]*+>?"
    rf"|(?P<unseen>script|style|title|template)(?=[\s>]){_ATTRIBUTES}"
    r"(?:(?<=/)>|>?(?P<inside>.*?)(?:</(?P=unseen)\b[^>]*+>?|\Z))"
    rf"|(?P<tag>/?[a-z][^\s/>]*+){_ATTRIBUTES}>?)",
    re.DOTALL | re.IGNORECASE,
)
_BLOCK = re.compile(
    r"address|article|aside|blockquote|body|details|div|dl|fieldset|figure|footer|form|h[1-6]|header|hr|main"
    r"|nav|ol|p|pre|section|table|ul"
)
_LINES = {"br", "caption", "dd", "dt", "figcaption", "legend", "li", "option", "summary", "tr"}
_CELLS = {"td", "th", "button", "label", "img", "input", "textarea", "text"}
_LEVELS = {f"h{level}": level for level in range(1, 7)}
# `unescape` raises on a number of thousands of digits.
_NO_CHARACTER = re.compile(r"&#[0-9]{20,};?")

_CHARSET = re.compile(rb"<(?:meta|\?xml)[^<>]*?(?:charset|encoding) ?= ?[\"']?([\w-]{1,30})", re.IGNORECASE)
# What a browser takes these for.
_WESTERN = {"ascii": "windows-1252", "iso8859-1": "windows-1252"}


def html_passages(data: bytes, encoding: str | None) -> list[Passage]:
    page = _Page()
    for line, text, markup in _tokens(text_of(data, encoding, _declared_encoding(data))):
        page.write(line, text)
        if markup and markup["tag"]:
            page.meet(markup["tag"].lower())
        elif markup and not page.title and (markup["unseen"] or "").lower() == "title":
            page.title = _shown(markup["inside"] or "")
    page.end_line()
    return page.rendering.passages(page.title)


def _tokens(source: str) -> Iterator[tuple[int, str, re.Match[str] | None]]:
    """Each run of text, with its first line and the markup that ends it."""
    line, start = 1, 0
    for markup in _MARKUP.finditer(source):
        yield line, source[start : markup.start()], markup
        line += source.count("\n", start, markup.end())
        start = markup.end()
    yield line, source[start:], None


class _Page:
    """A rendered line holds text from one source line, except that a heading is always one line."""

    def __init__(self) -> None:
        self.rendering = Rendering()
        self.title = ""
        self._pending: list[str] = []
        self._line = 0
        self._level = 0

    def write(self, first_line: int, text: str) -> None:
        for line, piece in enumerate(text.split("\n"), first_line):
            if self._pending and line != self._line:
                if self._level:
                    self._pending.append(" " if line > first_line else "")
                elif piece:
                    self.end_line()
            if self._pending:
                self._pending.append(piece)
            elif piece.strip():
                self._pending, self._line = [piece], line

    def meet(self, tag: str) -> None:
        name = tag.removeprefix("/")
        if name in _CELLS or (self._level and name in ("br", "div")):
            if self._pending:
                self._pending.append(" ")
        elif name in _LINES:
            self.end_line()
            self._level = 0
        elif _BLOCK.fullmatch(name):
            self.end_line()
            self.rendering.end_paragraph()
            self._level = _LEVELS.get(tag, 0)

    def end_line(self) -> None:
        if self._pending and (text := _shown("".join(self._pending))):
            self.rendering.add(self._line, text, self._level)
        self._pending = []


def _shown(text: str) -> str:
    if "&" in text:
        text = unescape(_NO_CHARACTER.sub("\ufffd", text))
    return " ".join(text.replace("\xad", "").split())


def _declared_encoding(data: bytes) -> str | None:
    """A page that was saved again as UTF-8 often keeps its old declaration."""
    declared = _CHARSET.search(data, 0, 4096)
    if not declared or (not data.isascii() and is_utf8(data)):
        return None
    try:
        name = encoding_named(declared[1].decode())
    except CairnError:
        return None
    return None if name.startswith("utf") else _WESTERN.get(name, name)
