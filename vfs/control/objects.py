"""`.vfs/objects/KIND/NAME/`.

A node holds only names, so a folder that a shell stays in follows the ontology. Links are symbolic, so
`find`, `ls -R` and `grep -r` do not go round them. The objects' own code is imported on first use.
"""

import errno
import stat as modes
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from backends import CairnError, suppress_errno
from backends.tables.values import Row, indented
from vfs.control.virtual import TextFile, VirtualNode, WorkspaceFolder
from vfs.core.nodes import Node, Page
from vfs.formats.paths import name_text
from vfs.workspace import Workspace

if TYPE_CHECKING:
    from vfs.memory.objects.catalog import Catalog
    from vfs.memory.objects.kinds import Join, Objects

_README, _MARKDOWN, _JSON, _ORIGIN = b"README.md", b"object.md", b"object.json", b"origin"
_OBJECT_TO_ROOT, _LINK_TO_OBJECTS = b"../../../..", b"../../../"


def _gone() -> CairnError:
    return CairnError(errno.ENOENT, "There is no such object now. See .vfs/objects/README.md.")


async def _catalog(workspace: Workspace) -> "Catalog":
    from vfs.memory.objects.catalog import open_catalog

    return await open_catalog(workspace.reader())


async def _kind(workspace: Workspace, kind: bytes) -> "tuple[Catalog, Objects]":
    catalog = await _catalog(workspace)
    if name_text(kind) not in catalog.ontology.kinds:
        raise _gone()
    return catalog, await catalog.objects(name_text(kind))


async def _object(workspace: Workspace, kind: bytes, name: bytes) -> "tuple[Catalog, Objects, Row]":
    catalog, objects = await _kind(workspace, kind)
    if (row := await objects.row(name)) is None:
        raise _gone()
    return catalog, objects, row


async def _join(catalog: "Catalog", objects: "Objects", name: bytes) -> "Join":
    for way in catalog.ontology.ways_from(objects.kind.name):
        if way.name.encode() == name:
            return await catalog.join(objects, way)
    raise _gone()


class _Symlink(VirtualNode):
    mode = modes.S_IFLNK | 0o777

    def __init__(self, target: bytes) -> None:
        super().__init__()
        self.target = target

    async def size(self) -> int:
        return len(self.target)

    async def readlink(self) -> bytes:
        return self.target


class _Folder(WorkspaceFolder):
    """A folder of `.vfs/objects/KIND/NAME/LINK`, with as many of those names as lead to it."""

    def __init__(self, workspace: Workspace, kind: bytes = b"", name: bytes = b"", link: bytes = b"") -> None:
        super().__init__(workspace)
        self._kind, self._name, self._link = kind, name, link

    async def entry(self, name: bytes, *, listed: bool) -> Node:
        """Raises ENOENT if there is none. A name that has just been listed is not checked again."""
        raise NotImplementedError

    async def lookup(self, name: bytes, *, listed: bool = False) -> Node | None:
        with suppress_errno(errno.ENOENT):
            found = await self.entry(name, listed=listed)
            node = self._children.setdefault((name, type(found)), found)
            if isinstance(node, _Symlink) and isinstance(found, _Symlink):
                node.target = found.target
            return node
        return None


class ObjectsFolder(_Folder):
    async def listed(self) -> list[bytes]:
        # README.md says what is wrong.
        with suppress(CairnError):
            working = await (await _catalog(self._workspace)).working()
            return [_README, *(objects.kind.name.encode() for objects in working)]
        return [_README]

    async def entry(self, name: bytes, *, listed: bool) -> Node:
        if name == _README:
            return TextFile(self._readme)
        if not listed:
            await _kind(self._workspace, name)
        return _KindFolder(self._workspace, name)

    async def _readme(self) -> bytes:
        from vfs.memory.objects.reports import overview_text

        return (await overview_text(self._workspace.reader())).encode()


class _KindFolder(_Folder):
    async def names(self, after: bytes = b"") -> Page:
        _, objects = await _kind(self._workspace, self._kind)
        return await objects.names(after)

    async def entry(self, name: bytes, *, listed: bool) -> Node:
        if not listed:
            await _object(self._workspace, self._kind, name)
        return _ObjectFolder(self._workspace, self._kind, name)


class _ObjectFolder(_Folder):
    async def listed(self) -> list[bytes]:
        catalog, objects, _ = await _object(self._workspace, self._kind, self._name)
        return [_MARKDOWN, _JSON, _ORIGIN, *(join.way.name.encode() for join in await catalog.joins(objects))]

    async def entry(self, name: bytes, *, listed: bool) -> Node:
        if name in (_MARKDOWN, _JSON):
            return TextFile(partial(self._text, name))
        if name == _ORIGIN:
            _, objects = await _kind(self._workspace, self._kind)
            return _Symlink(_OBJECT_TO_ROOT + objects.origin(self._name))
        if not listed:
            await _join(*await _kind(self._workspace, self._kind), name)
        return _LinkFolder(self._workspace, self._kind, self._name, name)

    async def _text(self, file: bytes) -> bytes:
        from vfs.memory.objects.reports import describe

        found = await describe(*await _kind(self._workspace, self._kind), self._name)
        if found is None:
            raise _gone()
        text = found.as_markdown() if file == _MARKDOWN else indented(found.as_json()) + "\n"
        return text.encode(errors="backslashreplace")


class _LinkFolder(_Folder):
    # As of the last listing or lookup.
    _far_kind = b""

    async def names(self, after: bytes = b"") -> Page:
        return await self._linked(after, None)

    async def entry(self, name: bytes, *, listed: bool) -> Node:
        if not listed and name not in (await self._linked(b"", name)).names:
            raise _gone()
        return _Symlink(_LINK_TO_OBJECTS + self._far_kind + b"/" + name)

    async def _linked(self, after: bytes, only: bytes | None) -> Page:
        catalog, objects, row = await _object(self._workspace, self._kind, self._name)
        join = await _join(catalog, objects, self._link)
        self._far_kind = join.way.far_kind.encode()
        return await join.linked(self._name, row, after, only)
