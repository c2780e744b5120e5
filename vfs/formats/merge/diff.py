"""What one side did to a sequence, found with a bounded amount of work."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from itertools import islice, pairwise, zip_longest
from typing import NamedTuple

from vfs.formats.merge.choice import UnmergeableError

CALL_COST = 60
COMPARED_LENGTH = 120

# The table takes a bit for each pair of lines. Past this, the plain diff has to do.
MAX_PAIRS = 1 << 27


class Effort(NamedTuple):
    """The work allowed for one diff."""

    # Past these, a stretch counts as replaced whole, which can only cause more conflicts.
    anchor_items: int
    search_steps: int
    # Past this many separate edits the diff is refused.
    edits: int


MERGE_EFFORT = Effort(anchor_items=80_000, search_steps=15_000, edits=5_000)


class Gap(NamedTuple):
    """A place where two sequences differ: `old[start:end]` stands where `new[new_start:new_end]` does."""

    start: int
    end: int
    new_start: int
    new_end: int


@dataclass(frozen=True)
class Edit:
    """One side's change to a sequence: `old[start:end]` becomes `items`."""

    start: int
    end: int
    items: list[str]
    earliest: int

    @property
    def inserts(self) -> bool:
        return self.start == self.end

    @property
    def removes(self) -> bool:
        return not self.items

    @cached_property
    def distinct(self) -> frozenset[str]:
        return frozenset(self.items)

    @property
    def growth(self) -> int:
        return len(self.items) - (self.end - self.start)


def diff(old: list[str], new: list[str], effort: Effort = MERGE_EFFORT) -> list[Edit]:
    """The edits in order, with at least one unchanged item between any two."""
    search = _Search(old, new, effort)
    gaps = sorted(islice(search.gaps(), effort.edits + 1))
    if len(gaps) > effort.edits:
        raise UnmergeableError
    edits: list[Edit] = []
    for start, end, new_start, new_end in search.settle(gaps):
        earliest = start
        if start == end or new_start == new_end:
            items, low, high = (new, new_start, new_end) if start == end else (old, start, end)
            earliest -= _run_before(items, low, items, high, start - (edits[-1].end if edits else 0))
        edits.append(Edit(start, end, new[new_start:new_end], earliest))
    return edits


def similarity(a: str, b: str) -> float:
    """From 0 to 1: how alike the starts of two items are."""
    return SequenceMatcher(None, a[:COMPARED_LENGTH], b[:COMPARED_LENGTH]).ratio()


def differing(old: list[str], new: list[str]) -> Gap:
    """All that lies between a common start and a common end."""
    return _Search(old, new, MERGE_EFFORT).trim(Gap(0, len(old), 0, len(new)))


class _Search:
    """Patience diff, then least edit distance where no item is unique."""

    def __init__(self, old: list[str], new: list[str], effort: Effort) -> None:
        self._old, self._new, self._effort = old, new, effort
        self._anchor_items, self._steps = effort.anchor_items, effort.search_steps

    def gaps(self) -> Iterator[Gap]:
        pending = [Gap(0, len(self._old), 0, len(self._new))]
        while pending:
            gap = self.trim(pending.pop())
            old, new = self._old[gap.start : gap.end], self._new[gap.new_start : gap.new_end]
            if not old and not new:
                continue
            if halves := _halves(gap, old, new):
                pending += halves
            elif not old or not new or self._unrelated(old, new):
                yield gap
            elif anchors := self._anchors(old, new):
                pending += self._between(gap, anchors)
                if len(pending) > self._effort.edits:
                    raise UnmergeableError
            else:
                yield from self._shortest(gap)

    def settle(self, gaps: list[Gap]) -> Iterator[Gap]:
        """Move each gap to its last equal place, so that both sides describe one change alike."""
        carried = None
        for gap, following in zip_longest(gaps, gaps[1:]):
            start, _, new_start, _ = carried or gap
            _, end, _, new_end = gap
            limit = following.start if following else len(self._old)
            shift = 0
            if start == end or new_start == new_end:
                shift = _run_after(self._old, start, self._new, new_start, limit - end)
            moved = Gap(start + shift, end + shift, new_start + shift, new_end + shift)
            carried = moved if following and moved.end == limit else None
            if not carried and (start < end or new_start < new_end):
                yield moved

    def trim(self, gap: Gap) -> Gap:
        start, end, new_start, new_end = gap
        shorter = min(end - start, new_end - new_start)
        head = _run_after(self._old, start, self._new, new_start, shorter)
        tail = _run_before(self._old, end, self._new, new_end, shorter - head)
        return Gap(start + head, end - tail, new_start + head, new_end - tail)

    def _unrelated(self, old: list[str], new: list[str]) -> bool:
        return len(old) + len(new) <= self._effort.anchor_items and set(old).isdisjoint(new)

    def _anchors(self, old: list[str], new: list[str]) -> list[tuple[int, int]]:
        """The most pairs of places, rising on both sides, of items that each side has once."""
        if len(old) + len(new) > self._anchor_items:
            return []
        self._anchor_items -= len(old) + len(new) + CALL_COST
        in_old, in_new = Counter(old), Counter(new)
        place = {item: at for at, item in enumerate(new) if in_new[item] == 1}
        pairs = [(at, place[item]) for at, item in enumerate(old) if item in place and in_old[item] == 1]
        return _longest_rise(pairs)

    def _between(self, gap: Gap, anchors: list[tuple[int, int]]) -> Iterator[Gap]:
        start, new_start = gap.start, gap.new_start
        for at, new_at in [*anchors, (gap.end - start, gap.new_end - new_start)]:
            end, new_end = gap.start + at, gap.new_start + new_at
            if (start < end or new_start < new_end) and self._old[start:end] != self._new[new_start:new_end]:
                yield Gap(start, end, new_start, new_end)
            start, new_start = end + 1, new_end + 1

    def _shortest(self, gap: Gap) -> list[Gap]:
        """Ukkonen's search. A replacement costs one step, so an edit among equal lines stays in its place."""
        width, height = gap.end - gap.start, gap.new_end - gap.new_start
        # For each cost and diagonal: how far into old it gets, where its last run began, and from where.
        rounds = [{0: (0, 0, 0)}]
        while rounds[-1].get(height - width, (-1,))[0] < width:
            last, cost = rounds[-1], len(rounds)
            if self._steps <= 0:
                return [gap]
            reached = {}
            for diagonal in range(max(-cost, -width), min(cost, height) + 1):
                room = min(width, height - diagonal)
                at, source = -1, 0
                for origin, step in ((diagonal, 1), (diagonal + 1, 1), (diagonal - 1, 0)):
                    if origin in last and at < last[origin][0] + step <= room:
                        at, source = last[origin][0] + step, origin
                if at >= 0:
                    new_at = gap.new_start + at + diagonal
                    run = _run_after(self._old, gap.start + at, self._new, new_at, room - at)
                    reached[diagonal] = (at + run, at, source)
                    self._steps -= 1 + run.bit_length() + run // 256
            rounds.append(reached)
            self._steps -= 4
        gaps, diagonal = [], height - width
        for later, earlier in pairwise(reversed(rounds)):
            _, end, source = later[diagonal]
            start = earlier[source][0]
            new_start, new_end = gap.new_start + start + source, gap.new_start + end + diagonal
            gaps.append(Gap(gap.start + start, gap.start + end, new_start, new_end))
            diagonal = source
        return gaps


def _halves(gap: Gap, old: list[str], new: list[str]) -> list[Gap]:
    """The gaps around a long unchanged middle. This spares a few scattered edits the count of every item."""
    at = len(old) // 2
    if len(old) < 200 or new.count(old[at]) != 1 or old.count(old[at]) != 1:
        return []
    new_at = new.index(old[at])
    before = _run_before(old, at, new, new_at, min(at, new_at))
    after = _run_after(old, at, new, new_at, min(len(old) - at, len(new) - new_at))
    if before + after < len(old) // 8:
        return []
    return [
        Gap(gap.start, gap.start + at - before, gap.new_start, gap.new_start + new_at - before),
        Gap(gap.start + at + after, gap.end, gap.new_start + new_at + after, gap.new_end),
    ]


def _longest_rise(pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    tops: list[int] = []
    lengths = []
    for _, value in pairs:
        length = bisect_left(tops, value)
        tops[length : length + 1] = (value,)
        lengths.append(length)
    rise: list[tuple[int, int]] = []
    wanted = len(tops) - 1
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == wanted:
            rise.append(pair)
            wanted -= 1
    return rise[::-1]


def _run_after(a: list[str], i: int, b: list[str], j: int, limit: int) -> int:
    """How many items match from `a[i]` and `b[j]` on. Whole slices are compared, at the speed of C."""
    run, step = 0, 1
    while step := min(step, limit - run):
        if a[i + run : i + run + step] == b[j + run : j + run + step]:
            run, step = run + step, min(step * 2, 4096)
        else:
            step //= 2
    return run


def _run_before(a: list[str], i: int, b: list[str], j: int, limit: int) -> int:
    run, step = 0, 1
    while step := min(step, limit - run):
        if a[i - run - step : i - run] == b[j - run - step : j - run]:
            run, step = run + step, min(step * 2, 4096)
        else:
            step //= 2
    return run


def certain_diff(old: list[str], new: list[str]) -> list[Edit]:
    """A diff that keeps only the lines that every shortest diff keeps.

    Among repeated lines, diff programs choose differently. Edits that are apart here are apart in all.
    """
    if len(old) * len(new) > MAX_PAIRS or max(len(old), len(new)) ** 2 > 4 * MAX_PAIRS:
        return diff(old, new)
    # Every longest common subsequence lies between these two.
    kept = _outermost_matches(old, new) & {(at, new_at) for new_at, at in _outermost_matches(new, old)}
    edits, start, new_start = [], 0, 0
    for end, new_end in [*sorted(kept), (len(old), len(new))]:
        # A mere insertion or removal goes to the last of its equal places, as it does in git.
        shorter = min(end - start, new_end - new_start)
        if old[start : start + shorter] == new[new_start : new_start + shorter]:
            start, new_start = start + shorter, new_start + shorter
        if start < end or new_start < new_end:
            edits.append(Edit(start, end, new[new_start:new_end], start))
        start, new_start = end + 1, new_end + 1
    return edits


def _outermost_matches(a: list[str], b: list[str]) -> set[tuple[int, int]]:
    """The longest common subsequence that lies latest in `a` and earliest in `b`, as pairs of places."""
    places: dict[str, int] = defaultdict(int)
    for j, item in enumerate(b):
        places[item] |= 1 << j
    # Bit j of row i is set if b[j] adds nothing to what a[:i] and b[:j] have in common.
    rows = [every := (1 << len(b)) - 1]
    for item in a:
        matches = rows[-1] & places[item]
        rows.append(((rows[-1] + matches) | (rows[-1] - matches)) & every)
    found, i, j = set(), len(a), len(b)
    while i and j:
        if rows[i] >> (j - 1) & 1:
            j -= 1
            continue
        i -= 1
        if a[i] == b[j - 1]:
            j -= 1
            found.add((i, j))
    return found
