"""Where large content lives: what a store does, and which one a URL names."""

import errno
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Protocol
from urllib.parse import unquote

from backends.blobs.folder_store import FolderStore
from backends.errors import CairnError


class Store(Protocol):
    """Blocks by key. Blocking and thread-safe. A fault that may pass raises `OutageError`, to be retried."""

    url: str

    def put(self, key: str, data: bytes) -> None:
        """The object is whole and durable when this returns."""

    def get(self, key: str) -> bytes:
        """A missing object raises `CairnError` with ENOENT."""

    def sizes(self, prefix: str) -> Iterator[tuple[str, int]]:
        """The key and size of every object whose key starts with `prefix`, in no particular order."""

    def delete(self, keys: Iterable[str]) -> None:
        """A key that is already gone is no error."""

    def check(self) -> None:
        """Raises an error that names the cause and the fix, unless the store can be used."""


def open_store(url: str) -> Store:
    """Takes `s3://BUCKET/PREFIX[?endpoint=URL&region=R]`, an absolute path or a file:// URL."""
    if url.startswith("s3://"):
        from backends.blobs.s3 import S3Store  # boto3 takes 200 ms to import.

        return S3Store(url)
    if url.startswith("/"):
        return FolderStore(Path(url))
    if url.startswith("file:///"):
        return FolderStore(Path(unquote(url.removeprefix("file://"), errors="surrogateescape")))
    # The text is not repeated, since a mistyped URL may hold a secret.
    raise CairnError(
        errno.EINVAL, "That is not a store:", fix="give s3://BUCKET/PREFIX, or the absolute path of a folder."
    )
