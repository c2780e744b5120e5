"""Applying a plan as one commit, and planning again if the tree has moved meanwhile."""

import errno
import os
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from itertools import zip_longest
from stat import S_ISGID, S_ISUID
from typing import NamedTuple

import trio
from msgspec.structs import replace

from backends import CairnError
from backends.postgres.arguments import (
    DryRun,
    Edit,
    Guard,
    Link,
    Logged,
    Make,
    Op,
    Remove,
    Rename,
    Reverse,
    Update,
    made_by,
)
from backends.postgres.driver.errors import ChangedError, DryRunError
from backends.postgres.replies import NamedPath, State
from vfs.core.commit.save_groups import OpenSave
from vfs.core.content.write_buffer import edit_of
from vfs.core.fs.open_trees import OpenTree
from vfs.core.session.metadata_cache import ROOT
from vfs.formats.merge import MERGE_LIMIT
from vfs.formats.paths import MAX_NAME_LENGTH, is_within
from vfs.history.plans.apply_change import LOG_LIMIT
from vfs.history.plans.comparisons import Comparison, comparisons_of, states_of
from vfs.history.plans.plan import ROOT_DOCUMENT, Key, MergeConflict, Plan, Target
from vfs.history.source_changes import SourceChanges

MAX_OPS = 250_000

_RETRY_SECONDS = 30.0
_CONFLICTS_NAMED = 50
# A name that was free or taken when it was looked up may be otherwise by now, and no guard covers that.
_RACES = (errno.EEXIST, errno.ENOTEMPTY, errno.ENOENT)
_RACES_RETRIED = 3


class _Move(NamedTuple):
    """With no `old` a name is made, and with no `new` one is removed."""

    target: Target
    old: Key | None
    new: Key | None


class Ordering:
    """Builds the ops of a plan's commit, so that no op needs a name or a folder that a later one provides."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.ops: list[Op] = []
        # For each op, the agents whose work it commits.
        self.writers: list[list[int]] = []
        live = [target for target in plan.targets.values() if target.now]
        self._inodes = {ROOT_DOCUMENT: ROOT} | {t.document: t.now.inode for t in live if t.now}
        self._taken = {key for target in live for key in target.keys}
        self._sizes = Counter(folder for folder, _ in self._taken)
        self._parents = {target.document: target.keys[0][0] for target in live if target.keys}

    async def run(self) -> None:
        moves: list[_Move] = []
        for target in self._plan.targets.values():
            if target.now and target.wanted:
                await self._update(target)
            left = [key for key in target.present if key not in target.wanted]
            came = [key for key in target.wanted if key not in target.present]
            moves += [_Move(target, old, new) for old, new in zip_longest(left, came)]
        moves.sort(key=self._rank)
        while moves:
            waiting = [move for move in moves if not await self._try(move)]
            moves = waiting if len(waiting) < len(moves) else self._move_aside(waiting)

    def _rank(self, move: _Move) -> tuple[int, int]:
        """Removals from the inside out, then the rest from the outside in."""
        return (1, len(self._plan.ancestors(move.new))) if move.new else (0, -len(move.target.path))

    def _add(self, target: Target, op: Op) -> None:
        self.ops.append(op)
        self.writers.append(sorted(target.writers))

    async def _update(self, target: Target) -> None:
        now, like = target.now, target.like
        assert now
        op = Update(inode=now.inode)
        if like.mode != now.mode:
            op.mode = like.mode
        if like.xattrs != now.xattrs:
            op.xattrs = dict.fromkeys(now.xattrs or {}) | (like.xattrs or {})
        if now.is_file and (target.text is not None or like.content_version != now.content_version):
            op.mtime, op.edit = time.time_ns(), await self._edit(target)
            op.like = None if op.edit else (like.inode, like.version)
            # An edit would clear them.
            if like.mode & (S_ISUID | S_ISGID):
                op.mode = like.mode
        if op != Update(inode=now.inode):
            self._add(target, op)

    async def _edit(self, target: Target) -> Edit | None:
        """What only adds to a file is committed as an append, which is all that some views allow."""
        tree, now, text = self._plan.tree, target.now, target.text
        size = target.like.size if text is None else len(text)
        if (
            now
            and not now.forgotten
            and now.size < size <= min(LOG_LIMIT, now.size + MERGE_LIMIT)
            and not now.quiet
        ):
            whole = await tree.contents.read_all(target.like) if text is None else text
            if not target.like.quiet and whole.startswith(await tree.contents.read_all(now)):
                return await edit_of(tree.contents.blocks, whole[now.size :], append=True)
        return None if text is None else await edit_of(tree.contents.blocks, text)

    async def _try(self, move: _Move) -> bool:
        target, old, new = move
        if new and (new in self._taken or new[0] not in self._inodes or self._is_inside(new[0], target)):
            return False
        if old and new:
            self._add(target, Rename(self._inodes[old[0]], old[1], self._inodes[new[0]], new[1], "keep"))
        elif old:
            if self._sizes[target.document]:
                return False
            self._add(target, Remove(self._inodes[old[0]], old[1], target.like.is_folder))
        elif new and target.document in self._inodes:
            self._add(target, Link(self._inodes[new[0]], new[1], self._inodes[target.document]))
        elif new:
            op = await self._making(target, new)
            self._inodes[target.document] = made_by(len(self.ops))
            self._add(target, op)
        self._record(move)
        return True

    async def _making(self, target: Target, key: Key) -> Make:
        like = target.like
        op = Make(self._inodes[key[0]], key[1], like.rdev, like.target, like=(like.inode, like.version))
        op.mode, op.uid, op.gid = like.mode, like.uid, like.gid
        op.xattrs = dict(like.xattrs or {}) or None
        if target.text is None:
            op.atime, op.mtime = like.atime, like.mtime
        else:
            op.edit = await self._edit(target)
        return op

    def _record(self, move: _Move) -> None:
        if move.old:
            self._taken.remove(move.old)
            self._sizes[move.old[0]] -= 1
        if move.new:
            self._taken.add(move.new)
            self._sizes[move.new[0]] += 1
            self._parents[move.target.document] = move.new[0]

    def _is_inside(self, folder: int, target: Target) -> bool:
        while target.like.is_folder and folder not in (ROOT_DOCUMENT, target.document):
            folder = self._parents[folder]
        return folder == target.document

    def _move_aside(self, moves: list[_Move]) -> list[_Move]:
        """Every move waits for another, as in a swap, so one name makes way under a passing one."""
        awaited = {move.new for move in moves}
        stuck = next(move for move in moves if move.old and move.old in awaited)
        assert stuck.old
        folder, name = stuck.old
        aside = (folder, (b".moving-%d-" % len(self.ops) + name)[:MAX_NAME_LENGTH])
        self._add(stuck.target, Rename(self._inodes[folder], name, self._inodes[folder], aside[1], "keep"))
        self._record(stuck._replace(new=aside))
        return [stuck._replace(old=aside) if move is stuck else move for move in moves]


class CommitOptions(NamedTuple):
    """How to commit a plan, and what to tell the user about its conflicts."""

    # The commit's message, unless one has been set.
    label: str | None
    # What to do about conflicts, as a sentence.
    advice: str
    dry_run: bool = False
    skip_conflicts: bool = False
    # Makes a last op, given the writers of each earlier one.
    finish: Callable[[list[list[int]]], Op] | None = None
    # What else can be done about a conflict in a stored file, and about one in a source.
    stored_advice: str = ""
    source_advice: str = ""

    def advice_for(self, conflicts: list[MergeConflict], sources: list[bytes]) -> str:
        in_source = {any(is_within(conflict.path, source) for source in sources) for conflict in conflicts}
        more = {self.source_advice if one else self.stored_advice for one in in_source}
        return " ".join([self.advice, *sorted(filter(None, more))])


class Outcome(NamedTuple):
    """What a merge, an approval, an undo or a restore changed, or in a dry run would change."""

    changes: list[Comparison]
    conflicts: list[MergeConflict]
    # None if nothing was committed.
    commit: int | None = None
    # For an undo that finds nothing to change: the commits that have already undone its work.
    undone_by: tuple[int, ...] = ()


class PlanConflictsError(CairnError):
    """A plan had conflicts, so none of it was committed."""

    def __init__(self, conflicts: list[MergeConflict], advice: str) -> None:
        named = [f"  {conflict}" for conflict in conflicts[:_CONFLICTS_NAMED]]
        if len(conflicts) > _CONFLICTS_NAMED:
            named.append(f"  and {len(conflicts) - _CONFLICTS_NAMED:,} more")
        super().__init__(
            errno.ESTALE, "\n".join(["Nothing was changed, because of these conflicts:", *named, advice])
        )
        self.conflicts = conflicts


async def plan_and_commit(
    tree: OpenTree, make_plan: Callable[[Plan], Awaitable[object]], how: CommitOptions
) -> Outcome:
    deadline, races = None, 0
    occupied: set[bytes] = set()
    while deadline is None or trio.current_time() < deadline:
        await tree.metadata.catch_up()
        plan = Plan(tree, occupied)
        await make_plan(plan)
        outcome = Outcome(_preview(plan), sorted(set(plan.conflicts.values())))
        if outcome.conflicts and not how.skip_conflicts:
            if how.dry_run:
                return outcome
            sources = [source.path for source in SourceChanges.of(tree).sources.values()]
            raise PlanConflictsError(outcome.conflicts, how.advice_for(outcome.conflicts, sources))
        try:
            return outcome._replace(commit=await _commit(plan, how))
        except DryRunError:
            return outcome
        except ChangedError:
            deadline = deadline or trio.current_time() + _RETRY_SECONDS
        except CairnError as error:
            if error.errno == errno.ENOTEMPTY and error.path and error.path not in occupied:
                occupied.add(error.path)
            elif error.errno not in _RACES or (races := races + 1) > _RACES_RETRIED:
                raise
    raise CairnError(errno.ESTALE, "Other agents kept changing the same files. Pause them, and try again.")


async def _commit(plan: Plan, how: CommitOptions) -> int | None:
    """A source's transaction ends last, so that any refusal here still undoes it."""
    ordering, source_log = Ordering(plan), SourceChanges.of(plan.tree)
    ops, writers = ordering.ops, ordering.writers
    ops.append(Guard(plan.since, plan.guarded))
    writers.append([])
    await ordering.run()
    if len(ops) + len(plan.outside) >= MAX_OPS - 2:
        raise CairnError(
            errno.E2BIG, f"One commit makes at most {MAX_OPS:,} changes. Take a folder at a time."
        )
    applies = plan.outside and not how.dry_run
    if applies and plan.reversals and len(ops) > 1:
        # A bucket cannot be rolled back, so the stored files' part of an undo is tried first.
        with suppress(DryRunError):
            await plan.tree.committer.commit([*ops, DryRun()], OpenSave(os.getpid()))
    async with (
        source_log.applying(plan.outside)
        if applies
        else nullcontext([[Logged(c.source, c.path, c.before, c.after)] for c in plan.outside]) as done
    ):
        for planned, outcome in zip(plan.outside, done, strict=True):
            for entry in outcome:
                ops.append(entry)
                writers.append(list(plan.outside_writers.get(planned.path, ())))
        if plan.reversals and len(ops) > 1:
            ops.append(Reverse(plan.reversals))
            writers.append([])
        if how.finish:
            ops.append(how.finish(writers))
        if len(ops) == 1:
            return None
        if how.dry_run:
            ops.append(DryRun())
        return (await plan.tree.committer.commit(ops, OpenSave(os.getpid()), label=how.label)).commit


def _preview(plan: Plan) -> list[Comparison]:
    found: list[Comparison] = []
    texts: dict[bytes, bytes] = {}
    pairs: list[tuple[State | None, State | None]] = []
    for target in plan.targets.values():
        if not target.origins:
            continue
        spots = [NamedPath(key[0], plan.wanted_path(key)) for key in target.wanted]
        like = target.like
        if target.text is not None:
            texts.update((spot.path, target.text) for spot in spots)
            # No version has this content version, so the two sides are sure to be compared.
            like = replace(like, written=-1)
        pairs.append((plan.present_state(target), State(like, spots) if spots else None))
    for comparison in comparisons_of(pairs):
        after = comparison.after
        found.append(
            comparison._replace(after=after._replace(text=texts.get(after.path))) if after else comparison
        )
    return found + comparisons_of(map(states_of, plan.outside))
