"""Making objects what an undo or a restore has planned. A bucket has no transactions, so one by one."""

import os
from collections.abc import AsyncIterator
from contextlib import nullcontext

from backends.buckets.model import Object
from backends.postgres.arguments import Logged
from vfs.core.access.globs import Level
from vfs.core.local.private_files import PrivateFile
from vfs.core.nodes import Caller
from vfs.sources.buckets.descriptions import describe
from vfs.sources.buckets.kept import Note, fill, kept_bytes, object_with
from vfs.sources.buckets.objects import Objects
from vfs.sources.buckets.undo_plan import ObjectChange, Version


class ObjectUndo:
    """One bucket's changes, which are applied in their planned order."""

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
