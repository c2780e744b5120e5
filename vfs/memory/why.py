"""Where a file came from: what the writers of its latest versions cited and had read."""

import errno
from typing import Any, NamedTuple

from backends import CairnError
from backends.postgres.api.memory import FileRead, LinkCalls
from backends.postgres.replies import Moment, Stat
from vfs.core.fs.tree_reader import TreeReader
from vfs.formats.paths import display_path, path_text, printable
from vfs.rules.graph import Graph
from vfs.rules.wikilinks import LARGEST, Link, is_markdown

VERSIONS, MAX_VERSIONS = 5, 100
_READINGS = 50
_MOMENTS_A_VERSION = 10


class Ground(NamedTuple):
    """A file that a version stands on."""

    path: bytes
    # The commit at which it was read. None if it was cited, and not read.
    read: int | None
    is_cited: bool
    # As a `FileRead` has it, or `missing`.
    state: str
    changed: int | None = None
    changed_by: str | None = None

    @property
    def since(self) -> str:
        if self.changed:
            return f"{self.state} in commit {self.changed}" + f" by {self.changed_by}" * bool(self.changed_by)
        return "no change known, but not every one would be" if self.state == "outside" else self.state

    def as_line(self) -> str:
        read = f"read at commit {self.read}" if self.read is not None else "not read"
        return f"{display_path(self.path)}: {'cited, ' * self.is_cited}{read}, {self.since}"


class Version(NamedTuple):
    """One version of a file, and what its writer cited or had read."""

    moment: Moment
    grounds: list[Ground]

    def as_json(self) -> list[dict[str, Any]]:
        moment = self.moment
        return [
            {
                "path": path_text(ground.path),
                "commit": ground.read,
                "cited": ground.is_cited,
                "state": ground.state,
                "changed": ground.changed,
                "changed_by": ground.changed_by,
                "version": moment.commit,
                "agent": moment.agent,
                "time": moment.time.astimezone().isoformat(),
            }
            for ground in self.grounds
        ]


async def why(reader: TreeReader, path: bytes, count: int = VERSIONS) -> list[Version]:
    """Newest first. An older version has only what the newer ones do not."""
    if not 1 <= count <= MAX_VERSIONS:
        raise CairnError(errno.EINVAL, f"Ask for 1 to {MAX_VERSIONS} versions.")
    stat = await reader.stat(path)
    if not stat or not stat.is_file:
        raise CairnError(
            errno.ENOENT, f"There is no stored file {display_path(path)} in your view. Check the path."
        )
    moments = await _latest_writes(reader, stat, count)
    asked = [(one.stat.inode, one.stat.version) for one in moments]
    graph, versions, seen = Graph(reader), [], set[tuple[bytes, int | None]]()
    for moment, read in zip(moments, await LinkCalls(reader.calls).readings(asked, _READINGS), strict=True):
        is_readable = is_markdown(path) and not moment.stat.forgotten
        links = await graph.links_of(path, await reader.read(moment.stat, 0, LARGEST)) if is_readable else []
        cited = await citations(graph, path, moment.stat.written, links)
        grounds = with_readings(cited, await in_sight(reader, read))
        versions.append(Version(moment, [one for one in grounds if (one.path, one.read) not in seen]))
        seen.update((one.path, one.read) for one in grounds)
    return versions


async def _latest_writes(reader: TreeReader, stat: Stat, count: int) -> list[Moment]:
    moments = await reader.calls.history.timeline(stat.document, stat.version + 1, count * _MOMENTS_A_VERSION)
    # A rename keeps the bytes, so the oldest moment that has them is the one that wrote them.
    by_bytes = {moment.stat.content_version: moment for moment in moments if moment.stat.size}
    return [*by_bytes.values()][:count] or moments[:1]


async def citations(graph: Graph, path: bytes, written: int, links: list[Link]) -> list[Ground]:
    """The files that `source` names, each judged by whether it was saved after the file that cites it."""
    links = [link for link in links if link.field == "source"]
    await graph.look_up(links)
    grounds = []
    for link in links:
        if named := graph.file_of(link, path, written):
            changed = named.written if named.given <= written < named.written else None
            grounds.append(
                Ground(named.file.path, None, True, "changed" if changed else "unchanged", changed)
            )
        elif end := await graph.end_of(link, path, written):
            grounds.append(Ground(end, None, True, "outside"))
        else:
            grounds.append(Ground(link.target.encode(), None, True, "missing"))
    return grounds


async def in_sight(reader: TreeReader, read: list[FileRead]) -> list[FileRead]:
    """Only its source knows whether a row is one that this agent may see."""
    kept = []
    for one in read:
        try:
            if not one.is_outside or await reader.exists(one.path):
                kept.append(one)
        except CairnError:
            continue
    return kept


def with_readings(cited: list[Ground], read: list[FileRead]) -> list[Ground]:
    """What is cited comes first. Having been read says more than having been cited."""
    grounds = {one.path: one for one in cited}
    names = set(grounds)
    for one in reversed(read):
        grounds[one.path] = Ground(
            one.path, one.commit, one.path in names, one.state, one.changed, one.changed_by
        )
    order = {one.path: place for place, one in enumerate(read)}
    return sorted(grounds.values(), key=lambda one: (not one.is_cited, order.get(one.path, 0)))


def why_text(versions: list[Version]) -> str:
    lines = []
    for number, (moment, grounds) in enumerate(versions):
        time = f"{moment.time.astimezone():%Y-%m-%d %H:%M:%S}"
        lines.append(f"# Commit {moment.commit}, by {printable(moment.agent)} at {time}")
        lines += [one.as_line() for one in grounds] or [
            f"# Nothing {'else ' * bool(number)}was read or cited."
        ]
    return "".join(f"{line}\n" for line in lines)
