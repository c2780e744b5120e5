"""A project's Storage, and each bucket in it."""

import base64
import errno
import secrets
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import BinaryIO

import msgspec

from backends.buckets.model import Bucket, Listing, Object
from backends.errors import CairnError
from backends.supabase.client import Client, Upload, escaped, utf8
from backends.supabase.errors import RefusedError
from backends.tables.model import Login

_PLACEHOLDER = ".emptyFolderPlaceholder"
_OBJECTS = "/storage/v1/object"
_JSON = {"Content-Type": "application/json"}
_CACHE_CONTROL = "Cache-Control"
_EPOCH = datetime.fromtimestamp(0, UTC)


class _Facts(msgspec.Struct):
    size: int | None = None
    etag: str | None = msgspec.field(default=None, name="eTag")
    mimetype: str | None = None


class _Entry(msgspec.Struct):
    name: str
    updated_at: datetime | None = None
    metadata: _Facts | None = None


class _Page(msgspec.Struct, rename="camel"):
    has_next: bool
    folders: list[_Entry]
    objects: list[_Entry]
    next_cursor: str | None = None


class _Info(msgspec.Struct):
    size: int | None
    etag: str | None
    content_type: str | None = None
    cache_control: str | None = None
    last_modified: datetime | None = None
    metadata: dict[str, object] | None = None


class StorageBucket:
    """A `Bucket` in Storage."""

    def __init__(self, client: Client, name: str) -> None:
        self._client = client
        self._name = name

    async def list(self, prefix: str, token: str | None, *, limit: int = 1000, deep: bool = False) -> Listing:
        # The first version of this call pages by offset, and matches the prefix in any case.
        asked = {"prefix": utf8(prefix).decode(), "limit": limit, "with_delimiter": not deep} | (
            {"cursor": token} if token else {}
        )
        target = f"{_OBJECTS}/list-v2/{escaped(self._name)}"
        reply = await self._client.request("POST", target, _JSON, msgspec.json.encode(asked), reads_only=True)
        page = reply.decoded(_Page)
        objects = [_listed(entry) for entry in page.objects if entry.name != _PLACEHOLDER]
        return Listing(
            objects, [folder.name for folder in page.folders], page.next_cursor if page.has_next else None
        )

    async def head(self, key: str) -> Object | None:
        if not _addressable(key):
            return None
        target = f"{_OBJECTS}/info/authenticated/{self._path(key)}?cacheNonce={secrets.token_hex(8)}"
        try:
            info = (await self._client.request("GET", target)).decoded(_Info)
        except RefusedError as error:
            if error.code in ("NoSuchKey", "InvalidKey"):
                return None
            raise
        metadata = {
            name: value if isinstance(value, str) else msgspec.json.encode(value).decode()
            for name, value in (info.metadata or {}).items()
        }
        return Object(
            key,
            info.size or 0,
            _tag(info.etag),
            _nanoseconds(info.last_modified),
            info.content_type,
            metadata,
            # A write would replace it with no-cache.
            {_CACHE_CONTROL: info.cache_control} if info.cache_control else {},
        )

    async def in_full(self, found: Object) -> Object:
        return await self._check(found.key, found.etag) or found

    async def read(self, key: str, start: int, stop: int, expect: str) -> bytes:
        if stop <= start:
            return b""
        # With the tag in the URL, a CDN cannot answer with the version that it has cached before.
        target = f"{_OBJECTS}/authenticated/{self._path(key)}?cacheNonce={escaped(expect)}"
        try:
            reply = await self._client.request("GET", target, {"Range": f"bytes={start}-{stop - 1}"})
        except RefusedError as error:
            if error.code == "NoSuchKey":
                raise _changed(key) from error
            if error.status != 416:
                raise
            await self._check(key, expect)
            return b""
        if _tag(reply.headers.get("ETag")) != expect:
            raise _changed(key)
        return reply.body if reply.status == 206 else reply.body[start:stop]

    async def put(self, planned: Object, file: BinaryIO, expect: str) -> Object:
        """One streamed request. The object appears only once all of it has arrived.

        Storage ignores conditions, so the tag is checked while the last byte is held back.
        """
        target, check = f"{_OBJECTS}/{self._path(planned.key)}", partial(self._check, planned.key, expect)
        sent = _write_headers(planned, expect) | (planned.headers or {})
        sent |= {"Content-Type": planned.content_type or "", "Content-Length": str(planned.size)}
        if not planned.size:
            await check()
        await self._client.request("POST", target, sent, Upload(file, planned.size, check))
        return await self._written(planned)

    async def copy(self, source: Object, planned: Object, expect: str) -> Object:
        cache_control = (planned.headers or {}).get(_CACHE_CONTROL)
        asked = {
            "bucketId": self._name,
            "sourceKey": _stored(source.key),
            "destinationKey": _stored(planned.key),
            "copyMetadata": False,
            "metadata": {"mimetype": planned.content_type}
            | ({"cacheControl": cache_control} if cache_control else {}),
        }
        await self._check(source.key, source.etag)
        await self._check(planned.key, expect)
        sent = _write_headers(planned, expect) | _JSON
        await self._client.request("POST", f"{_OBJECTS}/copy", sent, msgspec.json.encode(asked))
        return await self._written(planned)

    async def delete(self, key: str, expect: str) -> None:
        await self._check(key, expect)
        try:
            await self._client.request("DELETE", f"{_OBJECTS}/{self._path(key)}")
        except RefusedError as error:
            if error.code != "NoSuchKey":
                raise

    async def aclose(self) -> None:
        """The connections belong to the project's Storage."""

    def _path(self, key: str) -> str:
        return f"{escaped(self._name)}/{escaped(_stored(key), '/')}"

    async def _check(self, key: str, expect: str) -> Object | None:
        found = await self.head(key)
        if (found.etag if found else "") != expect:
            raise _changed(key)
        return found

    async def _written(self, planned: Object) -> Object:
        """An upload's answer has no tag."""
        found = await self.head(key := planned.key)
        if found is None:
            raise CairnError(errno.EIO, f"{key} was stored, but is now gone or hidden from you by a policy.")
        if found.size != planned.size:
            raise _changed(key)
        return found


def _addressable(key: str) -> bool:
    """A gateway would resolve such steps, and reach another key. A placeholder goes by its folder's key."""
    return not {"", ".", "..", _PLACEHOLDER} & set(key.removesuffix("/").split("/")) and key.isprintable()


def _stored(key: str) -> str:
    if not _addressable(key):
        raise CairnError(errno.EINVAL, f"Supabase Storage cannot use the name {key!r}.")
    return key + _PLACEHOLDER if key.endswith("/") else key


def _listed(entry: _Entry) -> Object:
    facts = entry.metadata or _Facts()
    key = entry.name.removesuffix(_PLACEHOLDER) if entry.name.endswith(f"/{_PLACEHOLDER}") else entry.name
    return Object(key, facts.size or 0, _tag(facts.etag), _nanoseconds(entry.updated_at), facts.mimetype)


def _write_headers(planned: Object, expect: str) -> dict[str, str]:
    encoded = base64.b64encode(msgspec.json.encode(planned.metadata or {})).decode()
    return {"x-upsert": "false" if expect == "" else "true", "x-metadata": encoded}


def _tag(etag: str | None) -> str:
    """A CDN may pass a tag on as a weak one."""
    return (etag or "").removeprefix("W/").strip('"')


def _nanoseconds(moment: datetime | None) -> int:
    return (moment.astimezone(UTC) - _EPOCH) // timedelta(microseconds=1) * 1000 if moment else 0


def _changed(key: str) -> CairnError:
    return CairnError(errno.ESTALE, f"Someone else changed {key} in the meantime. Read it again.")


class _Named(msgspec.Struct):
    # Paths take the id, which is the name unless the bucket was given both.
    id: str


class SupabaseStorage:
    """The buckets of one project."""

    def __init__(self, url: str, key: str, login: Login, jwt_secret: str | None = None) -> None:
        self._client = Client(url, key, login, jwt_secret)

    async def buckets(self) -> list[str]:
        reply = await self._client.request("GET", "/storage/v1/bucket")
        return sorted(bucket.id for bucket in reply.decoded(list[_Named]))

    def bucket(self, name: str) -> Bucket:
        return StorageBucket(self._client, name)

    async def aclose(self) -> None:
        self._client.close()
