"""Renaming an object, which for an editor is the last step of a save."""

import errno

from backends import CairnError
from backends.buckets.model import Object
from vfs.core.access.globs import Level
from vfs.core.nodes import Caller
from vfs.core.processes import Process
from vfs.formats.file_names import is_backup, scratch_for
from vfs.formats.paths import display_path
from vfs.sources.buckets.objects import Objects
from vfs.sources.buckets.stale_saves import MAX_HASHED
from vfs.sources.buckets.write_buffer import buffer_at


async def rename_file(objects: Objects, source: Object, key: str, caller: Caller, *, replaces: bool) -> None:
    if key == source.key:
        return
    old_path = objects.path_of(source.key)
    if not (is_scratch := objects.is_own_scratch(source)):
        objects.site.require_deletable(old_path)
    objects.site.require_level(objects.path_of(key), objects.level(key), Level.APPEND)
    # A buffer that is saving waits for the lock, so nothing may wait for a buffer under the lock.
    if replaced := buffer_at(objects, key):
        await replaced.sync()
    async with objects.lock(source.key, key):
        if (current := source if is_scratch else await objects.head(source.key)) is None:
            raise CairnError(errno.ENOENT, f"There is no {display_path(old_path)}.")
        moved = await _move(objects, current, key, caller, replaces=replaces)
        if buffer := buffer_at(objects, source.key):
            buffer.follow(moved)
    if replaced:
        await replaced.discard()


async def _move(objects: Objects, source: Object, key: str, caller: Caller, *, replaces: bool) -> Object:
    site, path = objects.site, objects.path_of(key)
    saver = await site.bases.process_of(caller)
    old = await objects.head(key)
    await objects.require(key, Level.APPEND, to_replace=True)
    if old and not (site.take_way(path) or replaces):
        raise CairnError(errno.EEXIST, f"{display_path(path)} exists already.")
    if old:
        site.require_level(path, objects.level(key), Level.WRITE)
        try:
            objects.require_keepable(old)
        except CairnError as error:
            raise await _refuse(objects, source, key, caller, error) from None
    if old and old.etag != source.etag and (stale := await _staleness(objects, source, old, saver, caller)):
        raise await _refuse(objects, source, key, caller, stale)
    if old is None and (deleted := objects.saves.deleted_versions(key, saver)):
        # Only a temporary file is a save. Another object may take the name.
        is_save = objects.is_own_scratch(source)
        if is_save and (stale := objects.saves.bringing_back(key, await _hashable(objects, source), deleted)):
            raise await _refuse(objects, source, key, caller, stale)
        site.forget(path)
    old_path = objects.path_of(source.key)
    # A save needs no rule, and a backup is hidden with its file.
    if not (objects.is_own_scratch(source) or (is_backup(path) and scratch_for(path) == old_path)):
        await site.source_log.announce_move(old_path, site.source_log.address_of(path), is_folder=False)
    # If a writer from outside gets in between, the kernel answers this ESTALE by asking once more.
    return await objects.move(source, key, old, caller.pid, saver)


async def _staleness(
    objects: Objects, source: Object, old: Object, saver: Process, caller: Caller
) -> CairnError | None:
    if (stale := objects.saves.staleness(old, saver)) or not (
        older := objects.saves.doubted(old, saver, caller.pid)
    ):
        return stale
    return objects.saves.taking_back(old, await _hashable(objects, source), older, saver)


async def _hashable(objects: Objects, found: Object) -> bytes | None:
    return await objects.fetch(found, 0, found.size) if 0 < found.size <= MAX_HASHED else None


async def _refuse(
    objects: Objects, source: Object, key: str, caller: Caller, stale: CairnError
) -> CairnError:
    """An editor removes its scratch when the rename fails, so that content is kept: once, though the kernel
    asks twice."""
    attempt = (source.key, source.etag, key)
    if not objects.is_own_scratch(source):
        return stale
    if (refusal := objects.refused_renames.pop(attempt, None)) is None:
        spool = objects.site.source_log.spool(caller)
        await objects.download(source, source.size, spool)
        refusal = await objects.site.source_log.keep_refused(objects.path_of(key), spool, stale)
        objects.refused_renames[attempt] = refusal
    return refusal
