"""What is certain about the text that a part of a pattern matches.

An outline is runs of lowercased bytes with gaps between them. A text fits it if it starts with the first
run, ends with the last, and holds the others. With no gap, the text is exactly the one run. Every match
fits one of its part's outlines, and `ANYTHING` is always a true answer.
"""

import re
import unicodedata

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
