"""All that a bucket holds, for the worker that watches or indexes it."""

import errno
from collections.abc import AsyncGenerator

from backends import CairnError
from backends.buckets.model import Bucket, Object, entries
from vfs.formats.paths import display_path
from vfs.sources.buckets.descriptions import describe, is_marker
from vfs.sources.buckets.keys import file_path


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
