"""Markdown and other prose: front matter by keys, fenced blocks as code, and the rest by lines."""

import re
from collections import Counter
from collections.abc import Iterator

from vfs.formats.front_matter import TOML_FENCE, PageParts, split_page
from vfs.formats.merge.choice import Attempt, UnmergeableError, prefer
from vfs.formats.merge.code import repeated_declarations
from vfs.formats.merge.documents import merge_document
from vfs.formats.merge.sequences import Rules, line_name, merge_lines, split_lines
from vfs.formats.merge.toml_syntax import parse_toml
from vfs.formats.merge.yaml_syntax import parse_yaml

_KEY = re.compile(r"^[^\n:=]++(?::\s|=)", re.MULTILINE)
_FENCE = re.compile(r"[ \t>]*+(`{3,}+(?!.*`)|~{3,}+)(.*)")
_TABLE_RULE = re.compile(r"(?=.*\|)(?=.*-)[-|: \t\r]+")
_CELL_BORDER = re.compile(r"(?<!\\)\|")


def merge_markdown(base: str, ours: str, theirs: str, attempt: Attempt) -> str:
    old, our, their = pages = split_page(base), split_page(ours), split_page(theirs)
    # What has no key may be prose between two rules.
    if not any(_KEY.search(page.matter) for page in pages):
        return merge_prose(base, ours, theirs, attempt)
    opening = prefer(old.opening, our.opening, their.opening)
    parse = parse_toml if TOML_FENCE in opening else parse_yaml
    matter = merge_document(old.matter, our.matter, their.matter, parse, attempt, opening.count("\n"))
    top = PageParts(opening, matter, prefer(old.closing, our.closing, their.closing), "")
    merged = top._replace(body=merge_prose(old.body, our.body, their.body, attempt, top.lines_above_body))
    text = "".join(merged)
    # Keys may have lost their fences, or a body may have gained some.
    if split_page(text) != merged:
        raise UnmergeableError
    return text


def merge_prose(base: str, ours: str, theirs: str, attempt: Attempt, above: int = 0) -> str:
    """`above` is the number of lines that the file has above these."""
    fenced = {at for start, end in _fences(split_lines(base)) for at in range(start, end + 1)}
    rules = Rules(
        code_blocks=fenced,
        faults=_faults,
        name=lambda number, line: line_name(above + number, line),
    )
    return merge_lines(base, ours, theirs, rules, attempt)


def _fences(lines: list[str]) -> Iterator[tuple[int, int]]:
    """The range of lines inside each fenced block. One that is left open runs to the end."""
    opening, start = "", 0
    for at, line in enumerate(lines):
        if not (fence := _FENCE.match(line)):
            continue
        if not opening:
            opening, start = fence[1], at + 1
        elif fence[1].startswith(opening) and not fence[2].strip():
            opening = ""
            yield start, at
    if opening:
        yield start, len(lines)


def _faults(lines: list[str]) -> Counter[str]:
    found: Counter[str] = Counter()
    for start, end in _fences(lines):
        found += repeated_declarations(lines[start:end])
        found["a code fence"] += end == len(lines)
    columns = 0
    for line in lines:
        if "|" not in line:
            columns = 0
        elif _TABLE_RULE.fullmatch(line) and not columns:
            columns = _cell_count(line)
        elif columns and _cell_count(line) != columns:
            found[f"the table row {line.strip()}"] += 1
    return +found


def _cell_count(row: str) -> int:
    return len(_CELL_BORDER.split(row.strip().removeprefix("|").removesuffix("|")))
