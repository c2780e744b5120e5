"""Which of a file's saves still have a part in it, by its bytes alone."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

_WORD = re.compile(rb"[\w./$-]+")


class Save(NamedTuple):
    """One version of a file."""

    commit: int
    # None if it cannot be read.
    data: bytes | None
    # It gave the file its name, and so chose all that was in it.
    is_move: bool = False


def overwritten(saves: Sequence[Save]) -> list[int]:
    """The commits of the saves that have left nothing in the last one, which is the newest.

    A save has left something if a line that it added is still there, whole or with most of the words that it
    brought; or if two lines that it made neighbours still are, as after a deletion. In doubt, it has.
    """
    if saves[-1].data is None:
        return []
    final, gone = _Text(saves[-1].data), []
    before = nothing = _Text(b"")
    for save in saves:
        after = nothing if save.data is None else _Text(save.data)
        if save.data is not None and not final.has_part_of(nothing if save.is_move else before, after):
            gone.append(save.commit)
        before = after
    return gone


def _words(lines: Iterable[bytes]) -> set[bytes]:
    return {word for line in lines for word in _WORD.findall(line)}


class _Text:
    """Without its blank lines and indentation, which a formatter may change."""

    def __init__(self, data: bytes) -> None:
        lines = [line for line in map(bytes.strip, data.splitlines()) if line]
        self.lines = set(lines)
        self.neighbours = set(pairwise([b"", *lines, b""])) if lines else set()
        self._lines_with: dict[bytes, list[bytes]] = defaultdict(list)

    def has_part_of(self, before: "_Text", after: "_Text") -> bool:
        added = after.lines - before.lines
        if added & self.lines or (after.neighbours - before.neighbours) & self.neighbours:
            return True
        replaced = _words(before.lines - after.lines)
        return any(self._has_most_of(_words([line]) - replaced, before) for line in added)

    def _has_most_of(self, words: set[bytes], before: "_Text") -> bool:
        """In one line, which was not there before."""
        if not self._lines_with:
            for line in self.lines:
                for word in _words([line]):
                    self._lines_with[word].append(line)
        counts = Counter(line for word in words for line in self._lines_with.get(word, ()))
        return any(2 * count > len(words) and line not in before.lines for line, count in counts.items())
