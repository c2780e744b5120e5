"""A row's versions as a hash of each column, and the older values that a save must not put back."""

import json
from collections.abc import Iterable

import msgspec
import xxhash

from backends.postgres.replies import SourceVersion
from backends.tables.model import Table
from backends.tables.values import Row
from vfs.formats.tables import fingerprint
from vfs.formats.tables.row_hashes import cell_hashes, unpacked_hashes
from vfs.sources.common.source_bases import Fingerprints
from vfs.sources.common.source_versions import Versions, copies_and_drafts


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
    # Seeing a change does not bring it into a copy that was made before.
    had = _values_had(versions.agent, column, until_seen=not versions.is_fed)
    own = _values_had(versions.saver, column, until_seen=True)
    return (had & own if own else had) - {fingerprint(current.get(column))}


def older_cells(
    versions: Versions, exports: list[SourceVersion], table: Table, current: Row
) -> dict[str, set[bytes]]:
    """As `older_values`, but by column, and the hashes of what the table's exports had for the row."""
    columns = {column.name: column for column in table.columns}
    if not exports or not columns.keys() & current.keys() >= set(table.key):
        return {}
    key = [current[name] for name in table.key], [columns[name] for name in table.key]
    rows = []
    for one in reversed(exports):
        rows.append(unpacked_hashes(one.hashes).row_with(*key) if one.hashes else {})
        if one.is_written and (rows[-1] or not one.is_partial):
            break
    known = [one for one in versions.agent if one.is_seen or one.is_written]
    return {
        name: cells
        for name in columns.keys() & current.keys()
        if (cells := {row[name] for row in rows if name in row} - cell_hashes(current[name], columns[name]))
        and not any(shows(one, [name], current) for one in known)
    }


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


def _values_had(versions: list[SourceVersion], column: str, *, until_seen: bool) -> set[str]:
    """Since the last one that it wrote, or with `until_seen` surely saw."""
    values = set()
    for version in reversed(versions):
        if value := _known(version).get(column):
            values.add(value)
            if (until_seen and version.is_seen) or column in version.settles:
                break
    return values
