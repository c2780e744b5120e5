"""A file's own bytes."""

import re

from starlette.responses import Response

from vfs.core.fs.path_reader import PathReader
from vfs.server.downloads import media_type_of, send_file
from vfs.server.page.visit import Visit

# In an <img>, an SVG runs no script and loads nothing.
_IMAGE = re.compile(r"image/(png|jpeg|gif|webp|avif|svg\+xml)")


def is_image(path: bytes) -> bool:
    return bool(_IMAGE.fullmatch(media_type_of(path)))


async def send_inert(visit: Visit, path: bytes, reading: PathReader) -> None:
    """The page trusts scripts and styles from its own origin, so no file may go out as one."""

    async def reply(response: Response) -> None:
        if response.headers.get("content-disposition", "").startswith("attachment") and not is_image(path):
            response.headers["Content-Type"] = "application/octet-stream"
        await visit.reply(response)

    await send_file(visit.request, reply, path, reading, visit.client.workspace.encoding)
