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
from backends.postgres.records import SourceVersion
from backends.postgres.requests import Report, Tree
from vfs.workspace.paths import shown
from vfs.workspace.processes import Process
from vfs.workspace.programs import is_shell, is_source_base
from vfs.workspace.recent import Recent
from vfs.workspace.reporting import Reporter

# `keep_source_version` has the same limit.
_MAX_VERSIONS = 8
_FORCE_SECONDS = 600
_MAX_READERS = 16
_MAX_BYTES = 16 << 20
# About what a path takes in memory, apart from its hashes.
_BYTES_PER_PATH = 2000
_MAX_FORCED = 1000


def how_to_force(path: bytes) -> str:
    """For a refusal's message."""
    name = shlex.quote(shown(path))
    return f'To save it anyway, write "force {name}" to .vfs/ctl, and save again in the same run.'


class Versions(NamedTuple):
    """What one save may have been made from, oldest first."""

    agent: list[SourceVersion]
    # What the saving process has had, or the last one that fed it. If there are any, it was made from these.
    saver: list[SourceVersion]


@dataclass(slots=True)
class _Kept:
    versions: list[SourceVersion] = field(default_factory=list)
    readers: Recent[tuple[int, int], tuple[Process, list[SourceVersion]]] = field(
        default_factory=lambda: Recent(_MAX_READERS)
    )
    size: int = 0


class SourceVersions:
    def __init__(self, tree: Tree, reporter: Reporter) -> None:
        self._tree, self._reporter = tree, reporter
        self._kept: OrderedDict[tuple[int, bytes], _Kept] = OrderedDict()
        self._size = 0
        self._forced: Recent[bytes, float] = Recent(_MAX_FORCED)
        self._order = itertools.count()

    def note(self, source: int, path: bytes, version: SourceVersion, process: Process) -> None:
        """A process has read or written this version."""
        if self._tree.at is not None:
            return
        kept = self._kept.pop((source, path), None) or _Kept()
        self._kept[source, path] = kept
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
        self._report(source, path, None, is_urgent=False)

    async def flush(self) -> None:
        """So that another run has them at once. After an outage they are sent later."""
        with suppress(CairnError):
            await self._reporter.flush()

    def latest(self, source: int, path: bytes) -> SourceVersion | None:
        kept = self._kept.get((source, path))
        return kept.versions[-1] if kept else None

    def for_save(self, source: int, path: bytes, stored: Iterable[SourceVersion], saver: Process) -> Versions:
        """`stored` is what Postgres has. This client's own versions count as the later ones."""
        kept = self._kept.get((source, path)) or _Kept()
        own: list[SourceVersion] = []
        for reader, versions in kept.readers.values():
            # A shell saves whatever its variables hold, which need not come from its last `<`.
            if is_source_base(reader, saver) and not (reader.id == saver.id and is_shell(saver)):
                own = versions
        return Versions([*stored, *kept.versions], list(own))

    def force(self, path: bytes) -> None:
        """Lets the next save of a file take back what others have changed."""
        self._forced[path] = time.monotonic() + _FORCE_SECONDS

    def is_forced(self, path: bytes) -> bool:
        return self._forced.get(path, 0) > time.monotonic()

    def end_force(self, path: bytes) -> None:
        self._forced.pop(path, None)

    def _report(self, source: int, path: bytes, version: SourceVersion | None, *, is_urgent: bool) -> None:
        order = next(self._order), 0, 0

        def report() -> Report:
            text = msgspec.json.encode(version).decode() if version else None
            return Report("source_version", 0, str(self._tree), None, path, source, text, order)

        self._reporter.add_later(report, is_urgent=is_urgent)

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


def _add(versions: list[SourceVersion], version: SourceVersion) -> None:
    """Whole versions and parts are counted apart, so that no read of a part pushes out a whole."""
    alike = [at for at, one in enumerate(versions) if one.is_partial == version.is_partial]
    if alike and versions[alike[-1]].tag == version.tag:
        version = _joined(versions.pop(alike[-1]), version)
    elif len(alike) == _MAX_VERSIONS:
        del versions[alike[0]]
    versions.append(version)


def _joined(earlier: SourceVersion, later: SourceVersion) -> SourceVersion:
    """One version that was had twice."""
    return replace(
        later,
        hashes=later.hashes or earlier.hashes,
        is_read=earlier.is_read or later.is_read,
        is_seen=earlier.is_seen or later.is_seen,
        is_written=earlier.is_written or later.is_written,
        settles=later.settles or earlier.settles,
        commit=earlier.commit,
        changes=later.changes or earlier.changes,
    )


def _stored_form(version: SourceVersion) -> SourceVersion:
    """One run cannot be sure of what another has shown."""
    return replace(version, is_seen=False)
