"""Reads a pattern for the text that its matches must hold. What is in doubt counts as any text."""

import re
from dataclasses import dataclass
from functools import reduce
from typing import Literal, NamedTuple

from vfs.search.patterns.outlines import (
    ANYTHING,
    EMPTY,
    MAX_OUTLINES,
    Outlines,
    either,
    joined,
    outline_character,
    repeated,
)

_MEMBERS = r"(?P<members>[^][\\^-]{1,4})"
_POSIX_BRACKET = r"\[\^?+\]?+(?>\[:[a-z]+:\]|\[(?![:.=])|[^][])*+\]"
_PERL_BRACKET = r"\[\^?+\]?+(?>\\[dDsSwWrt]|\\[^0-9A-Za-z]|[^][\\])*+\]"

# The first kind that matches wins. After a `doubt`, even where the next token starts is unknown.
_TOKENS = {
    "fixed": r"(?P<literal>.)",
    "basic": rf"""
        (?P<open>\\\() | (?P<close>\\\)) | (?P<bar>\\\|) | (?P<optional>\\\?)
        | (?P<some>\\\+ | \\\{{[1-9][0-9]*(?:,[0-9]*)?\\\}}) | (?P<any>\* | \\\{{[0-9,]+\\\}})
        | \[{_MEMBERS}\] | \\(?P<escaped>[][.*^$\\/"-])
        | (?P<unknown>[.^$] | {_POSIX_BRACKET} | \\[^{{]) | (?P<doubt>[\[\\]) | (?P<literal>.)
    """,
    "extended": rf"""
        (?P<open>\() | (?P<close>\)) | (?P<bar>\|) | (?P<optional>\?)
        | (?P<some>\+ | \{{[1-9][0-9]*(?:,[0-9]*)?\}}) | (?P<any>\* | \{{[0-9,]+\}} | \{{(?![0-9,\\]))
        | \[{_MEMBERS}\] | \\(?P<escaped>[][.*^$\\/"(){{}}|?+-])
        | (?P<unknown>[.^$] | {_POSIX_BRACKET} | \\.) | (?P<doubt>[\[\\{{]) | (?P<literal>.)
    """,
    "perl": rf"""
        (?P<open>\(\?: | \((?![?*])) | (?P<close>\)) | (?P<bar>\|) | (?P<optional>\?)
        | (?P<some>\+ | \{{[1-9][0-9]*(?:,[0-9]*)?\}}) | (?P<any>\* | \{{[0-9]+(?:,[0-9]*)?\}})
        | \[{_MEMBERS}\] | \\(?P<escaped>[ -/:-@\[-`{{-~])
        | (?P<unknown>[.^$] | {_PERL_BRACKET} | \\[AbBdDhHKrsStwWzZ]) | (?P<doubt>[\[\\{{(]) | (?P<literal>.)
    """,
}


class Pattern(NamedTuple):
    """What is asked of grep."""

    text: bytes
    syntax: Literal["basic", "extended", "fixed", "perl"] = "basic"
    ignore_case: bool = False
    whole_words: bool = False


@dataclass
class _Group:
    """A group that is being read. Its last atom is kept apart, since a quantifier may follow."""

    branch: Outlines = EMPTY
    earlier_branches: Outlines = frozenset()
    atom: Outlines | None = None
    most: int = MAX_OUTLINES

    def add(self, atom: Outlines | None, most: int = MAX_OUTLINES) -> None:
        """The atom counts as any text if it would give the branch more than `most` outlines."""
        if self.atom is not None:
            self.branch = joined(self.branch, self.atom, self.most)
        self.atom, self.most = atom, most

    def quantify(self, kind: str) -> None:
        # With nothing before it, a quantifier is either plain text or ignored.
        if self.atom is None or self.atom == ANYTHING or kind == "any":
            self.atom = ANYTHING
        elif kind == "some":
            self.atom = repeated(self.atom)
        else:
            self.atom, self.most = either(self.atom, EMPTY), min(self.most * 2, MAX_OUTLINES)

    def end_branch(self) -> Outlines:
        self.add(None)
        self.earlier_branches = either(self.earlier_branches, self.branch)
        self.branch = EMPTY
        return self.earlier_branches


def outline_pattern(pattern: Pattern, spellings: int) -> Outlines:
    """Characters with several forms are spelled out until a branch has `spellings` outlines."""
    # To grep, each line is a pattern of its own.
    lines = pattern.text.decode(errors="surrogateescape").split("\n")
    return reduce(either, (_outline_line(line, pattern, spellings) for line in lines))


def _outline_line(line: str, pattern: Pattern, spellings: int) -> Outlines:
    groups = [_Group()]
    for token in re.finditer(_TOKENS[pattern.syntax], line, re.VERBOSE):
        match kind := token.lastgroup:
            case "literal" | "escaped" | "members":
                forms = (outline_character(character, pattern.ignore_case) for character in token[kind])
                groups[-1].add(reduce(either, forms), spellings)
            case "unknown":
                groups[-1].add(ANYTHING)
            case "optional" | "some" | "any":
                groups[-1].quantify(kind)
            case "bar":
                groups[-1].end_branch()
            case "open":
                groups.append(_Group())
            case "close" if len(groups) > 1:
                inner = groups.pop().end_branch()
                groups[-1].add(inner)
            case _:
                return ANYTHING
    return groups[0].end_branch() if len(groups) == 1 else ANYTHING
