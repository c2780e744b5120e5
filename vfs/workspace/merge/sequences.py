"""Merges a sequence: the lines of a text, the rows of a table or the elements of an array."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from .choice import Attempt, UnmergeableError
from .diff import Edit, diff
from .diff3 import Resolve, Versions, ambiguous, differ, join_edits, refuse
from .salvage import Salvage
from .touching import join_touching

# What is wrong with a sequence, in words: a syntax error, or a name that is defined twice.
Faults = Callable[[list[str]], Counter[str]]


def line_name(number: int, line: str) -> str:
    return f"line {number}: {line.strip()}".removesuffix(": ")


@dataclass(frozen=True, slots=True)
class Rules:
    """What a format knows about its items. The defaults suit prose."""

    # Whether an edit is to code, where git's rule holds.
    is_code: Callable[[Edit], bool] = lambda edit: False
    resolve: Resolve = refuse
    # A result may have no fault that neither side has.
    faults: Faults = lambda items: Counter()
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
            merged = self._joined(attempt)
            if not self._new_faults(merged):
                return merged
        if not attempt.keeps_ours:
            raise UnmergeableError
        salvage = Salvage(self._versions[0], *self._edits, self._in_code, self._rules.resolve)
        merged = salvage.merged(self._new_faults)
        for place in salvage.faults:
            attempt.clash(place)
        for at, item in salvage.places(merged):
            attempt.clash(self._rules.name(at + 1, item))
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
        return self._rules.is_code(our) and self._rules.is_code(their) and differ(our, their)

    def _new_faults(self, merged: list[str]) -> list[str]:
        found = self._rules.faults(merged)
        return list(found - self._known_faults) if found else []

    @cached_property
    def _known_faults(self) -> Counter[str]:
        return self._rules.faults(self._versions[1]) | self._rules.faults(self._versions[2])
