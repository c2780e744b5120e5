"""Taking appends out of an object, or putting them back, while later ones stay.

An object that has only been appended to is its first bytes, and then each append that is not undone. So the
sizes in the log say where every append lies, however alike their lines are.
"""

from itertools import accumulate

from backends.buckets.model import Object
from backends.postgres.replies import SourceChange
from vfs.formats.merge import appends_stand_alone
from vfs.sources.buckets.descriptions import size_in, tag_in
from vfs.sources.buckets.kept import Note, Piece, note_of
from vfs.sources.common.source_log import SourceLog


def toggled_by(change: SourceChange, note: Note) -> set[int]:
    """The commits of the appends that a change added or took out. Empty if it did anything else.

    An object's first content counts as an append.
    """
    if note.toggled or note.moved_from or note.moved_to or not change.after or change.before == b"":
        return set(note.toggled)
    return {change.commit} if note.shared == (size_in(change.before) if change.before else 0) else set()


async def rearranged(
    source_log: SourceLog, log: list[SourceChange], now: Object, toggled: set[int]
) -> tuple[Piece, ...] | None:
    """The object with those appends taken out, or put back if they are out. None if that cannot be done."""
    if not (run := await _run_of_appends(source_log, log, now, toggled)):
        return None
    first, sizes, absent = run[0][1].shared, dict[int, int](), set[int]()
    # Where the bytes of each one that was taken out are.
    kept: dict[int, Piece] = {}
    for change, note in run:
        if not note.toggled:
            sizes[change.commit] = size_in(change.after or b"") - note.shared
        for commit, start in _starts(first, sizes, absent).items() if note.toggled else ():
            if commit in note.toggled and note.is_kept:
                kept[commit] = Piece(change, sizes[commit], start - note.shared)
        absent ^= set(note.toggled)
    starts, gone = _starts(first, sizes, absent), absent ^ toggled
    stays = [commit not in gone for commit, size in sizes.items() if size]
    if not appends_stand_alone(log[-1].path, keeps_start=bool(first) or not any(stays) or stays[0]):
        return None
    pieces = [Piece(now, first)]
    for commit in (commit for commit, size in sizes.items() if size and commit not in gone):
        last = pieces[-1]
        if commit in absent:
            if commit not in kept:
                return None
            pieces.append(kept[commit])
        elif last.origin is now and last.start + last.size == starts[commit]:
            pieces[-1] = last._replace(size=last.size + sizes[commit])
        else:
            pieces.append(Piece(now, sizes[commit], starts[commit]))
    return tuple(pieces)


async def _run_of_appends(
    source_log: SourceLog, log: list[SourceChange], now: Object, commits: set[int]
) -> list[tuple[SourceChange, Note]]:
    """The end of the log, from an append, with those commits. Empty if anything else has happened in it."""
    run, missing, tag = [], set(commits), now.etag or None
    for change in reversed(log):
        note = await note_of(source_log, change)
        if not note or tag_in(change.after) != tag or not (own := toggled_by(change, note)):
            break
        run.append((change, note))
        missing, tag = (missing | own) - {change.commit}, tag_in(change.before)
        if not missing:
            return run[::-1]
    return []


def _starts(first: int, sizes: dict[int, int], absent: set[int]) -> dict[int, int]:
    present = {commit: size for commit, size in sizes.items() if commit not in absent}
    return dict(zip(present, accumulate(present.values(), initial=first), strict=False))
