"""What a save's content tells of where it came from. Pure functions of bytes."""

import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto
from itertools import pairwise

_WORD = re.compile(rb"[\w\x80-\xff]+")
_TOKEN = re.compile(rb"[\w\x80-\xff]+|\S")
# A file is of some length with this many lines, or this many words.
_MIN_LINES, _MIN_WORDS = 5, 50


class Fate(Enum):
    """What a save does with an earlier edit."""

    # Later edits have replaced it already.
    GONE = auto()
    # The save has all of it, and nothing older could have given it that.
    BUILT_ON = auto()
    # The save has all of it, perhaps by chance.
    KEPT = auto()
    # The save has a part of it, or changes the same lines in another way.
    CHANGED = auto()
    TAKEN_BACK = auto()


def distance(one: bytes, other: bytes) -> int:
    """How many lines only one of them has."""
    return _difference(_lines(one), _lines(other))


def fate_of_edit(before: bytes, after: bytes, current: bytes, saved: bytes, older: Sequence[bytes]) -> Fate:
    """For the edit from `before` to `after`, when `saved` replaces `current`.

    `older` are the earlier texts that the save could have taken lines from.
    """
    old, new, now, ours = (_lines(text) for text in (before, after, current, saved))
    added, removed = (new - old) & (now - old), (old - new) & (old - now)
    if not added and not removed:
        return _fate_of_layout(before, after, current, saved)
    kept, back = added & (ours - old), removed & (ours - now)
    known = {line for text in older for line in _lines(text)}
    has_its_words = any(map(_WORD.search, kept.keys() - known))
    if not back and kept == added:
        return Fate.BUILT_ON if has_its_words else Fate.KEPT
    if has_its_words:
        return Fate.CHANGED
    # One line that gives way to another is a value that changes, even if it was the file's first.
    is_insertion = added.total() > (old - new).total() and not now.total() == ours.total() == 1
    if back or is_insertion or replaces_most(current, saved):
        return Fate.TAKEN_BACK
    if not old:
        return Fate.CHANGED
    words = _tokens(saved)
    to_old, to_new = _difference(words, _tokens(before)), _difference(words, _tokens(after))
    return Fate.TAKEN_BACK if to_old < to_new else Fate.CHANGED


def is_edit_of_older(older: bytes, read: bytes, saved: bytes) -> bool:
    """Whether `saved` looks like an edit of `older`, though its writer has opened `read` since.

    It then changes `older` and lacks all that `read` added to that. One that does nothing but take the
    difference back, only reformats it, or is another text altogether, was made from `read`.
    """
    old, ours = _lines(older), _lines(saved)
    if ours == old or 2 * (old & ours).total() < old.total() or not old:
        return False
    before, after, words = (Counter(_WORD.findall(text.lower())) for text in (older, read, saved))
    if (brought := after - before) and brought <= words - before:
        return False
    return fate_of_edit(older, read, read, saved, [older]) is Fate.TAKEN_BACK


def replaces_most(base: bytes, saved: bytes) -> bool:
    """Whether `saved` is another document than `base`, which is of some length, and not an edit of it."""
    old, new = (Counter(filter(_WORD.search, _lines(text).elements())) for text in (base, saved))
    if old.total() < _MIN_LINES:
        old, new = (Counter(map(b" ".join, pairwise(_WORD.findall(text.lower())))) for text in (base, saved))
        if old.total() < _MIN_WORDS:
            return False
    kept = (old & new).total()
    return 2 * kept < old.total() and 2 * kept <= new.total()


def _fate_of_layout(before: bytes, after: bytes, current: bytes, saved: bytes) -> Fate:
    """For an edit that only moved lines, or changed their spacing or their letters' case."""
    old, new, now, ours = (
        Counter(pairwise([b"", *text.splitlines(), b""])) for text in (before, after, current, saved)
    )
    added, removed = (new - old) & now, (old - new) - now
    if not added:
        return Fate.GONE
    if added & ours:
        return Fate.KEPT
    return Fate.TAKEN_BACK if removed & ours else Fate.CHANGED


def _lines(text: bytes) -> Counter[bytes]:
    """Without spacing and case, so that a formatter's output still has its input's lines."""
    return Counter(filter(None, text.removeprefix(BOM_UTF8).lower().translate(None, b" \t").splitlines()))


def _tokens(text: bytes) -> Counter[bytes]:
    return Counter(_TOKEN.findall(text.lower()))


def _difference(one: Counter[bytes], other: Counter[bytes]) -> int:
    return (one - other).total() + (other - one).total()
