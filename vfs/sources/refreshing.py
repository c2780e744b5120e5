"""Bringing one source up to date, and noting how that went."""

import os
from pathlib import Path

from vfs.sources.managing import check_source, require_owner
from vfs.sources.results import store_result
from vfs.sources.settings import settings_of
from vfs.sources.site import Site
from vfs.sources.surveys import Surveys
from vfs.sources.watching import record_outside_changes
from vfs.workspace import CairnError, Source, Workspace


async def refresh_source(workspace: Workspace, source: Source, state: Path) -> int:
    """Returns how many files, rows or objects had changed. A source with no interval is only asked to answer.
    `state` is the folder in which this host keeps its surveys."""
    await require_owner(workspace)
    # A refresh may outlast its interval. Without turns, two workers would then report the same change, or an
    # older result would replace a newer one.
    async with workspace.outside.exclusively(source.path + b"/.refresh", os.getpid()):
        try:
            count = await _refresh(workspace, source, state)
        except (CairnError, OSError) as error:
            await workspace.sources.note_refresh(source, str(error))
            raise
        await workspace.sources.note_refresh(source, None)
    return count


async def _refresh(workspace: Workspace, source: Source, state: Path) -> int:
    await workspace.outside.refresh()
    # It may have been changed during the wait for its turn.
    source = Site(workspace.outside, source).source
    settings = settings_of(source)
    if not settings.every:
        await check_source(workspace, source)
        return 0
    if settings.is_file:
        return await store_result(workspace, source, state)
    return await record_outside_changes(workspace, source, Surveys(state, workspace).file(source))
