"""The path that a search or grep is limited to."""

import errno

from vfs.workspace import BulkReader, CairnError, shown


async def require_place(reader: BulkReader, path: bytes) -> None:
    if not await reader.exists(path):
        raise CairnError(errno.ENOENT, f"There is no {shown(path)} in your view. Check the path.")
