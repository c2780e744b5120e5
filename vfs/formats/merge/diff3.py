"""Joins two sides' edits to one sequence: the lines of a text, or the elements of an array."""

from collections import Counter
from collections.abc import Callable, Iterator

from vfs.formats.merge.choice import UnmergeableError
from vfs.formats.merge.diff import Edit

# Base, ours and theirs.
Versions = tuple[list[str], list[str], list[str]]
# Joins two different replacements of one item.
Resolve = Callable[[str, str, str], str]
# Whether two edits that overlap or touch, ours and theirs, conflict.
Conflict = Callable[[Edit, Edit], bool]


def refuse(base: str, ours: str, theirs: str) -> str:
    raise UnmergeableError


def join_edits(
    versions: Versions,
    our_edits: list[Edit],
    their_edits: list[Edit],
    conflict: Conflict,
    resolve: Resolve = refuse,
) -> list[str]:
    base, ours, theirs = versions
    contested: set[str] = set()
    for our, their in neighbours(our_edits, their_edits):
        if conflict(our, their):
            raise UnmergeableError
        contested.update(base[max(our.start, their.start) : min(our.end, their.end)])
    merged = apply_edits(base, our_edits, their_edits, resolve)
    _check_moves(contested, base, ours, theirs, merged)
    return merged


def neighbours(ours: list[Edit], theirs: list[Edit]) -> Iterator[tuple[Edit, Edit]]:
    """The pairs of edits that overlap or touch, in any of their equal places."""
    first = 0
    for our in ours:
        while first < len(theirs) and theirs[first].end < our.earliest:
            first += 1
        at = first
        while at < len(theirs) and theirs[at].earliest <= our.end:
            yield our, theirs[at]
            at += 1


def differ(a: Edit, b: Edit) -> bool:
    """Git's rule, for code: edits that touch conflict unless they are the same edit."""
    return (a.start, a.end, a.items) != (b.start, b.end, b.items)


def ambiguous(a: Edit, b: Edit) -> bool:
    """The rule for prose: edits that touch conflict only if there is no one way to keep both."""
    if not differ(a, b) or (a.removes and b.removes):
        return False
    if a.inserts and b.inserts:
        # At different places in one run of repeats, they may be one insertion or two.
        shorter, longer = sorted((a.distinct, b.distinct), key=len)
        return a.start != b.start and shorter <= longer
    if b.inserts:
        a, b = b, a
    overlap = a.earliest < b.end and b.earliest < a.end
    if a.inserts and b.removes:
        return overlap and (b.earliest < a.earliest or b.start < a.end)
    if overlap:
        return bool(a.growth or b.growth)
    # A replacement that grows may hold an insertion at this very place: of unknown order, or the same one.
    if a.inserts and b.growth > 0:
        return True
    return max(a.growth, b.growth) > 0 and any(item.strip() for item in a.distinct & b.distinct)


def apply_edits(
    base: list[str], ours: list[Edit], theirs: list[Edit], resolve: Resolve = refuse
) -> list[str]:
    """Edits that overlap here are equal, or both remove, or both replace item for item."""
    edits = [(edit, False) for edit in theirs] + [(edit, True) for edit in ours]
    edits.sort(key=lambda entry: (entry[0].start, entry[0].end))
    merged: list[str] = []
    done = 0
    last: Edit | None = None
    for edit, is_ours in edits:
        merged += base[done : edit.start]
        items = edit.items
        if last and last.inserts and edit.inserts and last.start == edit.start:
            del merged[len(merged) - len(last.items) :]
            items = _both_insertions(last.items, items)
        elif edit.start < done and edit.growth:
            items = []
        elif edit.start < done:
            for at in range(edit.start, min(edit.end, done)):
                placed, item = merged[at - done], items[at - edit.start]
                if placed != item:
                    sides = (item, placed) if is_ours else (placed, item)
                    merged[at - done] = resolve(base[at], *sides)
            items = items[done - edit.start :]
        merged += items
        done, last = max(done, edit.end), edit
    return merged + base[done:]


def _both_insertions(theirs: list[str], ours: list[str]) -> list[str]:
    shorter, longer = sorted((theirs, ours), key=len)
    # One side made the other's insertion and went on.
    if shorter in (longer[: len(shorter)], longer[-len(shorter) :]):
        return longer
    return theirs + ours


def _check_moves(contested: set[str], *versions: list[str]) -> None:
    """A move looks like a removal. Agreeing with it would revive a removed item, or double a moved one."""
    if not contested:
        return
    base, ours, theirs, merged = (Counter(filter(contested.__contains__, items)) for items in versions)
    for item, count in merged.items():
        if item.strip() and base[item] == 1 and count > min(ours[item], theirs[item]):
            raise UnmergeableError


def join_touching(
    versions: Versions, our_edits: list[Edit], their_edits: list[Edit], in_code: Conflict, resolve: Resolve
) -> list[str]:
    return join_edits(
        versions,
        _moved_clear(versions[0], our_edits, their_edits),
        _moved_clear(versions[0], their_edits, our_edits),
        lambda our, their: in_code(our, their) or (ambiguous(our, their) and not _only_touch(our, their)),
        resolve,
    )


def _moved_clear(base: list[str], edits: list[Edit], others: list[Edit]) -> list[Edit]:
    """An insertion that falls inside another edit goes before it, if that is one of its equal places."""
    places = {
        edit.start: other.earliest
        for edit, other in neighbours(edits, others)
        if edit.inserts and not other.inserts and edit.earliest <= other.earliest < edit.start < other.end
    }
    moved: list[Edit] = []
    for edit in edits:
        at = places.get(edit.start)
        if at is None or (moved and moved[-1].end >= at):
            moved.append(edit)
        else:
            items = (base[at : edit.start] + edit.items)[: len(edit.items)]
            moved.append(Edit(at, at, items, edit.earliest))
    return moved


def _only_touch(a: Edit, b: Edit) -> bool:
    if b.inserts:
        a, b = b, a
    if not a.inserts:
        return a.end <= b.earliest or b.end <= a.earliest
    if b.inserts:
        return True
    if b.earliest < a.start < b.end:
        return False
    # Lines that were already put back by hand must not be doubled.
    beside = b.items[: len(a.items)] if a.start <= b.start else b.items[-len(a.items) :]
    return b.growth <= 0 or beside != a.items
