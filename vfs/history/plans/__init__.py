"""Change sets: working out what a merge, an approval, an undo or a restore does to a tree as it is now,
and applying that as one commit."""

from vfs.history.plans.commit_plan import CommitOptions, Outcome, PlanConflictsError, plan_and_commit
from vfs.history.plans.comparisons import Comparison, Version, comparisons_of, states_of
from vfs.history.plans.merge import plan_merge
from vfs.history.plans.plan import MergeConflict, Plan
from vfs.history.plans.restore import plan_restore
from vfs.history.plans.undo import plan_undo, revised

__all__ = [
    "CommitOptions",
    "Comparison",
    "MergeConflict",
    "Outcome",
    "Plan",
    "PlanConflictsError",
    "Version",
    "comparisons_of",
    "plan_and_commit",
    "plan_merge",
    "plan_restore",
    "plan_undo",
    "revised",
    "states_of",
]
