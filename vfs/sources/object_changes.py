"""Undoing changes to objects, in a bucket source or a Supabase project's Storage."""

import os
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from typing import TypeVar
from urllib.parse import unquote

import trio

from vfs.sources.buckets import ObjectChange, Objects, Undoing, assess_objects
from vfs.sources.connections import login_for, open_bucket, open_storage
from vfs.sources.site import Site
from vfs.workspace import Assessment, CairnError, Logged, Outside, OutsideChange, shown

Change = TypeVar("Change", bound=OutsideChange)

_STORAGE = b"/.storage/"


def bucket_path(site: Site, path: bytes) -> bytes | None:
    """The folder of the bucket that holds a path. None for a table's."""
    if site.settings.kind == "bucket":
        return site.path
    if site.settings.kind != "supabase" or not (path + b"/").startswith(start := site.path + _STORAGE):
        return None
    return start + path[len(start) :].partition(b"/")[0]


@asynccontextmanager
async def _opened(site: Site, path: bytes, agent: str) -> AsyncIterator[Objects]:
    """As `agent`, whose objects a policy may keep from everyone else."""
    if site.settings.kind == "bucket":
        async with aclosing(open_bucket(site.settings, site.secret)) as bucket:
            yield Objects(site, bucket, path)
        return
    login = login_for(site.settings, agent, await site.outside.claims_of(agent))
    async with aclosing(open_storage(site.settings, site.secret, login)) as storage:
        yield Objects(site, storage.bucket(unquote(path.rpartition(b"/")[2].decode())), path)


def _by_bucket(site: Site, changes: Sequence[Change]) -> dict[tuple[bytes, str], list[Change]]:
    """All of a path's changes stay together, and go as the agent who made the last."""
    found: dict[tuple[bytes, str], list[Change]] = defaultdict(list)
    agents: dict[bytes, str] = {}
    for change in changes:
        agent = agents.setdefault(change.path, change.agent if site.settings.role else "")
        found[bucket_path(site, change.path) or b"", agent or site.outside.agent].append(change)
    return found


async def assess_object_changes(
    site: Site, changes: Sequence[OutsideChange], found: Assessment, *, overwrites: bool
) -> None:
    for (path, agent), own in _by_bucket(site, changes).items():
        async with _opened(site, path, agent) as objects:
            await assess_objects(objects, own, found, overwrites=overwrites)


@asynccontextmanager
async def changing_objects(
    outside: Outside, changes: dict[Site, list[ObjectChange]]
) -> AsyncIterator[dict[bytes, Logged]]:
    """Gives each path's entry for the log. If the caller fails to commit them, they are logged here."""
    done: dict[bytes, Logged] = {}
    async with AsyncExitStack() as stack:
        work = []
        for site, all_changes in changes.items():
            for (path, agent), own in _by_bucket(site, all_changes).items():
                undoing = Undoing(await stack.enter_async_context(_opened(site, path, agent)), own)
                await undoing.prepare()
                work += [(undoing, change) for change in own]
        try:
            for undoing, change in work:
                try:
                    done[change.path] = await undoing.apply(change)
                except CairnError as error:
                    state = f"Only {len(done):,} of {len(work):,} objects were" if done else "Nothing was"
                    message = (
                        f"{state} changed: {shown(change.path)}: {error.message} Repeat it for the rest."
                    )
                    raise CairnError(error.errno, message, change.path) from error
            yield done
        except BaseException:
            # They hold the only copy of what was replaced.
            with trio.CancelScope(shield=True), suppress(CairnError):
                await outside.record(list(done.values()), os.getpid())
            raise
