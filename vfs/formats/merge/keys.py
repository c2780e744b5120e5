"""Merges a mapping: an object's members, a table's rows by key, or a notebook's cells by id."""

import heapq
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from operator import itemgetter
from typing import TypeVar

from vfs.formats.merge.choice import Attempt
from vfs.formats.merge.diff import similarity

T = TypeVar("T")

MAX_COMPARED_KEYS = 20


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
        for old, new in _renames(removed, their_new.get(anchor, []))
    }


def _renames(old: list[str], new: list[str]) -> Iterable[tuple[str, str]]:
    """Pairs keys in order, or by spelling where there are a few new ones to choose from."""
    if len(old) < len(new) <= MAX_COMPARED_KEYS:
        return ((key, max(new, key=partial(similarity, key))) for key in old)
    return zip(old, new, strict=False)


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
    places = {key: at for at, key in enumerate(base)}

    def between(anchor: str | None) -> list[str]:
        runs = (_placed(only.get(anchor, []), places) for only in (only_theirs, only_ours))
        return [key for _, key in heapq.merge(*runs, key=itemgetter(0))]

    order = between(None)
    for key in spine:
        order.append(key)
        if key in only_theirs or key in only_ours:
            order += between(key)
    return order


def _placed(run: list[str], places: dict[str, int]) -> Iterator[tuple[tuple[int, int], str]]:
    """Each key after the places in the base of the nearest old keys. The other side has removed those."""
    before, waiting = -1, []
    for key in run:
        waiting.append(key)
        if key in places:
            yield from (((before, places[key]), one) for one in waiting)
            before, waiting = places[key], []
    yield from (((before, len(places)), one) for one in waiting)
