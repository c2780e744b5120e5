"""The versions that a client's next save of a file may be made from, and how well its agent knows each.

Reads also go to Postgres, for the agent's other runs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from backends.postgres.arguments import Report, Tree
from backends.postgres.replies import Stat
from vfs.core.commit.save_groups import DirEntry
from vfs.core.lru import LruDict
from vfs.core.processes import Process
from vfs.core.programs import (
    Attention,
    Streak,
    Streaks,
    attention_of,
    is_filter,
    is_viewer,
    saves_what_it_reads,
    works_for,
)
from vfs.core.session.audit_buffer import AuditBuffer

# A counter has no more bytes than this.
MAX_COUNTER = 64

_MAX_FILES = 100_000
_MAX_BASES = 8
_MAX_BACKUPS = 1024
_WALK_PAUSE = 0.25
_JUST_SECONDS = 5


@dataclass(slots=True, eq=False)
class MergeBase:
    """A version that the agent opened or wrote, and that its next save may be made from."""

    version: Stat
    attention: Attention
    # None for another run, and for a client without a mount.
    process: Process | None = None
    # Whether that process's own next save is made from this, whatever others on the mount have read since.
    is_own: bool = False
    streak: Streak | None = None
    # Whether the same process had opened this very version before.
    is_repeat: bool = False
    # Whether another run showed it whole.
    is_shown: bool = False
    is_written: bool = False
    # For a written one: the number of its save.
    save: int | None = None
    # For a written one: whether it goes back to a read, or else may be regenerated output.
    is_edit: bool = False
    # For a merged save: what the agent submitted, and the commit up to which that has others' edits.
    submitted: bytes | None = None
    merged_since: int = 0

    @property
    def is_read(self) -> bool:
        return self.is_edit if self.is_written else self.attention != Attention.GLANCE

    def is_same_as(self, stat: Stat) -> bool:
        return self.submitted is None and self.version.content_version == stat.content_version


class MergeBases:
    """The merge bases that this client has of one tree's stored files, by their names."""

    def __init__(self, tree: Tree, audit: AuditBuffer) -> None:
        self._tree, self._audit = tree, audit
        self._bases: LruDict[DirEntry, list[MergeBase]] = LruDict(_MAX_FILES)
        self._backups: LruDict[DirEntry, tuple[DirEntry, Stat]] = LruDict(_MAX_BACKUPS)
        self._streaks = Streaks(_WALK_PAUSE)

    def note_open(self, place: DirEntry, stat: Stat, process: Process, *, is_counter: bool) -> None:
        """A process on a mount has opened a version. A counter is a few bytes that it reads under a lock."""
        if (attention := attention_of(process, place.name)) is None:
            return
        if attention == Attention.SEEN and self._had_another_version(place, stat, process):
            # An editor also reads a changed file just to compare it with its buffer.
            attention = Attention.READ
        if is_counter and attention == Attention.READ:
            attention = Attention.SEEN
        streak = self._streaks.extend(process.id, stat.inode)
        base = MergeBase(
            stat, attention, process, saves_what_it_reads(process), streak if process.id else None
        )
        self._note_read(place, base, streak)
        if (origin := self._backups.get(place)) and origin[1].content_version == stat.content_version:
            self._note_read(origin[0], replace(base, version=origin[1]), streak)

    def note_backup(self, place: DirEntry, stat: Stat, backup: DirEntry) -> None:
        """A file has been moved aside. Reading it there is reading what its name had."""
        self._backups[backup] = place, stat

    def note_read(self, place: DirEntry, stat: Stat, attention: Attention) -> None:
        """A client without a mount has been given a version."""
        self._note_read(place, MergeBase(stat, attention), self._streaks.extend(None, stat.inode))

    def note_save(self, place: DirEntry, base: MergeBase) -> None:
        """It takes the place of what the same save's earlier commits left, such as an empty file."""
        if place in self._bases:
            self._bases[place] = [one for one in self._bases[place] if one.save != base.save]
        if base.process:
            self._streaks.end(base.process.id)
        self._add(place, base)

    def carry_over(self, place: DirEntry, before: Stat, after: Stat) -> None:
        """After an append or a partial write: who knew the version before knows this one as well."""
        for base in self._bases.get(place, ()):
            if base.is_same_as(before):
                base.attention, base.streak, base.is_edit = _attention(base), None, base.is_read
                base.version, base.is_written = after, True

    def move(self, old: DirEntry, new: DirEntry, *, exchange: bool) -> None:
        moved, replaced = self._bases.pop(old, None), self._bases.pop(new, None)
        if moved:
            self._bases[new] = moved
        if replaced and exchange:
            self._bases[old] = replaced

    def forget_after(self, place: DirEntry, version: int) -> None:
        if kept := [base for base in self._bases.pop(place, ()) if base.version.version <= version]:
            self._bases[place] = kept

    def is_unknown(self, place: DirEntry, stat: Stat, *, to_writer: bool) -> bool:
        """Whether a version is unknown, and either follows a known one or is being opened for writing."""
        bases = self._bases.get(place, ())
        return (to_writer or bool(bases)) and not any(base.is_same_as(stat) for base in bases)

    def is_probably_current(self, place: DirEntry, stat: Stat) -> bool:
        """Whether a save over this version will probably need nothing from Postgres."""
        return any(
            base.is_same_as(stat)
            and (_attention(base) == Attention.SEEN or (_may_be_saved_from(base) and _is_surely_used(base)))
            for base in reversed(self._bases.get(place, ()))
        )

    def for_save(
        self, place: DirEntry, savers: Sequence[Process], *, copied: bool = False
    ) -> list[MergeBase]:
        """The bases as one save's processes know them, oldest first. Only their last read is `is_own`.

        With `copied`, that read was only to make a backup, and the one before it counts.
        """
        noted = sorted(self._bases.get(place, ()), key=lambda base: base.version.version)
        own = [
            one
            for one in noted
            if one.is_own and one.process and any(works_for(one.process, s) for s in savers)
        ]
        backed_up = own.pop() if copied and own and _is_rereading(own[-1], noted) else None
        bases, is_after_own = [], False
        for base in noted:
            attention, is_own = _attention(base), False
            if own and base is own[-1]:
                # A process that had the file already may only be searching, and then save what it had.
                is_own = is_after_own = len(own) == 1 or not _is_in_walk(base)
                is_sure = _is_surely_used(base) or any(
                    one.is_same_as(base.version) and (_attention(one) == Attention.SEEN or one.is_written)
                    for one in noted
                )
                attention = Attention.SEEN if is_own and is_sure else Attention.READ
            elif base is backed_up or (
                is_after_own and base.process and not any(map(base.process.is_under, savers))
            ):
                attention = Attention.WALK
            bases.append(replace(base, attention=attention, is_own=is_own, streak=None))
        return bases

    def attention_to(self, place: DirEntry, stat: Stat) -> Attention:
        """How well the agent knows a version, whichever of its processes saves next."""
        same = [
            _attention(base)
            for base in self._bases.get(place, ())
            if base.version.content_version == stat.content_version
        ]
        return max(same, default=Attention.WALK)

    def just_read(self, process: Process) -> int | None:
        """The inode of the file that a process has read last, unless that was a while ago."""
        streak = self._streaks.latest(process.id, _JUST_SECONDS) if process.id else None
        return streak.last if streak and isinstance(streak.last, int) else None

    def _had_another_version(self, place: DirEntry, stat: Stat, process: Process) -> bool:
        versions = [
            base.version.content_version for base in self._bases.get(place, ()) if _reader(base) == process.id
        ]
        return bool(versions) and stat.content_version not in versions

    def _add(self, place: DirEntry, base: MergeBase) -> None:
        """What a live process may save from is dropped last, and what is surest never."""
        bases = self._bases.get(place, [])
        if len(bases) >= _MAX_BASES:
            latest = {one.process.id: one for one in bases if one.process and one.is_own}
            in_use = [one for one in latest.values() if _may_be_saved_from(one)]
            surest = max(reversed(bases), key=_attention)
            older = bases[: _MAX_BASES * 3 // 4]
            bases.remove(min(older, key=lambda one: (one is surest, one in in_use, _attention(one))))
        self._bases[place] = [*bases, base]

    def _note_read(self, place: DirEntry, base: MergeBase, streak: Streak) -> None:
        same = [one for one in self._bases.get(place, ()) if one.is_same_as(base.version)]
        is_unknown = not any(not one.is_written and _attention(one) >= base.attention for one in same)
        is_own = any(one.is_written for one in same)
        for one in same:
            if _reader(one) == _reader(base) and not one.is_written:
                base.is_repeat = True
                if not _is_in_walk(one):
                    base.attention = max(base.attention, one.attention)
                    base.streak = one.streak
                self._bases[place].remove(one)
        self._add(place, base)
        if is_unknown and self._tree.at is None and not base.version.quiet:
            is_urgent = base.attention > Attention.WALK and not (streak.is_walk or is_own)
            self._audit.add_later(partial(self._report, place, base), is_urgent=is_urgent)

    def _report(self, place: DirEntry, base: MergeBase) -> Report:
        stat = base.version
        details = stat.inode, stat.version, int(_attention(base))
        return Report("base", 0, str(self._tree), *place, stat.document, None, details)


def _reader(base: MergeBase) -> tuple[int, int] | None:
    return base.process.id if base.process else None


def _is_rereading(base: MergeBase, bases: list[MergeBase]) -> bool:
    """Whether it is a process's first look at this version, after another version."""
    return not (base.is_written or base.is_repeat) and sum(_reader(one) == _reader(base) for one in bases) > 1


def _is_in_walk(base: MergeBase) -> bool:
    """A walk shows only after its first files. The one that it stopped at may be what it was after."""
    return base.streak is not None and base.streak.is_walk and base.streak.last != base.version.inode


def _attention(base: MergeBase) -> Attention:
    if not _is_in_walk(base):
        return base.attention
    # `cat *` may still have shown this one.
    is_shown = base.attention > Attention.WALK and base.process is not None and is_viewer(base.process)
    return Attention.READ if is_shown else Attention.WALK


def _is_surely_used(base: MergeBase) -> bool:
    """Whether its process's next save is made from it. Others may only have probed it, or copied it aside."""
    is_filtered = base.process is not None and is_filter(base.process)
    return is_filtered or base.is_written or base.attention == Attention.SEEN


def _may_be_saved_from(base: MergeBase) -> bool:
    return base.is_own and base.process is not None and not base.process.has_exited()
