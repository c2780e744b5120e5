"""A bucket, or a prefix of one, on any S3 server."""

import base64
import errno
import hashlib
import threading
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing, suppress
from functools import partial
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar
from urllib.parse import quote, urlencode

import trio

from backends.blobs.s3_location import S3Location
from backends.buckets.model import ENCODING, Listing, Object
from backends.errors import CairnError, OutageError
from backends.gather import together
from backends.retry import with_retries

if TYPE_CHECKING:
    from backends.blobs.s3_client import S3Client

T = TypeVar("T")
Fields = Mapping[str, Any]

_THREADS = 16
_PART_SIZE = 8 << 20
_MAX_PARTS = 10_000
_MAX_KEY_LENGTH = 1024
_ABORT_SECONDS = 5.0
# An upload replaces these too, so they are sent again.
_KEPT_HEADERS = ("CacheControl", "ContentDisposition", "ContentLanguage", "WebsiteRedirectLocation")
_KMS_HEADERS = ("ServerSideEncryption", "SSEKMSKeyId")
_ENCODING = (ENCODING,)
_LABELS = ("StorageClass", "Tagging")
_CONFLICTS = {"PreconditionFailed", "ConditionalRequestConflict"}
_BAD_KEYS = {"XMinioInvalidObjectName", "XMinioInvalidResourceName", "InvalidKey", "KeyTooLongError"}
_FILE_AND_FOLDER = {"XMinioParentIsObject", "XMinioObjectExistsAsDirectory"}


class S3Bucket:
    def __init__(self, url: str, key: str | None, secret: str | None, timeout: float) -> None:
        self._location = S3Location.parse(url, "source")
        self._keys = key, secret
        self._timeout = timeout
        # Not trio's shared one, which a dead server would use up.
        self._limiter = trio.CapacityLimiter(_THREADS)
        self._client: S3Client | None = None
        self._connecting = threading.Lock()
        self._takes_conditions = True

    async def list(self, prefix: str, token: str | None, *, limit: int = 1000, deep: bool = False) -> Listing:
        root = self._location.prefix
        fields: dict[str, Any] = {"Prefix": root + prefix, "MaxKeys": limit}
        fields |= {} if deep else {"Delimiter": "/"}
        fields |= {"ContinuationToken": token} if token else {}
        if not self._fits(prefix):
            return Listing([], [], None)
        try:
            reply = await self._ask("list_objects_v2", None, fields)
        except _BadKeyError:
            return Listing([], [], None)
        return Listing(
            [
                Object(item["Key"].removeprefix(root), item["Size"], _tag(item), _modified(item))
                for item in reply.get("Contents", [])
            ],
            [item["Prefix"].removeprefix(root) for item in reply.get("CommonPrefixes", [])],
            reply.get("NextContinuationToken") if reply.get("IsTruncated") else None,
        )

    async def head(self, key: str) -> Object | None:
        if (reply := await self._headers(key)) is None:
            return None
        return Object(
            key,
            reply["ContentLength"],
            _tag(reply),
            _modified(reply),
            reply.get("ContentType"),
            reply.get("Metadata", {}),
            _inherited(reply) | _kept(reply, _ENCODING),
            _kept(reply, _LABELS) | ({"Tagging": ""} if reply.get("TagCount") else {}),
        )

    async def in_full(self, found: Object) -> Object:
        labels = dict(found.labels or {})
        if "Tagging" in labels:
            labels |= await self._tagging(found.key)
        return found._replace(headers=(found.headers or {}) | labels, labels=None) if labels else found

    async def _tagging(self, key: str) -> dict[str, str]:
        """For an object whose tags S3 has counted, which it does only for those who may read them."""
        tags = (await self._ask("get_object_tagging", key, {}))["TagSet"]
        return {"Tagging": urlencode(sorted((tag["Key"], tag["Value"]) for tag in tags), quote_via=quote)}

    async def read(self, key: str, start: int, stop: int, expect: str) -> bytes:
        if start >= stop:
            return b""
        reply = await self._ask("get_object", key, {"Range": f"bytes={start}-{stop - 1}", **_if(expect)})
        if _tag(reply) != expect:
            raise self._changed(key)
        data: bytes = reply["Body"]
        # A server may answer a request for a range with the whole.
        return data if "ContentRange" in reply else data[start:stop]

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
        old = await self._require(key, expect)
        reading = trio.Lock()

        def load(start: int, stop: int) -> bytes:
            file.seek(start)
            return file.read(stop - start)

        async def piece(start: int, stop: int) -> bytes:
            async with reading:
                return await trio.to_thread.run_sync(load, start, stop)

        async def send_part(part: Fields, start: int, stop: int) -> str:
            body = await trio.to_thread.run_sync(_checked, await piece(start, stop))
            return _tag(await self._ask("upload_part", key, {**part, **body}))

        if headers is None:
            is_packed = old.get(ENCODING) == "gzip" and await piece(0, 2) == b"\x1f\x8b"
            headers = _inherited(old) | _kept(old, _ENCODING if is_packed else ())
            headers |= await self._tagging(key) if old.get("TagCount") else {}
        fields = _fields(content_type, metadata, headers)
        if size <= _PART_SIZE:
            etag = await self._put_whole(key, await piece(0, size), fields, expect)
        else:
            etag = await self._put_parts(key, size, fields, expect, send_part)
        return Object(key, size, etag, _now(), content_type, metadata, headers)

    async def copy(
        self,
        source: Object,
        key: str,
        content_type: str,
        metadata: dict[str, str],
        expect: str | None,
        headers: dict[str, str] | None = None,
    ) -> Object:
        """Never by CopyObject, where servers that honour conditions on uploads may still ignore them."""
        # A read checks the tag itself.
        is_read = 0 < source.size <= _PART_SIZE and source.headers is not None
        original = (source.headers or {}) if is_read else await self._require(source.key, source.etag)
        old = await self._require(key, expect)
        if headers is None:
            headers = _inherited(old or original) | _kept(original, _ENCODING)
            if old.get("TagCount"):
                headers |= await self._tagging(key)
            elif not old and (original.get("TagCount") or "Tagging" in (source.labels or {})):
                headers |= await self._tagging(source.key)
        fields = _fields(content_type, metadata, headers)

        async def copy_part(part: Fields, start: int, stop: int) -> str:
            origin = {
                "CopySource": self._address(source.key),
                "CopySourceIfMatch": f'"{source.etag}"',
                "CopySourceRange": f"bytes={start}-{stop - 1}",
            }
            return _tag((await self._ask("upload_part_copy", key, {**part, **origin}))["CopyPartResult"])

        if source.size <= _PART_SIZE:
            data = await self.read(source.key, 0, source.size, source.etag)
            etag = await self._put_whole(key, data, fields, expect)
        else:
            etag = await self._put_parts(key, source.size, fields, expect, copy_part)
        return Object(key, source.size, etag, _now(), content_type, metadata, headers)

    async def delete(self, key: str, expect: str | None) -> None:
        # Many servers ignore a condition on a delete.
        await self._require(key, expect)
        if expect != "":
            await self._change("delete_object", key, {}, expect)

    async def aclose(self) -> None:
        if client := self._client:
            self._client = None
            client.api.close()

    async def _headers(self, key: str) -> Fields | None:
        try:
            try:
                return await self._ask("head_object", key, {})
            except _UnexplainedError:
                # A bad key and an expired token look alike, until an answer with a body tells them apart.
                await self._ask("get_object", key, {"Range": "bytes=0-0"})
                raise
        except CairnError as error:
            if error.errno == errno.ESTALE or isinstance(error, _BadKeyError):
                return None
            raise

    async def _require(self, key: str, expect: str | None) -> Fields:
        """The condition on the write is not enough. Some servers ignore it, and MinIO on a missing key."""
        if expect is None:
            return {}
        found = await self._headers(key)
        if (_tag(found) if found else "") != expect:
            raise self._changed(key)
        return found or {}

    async def _put_whole(self, key: str, data: bytes, headers: Fields, expect: str | None) -> str:
        body = await trio.to_thread.run_sync(_checked, data)
        try:
            return _tag(await self._change("put_object", key, {**headers, **body}, expect))
        except _UncertainError:
            # A tag need not be an MD5, but one that equals it shows that the first attempt was applied.
            found = await self.head(key)
            if found and found.etag == base64.b64decode(body["ContentMD5"]).hex():
                return found.etag
            raise

    async def _put_parts(
        self,
        key: str,
        size: int,
        headers: Fields,
        expect: str | None,
        send: Callable[[Fields, int, int], Awaitable[str]],
    ) -> str:
        step = max(_PART_SIZE, -(-size // _MAX_PARTS))
        upload = {"UploadId": (await self._ask("create_multipart_upload", key, headers))["UploadId"]}
        try:
            tags = await together(
                partial(send, upload | {"PartNumber": number}, start, min(start + step, size))
                for number, start in enumerate(range(0, size, step), 1)
            )
            await self._require(key, expect)
            parts = [{"PartNumber": number, "ETag": f'"{tag}"'} for number, tag in enumerate(tags, 1)]
            whole = upload | {"MultipartUpload": {"Parts": parts}}
            return _tag(await self._change("complete_multipart_upload", key, whole, expect))
        except BaseException:
            with trio.move_on_after(min(_ABORT_SECONDS, self._timeout), shield=True), suppress(CairnError):
                await self._ask("abort_multipart_upload", key, upload)
            raise

    async def _change(self, operation: str, key: str, fields: Fields, expect: str | None) -> Fields:
        """A write repeated after a lost answer fails its own condition, which must not read as ESTALE."""
        may_be_applied = False

        async def attempt() -> Fields:
            nonlocal may_be_applied
            try:
                if self._takes_conditions and expect is not None:
                    with suppress(_UnsupportedError):
                        return await self._attempt(operation, key, {**fields, **_if(expect)})
                    # A server that has none on deletes may still have them on uploads.
                    self._takes_conditions = operation == "delete_object"
                await self._require(key, expect)
                return await self._attempt(operation, key, fields)
            except OutageError:
                may_be_applied = True
                raise

        try:
            return await self._with_retries(attempt)
        except CairnError as error:
            if not may_be_applied or error.errno != errno.ESTALE:
                raise
            if operation == "delete_object" and await self._headers(key) is None:
                return {}
            raise _UncertainError(
                errno.EIO,
                f"The answer of {self._location.name} was lost, and {key!r} has changed since. "
                "Read it to see whether your change is there.",
            ) from error

    async def _ask(self, operation: str, key: str | None, fields: Fields) -> Fields:
        return await self._with_retries(partial(self._attempt, operation, key, fields))

    async def _with_retries(self, attempt: Callable[[], Awaitable[T]]) -> T:
        deadline = trio.current_time() + self._timeout
        return await with_retries(attempt, deadline, f"The source {self._location.name}")

    async def _attempt(self, operation: str, key: str | None, fields: Fields) -> Fields:
        if key is not None and not self._fits(key):
            raise _BadKeyError(errno.ENAMETOOLONG, "A key has at most 1,024 bytes. Use a shorter path.")
        return await trio.to_thread.run_sync(
            self._send, operation, key, fields, abandon_on_cancel=True, limiter=self._limiter
        )

    def _send(self, operation: str, key: str | None, fields: Fields) -> Fields:
        client = self._connected()
        address = {"Bucket": self._location.bucket} if key is None else self._address(key)
        with client.translated(key or "", partial(self._meaning, operation, key or "")):
            reply: dict[str, Any] = getattr(client.api, operation)(**address, **fields)
            if key is None:
                client.require_listing(reply)
            elif "Body" in reply:
                with closing(reply["Body"]) as body:
                    reply["Body"] = body.read()
        return reply

    def _connected(self) -> "S3Client":
        with self._connecting:
            if self._client is None:
                from backends.blobs.s3_client import S3Client  # boto3 takes 200 ms to import.

                self._client = S3Client(self._location, "source", self._timeout, *self._keys)
            return self._client

    def _meaning(self, operation: str, key: str, code: str, status: int) -> CairnError | None:
        # The answer to HEAD has no body, and so only its status for a code.
        if code in _CONFLICTS or code in ("NoSuchKey", "NoSuchUpload", "InvalidRange", "404", "412"):
            return self._changed(key) if key else None
        if code == "400" and operation == "head_object":
            return _UnexplainedError(
                errno.EIO, f"{self._location.name} refused to describe {key!r}. Try again."
            )
        if code in _BAD_KEYS:
            return _BadKeyError(errno.EINVAL, f"{self._location.name} takes no such key. Use another name.")
        if code in _FILE_AND_FOLDER:
            return CairnError(
                errno.EEXIST, f"{self._location.name} cannot hold a file and a folder of one name."
            )
        if code == "InvalidObjectState":
            return CairnError(errno.EIO, f"{key!r} is archived. Restore it in {self._location.name} first.")
        if code == "BadDigest":
            return OutageError(f"An upload to {self._location.name} was damaged on its way. Try again.")
        if status == HTTPStatus.NOT_IMPLEMENTED:
            return _UnsupportedError(errno.EIO, f"{self._location.name} does not support {operation}.")
        return None

    def _address(self, key: str) -> dict[str, str]:
        return {"Bucket": self._location.bucket, "Key": self._location.prefix + key}

    def _fits(self, key: str) -> bool:
        return len((self._location.prefix + key).encode()) <= _MAX_KEY_LENGTH

    def _changed(self, key: str) -> CairnError:
        return CairnError(
            errno.ESTALE, f"Someone else has changed {key!r} in {self._location.name}. Read it again."
        )


class _BadKeyError(CairnError):
    """No object can have that key."""


class _UnexplainedError(CairnError):
    """A refusal of HEAD."""


class _UnsupportedError(CairnError):
    pass


class _UncertainError(CairnError):
    """A write may or may not have been applied."""


def _tag(reply: Fields) -> str:
    return str(reply.get("ETag", "")).strip('"')


def _modified(reply: Fields) -> int:
    """In whole seconds: HEAD knows no finer, and editors take a time that differs for a change."""
    return int(reply["LastModified"].timestamp()) * 10**9 if "LastModified" in reply else 0


def _now() -> int:
    return int(time.time()) * 10**9


def _if(expect: str) -> dict[str, str]:
    return {"IfMatch": f'"{expect}"'} if expect else {"IfNoneMatch": "*"}


def _kept(reply: Fields, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: reply[name] for name in names if name in reply}


def _inherited(old: Fields) -> dict[str, Any]:
    """With the bucket's default key in place of its own, an object might be open to more readers."""
    return _kept(old, _KEPT_HEADERS) | (_kept(old, _KMS_HEADERS) if "SSEKMSKeyId" in old else {})


def _fields(content_type: str, metadata: dict[str, str], headers: Fields) -> Fields:
    given = _inherited(headers) | _kept(headers, _ENCODING + _LABELS)
    return given | {"ContentType": content_type, "Metadata": metadata}


def _checked(data: bytes) -> dict[str, Any]:
    digest = hashlib.md5(data, usedforsecurity=False).digest()
    return {"Body": data, "ContentMD5": base64.b64encode(digest).decode()}
