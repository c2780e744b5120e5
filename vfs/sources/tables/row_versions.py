"""A row's versions as a hash of each column, and the older values that a save must not put back."""

import json
from collections.abc import Iterable

import msgspec
import xxhash

from backends.tables.values import Row
from vfs.tabular import fingerprint
from vfs.workspace import Fingerprints, SourceVersion, Versions, copies_and_drafts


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


def shows(read: SourceVersion | None, columns: Iterable[str], current: Row) -> bool:
    """Whether a read had these columns as they are."""
    return read is not None and all(_known(read).get(one) == fingerprint(current[one]) for one in columns)


def keeps_a_change(versions: Versions, back: Row, saved: Row, current: Row) -> bool:
    """Whether a save has a change by others that each of its own older copies with these values lacks."""
    now, older = fingerprints(current), fingerprints(back).items()
    kept = {name for name, value in fingerprints(saved).items() if value == now.get(name)}
    for version in reversed(versions.saver):
        known = _known(version)
        if older & known.items() and all(known.get(name) in (now[name], "", None) for name in kept):
            return False
        kept.difference_update(version.settles)
    return bool(versions.saver)


def is_copy(versions: Versions, values: Row) -> bool:
    """Whether most of these values are those of a row that the agent read, rather than one that it made."""
    saved = fingerprints(values).items()
    copied, drafted = (
        max((len(saved & _known(one).items()) for one in some), default=0)
        for some in copies_and_drafts(versions)
    )
    return copied > drafted and 2 * copied >= len(saved)


def _known(version: SourceVersion) -> Fingerprints:
    return msgspec.json.decode(version.hashes or b"{}", type=Fingerprints)


def _values_had(versions: list[SourceVersion], column: str) -> set[str]:
    """Since the last one that it surely saw, or wrote."""
    values = set()
    for version in reversed(versions):
        if value := _known(version).get(column):
            values.add(value)
            if version.is_seen or column in version.settles:
                break
    return values
