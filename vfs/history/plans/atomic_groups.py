"""A git repository or a SQLite database is several files that make sense only together."""

import re

from backends.postgres.replies import Stat

_JOURNAL = re.compile(rb"-(?:journal|wal|shm)$")


def unit_of(path: bytes, stat: Stat | None) -> bytes | None:
    """The path of the `.git` folder or the database that a path is a part of."""
    above, git, _ = (path + b"/").partition(b"/.git/")
    if git:
        return above + b"/.git"
    return _JOURNAL.sub(b"", path) if stat and stat.quiet else None


def parts_of(unit: bytes) -> list[bytes]:
    return [unit] if unit.endswith(b"/.git") else [unit + end for end in (b"", b"-journal", b"-wal", b"-shm")]
