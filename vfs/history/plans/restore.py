"""The plan that makes a path what it was at a commit."""

import errno
from collections import defaultdict

from backends import CairnError
from backends.postgres.api.sources import OUTSIDE
from backends.postgres.arguments import Reversal, Selection
from backends.postgres.replies import Difference, NamedPath, Source, SourceChange, Stat, State
from vfs.core.session.metadata_cache import MetadataCache
from vfs.formats.paths import display_path, is_within
from vfs.history.plans.comparisons import differ, parts_of, unit_of
from vfs.history.plans.merge import plan_merge
from vfs.history.plans.plan import ROOT_DOCUMENT, Plan
from vfs.history.plans.undo import reversed_changes, row_reversals
from vfs.history.source_changes import RestorePoint, SourceChanges

_Listing = dict[bytes, Stat]


async def plan_restore(plan: Plan, past: MetadataCache, point: RestorePoint) -> Plan:
    """What has been made under the path since goes. What has been moved out of it stays, and is copied."""
    present, path = plan.tree.metadata, point.path
    await past.catch_up()
    await SourceChanges.of(plan.tree).refresh()
    for source in SourceChanges.of(plan.tree).sources.values():
        if is_within(path, source.path):
            return await _plan_in_source(plan, source, point)
    unit = unit_of(path, await past.at(path) or await present.at(path))
    former = await _former_path(plan, past, unit or path)
    now: _Listing = {}
    then: _Listing = {}
    for root in parts_of(unit) if unit else [path]:
        for metadata, listing, found_at in (
            (present, now, root),
            (past, then, former + root[len(unit or path) :]),
        ):
            if top := await metadata.at(found_at):
                listing.update(await metadata.walk(top, root))
    for source in SourceChanges.of(plan.tree).sources.values():
        now, then = (
            {p: s for p, s in listing.items() if not is_within(p, source.path)} for listing in (now, then)
        )
    above = await _folders_above(present, past, unit or path)
    # A folder of the past that is not among the present ones is made anew, even if it lives on elsewhere.
    kept = {stat.document for stat in now.values()}
    documents = {
        p: s.document if s.document in kept or not s.is_folder else -s.document for p, s in then.items()
    }
    # In the middle of a save, the new file already has the document of the one that it is about to replace.
    holders = {stat.document: stat.inode for stat in then.values()}
    documents |= {p: -s.inode for p, s in then.items() if holders[s.document] != s.inode}
    above_now = {p: document for p, (document, _) in above.items()}
    before = _states(now, above_now | {p: stat.document for p, stat in now.items()})
    after = _states(
        then | {p: s for p, (document, s) in above.items() if document < 0}, above_now | documents
    )
    differences = [
        Difference(document, before.get(document), after.get(document))
        for document in before | after
        if not _is_same(before.get(document), after.get(document))
    ]
    await plan_merge(plan, differences)
    await _note_reversals(plan, past)
    await _plan_buckets_under(plan, point)
    return plan


async def _plan_in_source(plan: Plan, source: Source, point: RestorePoint) -> Plan:
    """It takes back all that the log has there after the commit."""
    source_log, path = SourceChanges.of(plan.tree), point.path
    if source_log.tree.branch:
        raise CairnError(
            errno.EINVAL, f"{display_path(path)} is in a source, which restore reaches only on main."
        )
    if not (folder := source_log.objects_in(source)) or not is_within(path, folder):
        raise CairnError(
            errno.EINVAL,
            f"{display_path(path)} is in a database, which restore does not reach. Use undo for rows.",
        )
    await _take_back(plan, await source_log.changes_to_reverse(Selection(after=point.commit), path), point)
    return plan


async def _plan_buckets_under(plan: Plan, point: RestorePoint) -> None:
    """Objects that only an application has changed are its own, and stay."""
    source_log = SourceChanges.of(plan.tree)
    later = [
        change
        for source in list(source_log.sources.values())
        if not source_log.tree.branch and is_within(source.path, point.path)
        if (folder := source_log.objects_in(source))
        for change in await source_log.changes_to_reverse(Selection(after=point.commit), folder)
        if change.source == source.id
    ]
    written = {change.path for change in later if change.agent != OUTSIDE}
    if written:
        await _take_back(plan, [change for change in later if change.path in written], point)


async def _take_back(plan: Plan, later: list[SourceChange], point: RestorePoint) -> None:
    source_log = SourceChanges.of(plan.tree)
    changes = reversed_changes(later, is_owner=source_log.is_owner)
    plan.take(await source_log.assess_restore(changes, point))
    plan.reversals += row_reversals(later)


async def _note_reversals(plan: Plan, past: MetadataCache) -> None:
    """Every later change to a document that is made what it was counts as undone."""
    assert past.calls.tree.at is not None
    later = [(past.calls.tree.at + 1, max(plan.since, past.calls.tree.at + 1))]
    targets = [t for t in plan.targets.values() if t.document > 0 and t.document in t.origins]
    states = await past.calls.history.states([target.document for target in targets])
    for target, then in zip(targets, states, strict=True):
        names = {spot.key for spot in then.spots} if then and then.stat.nlink else set()
        is_in_place = names == set(target.wanted)
        if is_in_place or len(names) == len(target.wanted) == 1:
            plan.reversals.append(Reversal(target.document, target.document, b"", later, is_in_place))


async def _former_path(plan: Plan, past: MetadataCache, path: bytes) -> bytes:
    """Where it was then: at the same path, or where the document that is there now came from."""
    commit = past.calls.tree.at
    if await past.at(path):
        return path
    if stat := await plan.tree.metadata.at(path):
        state = (await past.calls.history.states([stat.document]))[0]
        if state and state.stat.nlink:
            return state.spots[0].path
    raise CairnError(
        errno.ENOENT,
        f"There was no {display_path(path)} at commit {commit}. Find a commit that had it with "
        "mountctl log, or "
        "mountctl log --deleted.",
    )


async def _folders_above(
    present: MetadataCache, past: MetadataCache, path: bytes
) -> dict[bytes, tuple[int, Stat]]:
    """The document and a version of each. One that is missing now has the negative of its document then."""
    found = {}
    for above in (path[:n] for n in range(len(path)) if path[n : n + 1] == b"/"):
        if (stat := await present.at(above)) and stat.is_folder:
            found[above] = (stat.document, stat)
        elif stat := await past.at(above):
            found[above] = (-stat.document, stat)
    return found


def _states(listing: _Listing, documents: dict[bytes, int]) -> dict[int, State]:
    spots: dict[int, list[NamedPath]] = defaultdict(list)
    for path in listing:
        if documents[path] != ROOT_DOCUMENT:
            spots[documents[path]].append(NamedPath(documents[path.rpartition(b"/")[0]], path))
    return {document: State(listing[found[0].path], found) for document, found in spots.items()}


def _is_same(one: State | None, other: State | None) -> bool:
    if not one or not other:
        return False
    return not differ(one.stat, other.stat) and {s.key for s in one.spots} == {s.key for s in other.spots}
