"""An agent's Markdown as HTML that runs nothing, and loads nothing but the workspace's own images."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from html import escape
from typing import NamedTuple
from urllib.parse import quote, unquote, unquote_to_bytes

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from markupsafe import Markup

from backends import CairnError
from vfs.formats.paths import normal_path
from vfs.rules.wikilinks import link_target, unquoted_link
from vfs.rules.yaml_text import Yaml, parse_page
from vfs.server.page.render import cut, url, visible
from vfs.server.page.visit import is_image

LARGEST = 256 << 10

# One long address can be referred to thousands of times, so a file's links share this many characters.
_LINK_BUDGET = 1 << 20
_MAX_TOKENS = 100_000
_WIKILINK = re.compile(r"(!?)\[\[([^\[\]\r\n]{1,4096})\]\]")
_ELSEWHERE = re.compile(r"(https?://|mailto:)", re.IGNORECASE)
_NOT_A_PATH = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:|//")
_TASKS = {"[ ] ": "☐ ", "[x] ": "☑ ", "[X] ": "☑ "}


class Value(NamedTuple):
    """A field's value, and the address that it links to."""

    text: str
    address: str | None = None


class Document(NamedTuple):
    """A Markdown file as its front matter's fields and its body."""

    fields: dict[str, list[Value]]
    body: Markup


def _wikilink(state: StateInline, silent: bool) -> bool:
    if not (found := _WIKILINK.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        token = state.push("wikilink", "", 0)
        token.content, token.markup = found[2], found[1]
    state.pos = found.end()
    return True


_parser = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
_parser.inline.ruler.before("link", "wikilink", _wikilink)


def _slug(heading: str) -> str:
    """With a prefix, so that a heading cannot take the id of a part of the page."""
    return "h-" + re.sub(r"[^\w-]", "", heading.strip().lower().replace(" ", "-"))


class Renderer:
    """Renders one file. `ends` has the path that each of its wikilinks and relations leads to."""

    def __init__(self, path: bytes, ends: Mapping[tuple[str | None, str], bytes], at: int | None) -> None:
        self._folder, self._ends, self._at = path.rpartition(b"/")[0], ends, at
        self._budget, self._slugs = _LINK_BUDGET, Counter[str]()

    def render(self, text: str) -> Document | None:
        """None if it has too many parts to lay out."""
        try:
            fields, body, _ = parse_page(text.encode(errors="surrogateescape"))
        except CairnError:
            fields, body = None, text
        tokens = _parser.parse(visible(body))
        if sum(1 + len(token.children or ()) for token in tokens) > _MAX_TOKENS:
            return None
        for number, token in enumerate(tokens):
            if token.type == "heading_open":
                self._name_heading(token, tokens[number + 1].content)
            elif style := token.attrs.pop("style", None):
                token.attrs["class"] = str(style).removeprefix("text-align:")
            elif token.children:
                _mark_task(tokens[number - 2], token.children[0])
                token.children = [self._inline(child) for child in token.children]
        values = fields.values if fields else {}
        return Document(
            {name: list(self._values(name, value)) for name, value in values.items()},
            Markup(visible(_parser.renderer.render(tokens, _parser.options, {}))),
        )

    def _name_heading(self, token: Token, text: str) -> None:
        slug = _slug(text)
        token.attrs["id"] = f"{slug}-{self._slugs[slug]}" if self._slugs[slug] else slug
        self._slugs[slug] += 1

    def _values(self, field: str, value: Yaml, prefix: str = "") -> Iterator[Value]:
        value = unquoted_link(value) or value
        if isinstance(value, dict):
            for name, item in value.items():
                yield from self._values(field, item, cut(f"{prefix}{name}: ", 200))
        elif isinstance(value, list):
            for item in value:
                yield from self._values(field, item, prefix)
        elif value:
            target = link_target(value)
            keys = [(field, target), *([(None, target)] if "[[" in value else [])]
            end = next((self._ends[key] for key in keys if key in self._ends), None)
            is_url = _ELSEWHERE.match(value) and " " not in value
            address = url("/tree", end, at=self._at) if end else value if is_url else None
            yield Value(prefix + (target if end else value), address)

    def _inline(self, token: Token) -> Token:
        if token.type == "link_open":
            address = self._address(self._afforded(str(token.attrs["href"])))
            token.attrs = {"href": address, "rel": "noreferrer"} if address else {"class": "broken"}
        elif token.type == "image":
            return _html(self._image(self._afforded(str(token.attrs["src"])), token.content))
        elif token.type == "wikilink":
            return _html(self._wikilink(token.content, is_embedded=bool(token.markup)))
        return token

    def _afforded(self, href: str) -> str:
        self._budget -= len(href) + len(self._folder)
        return href if self._budget > 0 else ""

    def _path(self, href: str) -> bytes | None:
        """Every link without a scheme is to a file, so none can name one of the page's own addresses."""
        path = unquote_to_bytes(href.partition("#")[0].partition("?")[0])
        with suppress(CairnError):
            if path and not _NOT_A_PATH.match(href):
                return normal_path(path if path.startswith(b"/") else self._folder + b"/" + path)
        return None

    def _address(self, href: str) -> str | None:
        if _ELSEWHERE.match(href):
            return href
        fragment = _fragment(unquote(href.partition("#")[2]))
        if (path := self._path(href)) is not None:
            return url("/tree", path, at=self._at) + fragment
        return fragment if href.startswith("#") else None

    def _image(self, href: str, label: str) -> str:
        if (path := self._path(href)) and is_image(path):
            return self._img(path, label)
        return _anchor(self._address(href), f"Image not loaded: {label or cut(href, 80)}")

    def _img(self, path: bytes, label: str) -> str:
        return f'<img src="{escape(url("/image", path, at=self._at))}" alt="{escape(label)}" loading="lazy">'

    def _wikilink(self, inside: str, *, is_embedded: bool) -> str:
        place, _, label = inside.partition("|")
        end = self._ends.get((None, link_target(f"[[{inside}]]")))
        if end and is_embedded and is_image(end):
            return self._img(end, label or place)
        address = url("/tree", end, at=self._at) if end else ""
        if address or place.startswith("#"):
            address += _fragment(place.partition("#")[2])
        return _anchor(self._afforded(address), label or place)


def _mark_task(item: Token, first: Token) -> None:
    if item.type == "list_item_open" and first.type == "text" and (box := _TASKS.get(first.content[:4])):
        item.attrs["class"], first.content = "task", box + first.content[4:]


def _fragment(heading: str) -> str:
    return f"#{quote(_slug(heading))}" if heading else ""


def _anchor(address: str | None, label: str) -> str:
    attributes = f'href="{escape(address)}" rel="noreferrer"' if address else 'class="broken"'
    return f"<a {attributes}>{escape(label)}</a>"


def _html(text: str) -> Token:
    return Token("html_inline", "", 0, content=text)
