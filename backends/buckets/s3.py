"""A bucket, or a prefix of one, on any S3 server."""

import base64
import errno
import hashlib
import io
import threading
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar
from urllib.parse import quote, urlencode

import trio

from backends.blobs.s3_location import S3Location
from backends.buckets.model import ENCODING, STORAGE_CLASS, Listing, Object
from backends.errors import CairnError, OutageError
from backends.gather import together
from backends.retry import with_retries

if TYPE_CHECKING:
    from backends.blobs.s3_client import S3Client

T = TypeVar("T")
Fields = Mapping[str, Any]

_THREADS = 16
_PART_SIZE = 8 << 20
# A server may ignore the condition on a write. More than this is therefore sent as parts, so that the last
# check of the tag comes after the bytes, and only the small request that completes the upload follows it.
_MAX_UNCHECKED_SIZE = 256 << 10
_MAX_PARTS = 10_000
_MAX_KEY_LENGTH = 1024
_ABORT_SECONDS = 5.0
# An upload replaces these too, so they are sent again.
_KEPT_HEADERS = ("CacheControl", "ContentDisposition", "ContentLanguage", "WebsiteRedirectLocation")
_KMS_HEADERS = ("ServerSideEncryption", "SSEKMSKeyId")
_GRANTS = {
    "FULL_CONTROL": "GrantFullControl",
    "READ": "GrantRead",
    "READ_ACP": "GrantReadACP",
    "WRITE_ACP": "GrantWriteACP",
}
_EVERYONE = 'uri="http://acs.amazonaws.com/groups/global/AllUsers"'
_CONFLICTS = {"PreconditionFailed", "ConditionalRequestConflict"}
_BAD_KEYS = {"XMinioInvalidObjectName", "XMinioInvalidResourceName", "InvalidKey", "KeyTooLongError"}
_OPTIONAL = {"get_object_acl", "list_object_versions"}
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
            [_described(item["Key"].removeprefix(root), item) for item in reply.get("Contents", [])],
            [item["Prefix"].removeprefix(root) for item in reply.get("CommonPrefixes", [])],
            reply.get("NextContinuationToken") if reply.get("IsTruncated") else None,
        )

    async def head(self, key: str) -> Object | None:
        reply = await self._headers(key)
        return _described(key, reply) if reply else None

    async def in_full(self, found: Object) -> Object:
        key = found.key
        reply, acl = await together([partial(self._require, key, found.etag), partial(self._acl, key)])
        headers = _kept(reply, (*_KEPT_HEADERS, ENCODING, STORAGE_CLASS)) | dict(acl)
        # With the bucket's default key in place of its own, an object might be open to more readers.
        if "SSEKMSKeyId" in reply:
            headers |= _kept(reply, _KMS_HEADERS)
        # S3 counts the tags only for those who may read them.
        if reply.get("TagCount"):
            tags = (await self._ask("get_object_tagging", key, {}))["TagSet"]
            headers["Tagging"] = urlencode(
                sorted((tag["Key"], tag["Value"]) for tag in tags), quote_via=quote
            )
        return _described(key, reply)._replace(headers=headers)

    async def _acl(self, key: str) -> Fields:
        """As the headers that set it. Empty if it has only its owner, since a bucket may refuse any ACL."""
        reply = await self._ask_if_allowed("get_object_acl", key, {})
        grantees = defaultdict(set)
        for grant in reply.get("Grants", []):
            who = grant.get("Grantee", {})
            if (kind := "URI" if "URI" in who else "ID") in who and grant["Permission"] in _GRANTS:
                grantees[_GRANTS[grant["Permission"]]].add(f'{kind.lower()}="{who[kind]}"')
        owner = f'id="{reply.get("Owner", {}).get("ID", "")}"'
        others = {header: names - {owner} for header, names in grantees.items() if names != {owner}}
        # Some servers take only the ACLs that have names.
        if others == {"GrantRead": {_EVERYONE}}:
            return {"ACL": "public-read"}
        return {header: ", ".join(sorted(names)) for header, names in grantees.items() if others}

    async def read(self, key: str, start: int, stop: int, expect: str) -> bytes:
        if start >= stop:
            return b""
        reply = await self._ask("get_object", key, {"Range": f"bytes={start}-{stop - 1}", **_if(expect)})
        if _tag(reply) != expect:
            raise self._changed(key)
        data: bytes = reply["Body"]
        # A server may answer a request for a range with the whole.
        return data if "ContentRange" in reply else data[start:stop]

    async def put(self, planned: Object, file: BinaryIO, expect: str) -> Object:
        reading = trio.Lock()

        def load(start: int, stop: int) -> bytes:
            file.seek(start)
            return file.read(stop - start)

        async def piece(start: int, stop: int) -> bytes:
            async with reading:
                return await trio.to_thread.run_sync(load, start, stop)

        async def send_part(part: Fields, start: int, stop: int) -> str:
            body = await trio.to_thread.run_sync(_checked, await piece(start, stop))
            return _tag(await self._ask("upload_part", planned.key, {**part, **body}))

        is_aws = self._client is not None and self._client.endpoint.endswith(".amazonaws.com")
        if planned.size > (_PART_SIZE if is_aws else _MAX_UNCHECKED_SIZE):
            return await self._put_parts(planned, expect, send_part)
        body = await trio.to_thread.run_sync(_checked, await piece(0, planned.size))
        digest = base64.b64decode(body["ContentMD5"]).hex()
        etag = await self._change("put_object", planned.key, _fields(planned) | body, expect, digest)
        return planned._replace(etag=etag, modified_ns=time.time_ns())

    async def copy(self, source: Object, planned: Object, expect: str) -> Object:
        """Never by CopyObject, where servers that honour conditions on uploads may still ignore them."""

        async def copy_part(part: Fields, start: int, stop: int) -> str:
            origin = {
                "CopySource": {"Bucket": self._location.bucket, "Key": self._location.prefix + source.key},
                "CopySourceIfMatch": f'"{source.etag}"',
                "CopySourceRange": f"bytes={start}-{stop - 1}",
            }
            reply = await self._ask("upload_part_copy", planned.key, {**part, **origin})
            return _tag(reply["CopyPartResult"])

        if source.size <= _PART_SIZE:
            data = await self.read(source.key, 0, source.size, source.etag)
            return await self.put(planned, io.BytesIO(data), expect)
        await self._require(source.key, source.etag)
        return await self._put_parts(planned, expect, copy_part)

    async def delete(self, key: str, expect: str) -> None:
        await self._change("delete_object", key, {}, expect, "")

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

    async def _require(self, key: str, expect: str) -> Fields:
        found = await self._headers(key) or {}
        if _tag(found) != expect:
            raise self._changed(key)
        return found

    async def _put_parts(
        self, planned: Object, expect: str, send: Callable[[Fields, int, int], Awaitable[str]]
    ) -> Object:
        key, size = planned.key, planned.size
        step = max(_PART_SIZE, -(-size // _MAX_PARTS))
        upload = {"UploadId": (await self._ask("create_multipart_upload", key, _fields(planned)))["UploadId"]}
        try:
            tags = await together(
                partial(send, upload | {"PartNumber": number}, start, min(start + step, size))
                for number, start in enumerate(range(0, size, step), 1)
            )
            parts = [{"PartNumber": number, "ETag": f'"{tag}"'} for number, tag in enumerate(tags, 1)]
            whole = upload | {"MultipartUpload": {"Parts": parts}}
            etag = await self._change("complete_multipart_upload", key, whole, expect, _tag_of_parts(tags))
        except BaseException:
            with trio.move_on_after(min(_ABORT_SECONDS, self._timeout), shield=True), suppress(CairnError):
                await self._ask("abort_multipart_upload", key, upload)
            raise
        return planned._replace(etag=etag, modified_ns=time.time_ns())

    async def _change(self, operation: str, key: str, fields: Fields, expect: str, likely: str | None) -> str:
        """Returns the new tag. A tag need not be an MD5, but the `likely` one shows that this was applied.

        A write repeated after a lost answer fails its own condition, which must not read as ESTALE.
        """
        may_be_applied = False

        async def attempt() -> Fields:
            nonlocal may_be_applied
            # The condition is not enough. Some servers ignore it, and MinIO does on a missing key.
            await self._require(key, expect)
            try:
                if self._takes_conditions:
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
            reply = await self._with_retries(attempt)
        except CairnError as error:
            if not may_be_applied or error.errno != errno.ESTALE:
                raise
            if (etag := _tag(await self._headers(key) or {})) == likely:
                return etag
            raise CairnError(
                errno.EIO,
                f"The answer of {self._location.name} was lost, and {key!r} has changed since. "
                "Read it to see whether your change is there.",
            ) from error
        if reply.get("VersionId", "null") != "null":
            await self._give_way(key, reply["VersionId"], (expect, _tag(reply)))
        return _tag(reply)

    async def _give_way(self, key: str, version: str, harmless: tuple[str, str]) -> None:
        """Takes a new version back if the one under it shows that someone wrote after the last check."""
        name = self._location.prefix + key
        after = {"Prefix": name, "KeyMarker": name, "VersionIdMarker": version, "MaxKeys": 1}
        try:
            older = await self._ask_if_allowed("list_object_versions", None, after)
        except CairnError as error:
            raise CairnError(errno.EIO, f"{key!r} was changed, but not checked: {error.message}") from error
        found = [one for one in older.get("Versions", []) if one["Key"] == name and _tag(one) not in harmless]
        if not found:
            return
        try:
            await self._ask("delete_object", key, {"VersionId": version})
        except CairnError as error:
            raise CairnError(
                errno.EIO,
                f"Your change to {key!r} replaced one that someone else made at the same moment. "
                f"Theirs is version {found[0]['VersionId']} in {self._location.name}: bring it back there.",
            ) from error
        raise self._changed(key)

    async def _ask_if_allowed(self, operation: str, key: str | None, fields: Fields) -> Fields:
        """Empty if the server has no such call, or the credentials may not make it."""
        try:
            return await self._ask(operation, key, fields)
        except CairnError as error:
            if error.errno == errno.EACCES or isinstance(error, _UnsupportedError):
                return {}
            raise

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
        has_acl = not fields.keys().isdisjoint(("ACL", *_GRANTS.values()))
        meaning = partial(self._meaning, operation, key or "", has_acl)
        return self._connected().ask(operation, key, meaning, **fields)

    def _connected(self) -> "S3Client":
        with self._connecting:
            if self._client is None:
                from backends.blobs.s3_client import S3Client  # boto3 takes 200 ms to import.

                self._client = S3Client(self._location, "source", self._timeout, *self._keys)
            return self._client

    def _meaning(self, operation: str, key: str, has_acl: bool, code: str, status: int) -> CairnError | None:
        # The answer to HEAD has no body, and so only its status for a code.
        if code in _CONFLICTS or code in ("NoSuchKey", "NoSuchUpload", "InvalidRange", "404", "412"):
            return self._changed(key) if key else None
        if code == "400" and operation == "head_object":
            return _UnexplainedError(
                errno.EIO, f"{self._location.name} refused to describe {key!r}. Try again."
            )
        if code == "AccessDenied" and has_acl:
            return CairnError(
                errno.EACCES,
                f"{self._location.name} denied access to {key!r}, whose ACL a write must set again: "
                "let these credentials put objects and their ACLs there, or remove that ACL.",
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
        if status == HTTPStatus.NOT_IMPLEMENTED or (operation in _OPTIONAL and status in (400, 404, 405)):
            return _UnsupportedError(errno.EIO, f"{self._location.name} does not support {operation}.")
        return None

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


def _tag(reply: Fields) -> str:
    return str(reply.get("ETag", "")).strip('"')


def _tag_of_parts(tags: list[str]) -> str | None:
    """The one that S3 gives an object made of them."""
    try:
        return f"{hashlib.md5(bytes.fromhex(''.join(tags)), usedforsecurity=False).hexdigest()}-{len(tags)}"
    except ValueError:
        return None


def _described(key: str, reply: Fields) -> Object:
    modified = int(reply["LastModified"].timestamp() * 1000) * 10**6 if "LastModified" in reply else 0
    size = reply["Size"] if "Size" in reply else reply["ContentLength"]
    return Object(key, size, _tag(reply), modified, reply.get("ContentType"), reply.get("Metadata"))


def _if(expect: str) -> dict[str, str]:
    return {"IfMatch": f'"{expect}"'} if expect else {"IfNoneMatch": "*"}


def _kept(reply: Fields, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: reply[name] for name in names if name in reply}


def _fields(planned: Object) -> dict[str, Any]:
    return {
        **(planned.headers or {}),
        "ContentType": planned.content_type,
        "Metadata": planned.metadata or {},
    }


def _checked(data: bytes) -> dict[str, Any]:
    digest = hashlib.md5(data, usedforsecurity=False).digest()
    return {"Body": data, "ContentMD5": base64.b64encode(digest).decode()}
