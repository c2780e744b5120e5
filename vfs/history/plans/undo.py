"""The plan that reverses some commits, and keeps what all others did. It passes over what is undone."""

import errno
import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from backends import suppress_errno
from backends.postgres.api.history import HistoryCalls
from backends.postgres.arguments import Reversal, Selection
from backends.postgres.replies import CommitRange, Moment, Revised, Revision, SourceChange, Stat, State
from vfs.core.content.reader import ContentReader
from vfs.core.session.metadata_cache import MetadataCache
from vfs.formats.merge import MERGE_LIMIT, appends_stand_alone
from vfs.formats.paths import is_within
from vfs.history.plans.apply_change import LOG_LIMIT, Change
from vfs.history.plans.comparisons import comparisons_of, parts_of, unit_of
from vfs.history.plans.plan import MergeConflict, Plan
from vfs.history.plans.resolve_names import work_out
from vfs.history.source_changes import SourceChanges

_LOOKALIKES = "its lines have been removed since, and the same lines that it has may be another's"

_PAGE = 2000
_WORD = re.compile(rb"[\w\x80-\xff]+")

_Lines = Counter[bytes]


async def plan_undo(plan: Plan, selection: Selection, path: bytes) -> Plan:
    history = plan.tree.calls.history
    unit = unit_of(path, await plan.tree.metadata.at(path))
    roots = parts_of(unit) if unit else [path]
    found = {r.document: r for root in roots for r in await revised(history, selection, root, for_undo=True)}
    await plan.load(found)
    changes: list[Change] = []
    units: dict[int, bytes] = {}
    firsts: dict[bytes, int] = {}
    for document, item in found.items():
        now = await plan.target(document)
        paths = [spot.path for state in _states(item) for spot in state.spots] + ([now.path] if now else [])
        if not any(is_within(one, root) for one in paths for root in roots):
            continue
        text = None
        if now and now.now and now.now.is_file and not unit_of(now.path, now.now):
            if item.reversals:
                text = await text_after_undo(plan.tree.metadata, plan.tree.contents, item, now.path, now.now)
            if text is None and await has_lookalikes(plan.tree.metadata, plan.tree.contents, item, now.now):
                plan.conflicts[document] = MergeConflict(now.path, _LOOKALIKES)
        changes += (_reversed(item, revision, text) for revision in reversed(item.revisions))
        state = next(_states(item))
        if item.shared:
            plan.conflicts[document] = MergeConflict(
                state.spots[0].path, "it was merged from a branch in which another agent changed it too"
            )
        if any(revision.hidden for revision in item.revisions):
            plan.conflicts[document] = MergeConflict(
                state.spots[0].path, "a part of the change is out of your sight"
            )
        if unit := next(
            (u for s in _states(item) if (u := unit_of(now.path if now else s.spots[0].path, s.stat))), None
        ):
            units[document] = unit
            firsts[unit] = min(item.revisions[0].commit, firsts.get(unit, item.revisions[0].commit))
    for unit, first in firsts.items():
        if await _changed_by_others(plan, selection, unit, first):
            conflict = MergeConflict(unit, "it has been changed since, and is undone whole or not at all")
            plan.conflicts.update((document, conflict) for document, own in units.items() if own == unit)
    await work_out(plan, changes, lambda change: units.get(change.origin, change.origin))
    source_log = SourceChanges.of(plan.tree)
    rows = [row for row in await source_log.changes_to_reverse(selection, path) if not row.spent]
    await plan.add_outside(reversed_changes(rows, is_owner=source_log.is_owner))
    # A load whose conflicts are skipped still stands, so that the rest of it can be undone later.
    unfinished = {change.path for change in plan.outside if change.is_partial}
    done = [row for row in rows if row.path not in unfinished]
    plan.reversals = [*_reversals(plan, found), *row_reversals(done)]
    return plan


def reversed_changes(rows: list[SourceChange], *, is_owner: bool) -> list[SourceChange]:
    """Row security would keep the owner from an agent's rows, so it takes them back as that agent."""
    return [
        replace(row, before=row.after, after=row.before, agent=row.agent if is_owner else "")
        for row in reversed(rows)
    ]


def _states(item: Revised) -> Iterator[State]:
    return (state for revision in item.revisions for state in (revision.before, revision.after) if state)


def _reversals(plan: Plan, found: dict[int, Revised]) -> Iterator[Reversal]:
    for target in plan.targets.values():
        # A folder that is made again also serves the files in it, and takes back nothing of theirs.
        served = target.origins & {target.document} if target.like.is_folder else target.origins
        for document in served:
            commits = [(revision.commit, revision.last) for revision in found[document].revisions]
            yield Reversal(document, target.document, b"", commits)


def row_reversals(rows: list[SourceChange]) -> Iterator[Reversal]:
    commits: dict[tuple[int, bytes], list[CommitRange]] = defaultdict(list)
    for row in rows:
        commits[-row.source, row.path].append((row.commit, row.commit))
    return (Reversal(document, document, path, own) for (document, path), own in commits.items())


def _reversed(item: Revised, revision: Revision, text: bytes | None) -> Change:
    before, after = revision.before, revision.after
    # An undo that is only proposed has moved the bytes as well.
    moved = max([item.rewritten or 0, *(reversal.commit for reversal in item.reversals)])
    appended = before and after and revision.commit > moved
    cut = range(before.stat.size, after.stat.size) if appended and before and after else None
    return Change(item.document, item.document, after, before, is_undo=True, cut=cut, text=text)


async def _changed_by_others(plan: Plan, selection: Selection, unit: bytes, first: int) -> bool:
    """Whether any commit that will still stand has changed the unit since the first that is being undone."""
    others = [replace(selection, after=first, inverted=True)]
    if selection.until is not None:
        others.append(Selection(after=selection.until))
    for part in parts_of(unit):
        for chosen in others:
            items = await revised(plan.tree.calls.history, chosen, part, for_undo=True)
            changes = comparisons_of((r.before, r.after) for item in items for r in item.revisions)
            if any(is_within(path, part) and not path.endswith(b"-shm") for c in changes for path in c.paths):
                return True
    return False


class _Append(NamedTuple):
    commit: int
    start: int
    stop: int
    # A version that has its bytes there.
    version: Stat


async def text_after_undo(
    metadata: MetadataCache, contents: ContentReader, item: Revised, path: bytes, now: Stat
) -> bytes | None:
    """A file's bytes without the item's revisions. None unless it has only had appends, and undos of them.

    Such a file is its first bytes, and then each append that is not undone. So the sizes of its versions say
    where every append lies, however alike their lines are, and one that comes back returns to its own place.
    """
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
    with suppress_errno(errno.ENODATA):
        return await _rebuilt(contents, now, kept, appends, undone, to_be_undone)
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


async def revised(
    calls: HistoryCalls, selection: Selection, path: bytes, *, for_undo: bool = False
) -> list[Revised]:
    """All that has to do with the path, and perhaps some more."""
    return await calls.revisions(selection, await calls.changed(selection, path), for_undo)


async def moments_from(metadata: MetadataCache, document: int, first: int) -> list[Moment]:
    """Oldest first, from the version before a commit, or the file's making. Empty if that is hidden."""
    found: list[Moment] = []
    before = metadata.cursor.commit + 1
    while page := await metadata.calls.history.timeline(document, before, _PAGE):
        for moment in page:
            found.append(moment)
            if moment.commit < first:
                return found[::-1]
        before = page[-1].commit
    return found[::-1] if found and found[-1].kind == "create" else []


async def has_lookalikes(metadata: MetadataCache, contents: ContentReader, item: Revised, now: Stat) -> bool:
    """Whether later saves removed all the lines of a revision, and yet the file has the same lines.

    They are then someone else's, which a merge of three versions cannot tell.
    """
    first = item.revisions[0]
    if item.rewritten is None or item.rewritten <= first.last:
        return False
    present = await _lines(contents, now)
    added: dict[int, _Lines] = {}
    for revision in item.revisions:
        if revision.after and revision.last < item.rewritten:
            before = await _lines(contents, revision.before.stat) if revision.before else Counter()
            if (lines := await _lines(contents, revision.after.stat) - before) and lines <= present:
                added[revision.last] = lines
    if not added:
        return False
    left, undos = dict(added), {reversal.commit for reversal in item.reversals}
    # Before a save's last commit, the file may be empty or partial.
    saves = {moment.save: moment for moment in await moments_from(metadata, item.document, min(added) + 1)}
    for previous, moment in pairwise(saves.values()):
        is_selected = any(revision.commit <= moment.commit <= revision.last for revision in item.revisions)
        only_adds = moment.kind == "append" and moment.stat.content == previous.stat.content
        if is_selected or (only_adds and moment.commit not in undos) or not _is_readable(moment.stat):
            continue
        old, new = await _lines(contents, previous.stat), await _lines(contents, moment.stat)
        gone, back = old - new, new - old if moment.commit in undos else Counter()
        for commit in left:
            if commit < moment.commit:
                left[commit] = (left[commit] - gone + back) & added[commit]
    return not all(left.values())


def _is_readable(version: Stat) -> bool:
    return version.is_file and not version.forgotten and version.size <= MERGE_LIMIT


async def _lines(contents: ContentReader, version: Stat) -> _Lines:
    """Each by its words alone, as a comma or a quote may come and go with a neighbour's edit."""
    if not _is_readable(version):
        return Counter()
    text = await contents.read_all(version)
    return Counter(filter(None, (b" ".join(_WORD.findall(line)) for line in text.splitlines())))
