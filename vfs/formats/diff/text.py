"""What counts as text, and its lines. A line keeps its end, and holds one character for each byte."""

from backends.decoding import readable
from vfs.formats.merge import MERGE_LIMIT
from vfs.formats.merge.framing import wide_codec


def is_text(data: bytes) -> bool:
    return len(data) <= MERGE_LIMIT and (b"\0" not in data or wide_codec(data) is not None)


def readable_lines(data: bytes) -> list[str]:
    """UTF-16 and UTF-32 as UTF-8, and anything else as it is."""
    codec = wide_codec(data)
    return _split((data.decode(codec).encode() if codec else data).decode("latin-1"))


def lines_as_text(lines: bytes, encoding: str | None) -> str:
    """For showing a diff, whose sides may differ in encoding. A byte that is in none is a surrogate."""
    if encoding is None or lines.isascii():
        return lines.decode(errors="surrogateescape")
    return "\n".join(readable(b" " + line, encoding)[1:] for line in lines.split(b"\n"))


def stored_lines(data: bytes) -> list[str]:
    """The same lines in the file's own encoding. These are compared, so a change of encoding shows."""
    if codec := wide_codec(data):
        return [line.encode(codec).decode("latin-1") for line in _split(data.decode(codec))]
    return _split(data.decode("latin-1"))


def _split(text: str) -> list[str]:
    *whole, rest = text.split("\n")
    return [line + "\n" for line in whole] + [rest] * bool(rest)
