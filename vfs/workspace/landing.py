"""Turning a file's draft into a commit, against whatever the file has become meanwhile."""

import errno
from dataclasses import dataclass
from typing import NamedTuple

import trio
from msgspec.structs import asdict, replace

from backends import CairnError
from backends.postgres.errors import ChangedError
from backends.postgres.records import Receipt, Stat
from backends.postgres.requests import Attributes, Edit, Step, Update
from vfs.workspace.core import Core
from vfs.workspace.draft import Draft
from vfs.workspace.saves import OpenSave, Place
from vfs.workspace.stale import Base, Submission


@dataclass(slots=True)
class Earlier:
    """What an earlier commit of the same whole-file save left. A later one takes its place."""

    landed: Stat
    as_written: bool
    base: Base | None
    theirs: Stat
    # Set if the save began by removing the other agent's version.
    unlinked: bool = False
    recorded: bool = False
    is_rewritten: bool = False


class Work(NamedTuple):
    inode: int
    place: Place
    draft: Draft
    attributes: Attributes
    now: int
    save: OpenSave
    earlier: Earlier | None
    # The set-id bits that its writers may leave on the file.
    spares: int


class Landed(NamedTuple):
    stat: Stat
    # Whether the file now holds exactly what its writers on this mount have seen.
    as_seen: bool
    earlier: Earlier | None = None


def version_after(before: Stat, edit: Edit, receipt: Receipt) -> Stat:
    """The version that a commit's first step made, which the replica may have passed already."""
    kept = before.size if edit.keep is None else min(edit.keep, before.size)
    return replace(
        before,
        size=kept + edit.size if edit.append else max(kept, edit.size),
        version=receipt.commit,
        written=receipt.commit,
        content=receipt.content or (receipt.first_id if edit.keep == 0 else before.content),
        forgotten=False,
    )


async def rewritten(core: Core, place: Place, inode: int, receipt: Receipt) -> Stat:
    """What a function has made of a save is that save, and so the base of the next."""
    stat = await core.replica.stat(inode)
    if stat.written == receipt.commit:
        core.stale.advance(place, stat)
    return stat


def overwrite_reason(core: Core, save: OpenSave, inode: int, *, unlinked: bool) -> str | None:
    if unlinked:
        return "the file was removed first"
    if save.dated:
        return "it set its own modification time"
    return "it was made under a lock" if core.locks.covers(save.pid, inode) else None


def still_changing() -> CairnError:
    return CairnError(errno.ESTALE, "Other agents kept changing the file. Read it again, or lock it first.")


async def land(core: Core, work: Work, seen: tuple[int, int]) -> Landed:
    """`seen` is the stamp of the stored bytes that this mount's readers have been given."""
    await work.draft.settle()
    deadline = trio.current_time() + core.calls.database.patience
    while trio.current_time() < deadline:
        current = await _target(core, work)
        try:
            if work.draft.is_whole:
                return await _land_whole(core, work, current)
            return await _land_part(core, work, current, seen)
        except ChangedError:
            await core.replica.catch_up()
    raise still_changing()


async def _target(core: Core, work: Work) -> Stat:
    """If another agent has saved by rename, the save goes to the file that now has the name."""
    current = await core.replica.stat(work.inode)
    if current.nlink:
        return current
    successor = await core.replica.child(*work.place, fresh=True)
    if successor and successor.is_file and (work.draft.is_whole or work.draft.append):
        return successor
    raise CairnError(errno.ESTALE, "Another agent removed or replaced the file while you had it open.")


async def _land_part(core: Core, work: Work, current: Stat, seen: tuple[int, int]) -> Landed:
    edit = work.draft.edit()
    step = Update(inode=current.inode, edit=edit, spares=work.spares, **asdict(work.attributes))
    receipt = await core.committer.commit([step], work.save, inode=work.inode, now=work.now, place=work.place)
    if receipt.is_rewritten:
        return Landed(await rewritten(core, work.place, current.inode, receipt), as_seen=False)
    stat = version_after(current, edit, receipt)
    undisturbed = receipt.replaced == current.written
    base = core.stale.bases.get(work.place)
    if undisturbed and isinstance(base, Stat) and base.stamp == current.stamp:
        core.stale.advance(work.place, stat)
    elif edit.append and all(extent.data for extent in edit.extents):
        core.stale.extend(work.place, b"".join(extent.data or b"" for extent in edit.extents))
    return Landed(stat, as_seen=undisturbed and current.stamp == seen and not edit.append)


async def _base(core: Core, work: Work, current: Stat) -> Base | None:
    """An editor that backs a file up by copying reads it once more, and that shows it to nobody."""
    if (before := core.stale.base_before_rereading(work.place, work.save.pid)) is not None:
        backup = await core.replica.child(work.place.folder, work.place.name + b"~", fresh=False)
        if backup and backup.written > current.written:
            return before
    return core.stale.bases.get(work.place)


async def _land_whole(core: Core, work: Work, current: Stat) -> Landed:
    draft, earlier = work.draft, work.earlier
    if earlier and earlier.landed.stamp != current.stamp:
        earlier = None
    base, theirs = (earlier.base, earlier.theirs) if earlier else (await _base(core, work, current), current)
    unlinked = earlier is not None and earlier.unlinked

    async def read() -> bytes:
        return bytes(await draft.read(core.contents, None, 0, draft.size))

    overwrites = overwrite_reason(core, work.save, work.inode, unlinked=unlinked)
    quiet, recorded = bool(draft.is_database), earlier is not None and earlier.recorded
    submission = Submission(work.place, current.inode, draft.size, read, overwrites, quiet, recorded)
    verdict = await core.stale.judge(submission, base, theirs, refusable=not unlinked)
    continues = earlier is not None and earlier.as_written
    edit = verdict.merged or (draft.edit_since_commit() if continues else draft.edit())
    expect = current.written if base is not None or edit.keep else None
    steps: list[Step] = [
        Update(inode=current.inode, edit=edit, expect=expect, spares=work.spares, **asdict(work.attributes))
    ]
    if verdict.record:
        steps.append(verdict.record)
    receipt = await core.committer.commit(steps, work.save, inode=work.inode, now=work.now, place=work.place)
    if receipt.is_rewritten:
        stat = await rewritten(core, work.place, current.inode, receipt)
        return Landed(
            stat, False, Earlier(stat, False, base, theirs, unlinked, verdict.record is not None, True)
        )
    stat = version_after(current, edit, receipt)
    core.stale.advance(work.place, stat if verdict.submitted is None else verdict.submitted)
    core.contents.keep(stat, verdict.merged.extents if verdict.merged else draft.extents)
    as_written = verdict.merged is None
    left = Earlier(stat, as_written, base, theirs, unlinked, recorded=verdict.record is not None)
    return Landed(stat, as_written and stat.inode == work.inode, left)
