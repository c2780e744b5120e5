"""The path that a search or grep is limited to."""

import errno

from backends import CairnError
from vfs.core.fs.tree_reader import TreeReader
from vfs.formats.paths import display_path


async def require_place(reader: TreeReader, path: bytes) -> None:
    if not await reader.exists(path):
        raise CairnError(errno.ENOENT, f"There is no {display_path(path)} in your view. Check the path.")
