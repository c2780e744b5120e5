"""What is certain about the text that a part of a pattern matches.

An outline is runs of lowercased bytes with gaps between them. A text fits it if it starts with the first
run, ends with the last, and holds the others. With no gap, the text is exactly the one run. Every match
fits one of its part's outlines, and `ANYTHING` is always a true answer.
"""

import re

Outlines = frozenset[bytes]

# No match holds a newline, so that byte is free.
GAP = b"\n"
ANYTHING: Outlines = frozenset([GAP])
EMPTY: Outlines = frozenset([b""])
MAX_OUTLINES = 32

_LONGEST = 128
_RUNS_WITHOUT_A_TRIGRAM = re.compile(rb"\n(?:[^\n]{0,2}\n)+")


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
