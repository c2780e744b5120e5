"""What a source needs of a bucket. Every fault is a `CairnError` whose message holds no secret."""

from collections.abc import AsyncGenerator
from itertools import chain
from typing import BinaryIO, NamedTuple, Protocol

# The one header that belongs to the bytes, and so is not handed on to others.
ENCODING = "ContentEncoding"
# A save does not hand this on either, or it could go straight to an archive. An undo brings it back.
STORAGE_CLASS = "StorageClass"


class Object(NamedTuple):
    """What a bucket says of one object."""

    # From the source's prefix.
    key: str
    size: int
    # Opaque: equal tags mean equal bytes.
    etag: str
    modified_ns: int
    # A listing may leave these out.
    content_type: str | None = None
    metadata: dict[str, str] | None = None
    # Whatever else a write would replace, in the backend's own terms. Only `in_full` gives all of them.
    headers: dict[str, str] | None = None


class Listing(NamedTuple):
    """One page of a bucket's listing."""

    objects: list[Object]
    # Each ends with a slash.
    prefixes: list[str]
    # What to pass for the next page; None after the last.
    token: str | None


class Bucket(Protocol):
    """A source's bucket. A call with no answer in its timeout fails with EIO, and delays no other source.

    A call fails with ESTALE unless the object has the tag in `expect`, or is absent if that is empty.
    """

    async def list(self, prefix: str, token: str | None, *, limit: int = 1000, deep: bool = False) -> Listing:
        """One level; or with `deep` every key under the prefix, and no prefixes."""

    async def head(self, key: str) -> Object | None: ...

    async def in_full(self, found: Object) -> Object:
        """With the headers that it has now, such as its tags and ACL. A write with those keeps them."""

    async def read(self, key: str, start: int, stop: int, expect: str) -> bytes: ...

    async def put(self, planned: Object, file: BinaryIO, expect: str) -> Object:
        """In bounded memory. A large one goes in parts, and leaves none behind if it fails."""

    async def copy(self, source: Object, planned: Object, expect: str) -> Object: ...

    async def delete(self, key: str, expect: str) -> None: ...

    async def aclose(self) -> None: ...


async def entries(
    bucket: Bucket, start: str, *, limit: int = 1000, deep: bool = False
) -> AsyncGenerator[Object | str, None]:
    """The objects and prefixes of every page of a listing. `limit` is a page's size."""
    token = None
    while True:
        objects, prefixes, token = await bucket.list(start, token, limit=limit, deep=deep)
        for entry in chain[Object | str](objects, prefixes):
            yield entry
        if token is None:
            return
