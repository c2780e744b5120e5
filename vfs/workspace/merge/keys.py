"""Merges a mapping: an object's members, a table's rows by key, or a notebook's cells by id."""

from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

from .choice import Attempt

T = TypeVar("T")


def merge_keys(
    versions: tuple[Mapping[str, T], Mapping[str, T], Mapping[str, T]],
    both: Callable[[str, T, T, T], T],
    meaning: Callable[[T], object],
    name: Callable[[str], str],
    attempt: Attempt,
) -> list[T]:
    """`both` merges the values of a key that all three have. `name` says a key in words."""
    base, ours, theirs = versions
    rivals = _rival_names(base, ours, theirs)
    merged = []
    for key in key_order(base, ours, theirs):
        if key in rivals:
            attempt.clash(name(rivals[key]))
        elif key in base and key in ours and key in theirs:
            merged.append(both(key, base[key], ours[key], theirs[key]))
        else:
            old, our, their = ([meaning(side[key])] if key in side else [] for side in versions)
            if attempt.choose(old, our, their, name(key)):
                merged.append(ours[key] if key in ours else theirs[key])
    return merged


def is_reordered_twice(base: Collection[str], ours: Collection[str], theirs: Collection[str]) -> bool:
    old, our, their = (
        [key for key in side if key in base and key in ours and key in theirs]
        for side in (base, ours, theirs)
    )
    return old != our != their != old


def _rival_names(base: Collection[str], ours: Collection[str], theirs: Collection[str]) -> dict[str, str]:
    """Their new keys, each with the old key that both sides may have renamed, since both replaced it."""
    shared = {key for key in base if key in ours and key in theirs}

    def only_in(side: Collection[str], *others: Collection[str]) -> dict[str | None, list[str]]:
        return _runs(side, shared, lambda key: not any(key in other for other in others))

    our_new, their_new = only_in(ours, base, theirs), only_in(theirs, base, ours)
    return {
        new: old
        for anchor, removed in only_in(base, ours, theirs).items()
        if anchor in our_new
        for old, new in zip(removed, their_new.get(anchor, ()), strict=False)
    }


def _runs(
    keys: Collection[str], anchors: Collection[str], is_wanted: Callable[[str], bool] = lambda key: True
) -> dict[str | None, list[str]]:
    """The wanted keys that follow each anchor. None stands for the start."""
    after: dict[str | None, list[str]] = {}
    anchor = None
    for key in keys:
        if key in anchors:
            anchor = key
        elif is_wanted(key):
            after.setdefault(anchor, []).append(key)
    return after


def key_order(base: Collection[str], ours: Collection[str], theirs: Collection[str]) -> list[str]:
    """Every key of either side, in the order of the side that reordered. Theirs go first at one place."""
    shared = {key for key in base if key in ours and key in theirs}
    ours_leads = [key for key in ours if key in shared] != [key for key in base if key in shared]
    leader, follower = (ours, theirs) if ours_leads else (theirs, ours)
    spine = [key for key in leader if key in follower]
    only_theirs, only_ours = _runs(theirs, ours), _runs(ours, theirs)
    order = only_theirs.get(None, []) + only_ours.get(None, [])
    for key in spine:
        order += [key, *only_theirs.get(key, ()), *only_ours.get(key, ())]
    return order
