"""The links that a Markdown file makes."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from backends import CairnError
from backends.decoding import readable
from vfs.rules.yaml_text import Page, Yaml, parse_page

# Links past this many bytes of a file do not count.
LARGEST = 1 << 20

# NUL is for UTF-16.
_MAY_LINK = re.compile(rb"\[\[|\0|(?i:sources?)['\"]?\s*:")
# A YAML escape can spell these, and no name has them.
_UNSPELLABLE = re.compile("[\0\ud800-\udfff]")
_LINK = re.compile(r"(?<!\\)\[\[([^\[\]\r\n]{1,4096}+)\]\]")
_AFTER_TARGET = re.compile(r"\\?\||#")
_FENCE = re.compile(r"[\s>]*+(?:(?:[-*+]|\d+[.)]) +)?(`{3,}+(?!.*`)|~{3,}+)(.*)")
_OUTSIDE_A_SLUG = re.compile(rb"\.md\Z|[^a-z0-9\x80-\xff]")
_TICKS = re.compile(r"`+")
_LINE_BREAK = re.compile(r"\r\n?|\n")
_PLACE_IN_FILE = re.compile(r"(?::\d+(?:[-:]\d+)?|#.*)\Z", re.DOTALL)
# Without its first slash it needs a folder and an extension, unlike "Q3/Q4 call" and example.com/a.html.
_PATH = re.compile(r"/.*|(?:\.\.?|[^\s./:]+)/[^\s:]*\.[A-Za-z]\w{0,7}")
_SOURCE_NAMES = ("source", "sources")


class Link(NamedTuple):
    """A link as a file spells it, before it is resolved."""

    target: str
    line: int
    field: str | None = None
    # The folder that a relation points into, as the schema gives it.
    to: str | None = None


@lru_cache(1 << 14)
def slug_of(path: bytes) -> str:
    """It must agree with `slug_of` in rules/names.sql."""
    kept = _OUTSIDE_A_SLUG.sub(b"", path.rpartition(b"/")[2].lower())
    return "".join(chr(byte) if byte < 128 else f"{byte:o}" for byte in kept)


def is_markdown(path: bytes) -> bool:
    return path.lower().endswith((b".md", b".markdown"))


def links_in(data: bytes, encoding: str | None = None) -> list[Link]:
    """Of any file. Faulty front matter is read as part of the body."""
    data = data[:LARGEST]
    if not _MAY_LINK.search(data):
        return []
    try:
        return page_links(parse_page(data, encoding))
    except CairnError:
        return page_links(Page(None, readable(data, encoding), 1))


def page_links(page: Page, without: frozenset[str] = frozenset()) -> list[Link]:
    """`without` has the keys of the front matter to pass over."""
    links: list[Link] = []
    if page.fields:
        for name, value in page.fields.values.items():
            if name not in without:
                links += _field_links(name, value, page.fields.lines[name])
    if "[[" in page.body:
        links += _body_links(page.body, page.body_line)
    return [link for link in links if not _UNSPELLABLE.search(link.target)]


def link_target(text: str) -> str:
    """What `[[name#heading|label]]` points to. Other text is a target as it stands."""
    found = _LINK.fullmatch(text.strip().removeprefix("!"))
    return _target(found[1]) if found else text.strip()


def unquoted_link(value: Yaml) -> str | None:
    """YAML reads `[[name]]` as a list within a list."""
    if isinstance(value, list) and len(value) == 1 and isinstance(inner := value[0], list):
        parts = [part for part in inner if isinstance(part, str)]
        if parts and len(parts) == len(inner):
            return f"[[{', '.join(parts)}]]"
    return None


def _target(inside: str) -> str:
    return _AFTER_TARGET.split(inside, 1)[0].strip()


def _targets(text: str) -> list[str]:
    return [target for inside in _LINK.findall(_without_code(text)) if (target := _target(inside))]


def _field_links(name: str, value: Yaml, line: int) -> Iterator[Link]:
    is_source = name.strip().lower() in _SOURCE_NAMES
    for text in _texts(value):
        if "[[" in text:
            yield from (Link(target, line, "source" if is_source else None) for target in _targets(text))
        elif is_source and _PATH.fullmatch(path := _PLACE_IN_FILE.sub("", text.strip())):
            yield Link(path, line, "source")


def _texts(value: Yaml) -> Iterator[str]:
    value = unquoted_link(value) or value
    if isinstance(value, str):
        yield value
    elif value:
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _body_links(body: str, first_line: int) -> Iterator[Link]:
    fence = ""
    for number, line in enumerate(_LINE_BREAK.split(body), first_line):
        found = _FENCE.match(line)
        if fence:
            if found and found[1].startswith(fence) and not found[2].strip():
                fence = ""
        elif found:
            fence = found[1]
        elif "[[" in line:
            yield from (Link(target, number) for target in _targets(line))


def _without_code(text: str) -> str:
    """A run of backticks opens code, which the next run of the same length closes."""
    runs = list(_TICKS.finditer(text))
    last = {run[0]: run for run in runs}
    kept, start, opened = [], 0, ""
    for run in runs:
        if run[0] == opened:
            start, opened = run.end(), ""
        elif not opened and last[run[0]] is not run:
            kept.append(text[start : run.start()])
            opened = run[0]
    return " ".join([*kept, text[start:]])
