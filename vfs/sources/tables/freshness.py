"""Whether a table or a query may have changed, without reading it again."""

from backends.postgres.api.sources import OUTSIDE
from backends.postgres.arguments import Selection
from vfs.core.nodes import Node
from vfs.sources.tables.state import Tables


class FromTables(Node):
    """A file that is generated from a source's tables, and from nothing else."""

    tables: Tables

    async def is_unwritten_since(self, commit: int) -> bool:
        """Whether the log shows no later write by an agent, and would show one. A query reads any source."""
        site = self.tables.site
        await site.refresh()
        outside, path = site.outside, b"" if site.settings.is_file else site.path
        if site.settings.role or (path and not outside.view.covering(path + b"/")):
            return False
        changes = await outside.changes(Selection(after=commit), path)
        return all(change.agent == OUTSIDE for change in changes) and not await outside.staged(path)

    async def outside_mark(self) -> str | None:
        return await (await self.tables.database()).mark()
