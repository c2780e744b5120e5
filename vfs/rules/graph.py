"""Following links, in either direction, within one caller's tree and view.

No file is rewritten when another is renamed. A link names a file, and leads to one that has or had that name.
"""

import errno
import operator
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

from backends import CairnError
from backends.postgres.api.memory import LinkCalls, Linker, Named
from vfs.core.fs.tree_reader import TreeReader
from vfs.formats.paths import name_bytes, normal_path
from vfs.rules.names import is_record_name
from vfs.rules.records import parse_record
from vfs.rules.schema import Schema, parse_schema
from vfs.rules.validation import placed
from vfs.rules.wikilinks import LARGEST, Link, is_markdown, links_in, slug_of

_SLUGS_AT_ONCE = 1000


class Edge(NamedTuple):
    """A link, with the paths at its two ends."""

    start: bytes
    link: Link
    # None if it leads nowhere.
    end: bytes | None


class Backlink(NamedTuple):
    """A link to a file, with the file that makes it."""

    linker: Linker
    link: Link
    end: bytes


def _folder(path: bytes) -> bytes:
    return path.rpartition(b"/")[0]


def _spelled_path(link: Link, start: bytes) -> bytes | None:
    """For a link that says where its file is, from the root or from the file that makes it."""
    target = name_bytes(link.target)
    with suppress(CairnError):
        if target.startswith((b"/", b"./", b"../")):
            return normal_path(target if target.startswith(b"/") else _folder(start) + b"/" + target)
    return None


def _fits(link: Link, start: bytes, path: bytes) -> bool:
    """Whether the folder of a path is one that the link may mean."""
    folder = _folder(path)
    if link.to is not None:
        return folder == link.to.encode()
    if spelled := _spelled_path(link, start):
        return folder.lower() == _folder(spelled).lower()
    given = _folder(name_bytes(link.target)).lower()
    return not given or folder.lower().endswith(b"/" + given)


def _nearness(start: bytes, path: bytes) -> tuple[int, int]:
    ours, theirs = _folder(start).split(b"/"), _folder(path).split(b"/")
    return sum(takewhile(bool, map(operator.eq, ours, theirs))), -len(theirs)


def _likeliest(link: Link, start: bytes, written: int, names: list[Named]) -> Named | None:
    """The nearest of those that have the name now, or had it when the link was saved. Of two, the latter."""
    fitting = [one for one in names if any(_fits(link, start, path) for path in one.paths)]
    if len(fitting) < 2:
        return fitting[0] if fitting else None
    name = name_bytes(link.target).rpartition(b"/")[2].removesuffix(b".md")

    def rank(one: Named) -> tuple[object, ...]:
        had_it = one.given <= written and (one.lost is None or written < one.lost)
        is_exact = one.paths[0].rpartition(b"/")[2].removesuffix(b".md") == name
        nearness = max(_nearness(start, path) for path in one.paths)
        return had_it or one.lost is None, nearness, is_exact, had_it, one.lost or 0, one.given

    return max(fitting, key=rank)


class Graph:
    """The links between files. It is for one request, since it keeps what it has found."""

    def __init__(self, reader: TreeReader) -> None:
        self._reader, self._calls = reader, LinkCalls(reader.calls)
        self._names: dict[str, list[Named]] = {}
        self._schemas: dict[bytes, Schema | None] = {}
        self._exists: dict[bytes, bool] = {}

    async def outgoing(self, path: bytes) -> list[Edge]:
        stat = await self._reader.stat(path)
        if not (stat and stat.is_file and is_markdown(path)):
            return []
        links = await self.links_of(path, await self._reader.read(stat, 0, LARGEST))
        await self.look_up(links)
        return [Edge(path, link, await self.end_of(link, path, stat.written)) for link in links]

    async def incoming(self, path: bytes) -> list[Edge]:
        found = await self.backlinks([path])
        edges = (Edge(one.linker.file.path, one.link, path) for one in found)
        return sorted(edges, key=lambda edge: (edge.start, edge.link.line))

    async def backlinks(self, paths: Sequence[bytes], *, for_search: bool = False) -> list[Backlink]:
        linkers = await self._calls.linking(paths, for_search=for_search)
        found = [(one, Link(*link)) for one in linkers.known for link in one.links]
        unread = {one.file: one for one in linkers.unread}
        async for file, data in self._reader.texts([*unread]):
            links = await self.links_of(file.path, data)
            found += [(unread[file], link) for link in links if _slug(link) in linkers.slugs]
        await self.look_up(link for _, link in found)
        ends = [await self.end_of(link, linker.file.path, linker.written) for linker, link in found]
        return [Backlink(*one, end) for one, end in zip(found, ends, strict=True) if end and end in paths]

    async def walk(self, path: bytes, depth: int) -> AsyncGenerator[tuple[int, bytes, Edge], None]:
        """Each link within that many steps of a file, once, with its step and the end that it was met at."""
        reached, level, seen = {path}, [path], set[Edge]()
        for step in range(1, depth + 1):
            ends: dict[bytes | None, None] = {}
            for near in level:
                for edge in [*await self.outgoing(near), *await self.incoming(near)]:
                    if edge not in seen:
                        seen.add(edge)
                        ends |= {edge.start: None, edge.end: None}
                        yield step, near, edge
            level = [end for end in ends if end and end not in reached]
            reached.update(level)
            if not level:
                return

    async def links_of(self, path: bytes, data: bytes) -> list[Link]:
        base, _, name = path.rpartition(b"/")
        if is_record_name(name) and (schema := await self.schema_of(base)):
            # In a branch a record may be faulty, and then has only its wikilinks.
            with suppress(CairnError):
                return [
                    placed(link, base) for link in parse_record(data, schema, self._reader.encoding).links
                ]
        return links_in(data, self._reader.encoding)

    async def schema_of(self, folder: bytes) -> Schema | None:
        if folder not in self._schemas:
            self._schemas[folder] = None
            if (found := await self._reader.text(folder + b"/BASE.yaml")) and found[1]:
                with suppress(CairnError):
                    self._schemas[folder] = parse_schema(found[1], self._reader.encoding)
        return self._schemas[folder]

    async def look_up(self, links: Iterable[Link]) -> None:
        """Comes before `file_of` and `end_of`, so that many links cost one trip."""
        slugs = [*{_slug(link) for link in links} - self._names.keys()]
        for first in range(0, len(slugs), _SLUGS_AT_ONCE):
            batch = slugs[first : first + _SLUGS_AT_ONCE]
            self._names.update(zip(batch, await self._calls.named(batch), strict=True))

    def file_of(self, link: Link, start: bytes, written: int) -> Named | None:
        """`written` is the commit that saved the link."""
        return _likeliest(link, start, written, self._names[_slug(link)])

    async def end_of(self, link: Link, start: bytes, written: int) -> bytes | None:
        """A link that spells a path may also lead to a folder, a row or an object."""
        if named := self.file_of(link, start, written):
            return named.file.path
        if link.to is not None or not (path := _spelled_path(link, start)):
            return None
        if path not in self._exists:
            try:
                self._exists[path] = await self._reader.exists(path)
            except CairnError as error:
                # A source that is down has not lost its rows.
                self._exists[path] = error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.EINVAL)
        return path if self._exists[path] else None


def _slug(link: Link) -> str:
    return slug_of(name_bytes(link.target))
