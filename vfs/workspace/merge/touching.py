"""Joins edits that touch. An undo knows that the other side came later, and so repeats no part of it."""

from .diff import Edit
from .diff3 import Conflict, Resolve, Versions, ambiguous, join_edits, neighbours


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
