"""Choosing by its content the version that a save was made from, among those that its agent knows."""

import errno
import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

import trio

from backends import suppress_errno
from backends.postgres.replies import PastSave, SaveContext, Stat
from vfs.core.content.reader import ContentReader
from vfs.core.programs import Attention
from vfs.core.write.merge_bases import MergeBase
from vfs.formats.merge import MERGE_LIMIT

_WORD = re.compile(rb"[\w\x80-\xff]+")
_TOKEN = re.compile(rb"[\w\x80-\xff]+|\S")
# A file is of some length with this many lines, or this many words.
_MIN_LINES, _MIN_WORDS = 5, 50


class Fate(Enum):
    """What a save does with an earlier edit."""

    # Later edits have replaced it already.
    GONE = auto()
    # The save has all of it, and nothing older could have given it that.
    BUILT_ON = auto()
    # The save has all of it, perhaps by chance.
    KEPT = auto()
    # The save has a part of it, or changes the same lines in another way.
    CHANGED = auto()
    TAKEN_BACK = auto()


def distance(one: bytes, other: bytes) -> int:
    """How many lines only one of them has."""
    return _difference(_lines(one), _lines(other))


def fate_of_edit(before: bytes, after: bytes, current: bytes, saved: bytes, older: Sequence[bytes]) -> Fate:
    """For the edit from `before` to `after`, when `saved` replaces `current`.

    `older` are the earlier texts that the save could have taken lines from.
    """
    old, new, now, ours = (_lines(text) for text in (before, after, current, saved))
    added, removed = (new - old) & (now - old), (old - new) & (old - now)
    if not added and not removed:
        return _fate_of_layout(before, after, current, saved)
    kept, back = added & (ours - old), removed & (ours - now)
    known = {line for text in older for line in _lines(text)}
    has_its_words = any(map(_WORD.search, kept.keys() - known))
    if not back and kept == added:
        return Fate.BUILT_ON if has_its_words else Fate.KEPT
    if has_its_words:
        return Fate.CHANGED
    # One line that gives way to another is a value that changes, even if it was the file's first.
    is_insertion = added.total() > (old - new).total() and not now.total() == ours.total() == 1
    if back or is_insertion or replaces_most(current, saved):
        return Fate.TAKEN_BACK
    if not old:
        return Fate.CHANGED
    words = _tokens(saved)
    to_old, to_new = _difference(words, _tokens(before)), _difference(words, _tokens(after))
    return Fate.TAKEN_BACK if to_old < to_new else Fate.CHANGED


def is_edit_of_older(older: bytes, read: bytes, saved: bytes) -> bool:
    """Whether `saved` looks like an edit of `older`, though its writer has opened `read` since.

    It then changes `older` and lacks all that `read` added to that. One that does nothing but take the
    difference back, only reformats it, or is another text altogether, was made from `read`.
    """
    old, ours = _lines(older), _lines(saved)
    if ours == old or 2 * (old & ours).total() < old.total() or not old:
        return False
    before, after, words = (Counter(_WORD.findall(text.lower())) for text in (older, read, saved))
    if (brought := after - before) and brought <= words - before:
        return False
    return fate_of_edit(older, read, read, saved, [older]) is Fate.TAKEN_BACK


def replaces_most(base: bytes, saved: bytes) -> bool:
    """Whether `saved` is another document than `base`, which is of some length, and not an edit of it."""
    old, new = (Counter(filter(_WORD.search, _lines(text).elements())) for text in (base, saved))
    if old.total() < _MIN_LINES:
        old, new = (Counter(map(b" ".join, pairwise(_WORD.findall(text.lower())))) for text in (base, saved))
        if old.total() < _MIN_WORDS:
            return False
    kept = (old & new).total()
    return 2 * kept < old.total() and 2 * kept <= new.total()


def _fate_of_layout(before: bytes, after: bytes, current: bytes, saved: bytes) -> Fate:
    """For an edit that only moved lines, or changed their spacing or their letters' case."""
    old, new, now, ours = (
        Counter(pairwise([b"", *text.splitlines(), b""])) for text in (before, after, current, saved)
    )
    added, removed = (new - old) & now, (old - new) - now
    if not added:
        return Fate.GONE
    if added & ours:
        return Fate.KEPT
    return Fate.TAKEN_BACK if removed & ours else Fate.CHANGED


def _lines(text: bytes) -> Counter[bytes]:
    """Without spacing and case, so that a formatter's output still has its input's lines."""
    return Counter(filter(None, text.removeprefix(BOM_UTF8).lower().translate(None, b" \t").splitlines()))


def _tokens(text: bytes) -> Counter[bytes]:
    return Counter(_TOKEN.findall(text.lower()))


def _difference(one: Counter[bytes], other: Counter[bytes]) -> int:
    return (one - other).total() + (other - one).total()


class _Edit(NamedTuple):
    # None for the edit that made the file.
    before: Stat | None
    after: PastSave


def surest(bases: list[MergeBase]) -> MergeBase | None:
    """The latest that the saver has surely seen. No earlier one matters."""
    return next((base for base in reversed(bases) if base.attention == Attention.SEEN), None)


def with_other_runs(own: list[MergeBase], context: SaveContext) -> list[MergeBase]:
    """This client's bases, and those that Postgres has beside them, oldest first."""
    known = {
        (base.version.content_version, base.is_written) for base in own if base.attention != Attention.GLANCE
    }
    others = [
        MergeBase(
            one.version,
            Attention(min(one.attention, Attention.READ)),
            is_shown=one.attention == Attention.SEEN,
            is_written=one.is_written,
            submitted=one.submitted,
        )
        for one in context.bases
        if (one.version.content_version, one.is_written) not in known
    ]
    return sorted([*others, *own], key=lambda base: (base.version.version, not base.is_written))


def with_earlier(given: MergeBase, fetched_since: int | None, context: SaveContext) -> list[MergeBase]:
    """A base that the writer named, after the agent's earlier ones and the first that its copy has had."""
    earlier = with_other_runs([], context)
    if fetched_since is not None and context.saves:
        first = next(
            (one for one in context.saves if one.version.written <= fetched_since), context.saves[-1]
        )
        earlier.append(MergeBase(first.version, Attention.WALK))
    earlier = [base for base in earlier if base.version.version < given.version.version]
    return [*sorted(earlier, key=lambda base: base.version.version), given]


class BaseChoice:
    """Chooses one save's merge base, from its `bases`, oldest first, and the file's history."""

    def __init__(
        self, contents: ContentReader, bases: list[MergeBase], theirs: Stat, context: SaveContext
    ) -> None:
        self._contents, self._theirs, self._context = contents, theirs, context
        self._bases, self._surest = bases, surest(bases)
        self._open = bases[bases.index(self._surest) :] if self._surest else bases
        self._saves = context.saves[::-1]

    @property
    def has_read(self) -> bool:
        return any(base.is_read for base in self._bases)

    @property
    def seen_until(self) -> int:
        """The commit up to which the saver surely knows others' edits."""
        if self._surest is None or self._surest.version.document != self._theirs.document:
            return 0
        return self._surest.version.version if self._surest.submitted is None else self._surest.merged_since

    def latest(self, at_least: Attention) -> MergeBase | None:
        return next((base for base in reversed(self._open) if base.attention >= at_least), None)

    async def closest(self, ours: bytes | None) -> MergeBase | None:
        """The base. What a walk passed counts only if the save is closer to that, and has its edits."""
        looked = self.latest(Attention.GLANCE)
        candidates = self._open[self._open.index(looked) :] if looked else self._open
        if len(candidates) < 2 or ours is None:
            return next(iter(candidates), None)
        distances = {
            base: await trio.to_thread.run_sync(distance, text, ours)
            for base in candidates
            if (text := await self.text_of(base, ours)) is not None
        }
        for base in sorted(distances, key=distances.__getitem__):
            if base is candidates[0] or not await self.edit_taken_back(base, ours, ours):
                return base
        return candidates[0]

    async def is_outdated(self, base: MergeBase, ours: bytes | None) -> bool:
        """Whether anyone but this client has changed the file since."""
        theirs = self._theirs
        if base.is_same_as(theirs) or self._is_followed_only_by_own(base):
            return False
        if not self._appends_after(base) and len(base.submitted or b"") not in (0, theirs.size):
            return True
        text = await self.text_of(base, ours)
        return text is None or len(text) != theirs.size or text != await self.text(theirs)

    async def edit_taken_back(self, base: MergeBase, ours: bytes | None, result: bytes | None) -> Stat | None:
        """An edit in the base that the saver may never have seen and that `result` drops, as its version."""
        if base.is_own:
            return await self._edit_passed_over(base, ours)
        for before, after in self._edits_in_doubt(base):
            version, was_read = after.version, self._was_probably_read(after.version)
            old = await self.text(before) if before else b""
            new, now = await self.text(version), await self.text(self._theirs)
            if ours is None or result is None or new is None or now is None or (old is None and not was_read):
                return version
            older = [
                await self._own_text(one) or b""
                for one in self._open
                if one.version.version < version.version
            ]
            fate = await trio.to_thread.run_sync(fate_of_edit, old or b"", new, now, result, older)
            if fate is Fate.TAKEN_BACK or (fate is Fate.CHANGED and not was_read):
                return version
            # The agent read a version with this edit, and so with all earlier ones.
            if fate is Fate.BUILT_ON and was_read and after.author == "other" and base.submitted is None:
                break
        return None

    def known_before(self, version: Stat) -> int:
        """The commit up to which the saver knew others' edits, before a version that it did not know."""
        known = [
            base.version.version
            for base in self._open
            if base.attention >= Attention.READ
            and base.submitted is None
            and base.version.document == version.document
            and base.version.version < version.version
        ]
        return max([self.seen_until, *known])

    async def text_of(self, base: MergeBase, ours: bytes | None) -> bytes | None:
        """With the later appends that the saver knows of: its own, and those that the save has too."""
        text = await self._own_text(base)
        for before, after in self._appends_after(base):
            if text is None or before is None or (whole := await self.text(after.version)) is None:
                return None
            tail = whole[before.size :]
            if after.author == "run" or (ours is not None and ours.count(tail) > text.count(tail)):
                text += tail
        return text

    async def text(self, version: Stat) -> bytes | None:
        """None if it is too large to merge, or can no longer be read."""
        # A base that has since left the view, or been forgotten, is no reason to lose the save.
        with suppress_errno(errno.ENOENT, errno.ENODATA):
            return await self._contents.read_all(version) if version.size <= MERGE_LIMIT else None
        return None

    async def _edit_passed_over(self, base: MergeBase, ours: bytes | None) -> Stat | None:
        """A process saves from its own read, unless the content shows that it held an older text."""
        edits = [edit.after.version for edit in self._edits_in_doubt(base)]
        if not edits or ours is None or (read := await self.text(base.version)) is None:
            return None
        for older in reversed(self._open):
            missed = [version for version in edits if version.version > older.version.version]
            text = await self._own_text(older) if missed and older.attention >= Attention.READ else None
            if text is not None and await trio.to_thread.run_sync(is_edit_of_older, text, read, ours):
                return missed[-1]
        return None

    async def _own_text(self, base: MergeBase) -> bytes | None:
        return await self.text(base.version) if base.submitted is None else base.submitted

    def _was_probably_read(self, version: Stat) -> bool:
        """Whether another run showed it or the agent opened it, with nothing older to save from."""
        later = [base for base in self._bases if base.version.version >= version.version]
        if self._surest is None and any(base.is_shown for base in later):
            return True
        return len(later) == len(self._bases) and any(base.attention >= Attention.READ for base in later)

    def _edits(self) -> list[_Edit]:
        """Oldest first. All that came before the context's saves counts as one edit, by another agent."""
        edits = [_Edit(before.version, after) for before, after in pairwise(self._saves)]
        for first in self._saves[:1]:
            older = [base.version for base in self._bases if base.version.version < first.version.version]
            if self._context.is_whole_history:
                edits.insert(0, _Edit(None, first))
            elif older:
                edits.insert(0, _Edit(older[-1], PastSave(first.version, "other", False)))
        return edits

    def _edits_after(self, base: MergeBase) -> list[_Edit]:
        return [edit for edit in self._edits() if edit.after.version.version > base.version.version]

    def _appends_after(self, base: MergeBase) -> list[_Edit]:
        return [
            edit
            for edit in self._edits_after(base)
            if edit.before and edit.after.is_append and edit.after.author != "other"
        ]

    def _is_followed_only_by_own(self, base: MergeBase) -> bool:
        """Among the processes of one mount, the last save wins, as on a local disk."""
        saved = {one.version.content_version for one in self._bases if one.is_written and one.process}
        later = [edit.after for edit in self._edits_after(base)]
        return (
            bool(later)
            and base.submitted is None
            and base.version.document == self._theirs.document
            and all(
                one.author == "run" and (one.is_append or one.version.content_version in saved)
                for one in later
            )
        )

    def _edits_in_doubt(self, base: MergeBase) -> Iterator[_Edit]:
        """Newest first."""
        if base is self._surest:
            return
        reads = [one.version for one in self._bases if one.is_read and not one.is_written]
        for edit in reversed(self._edits()):
            before, after = edit
            if not self.seen_until < after.version.version <= base.version.version or after.author == "run":
                continue
            if before and before.content_version == after.version.content_version:
                continue
            # An agent's earlier runs may regenerate a file. What they added to it, it may not have in mind.
            is_addition = after.is_append or (
                before and any(read.content_version == before.content_version for read in reads)
            )
            is_reread = any(read.version >= after.version.version for read in reads)
            if after.author != "earlier" or (is_addition and not is_reread):
                yield edit
