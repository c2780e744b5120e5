"""Merges a sequence: the lines of a text, the rows of a table or the elements of an array."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from vfs.formats.merge.choice import Attempt, UnmergeableError, prefer
from vfs.formats.merge.diff import Edit, certain_diff, diff, similarity
from vfs.formats.merge.diff3 import (
    Conflict,
    Resolve,
    Versions,
    ambiguous,
    apply_edits,
    differ,
    join_edits,
    join_touching,
    neighbours,
    refuse,
)
from vfs.formats.merge.identity import Identity, doubled

# What is wrong with a sequence, in words: a syntax error, or a name that is defined twice.
Faults = Callable[[list[str]], Counter[str]]

# Bounds on the work for one merge. Past them, more of their edits are left out.
MAX_COMPARISONS = 2_000
MAX_CHECKS = 40
MAX_CHECKED_SIZE = 2 << 20

_LEAST_SIMILARITY = 0.5


def line_name(number: int, line: str) -> str:
    return f"line {number}: {line.strip()}".removesuffix(": ")


@dataclass(frozen=True, slots=True)
class Rules:
    """What a format knows about its items. The defaults suit prose."""

    # In code, git's rule holds: edits that touch conflict.
    is_code: bool = False
    # In prose, the places that are inside a block of code.
    code_blocks: Container[int] = ()
    resolve: Resolve = refuse
    # A result may have no fault that neither side has.
    faults: Faults = lambda items: Counter()
    # What names an item. A result may repeat no name that neither side repeats.
    identity: Callable[[str], Identity | None] | None = None
    # Names a clash at an item, from its number in the result and its text.
    name: Callable[[int, str], str] = line_name


def merge_sequence(versions: Versions, rules: Rules, attempt: Attempt) -> list[str]:
    return _Sequence(versions, rules).merged(attempt)


class _Sequence:
    def __init__(self, versions: Versions, rules: Rules) -> None:
        self._versions, self._rules = versions, rules
        base, ours, theirs = versions
        self._edits = diff(base, ours), diff(base, theirs)

    def merged(self, attempt: Attempt) -> list[str]:
        with suppress(UnmergeableError):
            merged = self._joined_as_code() if self._rules.is_code else self._joined(attempt)
            if not self._new_faults(merged) and not self._doubled(merged):
                return merged
        if not attempt.keeps_ours:
            raise UnmergeableError
        salvage = Salvage(
            self._versions[0], *self._edits, self._in_code, self._rules.resolve, is_code=self._rules.is_code
        )
        merged = salvage.merged(self._new_faults)
        if repeats := self._doubled(merged):
            merged = self._without_theirs(merged, set(repeats))
        places = [self._rules.name(at + 1, item) for at, item in salvage.places(merged)]
        for place in [*salvage.faults, *map(str, repeats), *places] or ["edits among repeated lines"]:
            attempt.clash(place)
        return merged

    def _joined_as_code(self) -> list[str]:
        """What git makes of it, if following the lines that occur only once leads to the same."""
        base, ours, theirs = self._versions
        merged = join_edits(self._versions, certain_diff(base, ours), certain_diff(base, theirs), differ)
        if merged != join_edits(self._versions, *self._edits, ambiguous):
            raise UnmergeableError
        return merged

    def _joined(self, attempt: Attempt) -> list[str]:
        try:
            return join_edits(self._versions, *self._edits, self._conflict, self._rules.resolve)
        except UnmergeableError:
            if not attempt.is_undo:
                raise
        return join_touching(self._versions, *self._edits, self._in_code, self._rules.resolve)

    def _conflict(self, our: Edit, their: Edit) -> bool:
        return self._in_code(our, their) or ambiguous(our, their)

    def _in_code(self, our: Edit, their: Edit) -> bool:
        places = our.earliest, our.start, their.earliest, their.start
        is_code = self._rules.is_code or all(at in self._rules.code_blocks for at in places)
        return is_code and our.start <= their.end and their.start <= our.end and differ(our, their)

    def _new_faults(self, merged: list[str]) -> list[str]:
        found = self._rules.faults(merged)
        return list(found - self._known_faults) if found else []

    def _doubled(self, merged: list[str]) -> list[Identity]:
        if not (identity := self._rules.identity):
            return []
        return doubled(*(map(identity, items) for items in (merged, *self._versions[1:])))

    def _without_theirs(self, merged: list[str], names: set[Identity]) -> list[str]:
        """Takes out the items of these names that ours does not have."""
        assert self._rules.identity
        ours, kept = Counter(self._versions[1]), []
        for item in merged:
            ours[item] -= 1
            if ours[item] >= 0 or self._rules.identity(item) not in names:
                kept.append(item)
        return kept

    @cached_property
    def _known_faults(self) -> Counter[str]:
        return self._rules.faults(self._versions[1]) | self._rules.faults(self._versions[2])


def merge_lines(base: str, ours: str, theirs: str, rules: Rules, attempt: Attempt) -> str:
    """Each text is whole lines: empty, or ending in a newline."""
    if base in (ours, theirs) or ours == theirs:
        return prefer(base, ours, theirs)
    versions = split_lines(base), split_lines(ours), split_lines(theirs)
    return join_lines(merge_sequence(versions, rules, attempt))


def split_lines(text: str) -> list[str]:
    # str.splitlines would also split at form feeds, lone CRs and Unicode separators.
    return text.split("\n")[:-1]


def join_lines(lines: list[str]) -> str:
    return "\n".join(lines) + "\n" if lines else ""


class Salvage:
    """Joins sequences that conflict: all of our edits, and those of theirs that can stand beside them.

    It cuts the edits that touch into pieces, and leaves out each piece of theirs that collides with ours.
    """

    def __init__(
        self,
        base: list[str],
        ours: list[Edit],
        theirs: list[Edit],
        in_code: Conflict,
        resolve: Resolve,
        *,
        is_code: bool,
    ) -> None:
        self._base, self._in_code, self._resolve = base, in_code, resolve
        self._is_code, self._comparisons_left = is_code, MAX_COMPARISONS
        self._unique = {item for item, count in Counter(base).items() if count == 1 and item.strip()}
        pairs = [(our, their) for our, their in neighbours(ours, theirs) if differ(our, their)]
        touching = {id(edit) for pair in pairs for edit in pair}
        self._moved = {
            item
            for edit in ours + theirs
            for item in (edit.distinct & self._unique).difference(base[edit.start : edit.end])
        }
        self._ours, self._theirs = self._cut(ours, touching), self._cut(theirs, touching)
        self._contested = [our for our, their in pairs if in_code(our, their) or ambiguous(our, their)]
        # Our pieces that won, and what a result would have had wrong with more of theirs.
        self._winners: list[Edit] = []
        self.faults: list[str] = []

    def merged(self, new_faults: Callable[[list[str]], list[str]]) -> list[str]:
        losers = set()
        for our, their in neighbours(self._ours, self._theirs):
            if self._collide(our, their):
                self._winners.append(our)
                losers.add(id(their))
        groups = [group for group in self._groups() if losers.isdisjoint(map(id, group))]
        checks_left = min(MAX_CHECKS, 1 + MAX_CHECKED_SIZE // (1 + sum(map(len, self._base))))
        kept: list[Edit] = []
        # Bisects for the groups that bring a fault. Each list waits with the faults of the one it is half of.
        pending: list[tuple[list[list[Edit]], list[str]]] = [(groups, [])]
        while pending and checks_left:
            checks_left -= 1
            tried, _ = pending.pop()
            edits = kept + [edit for group in tried for edit in group]
            if not (faults := new_faults(self._apply(edits))):
                kept = edits
            elif len(tried) > 1:
                pending += (tried[len(tried) // 2 :], faults), (tried[: len(tried) // 2], faults)
            else:
                self.faults += faults
        self.faults += [fault for _, faults in pending for fault in faults]
        return self._apply(kept)

    def places(self, merged: list[str]) -> Iterator[tuple[int, str]]:
        """The index in `merged` and the text of our item at each clash."""
        named = self._winners + [
            edit
            for edit in self._contested
            if not any(edit.start <= winner.start <= edit.end for winner in self._winners)
        ]
        ours = self._apply([])
        additions = diff(ours, merged)
        for edit in sorted(named, key=lambda edit: edit.start):
            at = _shifted(edit.start, (e for e in self._ours if (e.start, e.end) < (edit.start, edit.end)))
            items = edit.items or self._base[edit.start : edit.end]
            blanks = next((count for count, item in enumerate(items) if item.strip()), 0)
            at += blanks if edit.items else 0
            yield _shifted(at, (e for e in additions if e.end <= at)), items[blanks]

    def _apply(self, theirs: list[Edit]) -> list[str]:
        return apply_edits(self._base, self._ours, theirs, self._resolve)

    def _collide(self, our: Edit, their: Edit) -> bool:
        shared = self._base[max(our.start, their.start) : min(our.end, their.end)]
        if not self._moved.isdisjoint(shared):
            return True
        if not differ(our, their):
            return False
        if not all(len(edit.items) == edit.end - edit.start == 1 for edit in (our, their)):
            both_replace = bool(shared) and not (our.removes and their.removes)
            return both_replace or self._in_code(our, their) or ambiguous(our, their)
        try:
            if shared:
                self._resolve(shared[0], our.items[0], their.items[0])
        except UnmergeableError:
            return True
        return False

    def _groups(self) -> list[list[Edit]]:
        """Their pieces, with the two halves of a move together: half a move would lose or double a line."""
        sources = {
            item: at
            for at, edit in enumerate(self._theirs)
            for item in self._base[edit.start : edit.end]
            if item in self._unique
        }
        leaders = list(range(len(self._theirs)))

        def leader(at: int) -> int:
            while leaders[at] != at:
                leaders[at] = leaders[leaders[at]]
                at = leaders[at]
            return at

        for at, edit in enumerate(self._theirs):
            for item in edit.distinct & sources.keys():
                leaders[leader(sources[item])] = leader(at)
        groups = defaultdict(list)
        for at, edit in enumerate(self._theirs):
            groups[leader(at)].append(edit)
        return list(groups.values())

    def _cut(self, edits: list[Edit], touching: set[int]) -> list[Edit]:
        return [piece for edit in edits for piece in (self._pieces(edit) if id(edit) in touching else [edit])]

    def _pieces(self, edit: Edit) -> Iterator[Edit]:
        """A replacement, as one edit for each changed item and one for each stretch between those."""
        old, new = self._base[edit.start : edit.end], edit.items
        # Where lines have moved, those that stand in one place may have nothing to do with each other.
        is_whole = not old or not new or not self._moved.isdisjoint(old + new)
        # In code, a line belongs with those that are indented under it.
        indents = {len(item) - len(item.lstrip()) for item in old + new if item.strip()}
        if is_whole or (self._is_code and len(indents) > 1):
            yield edit
            return
        done = new_done = 0
        for at, new_at in [*self._counterparts(old, new), (len(old), len(new))]:
            if at - done == new_at - new_done:
                spans = [(done + n, done + n + 1, [new[new_done + n]]) for n in range(at - done)]
            else:
                spans = [(done, at, new[new_done:new_at])]
            if at < len(old):
                spans.append((at, at + 1, [new[new_at]]))
            for start, end, items in spans:
                if old[start:end] != items:
                    yield Edit(edit.start + start, edit.start + end, items, edit.start + start)
            done, new_done = at + 1, new_at + 1

    def _counterparts(self, old: list[str], new: list[str]) -> list[tuple[int, int]]:
        """Rising pairs of places whose items look alike. The most alike are paired first."""
        if len(old) * len(new) > self._comparisons_left:
            return []
        self._comparisons_left -= len(old) * len(new)
        scored = sorted(
            (-similarity(a, b), at, new_at)
            for (at, a), (new_at, b) in product(enumerate(old), enumerate(new))
        )
        pairs: list[tuple[int, int]] = []
        for score, at, new_at in scored:
            if -score >= _LEAST_SIMILARITY and all((at - a) * (new_at - b) > 0 for a, b in pairs):
                pairs.append((at, new_at))
        return sorted(pairs)


def _shifted(at: int, earlier: Iterable[Edit]) -> int:
    return at + sum(edit.growth for edit in earlier)
