"""Agent HQ: the memory, policy and skill that a workspace can start from."""

import os
from collections.abc import Iterator
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import NamedTuple

from vfs.core.fs.tree_reader import TreeReader
from vfs.core.write.bulk_save import NewText

# A view in which an agent can do all that the starter's texts tell it to.
AGENT_VIEW = ("read:/", "write:/memory", "propose:/skills")


class Started(NamedTuple):
    """The paths of the starter's files, once it is installed."""

    made: list[bytes]
    # Those that were there already.
    kept: list[bytes]


def _texts_in(folder: Traversable, path: bytes) -> Iterator[tuple[bytes, bytes]]:
    for entry in folder.iterdir():
        inner = path + b"/" + os.fsencode(entry.name)
        if entry.is_dir():
            yield from _texts_in(entry, inner)
        else:
            yield inner, entry.read_bytes()


async def make_starter(reader: TreeReader) -> Started:
    """Adds what is missing, in one commit."""
    texts = dict(sorted(_texts_in(files("vfs.memory") / "starter_files", b"")))
    kept = [path for path in texts if await reader.exists(path)]
    missing = [
        NewText(path, data.replace(b"as: {agent}", b"as: " + reader.opened.agent.encode()))
        for path, data in texts.items()
        if path not in kept
    ]
    if missing:
        await reader.save(missing, "Start Agent HQ")
    return Started([text.path for text in missing], kept)
