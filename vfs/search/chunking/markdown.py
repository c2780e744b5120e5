"""Markdown, cut at its headings."""

import re
from collections.abc import Iterator

from vfs.formats.front_matter import TOML_FENCE, YAML_FENCE, split_page
from vfs.search.chunking.passage import Heading, Passage, cut, sections_of

_MARKUP = re.compile(
    r"\n(?: {0,3}(?:(?P<hashes>#{1,6})(?:[ \t](?P<title>.*))?|(?P<rule>=++|-++)[ \t]*+)"
    r"|[ \t]*+(?:(?:[-*+]|\d{1,9}[.)]) ++)?(?P<fence>`{3,}+(?!.*`)|~{3,}+)(?P<info>.*))$",
    re.MULTILINE,
)
# A rule under a list item, a quotation, a table, HTML or indented code is only a rule.
_NO_PARAGRAPH = re.compile(r"^(?: {4}|\t| {0,3}(?:[-*+]\s|\d{1,9}[.)]\s|[>|<]|\*\*\*+$|___+$))", re.MULTILINE)
_MAX_TITLE_LINES = 3


def markdown_passages(text: str) -> list[Passage]:
    page = split_page(text, dots_close=(YAML_FENCE, TOML_FENCE))
    # With a blank line above or under it, the first fence may be a rule, and headings may follow.
    is_front_matter = page.closing and not text[0].isspace() and not page.matter.startswith("\n")
    start = len(text) - len(page.body) - page.closing.endswith("\n") if is_front_matter else 0
    return cut(text, sections_of(text, _headings(text, start)))


def _headings(text: str, start: int) -> Iterator[Heading]:
    fence = ""
    # A pattern that starts with a line feed is found far faster than one that starts with `^`.
    for match in _MARKUP.finditer("\n" + text, start):
        line, end = match.start(), match.end() - 1
        if fence:
            if (match["fence"] or "").startswith(fence) and not match["info"].strip():
                fence = ""
        elif match["fence"]:
            fence = match["fence"]
        elif match["hashes"]:
            yield Heading(line, end, len(match["hashes"]), _without_closing_hashes(match["title"] or ""))
        elif title := _last_paragraph(text[start:line]):
            yield Heading(line - len(title) - 1, end, 1 if match["rule"][0] == "=" else 2, title)
        start = end + 1


def _without_closing_hashes(title: str) -> str:
    bare = title.rstrip().rstrip("#")
    return bare if not bare or bare[-1] in " \t" else title


def _last_paragraph(lines: str) -> str:
    """Empty unless it could be a title. A long paragraph above a rule was not meant as one."""
    kept: list[str] = []
    for line in reversed(lines[:-1].rsplit("\n", _MAX_TITLE_LINES + 1)):
        if not line.strip():
            break
        kept.insert(0, line)
    paragraph = "\n".join(kept)
    return "" if len(kept) > _MAX_TITLE_LINES or _NO_PARAGRAPH.search(paragraph) else paragraph
