"""What an agent knows of sources' rows and objects, which its next save of one is checked against.

A source keeps no earlier versions to merge from, so a base is only fingerprints: an object's tag, or a hash
of each column. A walk or a glance can give a path its first base, and never moves one. Bases also go to
Postgres, for the agent's other runs.
"""

import itertools
import json
from collections.abc import Callable
from dataclasses import dataclass, field

from backends.postgres.arguments import Report, Tree
from backends.postgres.replies import StoredSourceBase
from vfs.core.lru import LruDict
from vfs.core.nodes import Caller
from vfs.core.processes import Process, Processes
from vfs.core.programs import Attention, Streak, Streaks, attention_in_source, is_source_base
from vfs.core.session.audit_buffer import AuditBuffer

# By the name of a part. An empty fingerprint says that the part is not known.
Fingerprints = dict[str, str]

# Stands for the process of a client without a mount.
CLIENT = Process(name="client")

_MAX_PATHS = 10_000
_MAX_LOOKS = 8
_WALK_PAUSE = 0.5


@dataclass(slots=True, eq=False)
class _Look:
    """One read or write."""

    fingerprints: Fingerprints
    guessed: Attention
    process: Process
    streak: Streak | None = None
    is_write: bool = False
    # Whether its path's summary has it already, so that it counts only for its own process.
    is_absorbed: bool = False

    @property
    def attention(self) -> Attention:
        is_walk = self.streak is not None and self.streak.is_walk
        return Attention.WALK if is_walk and self.guessed >= Attention.READ else self.guessed


@dataclass(slots=True)
class _Known:
    """A path's latest looks, oldest first, and what is left of the earlier ones."""

    looks: list[_Look] = field(default_factory=list)
    glanced: Fingerprints = field(default_factory=dict)
    walked: Fingerprints = field(default_factory=dict)
    read: Fingerprints = field(default_factory=dict)

    def absorb(self, look: _Look) -> None:
        if look.attention >= Attention.READ:
            self.read = self.read | look.fingerprints
        elif look.attention == Attention.WALK:
            self.walked = look.fingerprints | self.walked
        else:
            self.glanced = look.fingerprints | self.glanced

    def summary(self) -> "_Known":
        summary = _Known([], self.glanced, self.walked, self.read)
        for look in self.looks:
            if not look.is_absorbed:
                summary.absorb(look)
        return summary


@dataclass(frozen=True, slots=True)
class SourceBase:
    """The merge base of a row or an object, which one save is checked against."""

    # Of what the agent read or wrote.
    known: Fingerprints
    # Those, and for other parts what it first met in a walk or a glance.
    met: Fingerprints


class SourceBases:
    """The merge bases that this client has of one tree's rows and objects."""

    def __init__(self, tree: Tree, audit: AuditBuffer, processes: Processes) -> None:
        self._tree, self._audit, self._processes = tree, audit, processes
        self._known: LruDict[tuple[int, bytes], _Known] = LruDict(_MAX_PATHS)
        # Those that were only passed are kept apart, so that a long walk pushes out no read.
        self._passed: LruDict[tuple[int, bytes], _Known] = LruDict(_MAX_PATHS)
        self._stored: LruDict[tuple[int, bytes], StoredSourceBase] = LruDict(_MAX_PATHS)
        self._streaks = Streaks(_WALK_PAUSE)
        self._order = itertools.count()

    async def process_of(self, caller: Caller) -> Process:
        """Not during a close."""
        return await self._processes.inspect(caller.pid) if caller.is_on_mount else CLIENT

    def note_stored(self, source: int, path: bytes, stored: StoredSourceBase) -> None:
        """What Postgres has, as it comes with the check before a write."""
        self._stored[source, path] = stored

    def stored(self, source: int, path: bytes) -> StoredSourceBase:
        return self._stored.get((source, path)) or StoredSourceBase({}, {})

    def note_read(
        self,
        source: int,
        path: bytes,
        read: Fingerprints,
        process: Process,
        *,
        lasting: Fingerprints,
        name: bytes = b"",
        is_value: bool = False,
    ) -> Attention:
        """`lasting` is what the agent's other runs are to know. `name` is the file's, if not the path's."""
        attention = attention_in_source(process, name or path.rpartition(b"/")[2], is_value=is_value)
        look = _Look(read, attention, process, self._streaks.extend(process.id, path) if process.id else None)
        self._add(source, path, look, lasting)
        return look.attention

    def note_write(
        self, source: int, path: bytes, written: Fingerprints, process: Process, *, lasting: Fingerprints
    ) -> None:
        self._add(source, path, _Look(written, Attention.SEEN, process, is_write=True), lasting)

    def note_own_write(self, source: int, path: bytes, written: Fingerprints, process: Process) -> None:
        """For a write on top of a version that only its process has read."""
        self._add(source, path, _Look(written, Attention.GLANCE, process, is_write=True), {})

    def forget(self, source: int, path: bytes) -> None:
        """For what the agent has removed, or made anew."""
        known = self._known.pop((source, path), None) or self._passed.pop((source, path), None)
        stored = self._stored.pop((source, path), None)
        if known or (stored and (stored.known or stored.walked)):
            self._report_later(source, path, lambda: ({}, Attention.SEEN), is_urgent=True)

    def for_save(self, source: int, path: bytes, saver: Process) -> SourceBase:
        """A process or a pipeline that has read the path saves from that read."""
        self._streaks.end(saver.id)
        known, stored = self._known_at(source, path), self.stored(source, path)
        summary = known.summary()
        read = stored.known | summary.read | _own_reads(known.looks, saver)
        met = summary.glanced | stored.walked | summary.walked | read
        return SourceBase(_without_unknown(read), _without_unknown(met))

    def _known_at(self, source: int, path: bytes) -> _Known:
        return self._known.get((source, path)) or self._passed.get((source, path)) or _Known()

    def _add(self, source: int, path: bytes, look: _Look, lasting: Fingerprints) -> None:
        known = self._known_at(source, path)
        self._passed.pop((source, path), None)
        is_read = look.attention >= Attention.READ or (source, path) in self._known
        (self._known if is_read else self._passed)[source, path] = known
        walked = known.summary().walked
        known.looks.append(look)
        if len(known.looks) > _MAX_LOOKS:
            _drop_a_look(known)
        if lasting and look.guessed != Attention.GLANCE:
            is_urgent = look.attention == Attention.SEEN

            def state() -> tuple[Fingerprints, Attention]:
                if look.attention == Attention.WALK:
                    return {name: walked.get(name, value) for name, value in lasting.items()}, Attention.WALK
                return lasting, look.attention

            self._report_later(source, path, state, is_urgent=is_urgent)

    def _report_later(
        self,
        source: int,
        path: bytes,
        state: Callable[[], tuple[Fingerprints, Attention]],
        *,
        is_urgent: bool,
    ) -> None:
        """A walk shows only after its first files, so the attention is asked for as late as can be."""
        order = next(self._order)

        def report() -> Report:
            fingerprints, attention = state()
            text = json.dumps(fingerprints) if fingerprints else None
            return Report(
                "source_base", 0, str(self._tree), None, path, source, text, (order, 0, int(attention))
            )

        self._audit.add_later(report, is_urgent=is_urgent)


def _own_reads(looks: list[_Look], saver: Process) -> Fingerprints:
    """What the saver and those that feed it have read, and then what has been read in its stead."""
    own: Fingerprints = {}
    last: _Look | None = None
    for look in looks:
        if is_source_base(look.process, saver):
            # A process that has read the file already may only be searching, and then save what it had.
            had_it = last and last.process.id == look.process.id and not last.is_write
            if last and had_it and last.attention >= Attention.READ and look.attention == Attention.WALK:
                continue
            own, last = own | look.fingerprints, look
        elif (
            last
            and look.attention >= Attention.READ
            and (last.process.has_exited() or look.process.is_under(saver))
        ):
            own = own | look.fingerprints
    return own


def _drop_a_look(known: _Known) -> None:
    """The oldest that no live process may save from. Bases do not change by that."""
    *older, _ = known.looks
    latest = {look.process.id: look for look in known.looks}
    for index, look in enumerate(older):
        if not look.is_absorbed:
            known.absorb(look)
            look.is_absorbed = True
        if latest[look.process.id] is not look or look.process.has_exited():
            del known.looks[index]
            return
    del known.looks[0]


def _without_unknown(fingerprints: Fingerprints) -> Fingerprints:
    return {name: value for name, value in fingerprints.items() if value}
