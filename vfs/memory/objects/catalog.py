"""The ontology as one caller has it now, and what in it does not fit the tree."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache

from backends.errors import CairnError, Fault, suppress_errno
from vfs.core.fs.tree_reader import TreeReader
from vfs.core.nodes import Node
from vfs.formats.paths import display_path, name_text
from vfs.formats.tables.names import did_you_mean
from vfs.memory.bases.base import find_base
from vfs.memory.objects.kinds import FaultError, Join, Objects, RecordObjects, RowObjects
from vfs.rules.ontology import ONTOLOGY_PATH, Kind, Ontology, Way, parse_ontology
from vfs.sources.table_rows import rows_in

_parsed = lru_cache(8)(parse_ontology)


class Catalog:
    """The kinds of object that one caller can reach.

    It is for one request, since it keeps what it has found.
    """

    def __init__(self, reader: TreeReader, ontology: Ontology) -> None:
        self.reader, self.ontology = reader, ontology
        self._found: dict[str, Objects | CairnError] = {}

    async def objects(self, kind: str) -> Objects:
        """Raises `FaultError` if the kind stands on nothing, and another error if its source is down."""
        if kind not in self._found:
            try:
                self._found[kind] = await self._find(self.ontology.kinds[kind])
            except CairnError as error:
                self._found[kind] = error
        if isinstance(found := self._found[kind], CairnError):
            raise found
        return found

    async def join(self, near: Objects, way: Way) -> Join:
        return Join(self.reader, way, near, await self.objects(way.far_kind))

    async def joins(self, near: Objects) -> list[Join]:
        """Those that can be followed now."""
        joins = []
        for way in self.ontology.ways_from(near.kind.name):
            with suppress(CairnError):
                joins.append(await self.join(near, way))
        return joins

    async def working(self) -> list[Objects]:
        found = []
        for kind in self.ontology.kinds:
            with suppress(CairnError):
                found.append(await self.objects(kind))
        return found

    async def faults(self) -> list[CairnError]:
        faults: dict[str, CairnError] = {}

        @contextmanager
        def noting(kind: Kind) -> Iterator[None]:
            try:
                yield
            except CairnError as error:
                fault = (
                    error
                    if isinstance(error, FaultError)
                    else FaultError(kind.line, kind.name, error.message)
                )
                faults[fault.message] = fault

        for kind in self.ontology.kinds.values():
            with noting(kind):
                await self.objects(kind.name)
        working = {objects.kind.name: objects for objects in await self.working()}
        for objects in working.values():
            for name in filter(None, (objects.kind.title, *objects.kind.fields)):
                with noting(objects.kind):
                    objects.field(name, objects.kind.line, objects.kind.name)
        for link in self.ontology.links:
            if link.start in working and link.to in working:
                with noting(working[link.start].kind):
                    await self.join(working[link.start], Way(link))
        return list(faults.values())

    async def _find(self, kind: Kind) -> Objects:
        node = await self._node(kind.path)
        if node and (rows := await rows_in(node, kind.path)):
            return RowObjects(kind, rows)
        if node and (await node.stat()).is_folder:
            if base := await find_base(self.reader, kind.path):
                return RecordObjects(kind, self.reader, base)
            fix = " Add a BASE.yaml there, or name one table of a source."
        else:
            fix = await self._fix_for(kind.path)
        raise FaultError(kind.line, kind.name, f"{display_path(kind.path)} is no base or table.{fix}")

    async def _fix_for(self, path: bytes) -> str:
        above, _, name = path.rpartition(b"/")
        folder = await self._node(above)
        is_folder = folder and (await folder.stat()).is_folder
        names = (await self.reader.namespace.names(folder)).names if folder and is_folder else []
        if name + b".jsonl" in names and name not in names:
            return " A view, or a table with no key, has no rows to trace back to. Name a table with a key."
        others = (name_text(other) for other in names if other != name and b"." not in other)
        hint = did_you_mean(name_text(name.partition(b".")[0]), others)
        return hint or " Name a folder that has a BASE.yaml, or a table's folder such as /db/deal."

    async def _node(self, path: bytes) -> Node | None:
        with suppress_errno(errno.ENOTDIR, errno.ENOENT):
            return await self.reader.namespace.resolve(path)
        return None


async def open_catalog(reader: TreeReader) -> Catalog:
    """With no ontology in sight, it has no kinds."""
    found = await reader.text(ONTOLOGY_PATH)
    try:
        return Catalog(reader, _parsed(found[1], reader.encoding) if found else Ontology())
    except CairnError as error:
        raise CairnError(
            errno.EINVAL, f"{display_path(ONTOLOGY_PATH)}: {error.message}", ONTOLOGY_PATH, [error.fault]
        ) from None


async def ontology_faults(reader: TreeReader) -> list[Fault]:
    """What the reader's view hides counts as missing."""
    try:
        catalog = await open_catalog(reader)
    except CairnError as error:
        if error.errno != errno.EINVAL:
            raise
        return [error.fault]
    return [error.fault for error in await catalog.faults()]
