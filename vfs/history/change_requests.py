"""Change requests: proposals and submitted branches that wait for a person's decision."""

import errno
import math
import os
import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress
from functools import partial
from typing import Literal, NamedTuple

import trio
from msgspec.structs import replace

from backends import CairnError, OutageError, suppress_errno
from backends.postgres.arguments import MAIN, Approve, Stage, Tree
from backends.postgres.replies import Branch, Difference, Request
from vfs.core.access.agents import check_label
from vfs.core.commit.committer import clean_text
from vfs.core.commit.save_groups import OpenSave
from vfs.core.fs.open_trees import Trees
from vfs.formats.paths import display_path, is_within
from vfs.history.plans.commit_plan import CommitOptions, Outcome, PlanConflictsError, plan_and_commit
from vfs.history.plans.comparisons import Comparison, comparisons_of
from vfs.history.plans.merge import plan_merge
from vfs.history.plans.plan import MergeConflict, Plan
from vfs.history.source_changes import SourceChanges

MAX_COMMENT_LENGTH = 16384

_PAGE = 50
_FORKS_TRIED = 10
_SOURCE_SECONDS = 2
_REFERENCE = re.compile(r"#?([0-9]{1,9})(?:@([0-9]{1,9}))?")


class Review(NamedTuple):
    """A change request, and whether it could be merged now."""

    request: Request
    conflicts: list[MergeConflict]
    # Each path whose file the live tree has moved since, and where its change would now apply.
    moved: list[tuple[bytes, bytes]]

    @property
    def is_pending(self) -> bool:
        return self.request.state in ("open", "changes requested")

    @property
    def state(self) -> str:
        if self.request.approver and self.request.state == "merged":
            return "approved"
        return "in conflict" if self.conflicts and self.request.state == "open" else self.request.state

    @property
    def reference(self) -> str:
        return f"{self.request.id}@{self.request.revision}"

    @property
    def turned_down(self) -> list[Difference]:
        """The rejected and withdrawn changes that the caller can see."""
        return [d for d in self.request.changes if d.outcome in ("rejected", "withdrawn") and not d.hidden]

    def may_be_decided_by(self, agent: str) -> bool:
        if self.request.approver:
            return agent == self.request.approver
        return agent != self.request.agent or self.request.author_may_decide

    def changes(self, outcome: str | None = None) -> list[Comparison]:
        """Those that have had an outcome; with None, those that still wait, or the files that a question is
        about, as if they were new."""
        if self.request.approver and outcome is None:
            return comparisons_of((None, state) for state in self.request.about)
        return comparisons_of((d.before, d.after) for d in self.request.changes if d.outcome == outcome)

    @property
    def paths(self) -> list[bytes]:
        """What still waits; or, once nothing does, all that it held."""
        outcomes = [None] if self.is_pending else ["merged", "rejected", "withdrawn"]
        return sorted({path for outcome in outcomes for path in self.paths_of(outcome)})

    def paths_of(self, outcome: str | None) -> list[bytes]:
        return sorted({path for c in self.changes(outcome) for path in (c.paths if c.renamed else [c.path])})


class _Found(NamedTuple):
    """A request as the caller may see it, which is all that leaves this module."""

    request: Request
    # The same changes in the same order, with whole rows, to check and to commit.
    whole: list[Difference]

    def unmasked(self, changes: list[Difference]) -> list[Difference]:
        """The whole form of some of `request.changes`, leaving out those of which nothing is visible."""
        whole = dict(zip(map(id, self.request.changes), self.whole, strict=True))
        return [whole[id(change)] for change in changes if _paths(change)]


class Requests:
    """The change requests that one agent can see: listing, submitting and deciding them."""

    def __init__(self, trees: Trees) -> None:
        self._trees = trees
        self._calls = trees.shared.lease.calls.review

    async def all(
        self, *, agent: str | None = None, pending: bool | None = None
    ) -> AsyncGenerator[Review, None]:
        """Newest first: the caller's own, and for a person all that it can see a part of."""
        agent, before = agent and check_label(agent, "an agent"), None
        while True:
            page, before = await self._calls.requests(agent, pending, before, _PAGE)
            for request in page:
                if found := await self._listed(request):
                    yield await self._review(found)
            if before is None:
                return

    async def exists(self, number: int) -> bool:
        request = await self._calls.request(number) if number < 1 << 31 else None
        return request is not None and await self._listed(request) is not None

    async def get(self, reference: str) -> Review:
        found, revision = await self._find(reference)
        request = found.request
        if revision not in (None, request.revision):
            raise CairnError(
                errno.ESTALE, f"Request {request.id} is now at revision {request.revision}. Leave out the @."
            )
        return await self._review(found)

    async def note_shown(self, review: Review) -> None:
        """A decision that names no revision is then about this one."""
        if review.is_pending and review.request.shown != review.request.revision:
            await self._calls.answer(review.request.id, review.request.revision, "shown", None, None)

    async def label(self) -> None:
        """Gives the run's open request the message that is set, if it has none."""
        if message := self._trees.shared.queue.message:
            await self._calls.submit_proposals(message, seal=False)

    async def gathering(self) -> int | None:
        """The request that holds what this client has proposed, if it has."""
        return await self._calls.submit_proposals(None, seal=False)

    async def submit(self, message: str) -> int:
        await self._trees.first.files.commit_all()
        number = await self._calls.submit_proposals(self._trees.shared.queue.message_or(message), seal=True)
        if number is None:
            raise CairnError(errno.EINVAL, "This mount has proposed nothing new. See .vfs/status.")
        return number

    async def comment(self, reference: str, text: str, *, request_changes: bool = False) -> None:
        (request, _), revision = await self._find(reference)
        if (comment := _comment(text)) is None:
            raise CairnError(errno.EINVAL, "The comment is empty. Say something.")
        kind: Literal["changes requested", "comment"] = "changes requested" if request_changes else "comment"
        await self._calls.answer(request.id, revision or request.revision, kind, comment, None)

    async def close(
        self,
        reference: str,
        how: Literal["rejected", "withdrawn"],
        paths: Sequence[bytes] = (),
        text: str = "",
    ) -> None:
        found, revision = await self._find(reference)
        request = found.request
        documents = [d.document for d in _chosen(request, paths, with_folders=False)] if paths else None
        revision = revision or (request.shown if how == "rejected" else None) or request.revision
        if how == "rejected" and not paths and any(d.outside and not _paths(d) for d in _waiting(request)):
            raise _out_of_sight(request)
        await self._calls.answer(request.id, revision, how, _comment(text), documents)

    async def approve(self, reference: str, paths: Sequence[bytes] = (), text: str = "") -> Outcome:
        found, given = await self._find(reference)
        request = found.request
        if request.approver:
            if paths:
                raise CairnError(
                    errno.EINVAL, f"Request {request.id} is a workflow's question. Name no paths."
                )
            # Its files can be read without it being shown. Then only the first revision is surely seen.
            await self._calls.answer(
                request.id, given or request.shown or 1, "approved", _comment(text), None
            )
            return Outcome([], [])
        revision = given or request.shown or request.revision
        chosen = _chosen(request, paths, with_folders=True)
        documents = [difference.document for difference in chosen] if paths else None
        await self._calls.answer(request.id, revision, "approvable", None, documents)
        if any(difference.hidden and difference.outside for difference in chosen):
            raise _out_of_sight(request)
        if revision != request.revision or any(difference.hidden for difference in chosen):
            raise CairnError(errno.ESTALE, f"Request {request.id} is not as you saw it. Show it again.")
        op = partial(Approve, request.id, revision, documents, _comment(text))
        advice = (
            f"Approve the other paths with --path, or reject request {request.id} so that it can be redone."
        )
        how = CommitOptions(request.message or f"Merge request {request.id}", advice, finish=op)
        whole = found.unmasked(chosen)
        return await plan_and_commit(self._trees.open(MAIN), lambda plan: plan_merge(plan, whole), how)

    async def restore(self, reference: str, paths: Sequence[bytes] = ()) -> Branch:
        """Makes a private branch that holds what was rejected or withdrawn, at or under some paths or all."""
        found, _ = await self._find(reference)
        request = found.request
        turned_down = Review(request, [], []).turned_down
        if not turned_down:
            raise CairnError(
                errno.EINVAL, f"Nothing of request {request.id} that you can see was rejected or withdrawn."
            )
        chosen = _under(turned_down, paths, f"Request {request.id} has no such change", with_folders=True)
        files = [difference for difference in chosen if not difference.outside]
        branch = await self._add_branch(f"request-{request.id}", await self._fork_point(request, files))
        tree, label = self._trees.open(Tree(branch.id)), f"Restore request {request.id}"
        try:
            await plan_and_commit(
                tree, lambda plan: plan_merge(plan, files), CommitOptions(label, "Try again.")
            )
            if rows := [_staged(difference) for difference in found.unmasked(chosen) if difference.outside]:
                await tree.committer.commit(rows, OpenSave(os.getpid()), label=label)
        except CairnError:
            await self._calls.remove_branch(branch.id)
            raise
        return branch

    async def _add_branch(self, stem: str, fork: int, number: int = 1) -> Branch:
        """Numbers the name while it is taken, which may be by a branch that the caller cannot see."""
        with suppress_errno(errno.EEXIST):
            return await self._calls.add_branch(stem + f"-{number}" * (number > 1), fork, private=True)
        return await self._add_branch(stem, fork, number + 1)

    async def _fork_point(self, request: Request, changes: list[Difference]) -> int:
        """The latest commit to which the changes apply, so that a merge still meets what main has done since.

        Proposals lie over the live tree, so each of their files may have started from another commit.
        """
        main = self._trees.open(MAIN).metadata
        await main.catch_up()
        starts = {state.stat.version for d in changes for state in (d.before, d.after) if state}
        tried = sorted(starts, reverse=True)
        tried = tried[:_FORKS_TRIED] + tried[_FORKS_TRIED:][-_FORKS_TRIED:]
        for commit in (main.cursor.commit, *filter(None, [request.forked_at]), *tried):
            tree = self._trees.open(Tree(at=commit))
            await tree.metadata.catch_up()
            if not (conflicts := (await plan_merge(Plan(tree), changes)).conflicts):
                return commit
        raise PlanConflictsError(
            sorted(set(conflicts.values())), "Restore some paths at a time, with --path."
        )

    async def _visible(self, request: Request, *, ask_sources: bool = True) -> _Found:
        source_log = SourceChanges.of(self._trees.open(MAIN))
        changes = await source_log.visible(request.changes, ask_sources=ask_sources)
        return _Found(replace(request, changes=changes), request.changes)

    async def _if_visible(self, request: Request) -> _Found | None:
        """None if all that Postgres showed of it is hidden rows, unless it is the caller's own."""
        found = await self._visible(request)
        is_all_hidden = any(map(_paths, found.whole)) and not any(map(_paths, found.request.changes))
        return None if is_all_hidden and request.agent != self._trees.first.agent else found

    async def _listed(self, request: Request) -> _Found | None:
        """A source that fails must not hold up a list, so its request is listed with nothing that it says."""
        if not any(difference.is_guarded for difference in request.changes):
            return await self._if_visible(request)
        with trio.move_on_after(_SOURCE_SECONDS), suppress(CairnError):
            return await self._if_visible(request)
        return await self._visible(replace(request, message=None, notes=[]), ask_sources=False)

    async def _find(self, reference: str) -> tuple[_Found, int | None]:
        if not (match := _REFERENCE.fullmatch(reference.strip())):
            raise CairnError(
                errno.EINVAL, f"{reference[:80]!r} names no request. Write its id, like 3, or 3@2."
            )
        if (request := await self._calls.request(int(match[1]))) and (
            found := await self._if_visible(request)
        ):
            if match[2] and not int(match[2]):
                raise CairnError(
                    errno.EINVAL, f"Revisions start at 1, and request {request.id} is at {request.revision}."
                )
            return found, int(match[2]) if match[2] else None
        raise CairnError(
            errno.ENOENT, f"There is no request {match[1]}. See mountctl request list or .vfs/requests."
        )

    async def _review(self, found: _Found) -> Review:
        request = found.request
        waiting = found.unmasked([d for d in _waiting(request) if d.outside or not d.hidden])
        if not waiting:
            return Review(request, [], [])
        tree = self._trees.open(MAIN)
        await tree.metadata.catch_up()
        plan = Plan(tree)
        # A source that is down must not hold up the list. An approval checks its rows again.
        with (
            trio.move_on_after(_SOURCE_SECONDS if any(d.outside for d in waiting) else math.inf),
            suppress(OutageError),
        ):
            await plan_merge(plan, waiting, for_anyone=True)
        moved = []
        for difference in waiting:
            target, after = plan.targets.get(difference.document), difference.after or difference.before
            if target and after and target.origins and (keys := target.wanted or target.present):
                there = plan.wanted_path(keys[0])
                moved += (
                    [(after.spots[0].path, there)] if all(spot.path != there for spot in after.spots) else []
                )
        return Review(request, sorted(plan.conflicts.values()), sorted(moved))


def _comment(text: str) -> str | None:
    return clean_text(text, "A comment", MAX_COMMENT_LENGTH)


def _paths(difference: Difference) -> list[bytes]:
    return [spot.path for state in (difference.before, difference.after) if state for spot in state.spots]


def _waiting(request: Request) -> list[Difference]:
    return [difference for difference in request.changes if difference.outcome is None]


def _out_of_sight(request: Request) -> CairnError:
    return CairnError(
        errno.EACCES,
        f"Request {request.id} changes rows or columns that are out of your sight. Choose the other paths "
        "with --path, or leave it to a person who sees all of it.",
    )


def _staged(difference: Difference) -> Stage:
    assert difference.outside
    before, after = (side.text if side else None for side in (difference.before, difference.after))
    return Stage(difference.outside[0], _paths(difference)[0], before, after)


def _chosen(request: Request, paths: Sequence[bytes], *, with_folders: bool) -> list[Difference]:
    """The waiting changes under any of the paths, or all. `with_folders` adds the new folders they need."""
    return _under(
        _waiting(request), paths, f"Request {request.id} has no waiting change", with_folders=with_folders
    )


def _under(
    changes: list[Difference], paths: Sequence[bytes], missing: str, *, with_folders: bool
) -> list[Difference]:
    if not paths:
        return changes
    for path in paths:
        if not any(is_within(own, path) for difference in changes for own in _paths(difference)):
            raise CairnError(errno.EINVAL, f"{missing} at {display_path(path)}. Show it to see its paths.")
    chosen = {d.document: d for d in changes if any(is_within(own, p) for own in _paths(d) for p in paths)}
    new_folders = {d.document: d for d in changes if with_folders and d.after and not d.before}
    needing = list(chosen.values())
    while needing:
        after = needing.pop().after
        for folder in (spot.folder for spot in (after.spots if after else [])):
            if folder in new_folders and folder not in chosen:
                chosen[folder] = new_folders[folder]
                needing.append(chosen[folder])
    return list(chosen.values())
