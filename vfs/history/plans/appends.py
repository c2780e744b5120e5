"""Undo in a file that has only been appended to, and whose appends have been undone before.

Such a file is its first bytes, and then each append that is not undone. So the sizes of its versions say
where every append lies, however alike their lines are, and one that comes back returns to its own place.
"""

import errno
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from backends import CairnError
from backends.postgres.replies import CommitRange, Moment, Revised, Stat
from vfs.core.content.reader import ContentReader
from vfs.core.session.metadata_cache import MetadataCache
from vfs.formats.merge import appends_stand_alone
from vfs.history.plans.apply_change import LOG_LIMIT
from vfs.history.plans.revisions import moments_from


class _Append(NamedTuple):
    commit: int
    start: int
    stop: int
    # A version that has its bytes there.
    version: Stat


async def text_after_undo(
    metadata: MetadataCache, contents: ContentReader, item: Revised, path: bytes, now: Stat
) -> bytes | None:
    """The file's bytes without the item's revisions. None if it has been changed in other ways as well."""
    first = item.revisions[0].commit
    for reversal in item.reversals:
        if reversal.commit >= first:
            if not reversal.exact:
                return None
            first = min(first, reversal.commits[0][0])
    if now.size > LOG_LIMIT or not (moments := await moments_from(metadata, item.document, first)):
        return None
    kept = moments[0].stat.size if moments[0].commit < first else 0
    if (appends := _appends(moments, first, {reversal.commit for reversal in item.reversals})) is None:
        return None
    earlier = [(reversal.commit, reversal.commits) for reversal in item.reversals]
    this = (0, [(revision.commit, revision.last) for revision in item.revisions])
    commits = [moment.commit for moment in moments] + [commit for commit, _ in earlier]
    undone, to_be_undone = _undone(earlier, commits), _undone([this, *earlier], commits)
    stays = [append.commit not in to_be_undone for append in appends if append.stop > append.start]
    if not appends_stand_alone(path, keeps_start=bool(kept) or not any(stays) or stays[0]):
        return None
    try:
        return await _rebuilt(contents, now, kept, appends, undone, to_be_undone)
    except CairnError as error:
        if error.errno != errno.ENODATA:
            raise
        return None


def _appends(moments: list[Moment], first: int, undos: set[int]) -> list[_Append] | None:
    """None unless all else that changed the bytes was an undo. A file's first content counts as an append."""
    if not any(moment.kind == "append" and moment.commit not in undos for moment in moments):
        return None
    appends: list[_Append] = []
    # The index of the first append that no undo has followed yet.
    recent = 0
    oldest = moments[0]
    if oldest.commit >= first:
        appends.append(_Append(oldest.commit, 0, oldest.stat.size, oldest.stat))
    is_empty = not oldest.stat.size
    for previous, moment in pairwise(moments):
        if moment.commit in undos:
            appends[recent:] = [append._replace(version=previous.stat) for append in appends[recent:]]
            recent = len(appends)
        elif moment.stat.content_version != previous.stat.content_version:
            if moment.kind != "append" and not is_empty:
                return None
            appends.append(_Append(moment.commit, previous.stat.size, moment.stat.size, moment.stat))
            is_empty = is_empty and not moment.stat.size
    appends[recent:] = [append._replace(version=moments[-1].stat) for append in appends[recent:]]
    return appends


def _undone(reversals: Sequence[tuple[int, Sequence[CommitRange]]], commits: list[int]) -> set[int]:
    """Which of the commits are undone, given each reversal's commit and what it took back, newest first."""
    ordered, undone = sorted(commits), set[int]()
    for commit, ranges in reversals:
        if commit not in undone:
            for first, last in ranges:
                undone.update(ordered[bisect_left(ordered, first) : bisect_right(ordered, last)])
    return undone


async def _rebuilt(
    contents: ContentReader,
    now: Stat,
    kept: int,
    appends: list[_Append],
    undone: set[int],
    to_be_undone: set[int],
) -> bytes | None:
    """None if the file is not what its appends add up to."""
    if kept + sum(a.stop - a.start for a in appends if a.commit not in undone) != now.size:
        return None
    whole = await contents.read_all(now)
    parts, offset = [whole[:kept]], kept
    version, version_bytes = now, whole
    for append in appends:
        is_there, is_wanted = append.commit not in undone, append.commit not in to_be_undone
        data = whole[offset : offset + append.stop - append.start] if is_there else b""
        offset += len(data)
        if is_there != is_wanted and not (is_there and append.version.forgotten):
            if append.version.content_version != version.content_version:
                version, version_bytes = append.version, await contents.read_all(append.version)
            if is_there and data != version_bytes[append.start : append.stop]:
                return None
            data = version_bytes[append.start : append.stop]
        if is_wanted:
            parts.append(data)
    return b"".join(parts)
