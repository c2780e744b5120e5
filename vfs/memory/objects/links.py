"""Following a link, from either of its ends."""

from backends.tables.values import Row
from vfs.core.fs.tree_reader import TreeReader
from vfs.core.nodes import Page
from vfs.formats.paths import display_path
from vfs.memory.objects.kinds import FaultError, Objects
from vfs.rules.ontology import Link, Way


def subject_of(link: Link) -> str:
    return f"{link.start}'s link {link.name}"


class Join:
    """Making one raises `FaultError` if a field that it needs is not there."""

    def __init__(self, reader: TreeReader, way: Way, near: Objects, far: Objects) -> None:
        self._reader, self.way, self.near, self.far = reader, way, near, far
        link = way.link
        start, end = (far, near) if way.is_back else (near, far)
        self._by = start.field(link.by, link.line, subject_of(link))
        self._matches = end.field(link.matches, link.line, subject_of(link)) if link.matches else end.key[0]
        if not link.matches and len(end.key) > 1:
            reason = (
                f"the key of {display_path(end.kind.path)} has several columns. Name one column as `matches`."
            )
            raise FaultError(link.line, subject_of(link), reason)

    async def linked(self, name: bytes, row: Row, after: bytes = b"", only: bytes | None = None) -> Page:
        """The names at the far end, for an object at the near one. With `only`, that name or none."""
        near_field, far_field = (self._matches, self._by) if self.way.is_back else (self._by, self._matches)
        wanted = self.near.wanting(far_field, row, near_field)
        return await self.far.matching(wanted, after, only) if wanted.texts else Page([])
