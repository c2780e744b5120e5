"""Letting a program that opens, reads and closes a file see one version, though it is rewritten."""

import trio
from msgspec.structs import replace

from backends.postgres.replies import Stat
from vfs.core.nodes import Observer
from vfs.core.session.metadata_cache import MetadataCache

# Those who keep a file open longer than this follow it as it changes.
_SECONDS = 0.25


class ReadSnapshot:
    """What an open file's readers see. While it is rewritten, they are held to one version for a moment."""

    def __init__(
        self, metadata: MetadataCache, observers: list[Observer], nursery: trio.Nursery, opened: Stat
    ) -> None:
        self._metadata, self._observers, self._nursery = metadata, observers, nursery
        self._inode = opened.inode
        # The content version whose pages the kernel may have.
        self.seen = opened.content_version
        self._stat: Stat | None = None
        self._until = 0.0
        # Exists while a rewrite is being held back.
        self._dropped: trio.Event | None = None

    def set(self, stat: Stat) -> None:
        if self._dropped is None:
            self._stat, self._until = stat, trio.current_time() + _SECONDS

    def holds_back(self, stat: Stat) -> bool:
        """Appends and partial writes keep their content's number, and are never held back."""
        if self._stat is None:
            return False
        if stat.content == self._stat.content:
            self._stat = stat
            return False
        if self._dropped is None:
            if trio.current_time() >= self._until:
                self._stat = None
                return False
            self._dropped = trio.Event()
            self._nursery.start_soon(self._expire, self._dropped)
        return True

    def apply(self, stat: Stat) -> Stat:
        if self.holds_back(stat) and (old := self._stat):
            return replace(
                stat,
                size=old.size,
                mtime=old.mtime,
                version=old.version,
                content=old.content,
                written=old.written,
            )
        return stat

    def drop(self) -> None:
        dropped, self._stat, self._dropped = self._dropped, None, None
        if dropped is not None:
            dropped.set()
            self.show_stored()

    def stored_changed(self, stat: Stat | None) -> None:
        if stat is None or not (stat.content_version == self.seen or self.holds_back(stat)):
            self.show_stored()

    def show_stored(self) -> None:
        stat = self._metadata.cached_stat(self._inode)
        self.seen = stat.content_version if stat else (0, 0)
        self.drop_cached_pages()

    def drop_cached_pages(self) -> None:
        for observer in self._observers:
            observer.content_changed(self._inode)

    async def wait(self, stat: Stat) -> None:
        """Until a new reader would be given `stat` or something later."""
        if self.holds_back(stat) and self._dropped is not None:
            await self._dropped.wait()

    async def _expire(self, dropped: trio.Event) -> None:
        with trio.move_on_at(self._until):
            await dropped.wait()
        if self._dropped is dropped:
            self.drop()
