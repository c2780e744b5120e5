"""The three-way choice of one value, and what happens when the sides clash over it."""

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
    return "key " + ".".join(filter(None, path)) if any(path) else "the whole document"


def prefer(base: T, ours: T, theirs: T) -> T:
    """The side that changed, and ours if both did. For layout, which is never worth a conflict."""
    return theirs if ours == base else ours
