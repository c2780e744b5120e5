"""Checks a merge by what it means. Lines from two sides can parse as something that neither wrote."""

from collections import Counter
from collections.abc import Iterator

from vfs.formats.merge.choice import UnmergeableError
from vfs.formats.merge.diff import diff
from vfs.formats.merge.identity import doubled, identity_of

# Items of one list that both sides changed. Matching them up is quadratic.
MAX_CONTESTED_ITEMS = 50


def is_faithful(merged: object, base: object, ours: object, theirs: object, *, keeps_ours: bool) -> bool:
    """Whether `merged` has each side's changes, each where it was made, and no other.

    None is a missing value. With `keeps_ours`, any of their changes may be left out.
    """
    if keeps_ours and _same(merged, ours):
        return True
    if _same(theirs, base) or _same(theirs, ours):
        return _same(merged, ours)
    if _same(ours, base) and _same(merged, theirs):
        return True
    if isinstance(merged, dict) and isinstance(ours, dict) and isinstance(theirs, dict):
        old = base or {}
        return isinstance(old, dict) and all(
            is_faithful(merged.get(key), old.get(key), ours.get(key), theirs.get(key), keeps_ours=keeps_ours)
            for key in merged | ours | theirs
        )
    if isinstance(merged, list) and isinstance(ours, list) and isinstance(theirs, list):
        # An empty YAML value may become a list.
        old = [] if base == "" else base
        return isinstance(old, list) and _is_faithful_list([merged, old, ours, theirs], keeps_ours)
    # Text of several lines is merged by lines. It may be a script, so two insertions at one place clash.
    texts = [text for text in (base, ours, theirs, merged) if isinstance(text, str) and "\n" in text]
    return len(texts) == 4 and not _insert_at_one_place(*(text.splitlines() for text in texts[:3]))


def _insert_at_one_place(base: list[str], ours: list[str], theirs: list[str]) -> bool:
    our, their = ({e.start: e.items for e in diff(base, side) if e.inserts} for side in (ours, theirs))
    return any(our[at] != their[at] for at in our.keys() & their.keys())


def _is_faithful_list(versions: list[list[object]], keeps_ours: bool) -> bool:
    if doubled(*(map(identity_of, versions[at]) for at in (0, 2, 3))):
        return False
    spelled = [list(map(_spelling, items)) for items in versions]
    values = {
        text: item for pair in zip(spelled, versions, strict=True) for text, item in zip(*pair, strict=True)
    }
    merged, base, ours, theirs = map(Counter, spelled)

    def nearest(pool: Counter[str], to: str) -> str:
        leaves = set(_leaves(values[to]))
        return max(pool, key=lambda text: len(leaves.intersection(_leaves(values[text]))))

    # An item that neither side has, or a side's that is missing, must be one that both have changed.
    while unexplained := (
        [text for text in +merged if not ours[text] and not theirs[text]]
        or list(ours - base - merged)
        or list(Counter() if keeps_ours else theirs - base - merged)
    ):
        if len(unexplained) > MAX_CONTESTED_ITEMS:
            raise UnmergeableError
        pools = merged - base, (base - ours) & (base - theirs), ours - base, theirs - base
        if not all(pools):
            return False
        four = [nearest(pool, unexplained[0]) for pool in pools]
        items = [values[text] for text in four]
        if not _is_one_item(items) or not is_faithful(*items, keeps_ours=keeps_ours):
            return False
        for counts, text in zip((merged, base, ours, theirs), four, strict=True):
            counts[text] -= 1
    return all(
        _is_fair_count(merged[text], base[text], ours[text], theirs[text], keeps_ours) for text in values
    )


def _is_one_item(versions: list[object]) -> bool:
    """One side may have put another record where the other's edit was. Or it may have renamed this one."""
    names = set(map(identity_of, versions))
    if len(names) == 1:
        return True
    shared = set.intersection(*(set(_leaves(item)) for item in versions))
    return len(shared) > 1 and not any(name and name.is_fixed for name in names)


def _is_fair_count(merged: int, base: int, ours: int, theirs: int, keeps_ours: bool) -> bool:
    """Two equal changes to how often an item occurs may be one change or two."""
    fair = [ours + theirs - base]
    if (ours - base) * (theirs - base) > 0:
        fair.append(max(ours, theirs) if ours > base else min(ours, theirs))
    if keeps_ours:
        fair.append(ours)
    return min(fair) <= merged <= max(fair)


def _same(a: object, b: object) -> bool:
    """Stricter than ==, to which 1, 1.0 and true are one value."""
    return a == b and _spelling(a) == _spelling(b)


def _spelling(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key!r}:{_spelling(value[key])}" for key in sorted(value)) + "}"
    return "[" + ",".join(map(_spelling, value)) + "]" if isinstance(value, list) else repr(value)


def _leaves(value: object, path: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for key, child in value.items():
            yield from _leaves(child, f"{path}.{key}")
    elif isinstance(value, list):
        for child in value:
            yield from _leaves(child, path)
    else:
        yield f"{path}={value!r}"
