"""Lays out merged JSON the way its authors did."""

import re
from collections.abc import Sequence

from vfs.formats.merge.choice import prefer
from vfs.formats.merge.json_syntax import SPACE, Member

_INDENT = re.compile(r"\n([ \t]+)")
# Re-indenting multiplies sizes, and nobody indents by more than this.
_WIDEST_INDENT = 8


def same_indent(texts: Sequence[str]) -> list[str]:
    """Base, ours and theirs, all indented as the side that changed the indent. No string holds a newline."""
    units = [match[1] if (match := _INDENT.search(text)) else "" for text in texts]
    wanted = prefer(*units)
    if not 0 < len(wanted) <= _WIDEST_INDENT:
        return list(texts)

    def reindent(text: str, unit: str) -> str:
        return _INDENT.sub(lambda match: match[0].replace(unit, wanted), text)

    return [
        text if unit in ("", wanted) else reindent(text, unit)
        for text, unit in zip(texts, units, strict=True)
    ]


def join(merged: list[Member], texts: Sequence[str], versions: Sequence[list[Member]]) -> str:
    """A container of `merged`, spaced like the three `texts`, whose members are `versions`."""
    opener, closer = texts[0][0], texts[0][-1]
    if not merged:
        return opener + closer
    head = _style([found[0].gap if found else None for found in versions]) or ""
    tails = [text[len(text[:-1].rstrip(SPACE)) : -1] for text in texts]
    tail = _style([space if found else None for space, found in zip(tails, versions, strict=True)]) or ""
    separator = _style([found[1].gap if len(found) > 1 else None for found in versions])
    if separator is None:
        separator = "," + (head or " " * merged[0].label.endswith(" "))
    parts = [opener, head, merged[0].label, merged[0].value]
    for member in merged[1:]:
        parts += (member.gap if "," in member.gap else separator, member.label, member.value)
    return "".join([*parts, tail, closer])


def _style(styles: list[str | None]) -> str | None:
    """None stands for a version too short to show the style."""
    base, *sides = styles
    return next((style for style in sides if style not in (None, base)), base)
