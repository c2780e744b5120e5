"""Showing another tree as a folder: a branch, or the past."""

import errno
import itertools
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from backends import CairnError
from backends.postgres.arguments import Attributes, RenameMode
from backends.postgres.replies import Stat
from vfs.core.fs.open_trees import OpenTree
from vfs.core.nodes import FIRST_VIRTUAL_INODE, Caller, Handle, Node, Observer, Page

# Every tree numbers its inodes alike, so each subtree moves them to its own range, above the virtual ones.
_shifts = (2 * FIRST_VIRTUAL_INODE + (n % (1 << 22) << 40) for n in itertools.count())


class Subtree:
    """Another tree, shown as a folder.

    A front end caches nothing in it, and need only be told when an open file's bytes change.
    """

    def __init__(self, tree: OpenTree, observers: list[Observer]) -> None:
        self.tree = tree
        self._shift = next(_shifts)
        self._observers = observers

    @property
    def root(self) -> Node:
        return _SubtreeNode(self, self.tree.namespace.root)

    def number(self, inode: int) -> int:
        return inode if inode >= FIRST_VIRTUAL_INODE else inode + self._shift

    def content_changed(self, inode: int) -> None:
        for observer in self._observers:
            observer.content_changed(self.number(inode))

    def entry_changed(self, folder: int, name: bytes, inode: int | None) -> None: ...

    def attributes_changed(self, inode: int) -> None: ...

    def everything_changed(self) -> None: ...


class _SubtreeNode(Node):
    def __init__(self, subtree: Subtree, node: Node) -> None:
        self._subtree = subtree
        self._namespace = subtree.tree.namespace
        self._node = node
        self.inode, self.is_generated = subtree.number(node.inode), node.is_generated

    def unreachable(self) -> CairnError:
        return CairnError(
            errno.EXDEV, "A file cannot be renamed or linked from one tree to another. Copy it."
        )

    @contextmanager
    def _noting(self) -> Iterator[None]:
        """A refusal counts against the tree in which it happened."""
        try:
            yield
        except CairnError as error:
            self._subtree.tree.refusals.note(error)
            raise

    def _inside(self, other: Node) -> Node:
        if not isinstance(other, _SubtreeNode) or other._subtree is not self._subtree:
            raise self.unreachable()
        return other._node

    async def stat(self) -> Stat:
        return replace(await self._node.stat(), inode=self.inode)

    async def is_unwritten_since(self, commit: int) -> bool:
        return await self._node.is_unwritten_since(commit)

    async def outside_mark(self) -> str | None:
        return await self._node.outside_mark()

    async def lookup(self, name: bytes, *, listed: bool = False) -> Node | None:
        node = await self._namespace.lookup(self._node, name, listed=listed)
        return node and _SubtreeNode(self._subtree, node)

    async def names(self, after: bytes = b"") -> Page:
        return await self._namespace.names(self._node, after)

    async def readlink(self) -> bytes:
        return await self._node.readlink()

    async def prepare_open(self, flags: int) -> None:
        with self._noting():
            await self._node.prepare_open(flags)

    async def open(self, flags: int, caller: Caller) -> Handle:
        with self._noting():
            return await self._node.open(flags, caller)

    async def set_attributes(self, attributes: Attributes, caller: Caller) -> None:
        with self._noting():
            await self._node.set_attributes(attributes, caller)

    async def truncate(self, size: int, caller: Caller, handle: Handle | None) -> None:
        with self._noting():
            await self._node.truncate(size, caller, handle)

    async def create(self, name: bytes, mode: int, flags: int, caller: Caller) -> tuple[Node, Handle]:
        with self._noting():
            node, handle = await self._namespace.create(self._node, name, mode, flags, caller)
        return _SubtreeNode(self._subtree, node), handle

    async def make(
        self, name: bytes, mode: int, caller: Caller, *, rdev: int = 0, target: bytes | None = None
    ) -> Node:
        with self._noting():
            node = await self._namespace.make(self._node, name, mode, caller, rdev=rdev, target=target)
        return _SubtreeNode(self._subtree, node)

    async def link(self, name: bytes, node: Node, caller: Caller) -> Node:
        with self._noting():
            return _SubtreeNode(
                self._subtree, await self._namespace.link(self._node, name, self._inside(node), caller)
            )

    async def remove(self, name: bytes, caller: Caller, *, folder: bool) -> None:
        with self._noting():
            await self._namespace.remove(self._node, name, caller, is_folder=folder)

    async def rename(
        self, name: bytes, new_parent: Node, new_name: bytes, how: RenameMode, caller: Caller
    ) -> None:
        with self._noting():
            await self._namespace.rename(self._node, name, self._inside(new_parent), new_name, how, caller)
