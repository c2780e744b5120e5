"""Applying one document's change to what that document has become: names, attributes and bytes."""

import errno
from collections.abc import Container
from typing import NamedTuple, TypeVar

import trio
from msgspec.structs import replace

from backends import CairnError
from backends.postgres.replies import Stat, State
from vfs.core.content.reader import ContentReader
from vfs.formats.merge import MERGE_LIMIT, join_append, merge, reapply, undo_append
from vfs.history.plans.comparisons import differ, unit_of
from vfs.history.plans.plan import MergeConflictError, Plan, Target

T = TypeVar("T")

# Up to this size, a file that was only added to can be merged or cut, though it is too large for lines.
LOG_LIMIT = 64 << 20

FORGOTTEN = "a version that is needed has been removed by gc or purge"


class Change(NamedTuple):
    """One document's states before and after a change, to be applied to what the document is now."""

    # What it counts as when it conflicts.
    origin: int
    document: int
    before: State | None
    after: State | None
    writers: tuple[int, ...] = ()
    # An undo leaves alone what is already gone, and works closer to others' edits than a merge dares.
    is_undo: bool = False
    # Set if the change only takes out these bytes, which still lie where they were appended.
    cut: range | None = None
    # Set if the bytes that the whole undo leaves in the file are known.
    text: bytes | None = None

    @property
    def path(self) -> bytes:
        state = self.before or self.after
        assert state
        return state.spots[0].path


async def fold(plan: Plan, change: Change, documents: Container[int]) -> None:
    """`documents` are all those that the change set changes."""
    try:
        if change.before:
            target = await _find(plan, change.document, change.before, documents)
            target = await _revise(plan, change, change.before, target)
        else:
            target = await _create(plan, change)
    except CairnError as error:
        if error.errno != errno.ENODATA:
            raise
        raise MergeConflictError(FORGOTTEN) from error
    if target:
        target.origins.add(change.origin)
        target.writers.update(change.writers)


async def _create(plan: Plan, change: Change) -> Target | None:
    assert change.after
    made, earlier = Target.new(change.document, change.after), await plan.target(change.document)
    if earlier and earlier.wanted and (change.is_undo or made.like.is_folder):
        earlier.doomed = False
        return None
    if earlier and earlier.now and not earlier.wanted:
        # A later change of the same set has removed it, so it stays after all.
        made.now, made.keys, made.origins = earlier.now, earlier.keys, earlier.origins
    elif earlier and earlier.now:
        made.document = -change.document
    plan.targets[made.document] = made
    return made


async def _revise(plan: Plan, change: Change, before: State, target: Target | None) -> Target | None:
    after = change.after
    if target is None:
        if after is None or change.is_undo or before.stat.is_folder:
            return None
        raise MergeConflictError("it has been removed meanwhile")
    old, new = ([spot.key for spot in state.spots] if state else [] for state in (before, after))
    if after is None and set(old) < set(target.wanted):
        target.wanted = [key for key in target.wanted if key not in old]
        return target
    if after is None:
        await _remove(plan.tree.contents, target, change, before.stat, moved=set(target.wanted) != set(old))
        return target
    left, came = [key for key in old if key not in new], [key for key in new if key not in old]
    if came and not set(left) <= set(target.wanted) and not set(came) <= set(target.wanted):
        raise MergeConflictError("it has been moved somewhere else meanwhile")
    target.wanted = [key for key in target.wanted if key not in left and key not in came] + came
    if not target.wanted and target.like.is_file:
        # Each side has removed the hard links that the other kept, so any edit would go with them.
        contents = plan.tree.contents
        if not await _holds(contents, target, before.stat) or not await _holds(contents, target, after.stat):
            raise MergeConflictError("one side has changed it, under a name that the other has removed")
    if differ(before.stat, after.stat):
        if target.like.is_file and before.stat.content_version != after.stat.content_version:
            await _fold_bytes(plan.tree.contents, target, change, before.stat, after.stat)
        target.like = _fold_attributes(target.like, before.stat, after.stat)
    return target


async def _find(plan: Plan, document: int, before: State, documents: Container[int]) -> Target | None:
    """The document, wherever it is now; or else the file in its place, unless that has its own change."""
    target = await plan.target(document)
    if not (target and target.wanted) and before.stat.is_file:
        target = await plan.occupant(before.spots[0].key)
        if not target or not target.like.is_file or target.document in documents:
            return None
    return target if target and target.wanted else None


async def _remove(
    contents: ContentReader, target: Target, change: Change, before: Stat, *, moved: bool
) -> None:
    if target.like.is_folder:
        target.doomed = not moved
    elif moved:
        raise MergeConflictError("it has been moved meanwhile")
    elif change.text:
        target.text = change.text
    elif not target.like.is_file or change.text is not None or await _holds(contents, target, before):
        target.wanted = []
    elif change.is_undo and not _is_quiet(target) and await _added_since(contents, target, before):
        await _cut(contents, target, range(before.size))
    else:
        raise MergeConflictError("it has been changed meanwhile")


def _either(now: T, before: T, after: T, what: str) -> T:
    if before != after and now not in (before, after):
        raise MergeConflictError(f"its {what} changed meanwhile too")
    return now if before == after else after


def _fold_attributes(now: Stat, before: Stat, after: Stat) -> Stat:
    sides = [stat.xattrs or {} for stat in (now, before, after)]
    xattrs = {
        name: value
        for name in sides[0] | sides[2]
        if (value := _either(sides[0].get(name), sides[1].get(name), sides[2].get(name), "attributes"))
        is not None
    }
    return replace(now, mode=_either(now.mode, before.mode, after.mode, "mode"), xattrs=xattrs or None)


def _is_quiet(target: Target) -> bool:
    return unit_of(target.path, target.like) is not None


def _size(target: Target) -> int:
    return target.like.size if target.text is None else len(target.text)


async def _bytes(contents: ContentReader, target: Target) -> bytes:
    return await contents.read_all(target.like) if target.text is None else target.text


async def _holds(contents: ContentReader, target: Target, version: Stat) -> bool:
    if target.text is None:
        return await contents.are_same(target.like, version)
    return len(target.text) == version.size and target.text == await contents.read_all(version)


async def _added_since(contents: ContentReader, target: Target, version: Stat) -> bytes | None:
    """The whole lines that follow a version's bytes, if the target starts with those."""
    if not version.size < _size(target) <= LOG_LIMIT:
        return None
    start, whole = await contents.read_all(version), await _bytes(contents, target)
    return whole[len(start) :] if whole.startswith(start) and start[-1:] in (b"", b"\n") else None


def _name(target: Target) -> bytes:
    return target.wanted[0][1] if target.wanted else b""


async def _cut(contents: ContentReader, target: Target, cut: range) -> None:
    text = await trio.to_thread.run_sync(undo_append, _name(target), await _bytes(contents, target), cut)
    if text is None:
        raise MergeConflictError("what has been added to it meanwhile depends on what would be taken out")
    target.text = text


async def _fold_bytes(
    contents: ContentReader, target: Target, change: Change, before: Stat, after: Stat
) -> None:
    if change.text is not None:
        target.text = change.text
    elif await _holds(contents, target, before):
        target.like, target.text = replace(after, mode=target.like.mode, xattrs=target.like.xattrs), None
    elif change.cut is not None and not _is_quiet(target) and _size(target) <= LOG_LIMIT:
        await _cut(contents, target, change.cut)
    elif not await contents.are_same(before, after) and not await _holds(contents, target, after):
        target.text = await _joined(contents, target, change, before, after)


async def _joined(
    contents: ContentReader, target: Target, change: Change, before: Stat, after: Stat
) -> bytes:
    largest = max(before.size, after.size, _size(target))
    if _is_quiet(target):
        raise MergeConflictError(
            "it has been changed meanwhile, and a repository or database is never merged"
        )
    if largest <= MERGE_LIMIT:
        texts = (
            await contents.read_all(before),
            await contents.read_all(after),
            await _bytes(contents, target),
        )
        merged = await trio.to_thread.run_sync(reapply if change.is_undo else merge, _name(target), *texts)
        if merged is None:
            raise MergeConflictError("it has been changed meanwhile in the same place")
        return merged
    if largest <= LOG_LIMIT and (added := await _added_since(contents, target, before)):
        base, ours = await contents.read_all(before), await contents.read_all(after)
        if (
            joined := await trio.to_thread.run_sync(join_append, _name(target), base, ours, added)
        ) is not None:
            return joined
    raise MergeConflictError("it has been changed meanwhile, and is too large to merge")
