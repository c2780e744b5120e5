"""Applying a plan as one commit, and planning again if the tree has moved meanwhile."""

import errno
import os
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from typing import NamedTuple

import trio
from msgspec.structs import replace

from backends import CairnError
from backends.postgres.arguments import DryRun, Guard, Logged, Op, Reverse
from backends.postgres.driver.errors import ChangedError, DryRunError
from backends.postgres.replies import NamedPath, State
from vfs.core.commit.save_groups import OpenSave
from vfs.core.fs.open_trees import OpenTree
from vfs.formats.paths import is_within
from vfs.history.plans.comparisons import Comparison, comparisons_of, states_of
from vfs.history.plans.order_ops import Ordering
from vfs.history.plans.plan import MergeConflict, Plan
from vfs.history.source_changes import SourceChanges

MAX_OPS = 250_000

_RETRY_SECONDS = 30.0
_CONFLICTS_NAMED = 50
# A name that was free or taken when it was looked up may be otherwise by now, and no guard covers that.
_RACES = (errno.EEXIST, errno.ENOTEMPTY, errno.ENOENT)
_RACES_RETRIED = 3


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
