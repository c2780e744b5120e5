"""What a source needs of a bucket. Every fault is a `CairnError` whose message holds no secret."""

from typing import BinaryIO, NamedTuple, Protocol

# The one header that belongs to the bytes, and so is not handed on to others.
ENCODING = "ContentEncoding"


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
    # Whatever else a write would replace, such as its cache control, in the backend's own terms.
    headers: dict[str, str] | None = None
    # Its tags and storage class. The tags' values take a request, so they are missing until `in_full`.
    labels: dict[str, str] | None = None


class Listing(NamedTuple):
    """One page of a bucket's listing."""

    objects: list[Object]
    # Each ends with a slash.
    prefixes: list[str]
    # What to pass for the next page; None after the last.
    token: str | None


class Bucket(Protocol):
    """A source's bucket. A call with no answer in its timeout fails with EIO, and delays no other source."""

    async def list(self, prefix: str, token: str | None, *, limit: int = 1000, deep: bool = False) -> Listing:
        """One level; or with `deep` every key under the prefix, and no prefixes."""

    async def head(self, key: str) -> Object | None: ...

    async def in_full(self, found: Object) -> Object:
        """With its labels among its headers, so that a write with those brings them back."""

    async def read(self, key: str, start: int, stop: int, expect: str) -> bytes: ...

    async def put(
        self,
        key: str,
        file: BinaryIO,
        size: int,
        content_type: str,
        metadata: dict[str, str],
        expect: str | None,
        headers: dict[str, str] | None = None,
    ) -> Object:
        """In bounded memory. A large one goes in parts, and leaves none behind if it fails."""

    async def copy(
        self,
        source: Object,
        key: str,
        content_type: str,
        metadata: dict[str, str],
        expect: str | None,
        headers: dict[str, str] | None = None,
    ) -> Object: ...

    async def delete(self, key: str, expect: str | None) -> None: ...

    async def aclose(self) -> None: ...
