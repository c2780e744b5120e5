"""Undoing and settling changes to objects, in a bucket source or a Supabase project's Storage."""

import logging
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, nullcontext, suppress
from typing import TypeVar
from urllib.parse import unquote

import trio

from backends import CairnError
from backends.buckets.model import Object
from backends.postgres.api.sources import PendingChange
from backends.postgres.arguments import Logged, Selection
from backends.postgres.replies import SourceChange
from vfs.core.access.globs import Level
from vfs.core.local.private_files import PrivateFile
from vfs.core.nodes import Caller
from vfs.formats.paths import display_path, is_within
from vfs.history.row_masks import column_name
from vfs.history.source_changes import Assessment, RestorePoint
from vfs.sources.buckets.descriptions import describe
from vfs.sources.buckets.kept import Note, fill, kept_bytes, object_with
from vfs.sources.buckets.objects import Objects
from vfs.sources.buckets.pending_changes import ObjectLocks
from vfs.sources.buckets.undo_plan import ObjectChange, Planner, Version, unlogged_changes
from vfs.sources.common.connections import open_bucket, storage_for
from vfs.sources.common.settings import objects_in
from vfs.sources.common.site import Site
from vfs.sources.common.source_log import SourceLog

log = logging.getLogger(__name__)

Change = TypeVar("Change", bound=SourceChange)

_SETTLE_SECONDS = 10.0


class ObjectUndo:
    """One bucket's planned changes. A bucket has no transactions, so they are applied one by one."""

    def __init__(self, objects: Objects, changes: list[ObjectChange]) -> None:
        self._objects, self._source_log, self._changes = objects, objects.site.source_log, changes
        self._gathered: dict[str, PrivateFile] = {}
        self._moved_from = {one.moved_to: one.key for one in changes if one.moved_to}

    async def prepare(self) -> None:
        """Meets most refusals before anything is changed, and saves what a circle of renames would lose."""
        earlier: set[str] = set()
        for change in self._changes:
            await self._source_log.check(
                change.source, change.path, Level.WRITE if change.now else Level.APPEND
            )
            if change.wanted and not earlier.isdisjoint(_keys_in(change.wanted)):
                self._gathered[change.key] = await self._gather(change.wanted)
            earlier.add(change.key)

    async def apply(self, change: ObjectChange) -> Logged:
        """Fails with ESTALE, and changes nothing, if the object is no longer what the plan saw."""
        objects, now, wanted = self._objects, change.now, change.wanted
        note = Note(
            key=change.key,
            shared=change.shared,
            moved_to=change.moved_to,
            moved_from=self._moved_from.get(change.key),
            restores=wanted.tag if wanted else None,
            toggled=change.toggled,
        )
        for key in _keys_in(wanted) - {change.key} if wanted else ():
            address = self._source_log.address_of(change.path)
            await self._source_log.announce_move(objects.path_of(key), address, is_folder=False)
        planned = wanted and object_with(change.key, wanted.size, wanted.properties)
        entry = objects.entry(now, planned, note, await objects.keep(now, note))
        if change.is_marker:
            entry = Logged(change.source, change.path, change.before, change.after)
        async with (
            objects.lock(change.key),
            nullcontext() if change.is_marker else objects.recorder.prepared(entry),
        ):
            if wanted and planned:
                entry.after = describe(await self._write(planned, wanted, now.etag if now else ""))
            elif now:
                await objects.bucket.delete(now.key, now.etag)
        return entry

    async def _write(self, planned: Object, wanted: Version, expect: str) -> Object:
        spool = self._gathered.pop(planned.key, None)
        if not spool and (original := wanted.original):
            return await self._objects.bucket.copy(original, planned, expect)
        spool = spool or await self._gather(wanted)
        with os.fdopen(os.dup(spool.descriptor), "rb") as file:
            return await self._objects.bucket.put(planned, file, expect)

    async def _gather(self, version: Version) -> PrivateFile:
        return await fill(self._source_log.spool(Caller.myself()), self._chunks(version))

    async def _chunks(self, version: Version) -> AsyncIterator[bytes]:
        for origin, size, start in version.pieces:
            async for chunk in (
                self._objects.chunks(origin, start, start + size)
                if isinstance(origin, Object)
                else kept_bytes(self._source_log, origin, start, start + size)
            ):
                yield chunk


def _keys_in(version: Version) -> set[str]:
    return {origin.key for origin, *_ in version.pieces if isinstance(origin, Object)}


def bucket_path(site: Site, path: bytes) -> bytes | None:
    """The folder of the bucket that holds a path. None for a table's."""
    if site.settings.kind == "bucket":
        return site.path
    if not (folder := objects_in(site.source)) or not (path + b"/").startswith(start := folder + b"/"):
        return None
    return start + path[len(start) :].partition(b"/")[0]


@asynccontextmanager
async def _opened(site: Site, path: bytes, agent: str) -> AsyncIterator[Objects]:
    """As `agent`, whose objects a policy may keep from everyone else."""
    if site.settings.kind == "bucket":
        async with aclosing(open_bucket(site.settings, site.secret)) as bucket:
            yield Objects(site, bucket, path)
        return
    async with aclosing(await storage_for(site, agent)) as storage:
        yield Objects(site, storage.bucket(unquote(path.rpartition(b"/")[2].decode())), path)


def _by_bucket(site: Site, changes: Sequence[Change]) -> dict[tuple[bytes, str], list[Change]]:
    """All of a path's changes stay together, and go as the agent who made the last."""
    found: dict[tuple[bytes, str], list[Change]] = defaultdict(list)
    agents: dict[bytes, str] = {}
    for change in changes:
        agent = agents.setdefault(change.path, change.agent if site.settings.role else "")
        found[bucket_path(site, change.path) or b"", agent or site.source_log.agent].append(change)
    return found


async def assess_object_changes(
    site: Site, changes: Sequence[SourceChange], found: Assessment, point: RestorePoint | None = None
) -> None:
    for (path, agent), own in _by_bucket(site, changes).items():
        async with _opened(site, path, agent) as objects:
            await Planner(objects, point).run(own, found)
    folder, agent = objects_in(site.source), site.source_log.agent
    if point and folder and is_within(point.path, folder):
        for path in await _buckets_at(site, point.path):
            async with _opened(site, path, agent) as objects:
                found.refused.update(await unlogged_changes(objects, point))


async def _buckets_at(site: Site, path: bytes) -> list[bytes]:
    """The one that holds a path, or all of a project's for its `.storage`."""
    if site.settings.kind == "bucket" or path != objects_in(site.source):
        return [bucket_path(site, path) or b""]
    async with aclosing(await storage_for(site, site.source_log.agent)) as storage:
        return [path + b"/" + column_name(name) for name in await storage.buckets()]


@asynccontextmanager
async def changing_objects(
    source_log: SourceLog, changes: dict[Site, list[ObjectChange]]
) -> AsyncIterator[dict[bytes, Logged]]:
    """Gives each path's entry for the log. If the caller fails to commit them, they are logged here."""
    done: dict[bytes, Logged] = {}
    async with AsyncExitStack() as stack:
        work = []
        for site, all_changes in changes.items():
            for (path, agent), own in _by_bucket(site, all_changes).items():
                undoing = ObjectUndo(await stack.enter_async_context(_opened(site, path, agent)), own)
                await undoing.prepare()
                work += [(undoing, change) for change in own]
        try:
            for undoing, change in work:
                try:
                    done[change.path] = await undoing.apply(change)
                except CairnError as error:
                    state = f"Only {len(done):,} of {len(work):,} objects were" if done else "Nothing was"
                    message = (
                        f"{state} changed: {display_path(change.path)}: {error.message} Repeat it "
                        "for the rest."
                    )
                    raise CairnError(error.errno, message, change.path) from error
            yield done
        except BaseException:
            with trio.CancelScope(shield=True), suppress(CairnError):
                await source_log.record(list(done.values()), os.getpid())
            raise


async def settle_selected(source_log: SourceLog, path: bytes, selection: Selection) -> None:
    """A writer that has just been killed still looks busy, so this waits for the locks of those that do."""

    async def selected() -> list[PendingChange]:
        return [
            one
            for one in await source_log.calls.pending(path)
            if selection.agent in (None, one.change.agent) and selection.run in (None, one.run)
        ]

    if not (found := await selected()):
        return
    await source_log.refresh()
    for one in found:
        if one.is_under_way and (source := source_log.sources.get(one.change.source)):
            async with ObjectLocks(Site(source_log, source)).on(one.change.path):
                pass
    await _settle(source_log, [one for one in await selected() if not one.is_under_way])


async def keep_settling(source_log: SourceLog) -> None:
    """A worker's job. A living writer gets time first, since an undo logs all its changes at its end."""
    while True:
        await trio.sleep(_SETTLE_SECONDS)
        for source in list(source_log.sources.values()):
            try:
                found = await source_log.calls.pending(source.path) if objects_in(source) else []
                left = [one for one in found if one.is_writer_gone or (one.is_old and not one.is_under_way)]
                await _settle(source_log, left)
            except CairnError as error:
                log.info(
                    "%s has changes that are not in the log yet: %s", display_path(source.path), error.message
                )


async def _settle(source_log: SourceLog, found: list[PendingChange]) -> None:
    pending = {one.change: one for one in found}
    for number, source in list(source_log.sources.items()):
        if own := [change for change in pending if change.source == number]:
            site = Site(source_log, source)
            for (path, agent), changes in _by_bucket(site, own).items():
                async with _opened(site, path, agent if source_log.is_owner else source_log.agent) as objects:
                    await objects.recorder.settle([pending[change] for change in changes])
