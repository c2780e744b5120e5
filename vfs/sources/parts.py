"""The parts of a source that are watched for outside changes, or indexed: its tables and its buckets."""

import errno
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from backends import CairnError
from backends.buckets.model import Bucket, Object, entries
from backends.postgres.replies import Source
from backends.tables.model import Database, Query, Table
from vfs.formats.paths import display_path
from vfs.history.row_masks import column_name
from vfs.sources.buckets.descriptions import describe, is_marker
from vfs.sources.buckets.keys import file_path
from vfs.sources.common.connections import login_for, open_bucket, open_database, open_storage
from vfs.sources.common.settings import secret_of, settings_of
from vfs.sources.tables.names import ROW, row_stem, table_name
from vfs.workspace import Workspace

# Of one table or bucket.
MAX_ROWS = 100_000
MAX_BYTES = 256 << 20

# Each row's or object's path, and its JSON.
Found = AsyncGenerator[list[tuple[bytes, bytes]], None]


class BucketSurvey:
    def __init__(self, bucket: Bucket, path: bytes, limit: int) -> None:
        self._bucket, self._path, self._limit = bucket, path, limit
        self._found: dict[bytes, Object] = {}

    async def read(self) -> AsyncGenerator[list[tuple[bytes, bytes]], None]:
        """Each file's path and description. S3 lists no content types, so compare it only with another."""
        self._found, count = {}, 0
        async for one in entries(self._bucket, "", deep=True):
            if (count := count + 1) > self._limit:
                raise CairnError(
                    errno.EFBIG,
                    f"{display_path(self._path)} has over {self._limit:,} objects, too many to watch or "
                    "index. Add a narrower prefix.",
                    self._path,
                )
            if isinstance(one, Object) and not is_marker(one):
                self._found[file_path(self._path, one.key)] = one
        yield [(path, describe(found)) for path, found in self._found.items()]

    async def content(self, path: bytes, most: int) -> tuple[bytes, bytes | None]:
        """One version's description, as `read` gives it, and its bytes unless they are over `most`."""
        found = self._found[path]
        try:
            return await self._version(found, most)
        except CairnError as error:
            if error.errno != errno.ESTALE or (newer := await self._bucket.head(found.key)) is None:
                raise
        return await self._version(newer._replace(content_type=found.content_type), most)

    async def _version(self, found: Object, most: int) -> tuple[bytes, bytes | None]:
        data = None if found.size > most else await self._bucket.read(found.key, 0, found.size, found.etag)
        return describe(found), data


class Part(NamedTuple):
    """One table or bucket of a source."""

    path: bytes
    read: Callable[[], Found]
    # It has one of these two.
    table: Table | None = None
    objects: BucketSurvey | None = None

    @property
    def summary_path(self) -> bytes:
        """Where the log has changes that were too many to list."""
        return self.path + (b"/+rows" if self.table else b"/+objects")


@asynccontextmanager
async def parts_of(
    workspace: Workspace, source: Source, names: Sequence[str]
) -> AsyncIterator[tuple[list[Part], list[str]]]:
    """Those with the given names, or else all; and the names that stand for none."""
    # Under its role, the source would show only one agent's rows.
    settings, secret = replace(settings_of(source), role=None), secret_of(source, workspace.secrets.keyring)
    login, parts = login_for(settings, workspace.agent, {}), []
    async with AsyncExitStack() as stack:
        if settings.kind == "bucket":
            bucket = await stack.enter_async_context(aclosing(open_bucket(settings, secret)))
            parts.append(_objects(bucket, source.path))
        else:
            database = await stack.enter_async_context(aclosing(open_database(settings, secret, login)))
            for table in await database.tables():
                if table.key:
                    path = source.path + b"/" + table_name(table)
                    parts.append(Part(path, partial(_rows, database, table, path), table))
        if settings.kind == "supabase" and (not names or any(name.startswith(".storage/") for name in names)):
            storage = await stack.enter_async_context(aclosing(open_storage(settings, secret, login)))
            for name in await storage.buckets():
                path = source.path + b"/.storage/" + column_name(name)
                parts.append(_objects(storage.bucket(name), path))
        named = {part.path[len(source.path) + 1 :].decode(): part for part in parts}
        yield (
            [part for name, part in named.items() if name in names or not names],
            [name for name in names if name not in named],
        )


async def _rows(database: Database, table: Table, path: bytes) -> Found:
    count = size = 0
    records = await database.export(table, Query(limit=MAX_ROWS + 1), "jsonl", with_keys=True)
    async with aclosing(records):
        while batch := await records.next():
            count, size = count + len(batch), size + sum(map(len, batch))
            if count > MAX_ROWS or size > MAX_BYTES:
                limit = f"{MAX_ROWS:,} rows" if count > MAX_ROWS else f"{MAX_BYTES >> 20} MiB"
                raise CairnError(
                    errno.EFBIG,
                    f"{display_path(path)} has over {limit}, too much to watch or index. Name only the other "
                    "tables.",
                )
            yield [
                (path + b"/" + row_stem(key) + ROW, record)
                for key, record in zip(records.keys(), batch, strict=True)
            ]


def _objects(bucket: Bucket, path: bytes) -> Part:
    survey = BucketSurvey(bucket, path, MAX_ROWS)
    return Part(path, survey.read, objects=survey)
