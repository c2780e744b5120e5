"""A Supabase project's Storage buckets, beside its tables."""

from vfs.sources.buckets import BucketState
from vfs.sources.connections import login_for, open_storage
from vfs.sources.nodes import SourceFolder
from vfs.sources.tables.state import Tables
from vfs.workspace import Node, Page, column_name


class StorageFolder(SourceFolder):
    def __init__(self, tables: Tables) -> None:
        super().__init__(tables.site, tables.site.path + b"/.storage")
        self._tables = tables

    async def _buckets(self, *, fresh: bool) -> dict[bytes, Node]:
        site, known = self.site, self._tables.buckets
        await site.refresh()
        # This drops the buckets that were opened with another key.
        await self._tables.database()
        if fresh:
            login = login_for(
                site.settings, site.outside.agent, await site.outside.claims_of(site.outside.agent)
            )
            storage = open_storage(site.settings, site.secret, login)
            names = {column_name(name): name for name in await storage.buckets()}
            for name in known.keys() - names.keys():
                del known[name]
            for name in names.keys() - known.keys():
                known[name] = BucketState(site, storage.bucket(names[name]), self.path + b"/" + name).root()
        return {
            name: root
            for name, root in known.items()
            if site.outside.view.level(self.path + b"/" + name + b"/")
        }

    async def names(self, after: bytes = b"") -> Page:
        return Page(sorted(await self._buckets(fresh=True)))

    async def lookup(self, name: bytes, *, listed: bool = False) -> Node | None:
        return (await self._buckets(fresh=False)).get(name) or (await self._buckets(fresh=True)).get(name)
