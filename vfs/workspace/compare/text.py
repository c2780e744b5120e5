"""What counts as text, and its lines. A line keeps its end, and holds one character for each byte."""

from vfs.workspace.merge import MERGE_LIMIT
from vfs.workspace.merge.framing import utf16_codec


def is_text(data: bytes) -> bool:
    return len(data) <= MERGE_LIMIT and (b"\0" not in data or utf16_codec(data) is not None)


def readable(data: bytes) -> bytes:
    """UTF-16 as UTF-8, and anything else as it is."""
    codec = utf16_codec(data)
    return data.decode(codec).encode() if codec else data


def readable_lines(data: bytes) -> list[str]:
    return _split(readable(data).decode("latin-1"))


def stored_lines(data: bytes) -> list[str]:
    """The same lines in the file's own encoding. These are compared, so a change of encoding shows."""
    if codec := utf16_codec(data):
        return [line.encode(codec).decode("latin-1") for line in _split(data.decode(codec))]
    return _split(data.decode("latin-1"))


def _split(text: str) -> list[str]:
    *whole, rest = text.split("\n")
    return [line + "\n" for line in whole] + [rest] * bool(rest)
