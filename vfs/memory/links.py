"""A file's links, as every front end shows them."""

import errno
from contextlib import aclosing
from typing import Any, NamedTuple

from backends import CairnError
from vfs.core.fs.tree_reader import TreeReader
from vfs.formats.paths import display_path, path_text, printable
from vfs.rules.graph import Edge, Graph

DEEPEST = 10
# Each file that a walk goes on from takes a few trips.
MAX_WALKED = 2000


class Step(NamedTuple):
    """One link that a walk from a file has followed."""

    depth: int
    # The end of the link that the walk came from.
    near: bytes
    edge: Edge

    @property
    def is_out(self) -> bool:
        return self.edge.start == self.near

    def as_json(self) -> dict[str, Any]:
        start, link, end = self.edge
        far = end if self.is_out else start
        return {
            "path": far and path_text(far),
            "direction": "out" if self.is_out else "in",
            "depth": self.depth,
            "from": path_text(start),
            "to": end and path_text(end),
            "line": link.line,
            "field": link.field,
            "text": link.target,
        }

    def as_line(self) -> str:
        start, link, end = self.edge
        target = display_path(end) if end else f"[[{printable(link.target)}]] (broken)"
        field = f" ({printable(link.field)})" if link.field else ""
        return f"{display_path(start)}:{link.line} -> {target}{field}"


async def links_around(reader: TreeReader, path: bytes, depth: int) -> tuple[list[Step], str | None]:
    """And a note, if the walk was cut short."""
    if not 1 <= depth <= DEEPEST:
        raise CairnError(errno.EINVAL, f"A walk goes 1 to {DEEPEST} links deep. Ask for such a depth.")
    if not (node := await reader.namespace.resolve(path) if await reader.exists(path) else None):
        raise CairnError(errno.ENOENT, f"There is no {display_path(path)} in your view. Check the path.")
    if (await node.stat()).is_folder:
        raise CairnError(errno.EISDIR, f"{display_path(path)} is a folder. Name a file in it.")
    steps, reached = list[Step](), {path}
    async with aclosing(Graph(reader).walk(path, depth)) as walk:
        async for found in walk:
            step = Step(*found)
            if step.depth > 1 and len(reached) > MAX_WALKED:
                return steps, f"The walk stopped at {len(reached):,} files. Start from one of them to go on."
            steps.append(step)
            reached.add(step.edge.end or path if step.is_out else step.edge.start)
    return steps, None


def links_text(steps: list[Step]) -> str:
    lines = []
    for title, is_out in (("Links from it", True), ("Links to it", False)):
        own = [step.as_line() for step in steps if step.depth == 1 and step.is_out == is_out]
        lines += [f"# {title}: {len(own):,}", *own]
    for depth in sorted({step.depth for step in steps} - {1}):
        own = [step.as_line() for step in steps if step.depth == depth]
        lines += [f"# {depth} links away: {len(own):,}", *own]
    return "".join(f"{line}\n" for line in lines)
