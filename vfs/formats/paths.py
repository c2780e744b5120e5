"""Workspace paths. They are bytes; the root is empty, and every other starts with a slash."""

import errno
import os

from backends import CairnError

MAX_NAME_LENGTH = 255
MAX_PATH_LENGTH = 4096


def check_name(name: bytes) -> None:
    if len(name) > MAX_NAME_LENGTH:
        raise CairnError(
            errno.ENAMETOOLONG, f"A name has at most {MAX_NAME_LENGTH} bytes. Use a shorter one."
        )


def normal_path(path: bytes) -> bytes:
    """Reads a path from the root, with or without its first slash."""
    if len(path) > MAX_PATH_LENGTH:
        raise CairnError(errno.ENAMETOOLONG, "A path has at most 4,096 bytes. Use a shorter one.")
    if b"\0" in path:
        raise CairnError(errno.EINVAL, "A path cannot hold NUL.")
    parts: list[bytes] = []
    for part in path.split(b"/"):
        check_name(part)
        if part == b"..":
            del parts[-1:]
        elif part not in (b"", b"."):
            parts.append(part)
    return b"".join(b"/" + part for part in parts)


def is_within(path: bytes, folder: bytes) -> bool:
    return (path + b"/").startswith(folder + b"/")


def printable(text: str) -> str:
    """On one line, with nothing that a terminal would obey."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def display_path(path: bytes) -> str:
    return printable(path.decode(errors="backslashreplace")) or "/"


def path_text(path: bytes) -> str:
    """For JSON, from which the same bytes can be had again."""
    return name_text(path) or "/"


def name_text(name: bytes) -> str:
    """As `os.fsdecode` in a UTF-8 locale. A program that imports this package may be in any."""
    return name.decode(errors="surrogateescape")


def name_bytes(name: str | bytes | os.PathLike[str]) -> bytes:
    given = os.fspath(name)
    return given if isinstance(given, bytes) else given.encode(errors="surrogateescape")
