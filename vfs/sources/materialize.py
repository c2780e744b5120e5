"""Loading files into a table: stored ones as they were at one commit, or one from elsewhere."""

import errno
import io
import os
import tempfile
from collections.abc import AsyncIterator
from contextlib import aclosing, closing
from dataclasses import replace
from typing import BinaryIO, NamedTuple, cast

import trio

from backends import CairnError
from backends.postgres.arguments import Tree
from backends.postgres.replies import Source
from backends.tables.model import LoadMode
from vfs.core.content.encoding import legacy_as_utf8
from vfs.core.nodes import Caller, Node
from vfs.core.processes import Process
from vfs.formats.file_names import is_scratch
from vfs.formats.front_matter import opens_yaml
from vfs.formats.paths import display_path, path_text
from vfs.formats.tables import NO_OPTIONS, LoadOptions
from vfs.sources.common.settings import settings_of
from vfs.sources.common.site import Site
from vfs.sources.common.source_log import SourceLog
from vfs.sources.keyed_rows import MARKDOWN, SUFFIXES, Gathered, suffix_of
from vfs.sources.tables.access import Access
from vfs.sources.tables.loader import Loader
from vfs.sources.tables.stale_loads import StaleCheck
from vfs.sources.tables.state import Tables
from vfs.workspace import Workspace

MAX_MARKDOWN_SIZE = 64 << 20

_FORM = b".csv"
_CHUNK = 4 << 20


class Materialized(NamedTuple):
    """What a load of files into a table did."""

    table: str
    # The one at which the files were read.
    commit: int
    files: int
    skipped: int
    inserted: int
    updated: int
    unchanged: int

    @property
    def counts(self) -> str:
        return f"{self.inserted:,} inserted, {self.updated:,} updated, {self.unchanged:,} unchanged"


async def materialize(
    workspace: Workspace,
    path: bytes,
    into: bytes,
    options: LoadOptions = NO_OPTIONS,
    *,
    local: BinaryIO | None = None,
    appends: bool = False,
    force: bool = False,
) -> Materialized:
    """`into` is SOURCE.TABLE or SOURCE/TABLE, with the source's path or its last name.

    With `local`, that is the file, and `path` only names it. With `appends`, rows are inserted as by `>>`.
    With `force`, an old export may take back what has changed since.
    """
    await workspace.source_log.refresh()
    options = replace(options, fallback=workspace.encoding)
    source, name = _target(list(workspace.source_log.sources.values()), into)
    mode: LoadMode = "insert" if appends else "upsert"
    async with aclosing(Tables(Site(SourceLog.of(workspace.opened), source))) as tables:
        access = await _table(tables, name, mode)
        options = await tables.options_for(access.table, options)
        loader = Loader(tables, access, _FORM, os.getpid(), options)
        if await loader.permit(mode):
            raise CairnError(errno.EACCES, "materialize cannot wait in a request. Use >> in a mount.")
        commit = await workspace.head()
        root = workspace.subtree(b"materialize", Tree(at=commit))
        files = _LocalFile(local) if local else _Files(root, options)

        def reopen(found: bytes) -> BinaryIO:
            return trio.from_thread.run(files.copy, found)

        with closing(Gathered(access.table, reopen, options, names_keys=not local)) as rows:
            paths = []
            async for found, file in files.under(path):
                paths.append(found)
                with file:
                    if not appends:
                        await trio.to_thread.run_sync(rows.add, found, file)
            try:
                if not appends:
                    await loader.require_shown(rows.batches())
                if appends or force:
                    done = await loader.load(rows.in_order(paths) if appends else rows.batches(), mode)
                else:
                    done = await StaleCheck(tables.site, access.path, None, Process()).upsert(
                        loader, rows.batches
                    )
            except CairnError as error:
                if error.path:
                    raise
                raise CairnError(error.errno, f"{display_path(path)}: {error.message}") from error
    unchanged = 0 if appends else rows.count - done.inserted - done.updated
    return Materialized(
        path_text(access.path), commit, len(paths), files.skipped, done.inserted, done.updated, unchanged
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
        choices = " or ".join(sorted(display_path(source.path + b"/" + table) for source, table in found))
        raise CairnError(errno.EINVAL, f"{display_path(into)} could be {choices}. Give one of those.")
    if not found:
        raise CairnError(
            errno.ENOENT,
            f"{display_path(into)} is not SOURCE.TABLE for any database. See mountctl source list.",
        )
    return found[0]


async def _table(tables: Tables, name: bytes, mode: LoadMode) -> Access:
    access, folder = await tables.access(name), display_path(tables.site.path)
    if access is None or not (access.is_visible or access.shows(_FORM)):
        raise CairnError(
            errno.ENOENT,
            f"{folder} has no table {display_path(name)}, or its login or role may not read it. "
            f"List {folder} for "
            "their names.",
        )
    if mode == "upsert" and not access.table.key:
        raise CairnError(
            errno.EINVAL,
            f"{display_path(access.path)} has no key to match rows by. Give it one, or add the "
            "rows with --append.",
        )
    return access


class _LocalFile:
    """It must be a real file, which stays open."""

    skipped = 0

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    async def under(self, path: bytes) -> AsyncIterator[tuple[bytes, BinaryIO]]:
        yield path, await self.copy(path)

    async def copy(self, path: bytes) -> BinaryIO:
        file = os.fdopen(os.dup(self._file.fileno()), "rb", buffering=0)
        file.seek(0)
        return file


class _Files:
    def __init__(self, root: Node, options: LoadOptions) -> None:
        self._root, self._options = root, options
        self.skipped = 0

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
                yield here, file
            elif node is top:
                raise CairnError(
                    errno.EINVAL,
                    f"{display_path(path)} holds no rows. Give a .csv, .xlsx, .jsonl or .json file, "
                    "Markdown with "
                    "front matter, or a folder of them.",
                )
            else:
                self.skipped += 1

    async def copy(self, path: bytes) -> BinaryIO:
        return await _copy(await self._at(path), self._options)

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
        if not stat.is_file or not stat.size or suffix not in SUFFIXES:
            return None
        file = await _copy(node, self._options)
        if suffix in MARKDOWN:
            if not _has_front_matter(file.read(4096)):
                file.close()
                return None
            if stat.size > MAX_MARKDOWN_SIZE:
                file.close()
                raise CairnError(
                    errno.EFBIG, f"{display_path(path)} is over {MAX_MARKDOWN_SIZE >> 20} MiB. Split it."
                )
            file.seek(0)
        return file


def _has_front_matter(head: bytes) -> bool:
    """Without its NULs and byte order mark, a fence in UTF-16 is ASCII too."""
    text = head.translate(None, b"\0\r").lstrip(b"\xef\xbb\xbf\xff\xfe")
    return opens_yaml(text.decode("ascii", "replace"))


async def _copy(node: Node, options: LoadOptions) -> BinaryIO:
    file, stat = tempfile.SpooledTemporaryFile(_CHUNK), await node.stat()  # noqa: SIM115
    await node.prepare_open(os.O_RDONLY)
    async with aclosing(await node.open(os.O_RDONLY, Caller.myself())) as handle:
        while file.tell() < stat.size and (chunk := await handle.read(file.tell(), _CHUNK)):
            file.write(chunk)
    file.seek(0)
    if stat.is_legacy_text and not options.encoding:
        with file:
            return io.BytesIO(legacy_as_utf8(file.read(), options.fallback))
    return cast(BinaryIO, file)


def _not_stored(path: bytes) -> CairnError:
    return CairnError(
        errno.ENOENT,
        f"Nothing is stored at {display_path(path)}. Check the path; a live source must be copied first.",
    )
