"""One tree in bulk, for features. Nothing here moves a base, or is a read until it is noted."""

from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing, suppress

from backends.postgres.api.calls import StoredFile
from backends.postgres.arguments import DryRun, Op
from backends.postgres.driver.errors import DryRunError
from backends.postgres.replies import Stat
from vfs.core.content.reader import INLINE_LIMIT
from vfs.core.fs.open_trees import OpenTree
from vfs.core.write.bulk_save import NewText, save_all

_FILES_AT_ONCE = 500
_BYTES_AT_ONCE = 4 << 20
# `text` and `texts` hold a file whole, so they give only this much of it.
MAX_TEXT_LENGTH = 16 << 20


def _batches(files: Sequence[StoredFile]) -> Iterator[Sequence[StoredFile]]:
    first = size = 0
    for end, file in enumerate(files, 1):
        size += file.size if file.size <= INLINE_LIMIT else 0
        if end - first == _FILES_AT_ONCE or size >= _BYTES_AT_ONCE or end == len(files):
            yield files[first:end]
            first, size = end, 0


class TreeReader:
    """Reads and saves many files of one tree at once, for features."""

    def __init__(self, opened: OpenTree) -> None:
        self.opened, self._metadata = opened, opened.metadata
        self.tree, self.namespace = opened.tree, opened.namespace
        self.calls, self.keyring = opened.calls, opened.calls.keyring

    @property
    def encoding(self) -> str | None:
        """The workspace's, for stored text that is not UTF-8."""
        return self._metadata.encoding.name

    async def stat(self, path: bytes) -> Stat | None:
        """What is stored at a path now."""
        await self._metadata.catch_up()
        return await self._metadata.at(path)

    async def files(
        self, path: bytes, *, names: Sequence[bytes] = (), suffix: bytes = b"", ignoring: bool = True
    ) -> list[StoredFile]:
        """Those with any bytes at or under a path that have one of the names, or end in the suffix in any
        letter case; with neither, all. `ignoring` leaves out what search does."""
        return await self.calls.files(path, names, suffix, ignoring)

    async def text(self, path: bytes) -> tuple[Stat, bytes] | None:
        stat = await self.stat(path)
        return (stat, await self.read(stat, 0, MAX_TEXT_LENGTH)) if stat and stat.is_file else None

    async def texts(self, files: Sequence[StoredFile]) -> AsyncGenerator[tuple[StoredFile, bytes], None]:
        """One that has gone out of reach is left out."""
        async for file, version in self.versions(files):
            yield file, await self.read(version, 0, MAX_TEXT_LENGTH)

    async def versions(self, files: Sequence[StoredFile]) -> AsyncGenerator[tuple[StoredFile, Stat], None]:
        """The same, for a caller that reads each by itself."""
        async with aclosing(self.fetch(files)) as versions:
            for file in files:
                if version := await anext(versions):
                    yield file, version

    async def save(self, texts: Sequence[NewText], label: str | None = None, last: Sequence[Op] = ()) -> int:
        return await save_all(
            self._metadata, self.opened.committer, self.opened.contents.blocks, texts, label, last
        )

    async def rehearse(self, texts: Sequence[NewText]) -> None:
        """Raises what `save` would, and saves nothing."""
        with suppress(DryRunError):
            await self.save(texts, last=[DryRun(checked=True)])

    @property
    def commit(self) -> int:
        """The latest that this client has heard of."""
        return self._metadata.cursor.commit

    async def exists(self, path: bytes) -> bool:
        await self._metadata.catch_up()
        return bool(await self.namespace.resolve(path))

    async def fetch(self, files: Sequence[StoredFile]) -> AsyncGenerator[Stat | None, None]:
        """The version of each, or None if it has gone out of reach. `read` then has a small one at hand."""
        for batch in _batches(files):
            for found in await self.calls.contents(batch, INLINE_LIMIT):
                if found and found[1] is not None:
                    self.opened.contents.keep(found[0], found[1])
                yield found[0] if found else None

    async def read(self, version: Stat, start: int, stop: int) -> bytes:
        """To decode, so legacy text comes as UTF-8."""
        return await self.opened.contents.read_for_text(version, start, stop, self.encoding)

    def note_read(self, path: bytes) -> None:
        self.opened.files.report_path_read(path)
