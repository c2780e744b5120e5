"""Keys as paths. Each part of a key between slashes is a name, exactly, unless it cannot be one.

Such a part is shown with `%file` or `%dir` after it, and with `%25` for `%` and `%00` for NUL. That is so for
a part that is empty, `.` or `..`, holds NUL, is too long, or itself ends in one of the two suffixes; and for
an object that has the name of a folder. If the name is then too long, its end gives way to `%~` and a digest.
"""

import hashlib
import re
from urllib.parse import unquote

_FILE, _FOLDER = b"%file", b"%dir"
_MAX_NAME_LENGTH = 255
_KEPT_BYTES = 200


def is_escaped(name: bytes) -> bool:
    return name.endswith((_FILE, _FOLDER))


def escaped(part: str, *, folder: bool = False) -> bytes:
    suffix = _FOLDER if folder else _FILE
    name = part.encode().replace(b"%", b"%25").replace(b"\0", b"%00")
    if len(name + suffix) > _MAX_NAME_LENGTH:
        start = re.sub(rb"%.?\Z", b"", name[:_KEPT_BYTES]).decode(errors="ignore").encode()
        name = start + b"%~" + hashlib.sha256(name).hexdigest()[:32].encode()
    return name + suffix


def name_of(part: str, *, folder: bool = False) -> bytes:
    name = part.encode()
    is_odd = name in (b"", b".", b"..") or b"\0" in name or len(name) > _MAX_NAME_LENGTH or is_escaped(name)
    return escaped(part, folder=folder) if is_odd else name


def start_of(name: bytes) -> str:
    """What the part behind an escaped name starts with. That is all of it, unless it was too long."""
    return unquote(name.rpartition(b"%")[0].partition(b"%~")[0].decode())


def last_part(key: str) -> str:
    return key.rpartition("/")[2]


def parent_of(key: str) -> str:
    """The prefix of the folder that holds an object."""
    return key.removesuffix(last_part(key))


def folder_path(root: bytes, prefix: str) -> bytes:
    return root + b"".join(b"/" + name_of(part, folder=True) for part in prefix.split("/")[:-1])


def file_path(root: bytes, key: str) -> bytes:
    """As views, locks and the log know it, which does not change when a folder takes its name."""
    return folder_path(root, parent_of(key)) + b"/" + name_of(last_part(key))


def key_of(root: bytes, path: bytes, *, folder: bool = False) -> str | None:
    """The reverse of `file_path`, or of `folder_path`. None if a name in it was shortened."""
    names = path[len(root) + 1 :].split(b"/")
    key = "/".join(start_of(name) if is_escaped(name) else name.decode(errors="replace") for name in names)
    key += "/" * folder
    return key if (folder_path if folder else file_path)(root, key) == path else None
