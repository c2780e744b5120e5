"""Images, which `read` gives as such. They are the kinds that models take, known by their first bytes."""

import errno
import re
from typing import NamedTuple

from backends import CairnError
from vfs.core.fs.path_reader import PathReader

# In base64 that is 5 MiB, the most that models take.
MAX_IMAGE_SIZE = 15 << 18

_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a.{0,7}[\x00-\x08\x80-\xff]", re.DOTALL),
    "image/webp": re.compile(rb"RIFF.{4}WEBPVP8", re.DOTALL),
}


class Image(NamedTuple):
    media_type: str
    data: bytes


async def image_in(reading: PathReader) -> Image | None:
    if reading.size is None:
        return None
    head = await reading.part(0, 16)
    for media_type, signature in _SIGNATURES.items():
        if signature.match(head):
            if reading.size > MAX_IMAGE_SIZE:
                raise CairnError(
                    errno.EFBIG,
                    f"That image is over {MAX_IMAGE_SIZE / (1 << 20)} MiB. Have a smaller copy made, or get "
                    "its bytes with base64=true.",
                )
            return Image(media_type, await reading.part())
    return None
