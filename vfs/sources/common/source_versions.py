"""The last few versions that an agent has had of a row, an object or a table, as hashes.

Any read counts, whatever the program. So a save that puts back an older value can be told by its content,
even if a later read has moved its base. Versions also go to Postgres, for the agent's other runs.
"""

import itertools
import shlex
import time
from collections import OrderedDict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from backends import CairnError
from backends.postgres.arguments import Report, Tree
from backends.postgres.replies import SourceVersion
from vfs.core.lru import LruDict
from vfs.core.processes import Process
from vfs.core.programs import Attention, is_in_script, is_shell, is_source_base, keeps_copy, prepares_for
from vfs.core.session.audit_buffer import AuditBuffer
from vfs.formats.paths import display_path
from vfs.sources.common.source_bases import CLIENT

# `keep_source_version` has the same limits.
_MAX_VERSIONS, _KEPT_COPIES = 8, 4
_FORCE_SECONDS = 600
_REPORT_SECONDS = 5
_MAX_READERS = 16
_MAX_BYTES = 16 << 20
# About what a path takes in memory, apart from its hashes.
_BYTES_PER_PATH = 2000
_MAX_FORCED = 1000


def how_to_force(path: bytes) -> str:
    """For a refusal's message."""
    name = shlex.quote(display_path(path))
    return f'To do it anyway, write "force {name}" to .vfs/ctl, and repeat it in the same run.'


class Versions(NamedTuple):
    """What one save may have been made from, oldest first."""

    agent: list[SourceVersion]
    # What the saving process has had, or the last one that fed it. If there are any, it was made from these.
    saver: list[SourceVersion]
    # What the saver last read itself, or took from another's output.
    own_read: SourceVersion | None = None
    # If it is a shell, what it or any of its commands last read.
    script_read: SourceVersion | None = None
    # Whether `saver` is another process's, whose copy or output is being saved.
    is_fed: bool = False


class _Refused(NamedTuple):
    saver: Process
    tags: tuple[str, ...]


@dataclass(slots=True)
class _Kept:
    versions: list[SourceVersion] = field(default_factory=list)
    readers: LruDict[tuple[int, int], tuple[Process, list[SourceVersion]]] = field(
        default_factory=lambda: LruDict(_MAX_READERS)
    )
    # The version that a client without a mount last read.
    client_read: SourceVersion | None = None
    # Those who have been refused for a doubt, and have not read it since.
    refused: tuple[_Refused, ...] = ()
    # Until then, Postgres may still have the versions that were forgotten.
    forgotten_until: float = 0.0
    size: int = 0


class SourceVersions:
    """The last few versions that this client has had of each row, object and table in one tree."""

    def __init__(self, tree: Tree, audit: AuditBuffer) -> None:
        self._tree, self._audit = tree, audit
        self._kept: OrderedDict[tuple[int, bytes], _Kept] = OrderedDict()
        self._size = 0
        self._forced: LruDict[bytes, float] = LruDict(_MAX_FORCED)
        self._order = itertools.count()

    def note_read(
        self, source: int, path: bytes, version: SourceVersion, process: Process, attention: Attention
    ) -> None:
        """Whoever has been refused and reads again knows of the change, so no earlier version counts."""
        if self._tree.at is not None:
            return
        kept = self._use(source, path)
        # A process that keeps reading is polling, and its output is a log.
        version = replace(version, is_copied=keeps_copy(process) and process.id not in kept.readers)
        for one in kept.refused:
            is_own = process.id == one.saver.id and attention != Attention.GLANCE
            is_again = is_own or (is_in_script(process, one.saver) and attention >= Attention.READ)
            if is_again and not (one.tags and version.is_partial):
                kept.refused = tuple(other for other in kept.refused if other is not one)
                version = replace(version, is_seen=True, settles=one.tags)
        self.note(source, path, version, process)
        if process is CLIENT:
            kept.client_read = kept.versions[-1]

    def note_refusal(self, source: int, path: bytes, saver: Process, tags: Iterable[str] = ()) -> None:
        """For a save that may be from an older copy. `tags` are those of a table's exports."""
        kept = self._use(source, path)
        others = [one for one in kept.refused if one.saver.id != saver.id]
        kept.refused = (*others, _Refused(saver, tuple(tags)))[-_MAX_READERS:]
        self._fit(kept)

    def note(self, source: int, path: bytes, version: SourceVersion, process: Process) -> None:
        """A process has had this version."""
        if self._tree.at is not None:
            return
        kept = self._use(source, path)
        before = _stored_form(kept.versions[-1]) if kept.versions else None
        _add(kept.versions, version)
        if process.id and (process.id in kept.readers or not version.is_written):
            _, own = kept.readers[process.id] = process, kept.readers.get(process.id, (process, []))[1]
            _add(own, kept.versions[-1])
        self._fit(kept)
        if (latest := _stored_form(kept.versions[-1])) != before:
            self._report(source, path, latest, is_urgent=version.is_seen or version.is_written)

    def note_seen(self, source: int, path: bytes, tag: str) -> None:
        """A client without a mount has shown all of the version that it has just read."""
        if (latest := self.latest(source, path)) and latest.tag == tag:
            self.note(source, path, replace(latest, is_seen=True), Process())

    def forget(self, source: int, path: bytes) -> None:
        """For what the agent has removed."""
        self._size -= self._kept.pop((source, path), _Kept()).size
        kept = self._use(source, path)
        kept.forgotten_until = time.monotonic() + _REPORT_SECONDS
        self._fit(kept)
        self._report(source, path, None, is_urgent=False)

    async def flush(self) -> None:
        """So that another run has them at once. After an outage they are sent later."""
        with suppress(CairnError):
            await self._audit.flush()

    def latest(self, source: int, path: bytes) -> SourceVersion | None:
        kept = self._kept.get((source, path))
        return kept.versions[-1] if kept and kept.versions else None

    def for_save(self, source: int, path: bytes, stored: Iterable[SourceVersion], saver: Process) -> Versions:
        """`stored` is what Postgres has. This client's own versions count as the later ones."""
        kept = self._kept.get((source, path)) or _Kept()
        own: list[SourceVersion] = []
        is_fed = False
        own_read, script_read = kept.client_read if saver is CLIENT else None, None
        for reader, versions in kept.readers.values():
            last_read = versions[-1] if versions[-1].is_read else None
            # A shell saves whatever its variables hold, which need not come from its last `<`.
            if is_source_base(reader, saver) and not (reader.id == saver.id and is_shell(saver)):
                own, own_read, is_fed = versions, last_read, reader.id != saver.id
            elif prepares_for(reader, saver):
                own_read = last_read
            if is_in_script(reader, saver):
                script_read = last_read
        if kept.forgotten_until > time.monotonic():
            stored = ()
        return Versions([*stored, *kept.versions], list(own), own_read, script_read, is_fed)

    def force(self, path: bytes) -> None:
        """Lets the next save of a file take back what others have changed."""
        self._forced[path] = time.monotonic() + _FORCE_SECONDS

    def is_forced(self, path: bytes) -> bool:
        return self._forced.get(path, 0) > time.monotonic()

    def end_force(self, path: bytes) -> None:
        self._forced.pop(path, None)

    def _use(self, source: int, path: bytes) -> _Kept:
        kept = self._kept.pop((source, path), None) or _Kept()
        self._kept[source, path] = kept
        return kept

    def _report(self, source: int, path: bytes, version: SourceVersion | None, *, is_urgent: bool) -> None:
        order = next(self._order), 0, 0

        def report() -> Report:
            text = msgspec.json.encode(version).decode() if version else None
            return Report("source_version", 0, str(self._tree), None, path, source, text, order)

        self._audit.add_later(report, is_urgent=is_urgent)

    def _fit(self, changed: _Kept) -> None:
        """Forgets the paths that were used least recently. Postgres still has their versions."""
        held = itertools.chain(changed.versions, *(own for _, own in changed.readers.values()))
        size = _BYTES_PER_PATH + sum({id(one.hashes): len(one.hashes or b"") for one in held}.values())
        self._size, changed.size = self._size + size - changed.size, size
        while self._size > _MAX_BYTES and len(self._kept) > 1:
            self._size -= self._kept.popitem(last=False)[1].size


def unsettled(versions: list[SourceVersion]) -> list[SourceVersion]:
    """Those that no later write has settled by their tags, each once."""
    left: dict[str, SourceVersion] = {}
    for version in versions:
        for tag in version.settles:
            left.pop(tag, None)
        earlier = left.pop(version.tag, None)
        left[version.tag] = _joined(earlier, version) if earlier else version
    return list(left.values())


def copies_and_drafts(versions: Versions) -> tuple[list[SourceVersion], list[SourceVersion]]:
    """The versions that a save may be a copy of, and those that the agent made before it read another's."""
    if versions.is_fed:
        return versions.saver, []
    had = versions.agent
    # With so many, that first read may have been dropped.
    is_full = len({one.tag for one in had}) >= _MAX_VERSIONS
    drafts = list(itertools.takewhile(lambda one: one.is_written and not (is_full and one.is_read), had))
    return had[len(drafts) :], drafts


def _add(versions: list[SourceVersion], version: SourceVersion) -> None:
    """Whole versions and parts are counted apart, so that no read of a part pushes out a whole."""
    alike = [at for at, one in enumerate(versions) if one.is_partial == version.is_partial]
    if alike and versions[alike[-1]].tag == version.tag:
        version = _joined(versions.pop(alike[-1]), version)
    elif len(alike) == _MAX_VERSIONS:
        del versions[alike[_first_to_drop([versions[at] for at in alike])]]
    versions.append(version)


def _first_to_drop(versions: list[SourceVersion]) -> int:
    """The oldest, but for the last few that were copied to a file and that nothing has settled since."""
    start = max((at for at, one in enumerate(versions) if one.settles), default=0)
    copies = [at for at, one in enumerate(versions) if one.is_copied and at >= start][-_KEPT_COPIES:]
    return next(at for at in range(len(versions)) if at not in copies)


def _joined(earlier: SourceVersion, later: SourceVersion) -> SourceVersion:
    """One version that was had twice."""
    return replace(
        later,
        hashes=later.hashes or earlier.hashes,
        is_read=earlier.is_read or later.is_read,
        is_seen=earlier.is_seen or later.is_seen,
        is_copied=earlier.is_copied or later.is_copied,
        is_written=earlier.is_written or later.is_written,
        settles=tuple(dict.fromkeys(earlier.settles + later.settles)),
        commit=earlier.commit,
        changes=later.changes or earlier.changes,
    )


def _stored_form(version: SourceVersion) -> SourceVersion:
    """One run cannot be sure of what another has shown."""
    return replace(version, is_seen=False)
