"""Upserting stored files into a table, as they were at one commit."""

import errno
import os
import re
import tempfile
from collections.abc import AsyncIterator
from contextlib import aclosing, closing
from typing import BinaryIO, NamedTuple, cast

import trio

from vfs.sources.gathering import Gathered, suffix_of
from vfs.sources.settings import settings_of
from vfs.sources.site import Site
from vfs.sources.tables import Tables
from vfs.sources.tables.access import Access
from vfs.sources.tables.loading import Loader
from vfs.workspace import CairnError, Caller, Node, Source, Tree, Workspace, is_scratch, path_text, shown

LARGEST_MARKDOWN = 64 << 20

_MARKDOWN = (b".md", b".markdown")
_SUFFIXES = (b".csv", b".jsonl", b".json", *_MARKDOWN)
_FORM = b".csv"
_CHUNK = 4 << 20
# In UTF-8 or UTF-16, once the NULs are dropped.
_FRONT_MATTER = re.compile(rb"(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)?\s*---[ \t]*\r?\n").match


class Materialized(NamedTuple):
    table: str
    # The one at which the files were read.
    commit: int
    files: int
    skipped: int
    inserted: int
    updated: int
    unchanged: int


async def materialize(workspace: Workspace, path: bytes, into: bytes) -> Materialized:
    """`into` is SOURCE.TABLE or SOURCE/TABLE, with the source's path or its last name."""
    await workspace.outside.refresh()
    source, name = _target(list(workspace.outside.sources.values()), into)
    async with aclosing(Tables(Site(workspace.outside, source))) as tables:
        access = await _table(tables, name)
        loader = Loader(tables, access, _FORM, os.getpid())
        await loader.permit("upsert")
        commit = await workspace.head()
        files = _Files(workspace.graft(b"materialize", Tree(at=commit)))
        with closing(Gathered(access.table, lambda path: trio.from_thread.run(files.copy, path))) as rows:
            async for found, file in files.under(path):
                with file:
                    await trio.to_thread.run_sync(rows.add, found, file)
            try:
                inserted, updated, *_ = await loader.load(rows.batches(), "upsert")
            except CairnError as error:
                if error.message.startswith("/"):
                    raise
                raise CairnError(error.errno, f"{shown(path)}: {error.message}") from error
    unchanged = rows.count - inserted - updated
    return Materialized(
        path_text(access.path), commit, files.read, files.skipped, inserted, updated, unchanged
    )


def _target(sources: list[Source], into: bytes) -> tuple[Source, bytes]:
    found = [
        (source, into[len(name) + 1 :])
        for source in sources
        if settings_of(source).kind != "bucket" and not settings_of(source).is_file
        for name in {source.path, source.path[1:], source.path.rpartition(b"/")[2]}
        if into.startswith((name + b".", name + b"/")) and b"/" not in into[len(name) + 1 :]
    ]
    if len(found) > 1:
        choices = " or ".join(sorted(shown(source.path + b"/" + table) for source, table in found))
        raise CairnError(errno.EINVAL, f"{shown(into)} could be {choices}. Give one of those.")
    if not found:
        raise CairnError(
            errno.ENOENT, f"{shown(into)} is not SOURCE.TABLE for any database. See mountctl source list."
        )
    return found[0]


async def _table(tables: Tables, name: bytes) -> Access:
    access, folder = await tables.access(name), shown(tables.site.path)
    if access is None or not (access.is_visible or access.shows(_FORM)):
        raise CairnError(
            errno.ENOENT,
            f"{folder} has no table {shown(name)}, or its login or role may not read it. List {folder} for "
            "their names.",
        )
    if not access.table.key:
        raise CairnError(
            errno.EINVAL,
            f"{shown(access.path)} has no key to match rows by. Give it one, or append to its .csv file.",
        )
    return access


class _Files:
    def __init__(self, root: Node) -> None:
        self._root = root
        self.read = self.skipped = 0

    async def under(self, path: bytes) -> AsyncIterator[tuple[bytes, BinaryIO]]:
        """Those that hold rows, in the order of their names."""
        top = await self._at(path)
        stat = await top.stat()
        if stat.source and (stat.is_folder or not stat.size):
            raise _not_stored(path)
        waiting = [(path, top)]
        while waiting:
            here, node = waiting.pop()
            if (await node.stat()).is_folder:
                waiting += reversed(await self._children(here, node))
            elif file := await self._with_rows(here, node):
                self.read += 1
                yield here, file
            elif node is top:
                raise CairnError(
                    errno.EINVAL,
                    f"{shown(path)} holds no rows. Give a .csv, .jsonl or .json file, Markdown with front "
                    "matter, or a folder of them.",
                )
            else:
                self.skipped += 1

    async def copy(self, path: bytes) -> BinaryIO:
        return await _copy(await self._at(path))

    async def _at(self, path: bytes) -> Node:
        node = self._root
        for name in path.split(b"/")[1:]:
            if (child := await node.lookup(name)) is None:
                raise _not_stored(path)
            node = child
        return node

    async def _children(self, path: bytes, folder: Node) -> list[tuple[bytes, Node]]:
        children = []
        after: bytes | None = b""
        while after is not None:
            names, after = await folder.names(after)
            for name in names:
                node = await folder.lookup(name, listed=True)
                if (
                    node is None
                    or name.startswith(b".")
                    or (is_scratch(name) and (await node.stat()).is_file)
                ):
                    self.skipped += 1
                else:
                    children.append((path + b"/" + name, node))
        return sorted(children, key=lambda child: child[0])

    async def _with_rows(self, path: bytes, node: Node) -> BinaryIO | None:
        """An empty file is one whose first save has not come yet."""
        stat, suffix = await node.stat(), suffix_of(path)
        if not stat.is_file or not stat.size or suffix not in _SUFFIXES:
            return None
        file = await _copy(node)
        if suffix in _MARKDOWN:
            if not _FRONT_MATTER(file.read(4096).replace(b"\0", b"")):
                file.close()
                return None
            if stat.size > LARGEST_MARKDOWN:
                file.close()
                raise CairnError(
                    errno.EFBIG, f"{shown(path)} is over {LARGEST_MARKDOWN >> 20} MiB. Split it."
                )
            file.seek(0)
        return file


async def _copy(node: Node) -> BinaryIO:
    file, size = tempfile.SpooledTemporaryFile(_CHUNK), (await node.stat()).size  # noqa: SIM115
    await node.prepare_open(os.O_RDONLY)
    async with aclosing(await node.open(os.O_RDONLY, Caller.myself())) as handle:
        while file.tell() < size and (chunk := await handle.read(file.tell(), _CHUNK)):
            file.write(chunk)
    file.seek(0)
    return cast(BinaryIO, file)


def _not_stored(path: bytes) -> CairnError:
    return CairnError(
        errno.ENOENT,
        f"Nothing is stored at {shown(path)}. Check the path; a live source must be copied first.",
    )
