"""Refreshing sources: one now, or each at its interval as a worker's job.

A refresh stores a scheduled query's result or a schema snapshot in the tree, or looks for outside changes.
"""

import errno
import logging
import os
import re
import tempfile
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import aclosing
from pathlib import Path
from typing import IO

import trio
import xxhash
from msgspec.structs import replace

from backends import CairnError
from backends.postgres.replies import Source, Stat
from vfs.formats.paths import display_path
from vfs.sources.admin import check_source, require_owner
from vfs.sources.common.settings import settings_of
from vfs.sources.common.site import Site
from vfs.sources.common.source_admin import SourceAdmin
from vfs.sources.common.source_log import SourceLog
from vfs.sources.object_changes import keep_settling
from vfs.sources.outside_changes import Surveys, record_outside_changes
from vfs.sources.tables.queries import saved_result
from vfs.sources.tables.state import Tables
from vfs.workspace import Workspace

MAX_RESULT_SIZE = 1 << 30

_CHUNK = 1 << 20
_ORDERS = re.compile(r"\border\b", re.IGNORECASE).search
log = logging.getLogger(__name__)

# How soon a new or changed source is noticed.
_LOOK_SECONDS = 1.0
_MAX_WAIT = 10.0


async def store_result(workspace: Workspace, source: Source, state: Path) -> bool:
    """Returns whether it had changed. All of it is read before any is stored."""
    with tempfile.TemporaryFile(dir=state) as spool:
        async with aclosing(Tables(Site(SourceLog.of(workspace.opened), source))) as tables:
            query = tables.site.settings.query
            async with aclosing(await saved_result(tables)) as stream:
                while chunk := await stream.next():
                    spool.write(chunk)
                    if spool.tell() > MAX_RESULT_SIZE:
                        raise CairnError(
                            errno.EFBIG, f"The result is over {MAX_RESULT_SIZE >> 30} GiB. Narrow the query."
                        )
        stored = await workspace.committed(source.path)
        if query and not _ORDERS(query) and stored and not stored.forgotten and stored.size == spool.tell():
            is_csv = source.path.endswith(b".csv")
            old = await _digest_in_any_order(_stored_chunks(workspace, stored), is_csv)
            if old == await _digest_in_any_order(_chunks(spool), is_csv):
                return False
        return await SourceAdmin(workspace).save_result(source, _chunks(spool))


async def _chunks(file: IO[bytes]) -> AsyncIterator[bytes]:
    file.seek(0)
    while chunk := await trio.to_thread.run_sync(file.read, _CHUNK):
        yield chunk


async def _stored_chunks(workspace: Workspace, stored: Stat) -> AsyncIterator[bytes]:
    for start in range(0, stored.size, _CHUNK):
        yield await workspace.read_version(stored, start, start + _CHUNK)


async def _digest_in_any_order(chunks: AsyncIterable[bytes], is_csv: bool) -> int:
    """A record is a line, but for line breaks in CSV's quotes, and without the comma of a JSON array."""
    total, rest, in_quotes, record = 0, b"", False, xxhash.xxh3_128()
    async for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            record.update((line if is_csv else line.removesuffix(b",")) + b"\n")
            in_quotes ^= is_csv and line.count(b'"') % 2 == 1
            if not in_quotes:
                total += record.intdigest()
                record.reset()
    record.update(rest)
    return total + record.intdigest()


async def refresh_source(workspace: Workspace, source: Source, state: Path) -> int:
    """Returns how many files, rows or objects had changed. A source with no interval is only asked to answer.
    `state` is the folder in which this host keeps its surveys."""
    await require_owner(workspace)
    # A refresh may outlast its interval. Without a lock, two workers would report the same change, or an
    # older result would replace a newer one.
    async with SourceLog.of(workspace.opened).exclusively(source.path + b"/.refresh", os.getpid()):
        try:
            count = await _refresh(workspace, source, state)
        except (CairnError, OSError) as error:
            await SourceAdmin(workspace).note_refresh(source, str(error))
            raise
        await SourceAdmin(workspace).note_refresh(source, None)
    return count


async def _refresh(workspace: Workspace, source: Source, state: Path) -> int:
    await workspace.source_log.refresh()
    # It may have been changed during the wait for the lock.
    source = Site(SourceLog.of(workspace.opened), source).source
    settings = settings_of(source)
    if not settings.every:
        await check_source(workspace, source)
        return 0
    if settings.is_file:
        return await store_result(workspace, source, state)
    return await record_outside_changes(workspace, source, Surveys(state, workspace).file(source))


async def keep_schedules(workspace: Workspace, state: Path) -> None:
    """Ends only with the error that keeps it from the workspace. Each source has a task of its own."""
    await require_owner(workspace)
    running: dict[int, tuple[Source, trio.CancelScope]] = {}
    known = None
    async with trio.open_nursery() as nursery:
        nursery.start_soon(keep_settling, SourceLog.of(workspace.opened))
        while True:
            await workspace.source_log.refresh()
            if known is not workspace.source_log.sources:
                known = workspace.source_log.sources
                wanted = {
                    source.id: replace(source, refreshed=None, problem=None)
                    for source in known.values()
                    if settings_of(source).every
                }
                for number in [n for n, (source, _) in running.items() if wanted.get(n) != source]:
                    running.pop(number)[1].cancel()
                for number in wanted.keys() - running.keys():
                    running[number] = wanted[number], trio.CancelScope()
                    nursery.start_soon(_keep_schedule, workspace, state, *running[number])
                Surveys(state, workspace).keep_only(wanted.values())
            await trio.sleep(_LOOK_SECONDS)


async def _keep_schedule(workspace: Workspace, state: Path, source: Source, scope: trio.CancelScope) -> None:
    every, problem = settings_of(source).every or 0, None
    with scope:
        while True:
            if not await SourceAdmin(workspace).claim_refresh(source):
                await trio.sleep(min(every / 10, _MAX_WAIT))
                continue
            due, earlier = trio.current_time() + every, problem
            problem = await _problem_refreshing(workspace, source, state)
            if problem != earlier:
                log.info(
                    "%s in %s: %s", display_path(source.path), workspace.name, problem or "working again"
                )
            await trio.sleep_until(due)


async def _problem_refreshing(workspace: Workspace, source: Source, state: Path) -> str | None:
    try:
        await refresh_source(workspace, source, state)
    except (CairnError, OSError) as error:
        return str(error)
    except Exception:
        log.exception("%s in %s could not be refreshed", display_path(source.path), workspace.name)
        problem = "Its refresh met an unexpected error. See the worker's log."
        await SourceAdmin(workspace).note_refresh(source, problem)
        return problem
    return None
