"""A change as a person sees it: one path before, and one after."""

import re
from collections.abc import Iterable
from itertools import zip_longest
from stat import S_IFREG
from typing import NamedTuple

from backends.postgres.replies import NamedPath, SourceChange, Stat, State
from vfs.history.log import Effect

_JOURNAL = re.compile(rb"-(?:journal|wal|shm)$")


class Version(NamedTuple):
    """One side of a `Comparison`: a path, and what was there."""

    path: bytes
    stat: Stat
    # Bytes that are in no version yet, and stand in for the stat's.
    text: bytes | None = None

    @property
    def size(self) -> int:
        return self.stat.size if self.text is None else len(self.text)


class Comparison(NamedTuple):
    """One path's change. A creation has no `before`, and a removal no `after`."""

    before: Version | None
    after: Version | None
    # Whether it has itself been renamed, and not just moved with its folder.
    renamed: bool = False

    @property
    def path(self) -> bytes:
        side = self.after or self.before
        assert side
        return side.path

    @property
    def paths(self) -> list[bytes]:
        return [side.path for side in (self.before, self.after) if side]

    @property
    def same_bytes(self) -> bool:
        """If not, they may still turn out to be equal."""
        before, after = self.before, self.after
        if not before or not after:
            return False
        return not after.stat.is_file or (
            after.text is None and before.stat.content_version == after.stat.content_version
        )

    @property
    def is_quiet(self) -> bool:
        return all(unit_of(side.path, side.stat) for side in (self.before, self.after) if side)

    @property
    def effect(self) -> Effect:
        if not self.before or not self.after:
            return Effect("create" if self.after else "remove", self.path)
        if self.renamed:
            return Effect("rename", self.path, self.before.path)
        return Effect("set" if self.same_bytes else "write", self.path)


def comparisons_of(changes: Iterable[tuple[State | None, State | None]]) -> list[Comparison]:
    """In the order of their paths. A file that was removed and made anew is one that was written."""
    found = [comparison for before, after in changes for comparison in _compare(before, after)]
    removed = {c.path: c for c in found if c.before and not c.after and c.before.stat.is_file}
    remade = {c.path for c in found if c.after and not c.before and c.after.stat.is_file} & removed.keys()
    return sorted(
        (
            c._replace(before=removed[c.path].before) if c.path in remade and not c.before else c
            for c in found
            if c.after or c.path not in remade
        ),
        key=lambda comparison: comparison.path,
    )


def _compare(before: State | None, after: State | None) -> list[Comparison]:
    def side(state: State | None, spot: NamedPath | None) -> Version | None:
        return Version(spot.path, state.stat, state.text) if state and spot else None

    old, new = ({spot.key: spot for spot in state.spots} if state else {} for state in (before, after))
    left, came = (
        [spot for key, spot in one.items() if key not in other] for one, other in ((old, new), (new, old))
    )
    found = [
        Comparison(side(before, was), side(after, now), renamed=bool(was and now and was.path != now.path))
        for was, now in zip_longest(left, came)
    ]
    if before and after and differ(before.stat, after.stat):
        found += [Comparison(side(before, old[key]), side(after, new[key])) for key in old if key in new]
    return found


def differ(one: Stat, other: Stat) -> bool:
    """Times and owners do not count."""
    return (one.mode, one.xattrs) != (other.mode, other.xattrs) or (
        one.is_file and one.content_version != other.content_version
    )


def states_of(change: SourceChange) -> tuple[State | None, State | None]:
    """A row or object of a source, as if it were a file."""

    def state(text: bytes | None, written: int) -> State | None:
        stat = Stat(0, S_IFREG | 0o644, size=len(text or b""), written=written)
        return None if text is None else State(stat, [NamedPath(0, change.path)], text)

    return state(change.before, 1), state(change.after, 2)


def unit_of(path: bytes, stat: Stat | None) -> bytes | None:
    """The `.git` folder or SQLite database that a path is a part of, whose files make sense only together."""
    above, git, _ = (path + b"/").partition(b"/.git/")
    if git:
        return above + b"/.git"
    return _JOURNAL.sub(b"", path) if stat and stat.quiet else None


def parts_of(unit: bytes) -> list[bytes]:
    return [unit] if unit.endswith(b"/.git") else [unit + end for end in (b"", b"-journal", b"-wal", b"-shm")]
