"""Showing each source by its kind, and applying the changes that wait for one."""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from backends.buckets.model import Bucket
from backends.postgres.arguments import Logged, Selection
from backends.postgres.replies import Source, SourceChange
from backends.system.keyring import NoKeyError
from vfs.core.nodes import Node, Page
from vfs.core.providers.restore_point import RestorePoint
from vfs.core.providers.source_log import Assessment, SourceLog
from vfs.formats.paths import is_within
from vfs.sources.buckets.folders import BucketFolder
from vfs.sources.buckets.objects import Objects
from vfs.sources.buckets.undo_plan import ObjectChange
from vfs.sources.common.connections import open_bucket
from vfs.sources.common.nodes import SourceFolder
from vfs.sources.common.settings import objects_in, settings_of
from vfs.sources.common.site import Site
from vfs.sources.object_changes import assess_object_changes, bucket_path, changing_objects, settle_selected
from vfs.sources.tables.folders import DatabaseFolder
from vfs.sources.tables.queries import QueryFile
from vfs.sources.tables.staged_changes import apply_change, assess_changes, readable_changes
from vfs.sources.tables.state import Tables
from vfs.workspace import Workspace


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


class Sources:
    """What the core calls for all that concerns a source."""

    async def node(self, source_log: SourceLog, source: Source, stored: Node) -> Node:
        settings, opened = settings_of(source), _opened(source_log, source)
        if settings.is_file:
            return stored if settings.every else QueryFile(opened.tables)
        if settings.kind != "bucket":
            return DatabaseFolder(opened.tables, stored)
        try:
            return await opened.bucket_root()
        except NoKeyError:
            return _LockedBucket(opened)

    async def assess(
        self, source_log: SourceLog, changes: Sequence[SourceChange], *, strict: bool, for_anyone: bool
    ) -> Assessment:
        await source_log.refresh()
        found = Assessment([], {})
        for number in dict.fromkeys(change.source for change in changes):
            own = [change for change in changes if change.source == number]
            source = source_log.sources.get(number)
            if source is None:
                found.refused.update((change.path, "its source has been removed") for change in own)
                continue
            opened = _opened(source_log, source)
            if rows := [change for change in own if not bucket_path(opened.site, change.path)]:
                await assess_changes(opened.tables, rows, found, strict=strict, for_anyone=for_anyone)
            objects = [change for change in own if bucket_path(opened.site, change.path)]
            await assess_object_changes(opened.site, objects, found)
        return found

    async def assess_restore(
        self, source_log: SourceLog, changes: Sequence[SourceChange], point: RestorePoint
    ) -> Assessment:
        found = Assessment([], {})
        for number, source in list(source_log.sources.items()):
            own = [change for change in changes if change.source == number]
            if own or is_within(point.path, source.path):
                await assess_object_changes(_opened(source_log, source).site, own, found, point)
        return found

    def objects_in(self, source: Source) -> bytes | None:
        return objects_in(source)

    async def settle(self, source_log: SourceLog, path: bytes, selection: Selection) -> None:
        await settle_selected(source_log, path, selection)

    async def readable(self, source_log: SourceLog, changes: Sequence[SourceChange]) -> set[SourceChange]:
        found: set[SourceChange] = set()
        for number, source in list(source_log.sources.items()):
            if own := [change for change in changes if change.source == number]:
                found |= await readable_changes(tables_of(source_log, source), own)
        return found

    @asynccontextmanager
    async def applying(
        self, source_log: SourceLog, changes: Sequence[SourceChange]
    ) -> AsyncIterator[list[list[Logged]]]:
        async with AsyncExitStack() as stack:
            transactions, done = {}, {}
            objects: dict[Site, list[ObjectChange]] = defaultdict(list)
            for change in changes:
                if isinstance(change, ObjectChange):
                    objects[_opened(source_log, source_log.sources[change.source]).site].append(change)
                    continue
                tables = tables_of(source_log, source_log.sources[change.source])
                database = await tables.database(change.agent)
                if database not in transactions:
                    stack.enter_context(tables.redacting_errors())
                    transactions[database] = await stack.enter_async_context(database.transaction())
                done[id(change)] = await apply_change(tables, database, transactions[database], change)
            for transaction in transactions.values():
                await transaction.check()
            # These cannot be rolled back, so they come once the rows have been accepted.
            async with changing_objects(source_log, objects) as entries:
                yield [[entries[c.path]] if isinstance(c, ObjectChange) else done[id(c)] for c in changes]


def _opened(source_log: SourceLog, source: Source) -> _Opened:
    opened = source_log.opened.get(source.id)
    if not isinstance(opened, _Opened):
        opened = source_log.opened[source.id] = _Opened(source_log, source)
    return opened


def tables_of(source_log: SourceLog, source: Source) -> Tables:
    return _opened(source_log, source).tables


def provide(workspace: Workspace) -> None:
    """Lets a workspace show its sources, and apply changes to them."""
    workspace.hooks.sources = Sources()
