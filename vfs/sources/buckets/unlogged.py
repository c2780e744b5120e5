"""The objects that a restore cannot bring back, as they were changed from outside and that is in no log."""

from backends.buckets.model import Object, entries
from backends.postgres.arguments import Selection
from vfs.formats.paths import is_within
from vfs.history.restore_point import RestorePoint
from vfs.sources.buckets.descriptions import FOLDER_TYPE, is_marker, tag_in
from vfs.sources.buckets.keys import key_of
from vfs.sources.buckets.objects import Objects

WRITTEN_FROM_OUTSIDE = "it was written from outside the workspace since, so no copy of what it held was kept"
_SECOND = 10**9


async def unlogged_changes(objects: Objects, point: RestorePoint) -> dict[bytes, str]:
    """Why, for each path that has no entry in the log since."""
    path = max(point.path, objects.path, key=len)
    last = {change.path: change for change in await objects.site.source_log.changes(Selection(), path)}
    listed = {
        objects.path_of(one.key): one
        async for one in entries(objects.bucket, key_of(objects.path, path) or "", deep=True)
        if isinstance(one, Object) and is_within(objects.path_of(one.key), path) and objects.level(one.key)
    }
    if not (listed or last or path == objects.path):
        return {path: "neither the bucket nor the log has it, so what it held is not known"}
    refused = {
        change.path: "it has been deleted from outside the workspace, so no copy of it was kept"
        for change in last.values()
        if change.commit <= point.commit and change.path not in listed
        if tag_in(change.after) and FOLDER_TYPE.encode() not in (change.after or b"")
    }
    # Most servers list whole seconds, and then the write may have come at the end of that second.
    slack = 0 if any(one.modified_ns % _SECOND for one in listed.values()) else _SECOND - 1
    for at, one in sorted(listed.items(), key=lambda item: -item[1].modified_ns):
        is_logged = at in last and (last[at].commit > point.commit or tag_in(last[at].after) == one.etag)
        if is_logged or is_marker(one):
            continue
        if not await point.is_before(one.modified_ns + slack):
            break
        refused[at] = WRITTEN_FROM_OUTSIDE
    return refused
