"""Reads a pattern for the text that its matches must hold. What is in doubt counts as any text.

An outline is runs of lowercased bytes with gaps between them. A text fits it if it starts with the first
run, ends with the last, and holds the others. With no gap, the text is exactly the one run. Every match
fits one of its part's outlines, and `ANYTHING` is always a true answer.
"""

import re
import unicodedata
from dataclasses import dataclass
from functools import reduce
from typing import Literal, NamedTuple

Outlines = frozenset[bytes]

# No match holds a newline, so that byte is free.
GAP = b"\n"
ANYTHING: Outlines = frozenset([GAP])
EMPTY: Outlines = frozenset([b""])
MAX_OUTLINES = 32

_LONGEST = 128
_RUNS_WITHOUT_A_TRIGRAM = re.compile(rb"\n(?:[^\n]{0,2}\n)+")

# Latin, Greek and Cyrillic letters, whose cases are the same in the Unicode of Python, libc and PCRE.
_SETTLED = (range(0x180), range(0x386, 0x3CF), range(0x400, 0x500))
# What else grep or PCRE takes for these letters, besides their upper and lower case.
_ODD_FOLDS = {
    "i": "\u0131",
    "k": "\u212a",
    "s": "\u017f",
    "\u00e5": "\u212b",
    "\u03b2": "\u03d0",
    "\u03b5": "\u03f5",
    "\u03b8": "\u03d1\u03f4",
    "\u03b9": "\u0345\u1fbe",
    "\u03ba": "\u03f0",
    "\u03bc": "\u00b5",
    "\u03c0": "\u03d6",
    "\u03c1": "\u03f1",
    "\u03c3": "\u03c2",
    "\u03c6": "\u03d5",
    "\u03c9": "\u2126",
    "\u0432": "\u1c80",
    "\u0434": "\u1c81",
    "\u043e": "\u1c82",
    "\u0441": "\u1c83",
    "\u0442": "\u1c84\u1c85",
    "\u044a": "\u1c86",
    "\u0463": "\u1c87",
}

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


def either(left: Outlines, right: Outlines) -> Outlines:
    both = left | right
    return both if len(both) <= MAX_OUTLINES else ANYTHING


def joined(left: Outlines, right: Outlines, most: int = MAX_OUTLINES) -> Outlines:
    if len(right) > 1 and len(left) * len(right) > most:
        right = ANYTHING
    return frozenset(_join(first, second) for first in left for second in right)


def repeated(part: Outlines) -> Outlines:
    """Once or more."""
    start = joined(part, ANYTHING)
    return joined(start, part) if len(part) == 1 else start


def _join(first: bytes, second: bytes) -> bytes:
    whole = first + second
    if len(whole) > _LONGEST:
        return whole[:_LONGEST] + GAP
    return _RUNS_WITHOUT_A_TRIGRAM.sub(GAP, whole) if GAP in second else whole


def outline_character(character: str, ignore_case: bool) -> Outlines:
    """What one character of a pattern can match. A byte that is not UTF-8 comes as a surrogate."""
    category = unicodedata.category(character)
    if category == "Cs":
        return ANYTHING
    upper, lower = character.upper(), character.lower()
    # A letter with one case, or a code point with none, may have gained another in a later Unicode.
    if not ignore_case or (upper == lower and category not in ("Ll", "Lu", "Cn")):
        return frozenset([character.encode().lower()])
    if len(upper + lower) > 2 or not any(ord(character) in block for block in _SETTLED):
        return ANYTHING
    usual = upper.lower()
    return frozenset(form.encode().lower() for form in upper + usual + _ODD_FOLDS.get(usual, ""))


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
