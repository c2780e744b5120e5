"""Showing each source by its kind, and applying the changes that wait for one."""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from backends import CairnError, OutageError
from backends.buckets.model import Bucket
from backends.postgres.arguments import Logged, Selection
from backends.postgres.replies import Source, SourceChange
from backends.system.keyring import NoKeyError
from vfs.core.fs.open_trees import OpenTree
from vfs.core.nodes import Node, Page
from vfs.formats.paths import is_within
from vfs.history.source_changes import Assessment, RestorePoint
from vfs.sources.buckets.folders import BucketFolder
from vfs.sources.buckets.objects import Objects
from vfs.sources.buckets.undo_plan import ObjectChange
from vfs.sources.common.connections import open_bucket
from vfs.sources.common.nodes import SourceFolder
from vfs.sources.common.settings import objects_in, settings_of
from vfs.sources.common.site import Site
from vfs.sources.common.source_log import SourceLog
from vfs.sources.object_changes import assess_object_changes, bucket_path, changing_objects, settle_selected
from vfs.sources.tables.folders import DatabaseFolder
from vfs.sources.tables.queries import QueryFile
from vfs.sources.tables.staged_changes import apply_change, assess_changes, readable_changes
from vfs.sources.tables.state import Tables


class _Opened:
    def __init__(self, source_log: SourceLog, source: Source) -> None:
        self.site = Site(source_log, source)
        self.tables = Tables(self.site)
        self._bucket: tuple[object, Bucket, Node] | None = None

    async def bucket_root(self) -> Node:
        settings, secret = self.site.settings, self.site.secret
        access, earlier = (settings.url, settings.timeout, secret), self._bucket
        if earlier is not None and earlier[0] == access:
            return earlier[2]
        bucket = open_bucket(settings, secret)
        self._bucket = access, bucket, (root := BucketFolder(Objects(self.site, bucket, self.site.path)))
        if earlier:
            await earlier[1].aclose()
        return root

    async def aclose(self) -> None:
        for handle in list(self.site.writers):
            await handle.abandon()
        await self.tables.aclose()
        if self._bucket:
            await self._bucket[1].aclose()


class _LockedBucket(SourceFolder):
    """A bucket whose secret this host cannot read. Only entering it fails, so its parent can be listed."""

    def __init__(self, opened: _Opened) -> None:
        super().__init__(opened.site, opened.site.path)
        self._opened = opened

    async def names(self, after: bytes = b"") -> Page:
        return await (await self._opened.bucket_root()).names(after)

    async def lookup(self, name: bytes, *, listed: bool = False) -> Node | None:
        return await (await self._opened.bucket_root()).lookup(name, listed=listed)


class Sources(SourceLog):
    """One tree's sources, with the connections to the systems behind them."""

    def __init__(self, opened: OpenTree) -> None:
        super().__init__(opened)
        self._opened: dict[int, _Opened] = {}

    @property
    def is_connected(self) -> bool:
        return bool(self._opened)

    async def aclose(self) -> None:
        while self._opened:
            await self._opened.popitem()[1].aclose()

    async def close_removed(self) -> None:
        """Lets go of the sources that have left the view, and of all once the tree is a removed branch."""
        try:
            await self.refresh()
        except CairnError as error:
            if not isinstance(error, OutageError):
                await self.aclose()
        for number in self._opened.keys() - self.sources.keys():
            if opened := self._opened.pop(number, None):
                await opened.aclose()

    def connected(self, source: Source) -> _Opened:
        if source.id not in self._opened:
            self._opened[source.id] = _Opened(self, source)
        return self._opened[source.id]

    async def shown_for(self, mark: int, stored: Node) -> Node:
        """The past has no sources, and shows only what was stored."""
        if self.tree.at is not None:
            return stored
        await self.refresh(fresh=False)
        if (source := self.sources.get(mark)) is None:
            return stored
        settings, opened = settings_of(source), self.connected(source)
        if settings.is_file:
            return stored if settings.every else QueryFile(opened.tables)
        if settings.kind != "bucket":
            return DatabaseFolder(opened.tables, stored)
        try:
            return await opened.bucket_root()
        except NoKeyError:
            return _LockedBucket(opened)

    async def assess(self, changes: Sequence[SourceChange], *, strict: bool, for_anyone: bool) -> Assessment:
        await self.refresh()
        found = Assessment([], {})
        for number in dict.fromkeys(change.source for change in changes):
            own = [change for change in changes if change.source == number]
            source = self.sources.get(number)
            if source is None:
                found.refused.update((change.path, "its source has been removed") for change in own)
                continue
            opened = self.connected(source)
            if rows := [change for change in own if not bucket_path(opened.site, change.path)]:
                await assess_changes(opened.tables, rows, found, strict=strict, for_anyone=for_anyone)
            objects = [change for change in own if bucket_path(opened.site, change.path)]
            await assess_object_changes(opened.site, objects, found)
        return found

    async def assess_restore(self, changes: Sequence[SourceChange], point: RestorePoint) -> Assessment:
        found = Assessment([], {})
        for number, source in list(self.sources.items()):
            own = [change for change in changes if change.source == number]
            if own or is_within(point.path, source.path):
                await assess_object_changes(self.connected(source).site, own, found, point)
        return found

    def objects_in(self, source: Source) -> bytes | None:
        return objects_in(source)

    async def settle_selected(self, path: bytes, selection: Selection) -> None:
        await settle_selected(self, path, selection)

    async def readable(self, changes: Sequence[SourceChange]) -> set[SourceChange]:
        found: set[SourceChange] = set()
        for number, source in list(self.sources.items()):
            if own := [change for change in changes if change.source == number]:
                found |= await readable_changes(self.connected(source).tables, own)
        return found

    @asynccontextmanager
    async def applying(self, changes: Sequence[SourceChange]) -> AsyncIterator[list[list[Logged]]]:
        async with AsyncExitStack() as stack:
            transactions, done = {}, {}
            objects: dict[Site, list[ObjectChange]] = defaultdict(list)
            for change in changes:
                if isinstance(change, ObjectChange):
                    objects[self.connected(self.sources[change.source]).site].append(change)
                    continue
                tables = self.connected(self.sources[change.source]).tables
                database = await tables.database(change.agent)
                if database not in transactions:
                    stack.enter_context(tables.redacting_errors())
                    transactions[database] = await stack.enter_async_context(database.transaction())
                done[id(change)] = await apply_change(tables, database, transactions[database], change)
            for transaction in transactions.values():
                await transaction.check()
            # These cannot be rolled back, so they come once the rows have been accepted.
            async with changing_objects(self, objects) as entries:
                yield [[entries[c.path]] if isinstance(c, ObjectChange) else done[id(c)] for c in changes]


def tables_of(site: Site) -> Tables:
    assert isinstance(site.source_log, Sources)
    return site.source_log.connected(site.source).tables
