"""Adding, changing and removing a source, with what this host does for it: first refresh, worker, surveys."""

import errno
from functools import partial
from typing import Any

from msgspec.structs import replace

from backends import CairnError
from backends.gather import together
from backends.postgres.api.search import SearchCalls
from backends.postgres.replies import Source
from vfs import sources
from vfs.formats.quantities import parse_duration, parse_size
from vfs.host.messages import say
from vfs.host.settings import Settings
from vfs.host.worker import workers
from vfs.sources import SourceAdmin, refresh_source, settings_of, source_at
from vfs.workspace import Workspace

_REFRESHED_AT_ONCE = 8
# The settings that decide what a refresh finds.
_DECIDING = ("url", "query", "snapshot", "schemas", "watched", "role", "claims")


def given_settings(options: dict[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in options.items() if value not in (None, (), {})}
    if "every" in given:
        given["every"] = None if given["every"].lower() == "never" else parse_duration(given["every"])
    if given.pop("no_index", None):
        given["indexed"] = ()
    if "timeout" in given:
        given["timeout"] = parse_duration(given["timeout"])
    if "keep" in given:
        given["keep"] = parse_size(given["keep"])
    if "claims" in given:
        if not all(key and f"{key}{value}".isprintable() for key, value in given["claims"].items()):
            raise CairnError(errno.EINVAL, "A claim needs a key, and must be printable text.")
        given["claims"] = {key: value for key, value in given["claims"].items() if value}
    if (
        not all(str(value).isprintable() or name == "query" for name, value in given.items())
        or "\udc80" <= max(given.get("query") or " ") <= "\udcff"
    ):
        raise CairnError(errno.EINVAL, "A source's settings must be printable UTF-8 text.")
    return given


def revised(before: sources.Settings, given: dict[str, Any]) -> sources.Settings:
    """Taking a right away takes those that rest on it."""
    given = dict(given)
    if "every" in given and not given["every"]:
        given.setdefault("watched", ())
    if given.get("writable") is False:
        given.setdefault("allow_delete", False)
    if given.get("allow_delete") is False:
        given.setdefault("allow_cascade", False)
    return replace(before, **given)


def borrowing(parent: sources.Settings, given: dict[str, Any]) -> sources.Settings:
    """Those of a query that shares a database source's login."""
    shared = {name: getattr(parent, name) for name in ("role", "claims", "schemas", "timeout")}
    return sources.Settings(parent.kind, parent.url, **shared | given)


async def add(
    settings: Settings,
    workspace: Workspace,
    path: bytes,
    its: sources.Settings,
    secret: sources.Secret | Source,
) -> Source:
    added = await sources.add_source(workspace, path, its, secret)
    try:
        await _begin_schedule(settings, workspace, added)
    except CairnError:
        await SourceAdmin(workspace).remove(added)
        raise
    if its.every or its.indexed:
        workers.start(settings)
    return await source_at(workspace, path)


async def change(
    settings: Settings,
    workspace: Workspace,
    found: Source,
    after: sources.Settings,
    secret: sources.Secret | None,
) -> None:
    before = settings_of(found)
    await sources.change_source(workspace, found, after, secret)
    if before.indexed != after.indexed:
        await SearchCalls(workspace.calls).ask()
        workers.start(settings)
    if not after.every:
        sources.Surveys(settings.home.data, workspace).forget(found)
        return
    try:
        if not before.every or any(getattr(before, name) != getattr(after, name) for name in _DECIDING):
            await _begin_schedule(settings, workspace, found)
    finally:
        workers.start(settings)


async def remove(settings: Settings, workspace: Workspace, found: Source) -> None:
    await SourceAdmin(workspace).remove(found)
    sources.Surveys(settings.home.data, workspace).forget(found)


async def refresh_all(
    settings: Settings, path: bytes, workspace: Workspace
) -> tuple[dict[bytes, int], dict[bytes, str]]:
    """Refreshes the source at a path, or with none all. Returns their counts of changes, and the failures."""
    changed: dict[bytes, int] = {}
    problems: dict[bytes, str] = {}

    async def refresh(found: Source) -> None:
        try:
            changed[found.path] = await refresh_source(workspace, found, settings.home.data)
        except CairnError as error:
            problems[found.path] = error.message

    await sources.require_owner(workspace)
    chosen = [await source_at(workspace, path)] if path else await SourceAdmin(workspace).all()
    await together((partial(refresh, found) for found in chosen), width=_REFRESHED_AT_ONCE)
    return changed, problems


async def _begin_schedule(settings: Settings, workspace: Workspace, found: Source) -> None:
    """Fills a file, or takes a folder's first survey. Only a file's failure is an error."""
    found = await source_at(workspace, found.path)
    try:
        if settings_of(found).every:
            await refresh_source(workspace, found, settings.home.data)
    except CairnError as error:
        if settings_of(found).is_file:
            raise
        say(f"mountctl: {error.message}")
