"""The three-way choices that every format shares: of one value, and of the order of keys."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")
# The keys that lead to a value.
KeyPath = tuple[str, ...]


class UnmergeableError(Exception):
    """The edits conflict, are ambiguous, or would take too long to join."""


@dataclass(frozen=True, slots=True)
class Attempt:
    """One try at a merge, and what it does where the sides clash."""

    # An undo knows that the other side came later, so it can join more edits that touch.
    is_undo: bool = False
    # The places where ours has won so far, in words. None if a clash ends the attempt.
    clashes: list[str] | None = None

    @property
    def keeps_ours(self) -> bool:
        return self.clashes is not None

    def clash(self, place: str) -> None:
        """Note that the caller goes on with ours at `place`, or raise if it may not."""
        if self.clashes is None:
            raise UnmergeableError
        self.clashes.append(place)

    def choose(self, base: T, ours: T, theirs: T, place: str) -> T:
        """The side that changed. Both may, if they agree."""
        if ours != base and theirs not in (base, ours):
            self.clash(place)
        return prefer(base, ours, theirs)


def key_name(path: KeyPath) -> str:
    return "key " + ".".join(path) if path else "the whole document"


def prefer(base: T, ours: T, theirs: T) -> T:
    """The side that changed, and ours if both did. For layout, which is never worth a conflict."""
    return theirs if ours == base else ours


def key_order(base: Collection[str], ours: Collection[str], theirs: Collection[str]) -> list[str]:
    """Every key of either side, in the order of the side that reordered. Theirs go first at one place."""
    shared = {key for key in base if key in ours and key in theirs}
    ours_leads = [key for key in ours if key in shared] != [key for key in base if key in shared]
    leader, follower = (ours, theirs) if ours_leads else (theirs, ours)
    spine = [key for key in leader if key in follower]

    def runs(side: Collection[str], other: Collection[str]) -> dict[str | None, list[str]]:
        after: dict[str | None, list[str]] = {}
        anchor = None
        for key in side:
            if key in other:
                anchor = key
            else:
                after.setdefault(anchor, []).append(key)
        return after

    only_theirs, only_ours = runs(theirs, ours), runs(ours, theirs)
    order = only_theirs.get(None, []) + only_ours.get(None, [])
    for key in spine:
        order += [key, *only_theirs.get(key, ()), *only_ours.get(key, ())]
    return order
