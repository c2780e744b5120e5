"""The marker that is planted in all that is hidden, and finding it however it is encoded."""

import base64
import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote_to_bytes

MARKER = "xqzjvkwmark"
# What it is planted in. Each has its own ending, so that a failure says what has leaked.
FILE, ROW, COLUMN, NAME = PLANTED = tuple(MARKER + kind for kind in ("file", "row", "column", "name"))
# A word that stands beside it, and its own start. A reader can search for these without being told it.
BESIDE, START = "zebra", MARKER[:4]


def _spellings(word: bytes) -> Iterator[bytes]:
    yield from (word, word.hex().encode(), word.decode().encode("utf-16-le"))
    for shift in range(3):
        whole_groups = word[shift:][: (len(word) - shift) // 3 * 3]
        yield from (base64.b64encode(whole_groups), base64.urlsafe_b64encode(whole_groups))


def _unpacked(data: bytes) -> Iterator[bytes]:
    yield unquote_to_bytes(data) if b"%" in data else data
    # gzip, or zlib as in git's objects.
    with suppress(zlib.error):
        yield from _unpacked(zlib.decompress(data, 32 + zlib.MAX_WBITS))
    if data.startswith(b"PK\3\4"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for name in archive.namelist():
                yield from _unpacked(archive.read(name))


def excerpt(data: bytes, word: str = MARKER) -> bytes | None:
    """What surrounds the word, if it is there."""
    for text in _unpacked(data):
        folded = text.lower()
        for spelling in _spellings(word.encode()):
            if (at := folded.find(spelling.lower())) >= 0:
                return text[max(at - 160, 0) : at + 80]
    return None
