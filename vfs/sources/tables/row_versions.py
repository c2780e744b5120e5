"""A row's versions as a hash of each column, and the older values that a save must not put back."""

import json
from collections.abc import Iterable

import xxhash

from backends.tables.values import Row
from vfs.tabular import fingerprint
from vfs.workspace import Fingerprints, SourceVersion, Versions


def fingerprints(row: Row) -> Fingerprints:
    return {name: fingerprint(value) for name, value in row.items()}


def row_version(
    known: Fingerprints, *, is_partial: bool, is_seen: bool = False, sets: Iterable[str] = ()
) -> SourceVersion:
    """`sets` are the columns that the agent has just written."""
    hashes, settles = json.dumps(known).encode(), tuple(sets)
    tag = xxhash.xxh3_64_hexdigest(hashes)
    return SourceVersion(
        tag,
        hashes,
        is_partial,
        is_read=not settles,
        is_seen=is_seen,
        is_written=bool(settles),
        settles=settles,
    )


def older_values(versions: Versions, column: str, current: Row) -> set[str]:
    """The fingerprints of what a column held before a change that the agent may not have seen."""
    had, own = _values_had(versions.agent, column), _values_had(versions.saver, column)
    return (had & own if own else had) - {fingerprint(current.get(column))}


def _values_had(versions: list[SourceVersion], column: str) -> set[str]:
    """Since the last one that it surely saw, or wrote."""
    values = set()
    for version in reversed(versions):
        if value := json.loads(version.hashes or b"{}").get(column):
            values.add(value)
            if version.is_seen or column in version.settles:
                break
    return values
