"""Storing a scheduled query's result, or a schema snapshot, in the tree."""

import errno
import re
import tempfile
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import aclosing
from pathlib import Path
from typing import IO

import trio
import xxhash

from backends import CairnError
from backends.postgres.replies import Source, Stat
from vfs.sources.site import Site
from vfs.sources.tables import Tables
from vfs.sources.tables.queries import saved_result
from vfs.workspace import Workspace

MAX_RESULT_SIZE = 1 << 30

_CHUNK = 1 << 20
_ORDERS = re.compile(r"\border\b", re.IGNORECASE).search


async def store_result(workspace: Workspace, source: Source, state: Path) -> bool:
    """Returns whether it had changed. All of it is read before any is stored."""
    with tempfile.TemporaryFile(dir=state) as spool:
        async with aclosing(Tables(Site(workspace.outside, source))) as tables:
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
        return await workspace.sources.save_result(source, _chunks(spool))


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
