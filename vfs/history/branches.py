"""Branches, and transactions: branches that are merged only if nothing that they used has changed."""

import errno
import re
from contextlib import suppress

from backends import CairnError
from backends.postgres.arguments import MAIN, Merge, Tree
from backends.postgres.driver.errors import ReviewError
from backends.postgres.replies import Branch, Difference, RemovedBranch
from vfs.core.access.agents import check_label, is_label
from vfs.core.fs.open_trees import Trees
from vfs.history.plans.commit_plan import CommitOptions, Outcome, plan_and_commit
from vfs.history.plans.comparisons import Comparison, comparisons_of
from vfs.history.plans.merge import plan_merge
from vfs.history.plans.plan import MergeConflict, Plan
from vfs.history.source_changes import SourceChanges

_REFERENCE = re.compile(r"([A-Za-z0-9._-]{1,63})@([0-9]{1,9})")


def no_such_branch(name: str) -> CairnError:
    return CairnError(
        errno.ENOENT,
        f"There is no branch {name[:80]!r} that you may use. See mountctl branch list or .vfs/branches.",
    )


class Branches:
    """The branches that one agent may use: adding, merging, removing and restoring them."""

    def __init__(self, trees: Trees) -> None:
        self._trees = trees
        self._calls = trees.shared.lease.calls.review

    async def all(self) -> list[Branch]:
        return [branch for branch in await self._calls.branches() if is_label(branch.name)]

    async def find(self, name: str) -> Branch | None:
        return next(iter(await self._calls.branches(name)), None) if is_label(name) else None

    async def named(self, name: str) -> Branch:
        if branch := await self.find(name):
            return branch
        if removed := await self._last_removed(name):
            raise CairnError(
                errno.ENOENT,
                f"Branch {name} has been removed, and its unmerged work is kept. To get it back, write "
                f"undrop {removed.reference} to .vfs/ctl, or run: {removed.command}",
            )
        raise no_such_branch(name)

    async def current(self) -> Branch | None:
        """The one that this client was started on."""
        wanted = self._trees.first.tree.branch
        return next((b for b in await self._calls.branches() if b.id == wanted), None) if wanted else None

    async def own(self) -> Branch | None:
        """The one that this client was started on, for a command that merges it."""
        branch = await self.current()
        if branch and not is_label(branch.name):
            raise CairnError(errno.EINVAL, "A transaction lands when its command succeeds. Just exit with 0.")
        return branch

    async def add(self, name: str, at: int | None = None) -> Branch:
        await self._trees.shared.audit.read_set.require_disclosable()
        return await self._calls.add_branch(check_label(name, "a branch"), at)

    async def remove(self, branch: Branch) -> RemovedBranch | None:
        """Takes a branch out of use. Returns what is kept of it, if it holds unmerged work."""
        # What is refused here is kept as refused content.
        with suppress(CairnError):
            await self._trees.open(Tree(branch.id)).files.commit_all()
        return await self._calls.remove_branch(branch.id)

    async def removed(self, *, own: bool = False, limit: int | None = None) -> list[RemovedBranch]:
        """Those that the caller may restore, newest first. With `own`, only those that it wrote in."""
        return await self._calls.removed_branches(own=own, limit=limit)

    async def restore(self, reference: str) -> Branch:
        """Brings back the removed branch NAME@ID, or the last one that had a name."""
        if last := await self._last_removed(reference) if "@" not in reference else None:
            reference = last.reference
        match = _REFERENCE.fullmatch(reference)
        if match and (branch := await self._calls.restore_branch(int(match[2]), reference)):
            return branch
        raise CairnError(
            errno.ENOENT,
            f"There is no removed branch {reference[:80]!r} that you may restore. One is kept only if it has "
            "unmerged work, and until its retention ends. See mountctl branch list --removed or .vfs/status.",
        )

    async def _last_removed(self, name: str) -> RemovedBranch | None:
        found = await self.removed()
        return next((one for one in found if name in (one.reference, one.reference.partition("@")[0])), None)

    async def changes(self, branch: Branch) -> list[Comparison]:
        _, differences, _ = await self._calls.branch_changes(branch.id)
        visible = await SourceChanges.of(self._trees.open(MAIN)).visible(differences)
        return comparisons_of((d.before, d.after) for d in visible)

    async def submit(self, branch: Branch, message: str = "", *, may_approve: bool = False) -> int:
        """Returns the request's id. With `may_approve`, a person who submits it may also decide on it."""
        await self.finish_writing(branch)
        return await self._calls.submit_branch(
            branch.id, self._trees.shared.queue.message_or(message), may_approve
        )

    async def merge(self, branch: Branch, *, dry_run: bool = False) -> Outcome:
        """Afterwards the branch is a fresh copy of main."""
        advice = "In the branch, make those files what they are on main, and merge again."
        try:
            return await self._apply(
                branch, CommitOptions(f"Merge branch {branch.name}", advice, dry_run), transaction=False
            )
        except ReviewError as error:
            how = f"Nothing was merged. Use submit {branch.name}, with mountctl branch or in .vfs/ctl."
            raise CairnError(error.errno, f"{error.message} {how}", error.path) from error

    async def commit(self, branch: Branch) -> Outcome | int:
        """Merges a branch as a transaction, and removes it. One with changes that may only be proposed
        becomes a request instead, whose id is returned."""
        label = f"Commit {branch.name}" if is_label(branch.name) else None
        try:
            return await self._apply(branch, CommitOptions(label, "Do the work again."), transaction=True)
        except ReviewError:
            if refusal := (await self._calls.branch_changes(branch.id))[0].refusal:
                raise _refused(refusal) from None
            request = await self.submit(branch)
        await self.remove(branch)
        return request

    async def finish_writing(self, branch: Branch) -> None:
        await self._trees.open(Tree(branch.id)).files.commit_all()
        await self._trees.shared.audit.flush()

    async def _apply(self, branch: Branch, how: CommitOptions, *, transaction: bool) -> Outcome:
        await self.finish_writing(branch)

        async def make_plan(plan: Plan) -> None:
            nonlocal branch
            branch, differences, read = await self._calls.branch_changes(branch.id)
            if transaction and branch.refusal:
                raise _refused(branch.refusal)
            if any(
                difference.hidden for difference in await SourceChanges.of(plan.tree).visible(differences)
            ):
                raise CairnError(
                    errno.EACCES,
                    "Nothing was merged, since some of the changes are out of your sight. Ask the owner.",
                )
            await plan_merge(plan, differences + read * transaction, strict=transaction)
            if transaction:
                _refuse_what_others_made_too(plan, differences)

        def finish(writers: list[list[int]]) -> Merge:
            return Merge(branch.id, branch.head, branch.forked_at, transaction, writers)

        return await plan_and_commit(self._trees.open(MAIN), make_plan, how._replace(finish=finish))


def _refuse_what_others_made_too(plan: Plan, differences: list[Difference]) -> None:
    """A merge lets two new folders, or equal new files, pass as one. A transaction must not."""
    removed = {spot.path for d in differences if d.before and not d.after for spot in d.before.spots}
    for document, after in ((d.document, d.after) for d in differences if not d.before and not d.outside):
        target = plan.targets.get(document)
        if after and target and not target.wanted and after.spots[0].path not in removed:
            plan.conflicts[document] = MergeConflict(after.spots[0].path, "it has been made meanwhile")


def _refused(refusal: str) -> CairnError:
    return CairnError(errno.EACCES, f"Nothing was committed, since a write was refused: {refusal}")
