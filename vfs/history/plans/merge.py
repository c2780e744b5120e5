"""The plan that brings a branch's or a request's changes into a tree."""

from collections.abc import Sequence

from backends.postgres.replies import Difference
from vfs.history.plans.apply_change import Change
from vfs.history.plans.plan import Plan
from vfs.history.plans.resolve_names import work_out
from vfs.history.row_masks import change_in


async def plan_merge(
    plan: Plan, differences: Sequence[Difference], *, strict: bool = False, for_anyone: bool = False
) -> Plan:
    """With `strict`, a source's row must be just as it was. The database holds stored files to that.

    With `for_anyone`, the plan is not to be committed: it finds the conflicts that any reviewer would meet.
    """
    changes = [
        Change(d.document, d.document, d.before, d.after, d.writers) for d in differences if not d.outside
    ]
    await work_out(plan, _paired(changes))
    rows = []
    # Their documents are the negatives of numbers that rise as they are staged.
    for difference in sorted(differences, key=lambda difference: -difference.document):
        if row := change_in(difference):
            rows.append(row)
            plan.outside_writers[row.path] = difference.writers
    await plan.add_outside(rows, strict=strict, for_anyone=for_anyone)
    return plan


def _paired(changes: list[Change]) -> list[Change]:
    """A file that was removed and made anew at its path has been edited, and is merged as one."""

    def path_if(change: Change, *, made: bool) -> bytes | None:
        state, other = (change.after, change.before) if made else (change.before, change.after)
        is_plain = state and not other and state.stat.is_file and state.stat.nlink == 1
        return change.path if is_plain else None

    made = {path: change for change in changes if (path := path_if(change, made=True))}
    remade = {path for change in changes if (path := path_if(change, made=False)) and path in made}
    return [
        change._replace(after=made[change.path].after, writers=change.writers + made[change.path].writers)
        if path_if(change, made=False) in remade
        else change
        for change in changes
        if path_if(change, made=True) not in remade
    ]
