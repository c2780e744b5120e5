"""What is said of an object: its type, and the lines that stand for its content in the log."""

import json
import mimetypes
from functools import cache
from pathlib import PurePosixPath

from backends.buckets.model import Object

FOLDER_TYPE = "application/x-directory"
_UNKNOWN_TYPE = "application/octet-stream"
_NEWER_TYPES = {
    ".gz": "application/gzip",
    ".js": "text/javascript",
    ".jsonl": "application/jsonl",
    ".md": "text/markdown",
    ".mjs": "text/javascript",
    ".toml": "application/toml",
    ".webp": "image/webp",
    ".woff": "font/woff",
    ".woff2": "font/woff2",
    ".yaml": "application/yaml",
    ".yml": "application/yaml",
    ".docx": "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    ".pptx": "application/vnd.openxmlformats-officedocument.presentationml.presentation",
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}


@cache
def _types() -> dict[str, str]:
    """Python's own table and not the host's, so that mounts agree."""
    return mimetypes.MimeTypes().types_map[True] | _NEWER_TYPES


def type_for(key: str, otherwise: str = _UNKNOWN_TYPE) -> str:
    return _types().get(PurePosixPath(key).suffix.lower(), otherwise)


def type_after_rename(source: Object, key: str) -> str:
    """A type that only followed from the old name follows from the new one. One that was chosen stays."""
    old = source.content_type or _UNKNOWN_TYPE
    return type_for(key, old) if old in (_UNKNOWN_TYPE, type_for(source.key)) else old


def is_marker(found: Object) -> bool:
    return not found.size and (not found.key or found.key.endswith("/"))


def tag_in(description: bytes | None) -> str | None:
    """None if the log has forgotten it."""
    return json.loads(description).get("etag") if description else None


def size_in(description: bytes) -> int:
    return int(json.loads(description)["size"])


def describe(found: Object) -> bytes:
    """A marker's type is what tells it from a file in the log, whatever other clients have given it."""
    content_type = FOLDER_TYPE if is_marker(found) else found.content_type
    typed = {"content_type": content_type} if content_type else {}
    return json.dumps({"size": found.size, "etag": found.etag} | typed, indent=2).encode() + b"\n"
