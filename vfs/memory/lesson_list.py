"""The list under a skill's Lessons heading."""

import re
from collections.abc import Iterator

from backends.decoding import decoded, saved_like
from vfs.formats.front_matter import find_front_matter
from vfs.formats.paths import display_path

_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_HEADING = re.compile(r" {0,3}(#{1,6})[ \t]+(.*?)[ \t#:]*")
_FENCE = re.compile(r"\s*(`{3,}+(?!.*`)|~{3,})")
_ITEM = re.compile(r"[-*+] |\s+\S")


def with_rules(skill: bytes, rules: dict[bytes, str], encoding: str | None = None) -> bytes:
    """`rules` are by their lessons' paths. One whose lesson has a line already takes its place."""
    text = decoded(skill, encoding)
    end = found[0] if (found := re.search(r"\r\n?|\n", text)) else "\n"
    front = find_front_matter(text)
    lines = _LINE.findall(text)
    if lines and not lines[-1].endswith(("\n", "\r")):
        lines[-1] += end
    body = len(_LINE.findall(text[: front.body])) if front else 0
    if not (section := _section(lines, body)):
        lines += [end] * bool(lines and lines[-1].strip()) + [f"## Lessons{end}"]
        section = len(lines), len(lines)
    start, stop = section
    added = []
    for path, rule in rules.items():
        link = _link(path)
        line = f"- {rule} {link}{end}"
        for number in range(start, len(lines)):
            if lines[number].startswith("- ") and lines[number].rstrip().endswith(link):
                lines[number] = line
                break
        else:
            added.append(line)
    while not lines[stop - 1].strip():
        stop -= 1
    if added:
        before = [end] * (not _ITEM.match(lines[stop - 1]))
        lines[stop:stop] = before + added + [end] * any(line.strip() for line in lines[stop : stop + 1])
    return saved_like(skill, "".join(lines), encoding)


def _link(path: bytes) -> str:
    """A wikilink cannot spell every name."""
    return f"(`{display_path(path)}`)" if re.search(rb"[\[\]|#`]", path) else f"([[{display_path(path)}]])"


def _section(lines: list[str], body: int) -> tuple[int, int] | None:
    """The lines between the heading and the next."""
    headings = [*_headings(lines, body), (len(lines), "")]
    for place, (number, title) in enumerate(headings):
        if title.lower().split() in (["lessons"], ["lessons", "learned"], ["lessons", "learnt"]):
            return number + 1, headings[place + 1][0]
    return None


def _headings(lines: list[str], body: int) -> Iterator[tuple[int, str]]:
    fence = ""
    for number, line in enumerate(lines[body:], body):
        marks = _FENCE.match(line)
        if fence:
            fence = "" if marks and marks[1].startswith(fence) and line.strip() == marks[1] else fence
        elif marks:
            fence = marks[1]
        elif heading := _HEADING.fullmatch(line.rstrip("\r\n")):
            yield number, heading[2]
