"""The three-way choices that every format shares: of one value, and of the order of keys."""

from collections.abc import Collection
from typing import TypeVar

T = TypeVar("T")


class UnmergeableError(Exception):
    """The edits conflict, are ambiguous, or would take too long to join."""


def prefer(base: T, ours: T, theirs: T) -> T:
    """The side that changed, and ours if both did. For layout, which is never worth a conflict."""
    return theirs if ours == base else ours


def choose(base: T, ours: T, theirs: T) -> T:
    """The side that changed. Both may, if they agree."""
    if ours != base and theirs not in (base, ours):
        raise UnmergeableError
    return prefer(base, ours, theirs)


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
