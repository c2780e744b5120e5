"""The past: reading it, naming its commits, and going back to it."""

import errno
from collections.abc import AsyncGenerator
from contextlib import aclosing
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

import trio

from backends import CairnError
from backends.postgres.arguments import Selection, Tree
from backends.postgres.replies import Moment, Tag
from vfs.core.access.agents import check_label, is_label
from vfs.core.fs.open_trees import Trees
from vfs.formats.diff import Blame, is_text
from vfs.formats.merge import MERGE_LIMIT
from vfs.formats.paths import display_path, is_within
from vfs.history.log import Save, log
from vfs.history.plans.commit_plan import CommitOptions, Outcome, plan_and_commit
from vfs.history.plans.comparisons import Comparison, comparisons_of, states_of
from vfs.history.plans.restore import plan_restore
from vfs.history.plans.undo import plan_undo, revised
from vfs.history.source_changes import RestorePoint, SourceChanges
from vfs.history.when import When, commit_at, is_when, time_at

_TIMELINE_PAGE = 500
_SAVES_EXPLAINED = 30


class BlamedLine(NamedTuple):
    """A line of a file, with the commit that last wrote it."""

    text: bytes
    # None if it is older than all that can still be read.
    commit: int | None
    agent: str | None
    time: datetime | None


class History:
    """One tree's log, blame, tags, restore and undo. Every front end calls these."""

    def __init__(self, trees: Trees) -> None:
        self._trees = trees
        self._tree = trees.first
        self._calls = self._tree.calls.history

    async def commit_at(self, when: When) -> int:
        return await commit_at(self._calls, str(when))

    async def selection(
        self,
        agent: str | None = None,
        since: When | None = None,
        until: When | None = None,
        commit: When | None = None,
        **more: Any,
    ) -> Selection:
        """The commits that pass all these filters."""
        number = await self.commit_at(commit) if isinstance(commit, str) else commit
        after, last = [None if when is None else await self.commit_at(when) for when in (since, until)]
        if after is not None and last is not None and after > last:
            raise CairnError(errno.EINVAL, f"--since {since} is later than --until {until}. Swap them.")
        name = None if agent is None else check_label(agent, "an agent")
        return Selection(after=after, until=last, agent=name, commit=number, **more)

    def log(
        self, path: bytes = b"", selection: Selection | None = None, *, with_quiet: bool = False
    ) -> AsyncGenerator[Save, None]:
        return log(self._calls, path, selection or Selection(), with_quiet=with_quiet)

    async def changes(
        self, selection: Selection, path: bytes = b"", *, with_quiet: bool = True
    ) -> list[Comparison]:
        """What the selected commits did at or under a path, or to the file that is there."""
        there = await self._tree.metadata.at(path)
        items = await revised(self._calls, selection, path)
        found = comparisons_of((r.before, r.after) for item in items for r in item.revisions)
        if there and path:
            # A folder or file may have had another path at the time.
            states = [s for item in items for r in item.revisions for s in (r.before, r.after) if s]
            documents = list({state.stat.document for state in states})
            inside = {
                state.stat.document
                for state in await self._calls.states(documents)
                if state and any(is_within(spot.path, path) for spot in state.spots)
            }
        else:
            inside = set()
        rows = comparisons_of(map(states_of, await SourceChanges.of(self._tree).changes(selection, path)))
        return [c for c in found if _concerns(c, path, inside) and (with_quiet or not c.is_quiet)] + rows

    async def blame(self, path: bytes) -> list[BlamedLine]:
        metadata, contents = self._tree.metadata, self._tree.contents
        await metadata.catch_up()
        stat = await metadata.at(path)
        if stat is None or not stat.is_file:
            raise CairnError(
                errno.ENOENT, f"There is no file {display_path(path)} in the workspace. Check the path."
            )
        if stat.size > MERGE_LIMIT or not is_text(text := await contents.read_all(stat)):
            raise CairnError(
                errno.EINVAL, f"{display_path(path)} is binary or over 1 MiB. See mountctl log instead."
            )
        self._tree.audit.read(self._tree.calls.tree, None, path, stat.document)
        blame: Blame[Moment] = Blame(text)
        newer: Moment | None = None
        async for older in self._timeline(stat.document, stat.version + 1):
            if newer and newer.kind == "append":
                blame.step_append(newer, older.stat.size)
            elif newer and newer.stat.content_version != older.stat.content_version:
                if older.stat.forgotten:
                    break
                earlier = await contents.read_all(older.stat) if older.stat.size <= MERGE_LIMIT else b""
                await trio.to_thread.run_sync(blame.step, newer, earlier)
            newer = older
            if blame.done:
                break
        else:
            if newer:
                blame.step(newer, b"")
        return [
            BlamedLine(line, *((by.commit, by.agent, by.time) if by else (None, None, None)))
            for line, by in zip(blame.lines, blame.labels, strict=True)
        ]

    async def _timeline(self, document: int, before: int) -> AsyncGenerator[Moment, None]:
        while True:
            page = await self._calls.timeline(document, before, _TIMELINE_PAGE)
            for moment in page:
                # A file that is made anew is empty for a moment, and its lines are no newer for that.
                if moment.kind != "create" or moment.stat.size or moment is page[-1]:
                    yield moment
            if len(page) < _TIMELINE_PAGE:
                return
            before = page[-1].commit

    async def tags(self) -> list[Tag]:
        return await self._calls.tags()

    async def add_tag(self, name: str, when: str = "now") -> int:
        if is_label(name) and is_when(name):
            raise CairnError(
                errno.EINVAL, f"{name} reads as a commit, a time or an age. Name the tag otherwise."
            )
        commit = await self.commit_at(when)
        await self._calls.put_tag(check_label(name, "a tag"), commit)
        return commit

    async def remove_tag(self, name: str) -> None:
        await self._calls.remove_tag(check_label(name, "a tag"))

    async def restore(
        self, path: bytes, to: When, *, dry_run: bool = False, skip_conflicts: bool = False
    ) -> Outcome:
        commit, tree = await self.commit_at(to), self._tree.calls.tree
        if tree.branch and commit > (forked := await self._forked_at(tree.branch)):
            raise CairnError(
                errno.EINVAL, f"In a branch, restore goes back to main's commits up to its fork, {forked}."
            )
        await self._trees.first.files.commit_all()
        past = self._trees.open(Tree(at=commit)).metadata
        advice = "Restore the rest with --skip-conflicts."
        how = CommitOptions(
            f"Restore {display_path(path)[:2000]} to commit {commit}", advice, dry_run, skip_conflicts
        )
        point = RestorePoint(path, commit, time_at(str(to)), self._calls)
        return await plan_and_commit(self._tree, partial(plan_restore, past=past, point=point), how)

    async def undo(
        self, path: bytes = b"", *, dry_run: bool = False, skip_conflicts: bool = False, **filters: Any
    ) -> Outcome:
        """Reverses the commits that pass the filters, which are those of `selection`."""
        selection = await self.selection(**filters)
        await self._trees.first.files.commit_all()
        how = CommitOptions(
            _undo_label(selection),
            "Undo the rest with --skip-conflicts.",
            dry_run,
            skip_conflicts,
            stored_advice="A stored file can go back to an earlier version with restore.",
            source_advice="In a source, undo the later changes first. A row's earlier values are in log -p.",
        )
        outcome = await plan_and_commit(self._tree, partial(plan_undo, selection=selection, path=path), how)
        if outcome.changes or outcome.conflicts:
            return outcome
        saves: list[Save] = []
        async with aclosing(self.log(path, selection, with_quiet=True)) as entries:
            while len(saves) < _SAVES_EXPLAINED and (save := await anext(entries, None)):
                saves.append(save)
        return outcome._replace(undone_by=tuple(sorted({by for save in saves for by in save.undone_by})))

    async def _forked_at(self, branch: int) -> int:
        return next((b.forked_at for b in await self._tree.calls.review.branches() if b.id == branch), 0)


def _concerns(comparison: Comparison, path: bytes, inside: set[int]) -> bool:
    sides = [side for side in (comparison.before, comparison.after) if side]
    return any(
        is_within(side.path, path)
        or side.stat.document in inside
        or (comparison.renamed and is_within(path, side.path))
        for side in sides
    )


def _undo_label(selection: Selection) -> str:
    parts = {
        "commit {}": selection.commit,
        "run {}": selection.run,
        "the changes by {}": selection.agent,
        "after commit {}": selection.after,
        "up to commit {}": selection.until,
    }
    return " ".join(["Undo", *(text.format(value) for text, value in parts.items() if value is not None)])
