"""Merges a sequence: the lines of a text, the rows of a table or the elements of an array."""

from collections import Counter
from collections.abc import Callable, Container
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from vfs.formats.merge.choice import Attempt, UnmergeableError, prefer
from vfs.formats.merge.diff import Edit, certain_diff, diff
from vfs.formats.merge.diff3 import Resolve, Versions, ambiguous, differ, join_edits, join_touching, refuse
from vfs.formats.merge.identity import Identity, doubled
from vfs.formats.merge.salvage import Salvage

# What is wrong with a sequence, in words: a syntax error, or a name that is defined twice.
Faults = Callable[[list[str]], Counter[str]]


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
