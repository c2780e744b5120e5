"""Deciding what a whole-file save commits, when the file may have changed since its writer saw it."""

import errno
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

import trio
from msgspec import Struct

from backends import CairnError
from backends.postgres.api.calls import Calls
from backends.postgres.arguments import StaleSave
from backends.postgres.replies import Outcome, SaveContext, Stat
from vfs.core.commit.save_groups import DirEntry
from vfs.core.content.reader import ContentReader
from vfs.core.lru import LruDict
from vfs.core.programs import Attention
from vfs.core.write.base_choice import BaseChoice, replaces_most, surest, with_earlier, with_other_runs
from vfs.core.write.merge_bases import MergeBase
from vfs.formats.merge import MERGE_LIMIT, is_markdown, merge_keeping_ours
from vfs.formats.paths import display_path

_MAX_COMPARED = 32 << 20
_MAX_CONTEXTS = 256
_CONTEXT_SECONDS = 60


@dataclass(slots=True)
class Target:
    """The version that a save replaces, and what its writer knew at the start. Its flushes share this."""

    place: DirEntry
    theirs: Stat
    bases: Sequence[MergeBase]
    # The writer has named its base, so what its agent has read since does not count.
    is_base_given: bool = False
    # For a copy that fetches have replaced: the commit that wrote the first version that it had.
    fetched_since: int | None = None
    # The save began by removing `theirs`, and can no longer be refused.
    is_removed: bool = False
    context: SaveContext | None = None
    # Whether an earlier flush was logged as a stale save, which must not outlive it.
    is_recorded: bool = False


class Submission(Struct, frozen=True):
    """What a whole-file save has written."""

    # The file that will hold it.
    inode: int
    size: int
    read: Callable[[], Awaitable[bytes]]
    # Why it is not to be merged, if it is not.
    overwrites: str | None = None
    is_quiet: bool = False
    is_by_git: bool = False


class MergeDecision(Struct, frozen=True):
    """What a whole-file save is to commit: its own bytes, or a merge of them."""

    # The version that the save was made from, if one was found.
    base: MergeBase | None = None
    # Whether the agent has ever read the file, as far as was looked.
    has_read: bool = False
    stale_op: StaleSave | None = None
    # What is committed in place of the submitted bytes, which are in `stale_op`.
    merged: bytes | None = None


class _Finding(Struct, frozen=True):
    outcome: Outcome | None = None
    reason: str = ""
    base: MergeBase | None = None
    merged: bytes | None = None
    # The version of the edit that it dropped, if that is not the latest.
    unseen: Stat | None = None


class StaleSaves:
    """Finds out whether a whole-file save is stale, and then merges it, notes a conflict or refuses it."""

    def __init__(self, calls: Calls, contents: ContentReader) -> None:
        self._calls, self._contents = calls, contents
        # Rises with each conflict that this client's saves may have left.
        self.conflicts = 0
        # Those that came with an open or a lookup: for which version, and when.
        self._contexts: LruDict[DirEntry, tuple[SaveContext, int, float]] = LruDict(_MAX_CONTEXTS)

    def keep_context(self, place: DirEntry, version: int, context: SaveContext | None) -> None:
        self._contexts.pop(place, None)
        if context:
            self._contexts[place] = self._cached(context), version, time.monotonic()

    def has_context(self, place: DirEntry, version: int) -> bool:
        kept = self._contexts.get(place)
        return kept is not None and kept[1] == version and time.monotonic() - kept[2] < _CONTEXT_SECONDS

    async def require_acceptable(self, target: Target) -> None:
        """Refuses early a save that `resolve` is sure to refuse."""
        if not _is_current(target):
            choice = await self._choice(target)
            await self._require_acceptable(target, choice, is_quiet=False)

    async def has_outdated_base(self, target: Target) -> bool:
        """Whether its writer last saw an older version, which is what a merge needs."""
        if _is_current(target):
            return False
        choice = await self._choice(target)
        base = await choice.closest(None)
        return base is not None and await choice.is_outdated(base, None)

    async def resolve(self, target: Target, save: Submission) -> MergeDecision:
        """Raises if `on-conflict` refuses the save."""
        bases, theirs, ours = list(target.bases), target.theirs, None
        has_read, since = any(base.is_read for base in bases), 0
        if _is_current(target):
            found = _Finding(base=surest(bases))
        elif save.is_by_git:
            is_known = surest(bases) is not None and not theirs.quiet
            found = _Finding("overwritten", "git rewrote it") if is_known else _Finding()
        else:
            choice = await self._choice(target)
            await self._require_acceptable(target, choice, is_quiet=save.is_quiet)
            ours = await save.read() if save.size <= MERGE_LIMIT else None
            found = await self._find(target, save, choice, ours)
            has_read, since = choice.has_read, choice.known_before(found.unseen or theirs)
        if found.outcome is None and not target.is_recorded:
            return MergeDecision(found.base, has_read)
        self.conflicts += found.outcome == "conflict"
        submitted = None if found.merged is None else ours
        if submitted is not None and found.base:
            since = found.base.version.version if found.base.submitted is None else found.base.merged_since
        stale_op = StaleSave(
            save.inode, theirs.inode, theirs.version, found.outcome, found.reason, submitted, since
        )
        return MergeDecision(found.base, has_read, stale_op, found.merged)

    async def _choice(self, target: Target) -> BaseChoice:
        place, version = target.place, target.theirs.version
        if target.context is None:
            if not self.has_context(place, version):
                self.keep_context(place, version, await self._calls.save_context(*place, target.theirs))
            target.context = self._contexts[place][0]
        bases = list(target.bases)
        if target.is_base_given:
            bases = with_earlier(bases[0], target.fetched_since, target.context)
        else:
            bases = with_other_runs(bases, target.context)
        return BaseChoice(self._contents, bases, target.theirs, target.context)

    def _cached(self, context: SaveContext) -> SaveContext:
        for version, extents in context.texts:
            self._contents.keep(version, extents)
        context.texts.clear()
        return context

    async def _require_acceptable(self, target: Target, choice: BaseChoice, *, is_quiet: bool) -> None:
        context = target.context
        assert context
        is_quiet = is_quiet or context.is_quiet or target.theirs.quiet
        if context.policy != "reject" or target.is_removed or is_quiet:
            return
        if (base := choice.latest(Attention.READ)) and await choice.is_outdated(base, None):
            raise CairnError(
                errno.ESTALE,
                f"{display_path(context.path)}: not saved: it has changed since you read it. "
                "Read it again, and redo your edit.",
            )

    async def _find(
        self, target: Target, save: Submission, choice: BaseChoice, ours: bytes | None
    ) -> _Finding:
        context, theirs = target.context, target.theirs
        assert context
        base = await choice.closest(ours)
        if (base is None and not theirs.size) or await self._is_same(save, theirs):
            return _Finding(base=base)
        is_outdated = base is None or await choice.is_outdated(base, ours)
        if context.policy == "overwrite":
            reason = "on-conflict is overwrite here"
            return _Finding("overwritten", reason) if is_outdated else _Finding(base=base)
        if base is None:
            return _Finding("conflict", "it replaced a version that it had never read")
        found = _Finding(base=base)
        if is_outdated:
            if context.is_quiet or save.is_quiet or theirs.quiet:
                return _Finding("conflict", "quiet files are never merged")
            if save.overwrites or context.policy == "reject":
                return _Finding("conflict", save.overwrites or "on-conflict is reject here")
            found = await _merged(target, choice, base, ours)
        result = ours if found.merged is None else found.merged
        if found.base and (unseen := await choice.edit_taken_back(base, ours, result)):
            return _Finding("conflict", "it took back an edit that it may not have seen", unseen=unseen)
        return found

    async def _is_same(self, save: Submission, theirs: Stat) -> bool:
        if save.size != theirs.size or save.size > _MAX_COMPARED or theirs.forgotten:
            return False
        return await save.read() == await self._contents.read_all(theirs)


def _is_current(target: Target) -> bool:
    base = surest(list(target.bases))
    return base is not None and base.is_same_as(target.theirs)


async def _merged(target: Target, choice: BaseChoice, base: MergeBase, ours: bytes | None) -> _Finding:
    """A finding with no base is committed as it was written."""
    assert target.context
    name = target.context.path
    if base.version.document != target.theirs.document:
        return _Finding("conflict", "another file has taken its name")
    original, theirs = await choice.text_of(base, ours), await choice.text(target.theirs)
    if not choice.has_read and not (base.is_written and original and is_markdown(name)):
        return _Finding("conflict", "it was written again without being read")
    if ours is None or theirs is None or base.version.size > MERGE_LIMIT:
        return _Finding("conflict", "it is too large to merge")
    if original is None:
        return _Finding("conflict", "the version that it was made from is gone")
    if ours == original and base.submitted is None:
        return _Finding("conflict", "it put back an earlier version")
    for side in (ours, theirs):
        if await trio.to_thread.run_sync(replaces_most, original, side):
            return _Finding("conflict", "one of the two saves replaced most of the file")
    merged = await trio.to_thread.run_sync(merge_keeping_ours, name, original, ours, theirs)
    if merged is None:
        return _Finding("conflict", "the two edits cannot be merged")
    data = None if merged.data == ours else merged.data
    if merged.clashes:
        rest = "" if data is None else "; the other changes of both were kept"
        return _Finding("conflict", f"both changed {', '.join(merged.clashes)}{rest}", base, data)
    return _Finding("merged", "both edits were kept", base, data)
