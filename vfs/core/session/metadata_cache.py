"""What a client knows of the tree, kept current by the invalidations that every reply brings."""

import errno
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

import trio

from backends import CairnError
from backends.postgres.api.calls import Calls, Cursor
from backends.postgres.driver.errors import EndedError, WithheldError
from backends.postgres.replies import Invalidations, Listed, Stat
from vfs.core.content.encoding import WorkspaceEncoding
from vfs.core.nodes import Page
from vfs.core.session.prefetch import Descent, Prefetch
from vfs.core.tasks import Mutex, Signal
from vfs.formats.paths import MAX_PATH_LENGTH

T = TypeVar("T")

ROOT = 1
PAGE_SIZE = 1000
# Past this many inodes and names, the cache starts afresh.
MAX_CACHED = 200_000


class CacheListener(Protocol):
    """Something that the metadata cache tells of each invalidation. Its methods must not block."""

    def entry_changed(self, folder: int, name: bytes, inode: int | None) -> None: ...

    def stat_changed(self, inode: int, stat: Stat | None) -> None: ...

    def everything_changed(self) -> None: ...


@dataclass(slots=True)
class _Folder:
    inodes: dict[bytes, int] = field(default_factory=dict)
    # Every name up to this one is in `inodes`; with None, every name is.
    listed_to: bytes | None = b""


def missing() -> CairnError:
    return CairnError(errno.ENOENT, "No such file or folder.")


class MetadataCache:
    """One tree's cached names and attributes. All of it is true as of `cursor`."""

    def __init__(
        self, calls: Calls, cursor: Cursor, lag: float, prefetch: Prefetch, encoding: WorkspaceEncoding
    ) -> None:
        self.calls = calls
        self.encoding = encoding
        self.prefetch = prefetch
        self._descent = Descent()
        self._lag = lag
        self.cursor = cursor
        self.listeners: list[CacheListener] = []
        self.on_invalidations = Signal()
        self._stats: dict[int, Stat] = {}
        self._folders: dict[int, _Folder] = {}
        self._cached = 0
        self._asking: list[int] = []
        self._overtaking: deque[Invalidations] = deque()
        self._catching_up = Mutex()
        # When the latest request that has been answered was sent.
        self._fresh_at = float("-inf")

    async def ask(
        self,
        call: Callable[[Cursor], Awaitable[tuple[Invalidations, T]]],
        keep: Callable[[Invalidations, T], None] | None = None,
    ) -> T:
        """Makes a call, applies its invalidations, and lets `keep` cache its reply.

        Replies overtake each other, so invalidations that came meanwhile are applied again over the reply.
        """
        sent, sent_at = self.cursor, trio.current_time()
        self._asking.append(sent.commit)
        try:
            changes, reply = await call(sent)
            if (
                changes.head > self.cursor.commit
                or changes.view > self.cursor.view
                or changes.head < sent.commit
            ):
                self._advance(changes)
            self._fresh_at = max(self._fresh_at, sent_at)
            later = [n for n in self._overtaking if n.head > changes.head]
            if keep and changes.view == self.cursor.view and not any(n.reset for n in later):
                keep(changes, reply)
                for again in later:
                    self._apply(again)
            return reply
        except EndedError:
            self.reset()
            raise
        except WithheldError:
            # What was read of that git directory while it was open is to be refused too.
            self.prefetch.contents.forget()
            raise
        finally:
            self._asking.remove(sent.commit)
            oldest = min(self._asking, default=self.cursor.commit)
            while self._overtaking and self._overtaking[0].head <= oldest:
                self._overtaking.popleft()

    def is_fresh(self, seconds: float) -> bool:
        """Whether all that was committed more than that long ago is known."""
        return trio.current_time() - self._fresh_at < seconds

    async def catch_up(self, *, lagging: bool = False) -> None:
        """Afterwards, all that was committed before this call is known. Concurrent callers share a trip."""
        if lagging and self._lag and self.is_fresh(self._lag):
            return
        now = trio.current_time()
        deadline = now + self.calls.database.retry_timeout
        async with self._catching_up:
            if self._fresh_at < now:
                await self.ask(lambda cursor: self.calls.invalidations(cursor, deadline))

    async def head(self) -> int:
        await self.catch_up()
        return self.cursor.commit

    def cached_stat(self, inode: int) -> Stat | None:
        return self._stats.get(inode)

    def cached_child(self, folder: int, name: bytes) -> Stat | None:
        known = self._folders.get(folder)
        return self._stats.get(known.inodes.get(name, 0)) if known else None

    def cached_place(self, inode: int) -> tuple[int, bytes] | None:
        """A folder and a name that lead to it. This searches the whole cache."""
        for folder, known in self._folders.items():
            for name, child in known.inodes.items():
                if child == inode:
                    return folder, name
        return None

    def cached_path(self, inode: int) -> bytes | None:
        path = b""
        while inode != ROOT:
            if (place := self.cached_place(inode)) is None or len(path) > MAX_PATH_LENGTH:
                return None
            inode, path = place[0], b"/" + place[1] + path
        return path

    async def stat(self, inode: int) -> Stat:
        """A removed inode has no links."""
        while (stat := self._stats.get(inode)) is None:
            if await self.ask(lambda cursor: self.calls.stat(cursor, inode), self.keep_stat) is None:
                raise missing()
        return stat

    async def child(self, folder: int, name: bytes, *, fresh: bool) -> Stat | None:
        while True:
            if fresh and self._knows(folder, name):
                await self.catch_up(lagging=True)
            fresh = False
            if self._knows(folder, name):
                inode = self._folders[folder].inodes.get(name)
                if inode is None or inode in self._stats:
                    return None if inode is None else self._stats[inode]

            def keep(_: Invalidations, stat: Stat | None) -> None:
                self.keep_child(folder, name, stat)

            if await self.ask(lambda cursor: self.calls.lookup(cursor, folder, name), keep) is None:
                return None

    async def at(self, path: bytes) -> Stat | None:
        """Without catching up first, and without following symbolic links."""
        stat: Stat | None = await self.stat(ROOT)
        for name in path.split(b"/")[1:]:
            stat = stat and await self.child(stat.inode, name, fresh=False)
        return stat

    async def names(self, folder: int, after: bytes) -> Page:
        if not after and self._is_listed(folder):
            await self.catch_up(lagging=True)
        # One page of stats is much cheaper than asking for each that has been outdated.
        if self._is_listed(folder) and self._stats.keys() >= set(self._folders[folder].inodes.values()):
            return Page(sorted(name for name in self._folders[folder].inodes if name > after))
        credit = self.prefetch.credit_for_listing(folder)
        # With no lag every listing takes a trip, even that of a folder which is known.
        if self._lag and not after:
            entries = await self._fetch_with_next_folders(folder, credit)
        else:
            entries = await self.fetch_page(folder, after, PAGE_SIZE, credit)
        return Page(
            [entry.name for entry in entries], entries[-1].name if len(entries) == PAGE_SIZE else None
        )

    async def fetch_page(self, folder: int, after: bytes, limit: int, credit: int) -> list[Listed]:
        """With the bytes of its first small files, as far as `credit` pays for them."""

        def keep(_: Invalidations, entries: list[Listed]) -> None:
            self._keep_page(folder, after, limit, credit, entries)

        return await self.ask(lambda cursor: self.calls.page(cursor, folder, after, limit, credit), keep)

    async def _fetch_with_next_folders(self, folder: int, credit: int) -> list[Listed]:
        folders = [folder]
        guesses = self._descent.guess_after(folder)
        # A folder that came without its files' bytes would cost a reader more trips than it saves.
        if credit or not self.prefetch.is_going:
            folders += guesses

        def keep(_: Invalidations, pages: list[list[Listed]]) -> None:
            self._descent.note_pages(fetched := dict(zip(folders, pages, strict=False)))
            for own, entries in fetched.items():
                self._keep_page(own, b"", PAGE_SIZE, credit, entries)

        return (await self.ask(lambda at: self.calls.first_pages(at, folders, PAGE_SIZE, credit), keep))[0]

    def _keep_page(self, folder: int, after: bytes, limit: int, credit: int, entries: list[Listed]) -> None:
        known, is_last = self._keep_entries(folder, entries), len(entries) < limit
        if known.listed_to is not None and known.listed_to >= after:
            known.listed_to = None if is_last else max(known.listed_to, entries[-1].name)
        if credit:
            self.prefetch.keep(folder, entries, is_last=is_last)

    async def children(self, folder: int) -> list[tuple[bytes, Stat]]:
        found = []
        after: bytes | None = b""
        while after is not None:
            names, after = await self.names(folder, after)
            found += [(name, stat) for name in names if (stat := await self.child(folder, name, fresh=False))]
        return found

    async def walk(self, top: Stat, path: bytes) -> list[tuple[bytes, Stat]]:
        """`top` as `path`, and all that is under it. Each folder comes before what is in it."""
        items = [(path, top)]
        for folder, stat in items:
            if stat.is_folder:
                items += [(folder + b"/" + name, child) for name, child in await self.children(stat.inode)]
        return items

    def keep_stat(self, _: Invalidations, stat: Stat | None) -> None:
        if stat:
            self._make_room(1)
            self._stats[stat.inode] = stat

    def keep_child(self, folder: int, name: bytes, stat: Stat | None) -> None:
        if stat:
            self._keep_entries(folder, [Listed(name, stat, None)])
        elif folder in self._folders:
            self._folders[folder].inodes.pop(name, None)

    def keep_empty_folder(self, inode: int) -> None:
        self._folders[inode] = _Folder(listed_to=None)

    def _knows(self, folder: int, name: bytes) -> bool:
        known = self._folders.get(folder)
        return known is not None and (known.listed_to is None or name in known.inodes)

    def _is_listed(self, folder: int) -> bool:
        return folder in self._folders and self._folders[folder].listed_to is None

    def _keep_entries(self, folder: int, entries: list[Listed]) -> _Folder:
        self._make_room(2 * len(entries) + 1)
        known = self._folders.setdefault(folder, _Folder())
        for entry in entries:
            known.inodes[entry.name] = entry.stat.inode
            self._stats[entry.stat.inode] = entry.stat
        return known

    def _make_room(self, wanted: int) -> None:
        """`_cached` only ever overcounts, so the true count is taken when it reaches the limit."""
        self._cached += wanted
        if self._cached > MAX_CACHED:
            self._cached = wanted + len(self._stats) + sum(len(f.inodes) + 1 for f in self._folders.values())
            if self._cached > MAX_CACHED * 3 // 4:
                self.forget()
                self._cached = wanted

    def forget(self) -> None:
        self._stats.clear()
        self._folders.clear()

    def reset(self) -> None:
        self.forget()
        self._fresh_at = float("-inf")
        for listener in self.listeners:
            listener.everything_changed()
        self.on_invalidations.fire()

    def _advance(self, changes: Invalidations) -> None:
        if changes.view < self.cursor.view and not changes.reset:
            return
        if changes.reset or changes.view != self.cursor.view:
            # A new view or a folder's move may close a git directory, whose files are still listed.
            self.prefetch.contents.forget()
        self.cursor = Cursor(changes.head, changes.view)
        self._overtaking.append(changes)
        if changes.encoding:
            self.encoding.learn(changes.view, changes.encoding)
        if changes.reset:
            self.reset()
            return
        self._make_room(len(changes.entries) + len(changes.stats))
        self._apply(changes)
        for listener in self.listeners:
            for (folder, name), inode in {(f, n): i for f, n, i in changes.entries}.items():
                listener.entry_changed(folder, name, inode)
            for stat in changes.stats:
                listener.stat_changed(stat.inode, stat)
            for unknown in (
                *changes.hidden,
                *changes.outdated.difference(stat.inode for stat in changes.stats),
            ):
                listener.stat_changed(unknown, None)
        self.on_invalidations.fire()

    def _apply(self, changes: Invalidations) -> None:
        for folder, name, inode in changes.entries:
            if known := self._folders.get(folder):
                if inode is None:
                    known.inodes.pop(name, None)
                else:
                    known.inodes[name] = inode
        for inode in changes.outdated:
            self._stats.pop(inode, None)
        for stat in changes.stats:
            self._stats[stat.inode] = stat
        for inode in (*changes.hidden, *(stat.inode for stat in changes.stats if not stat.nlink)):
            self._stats.pop(inode, None)
            self._folders.pop(inode, None)
