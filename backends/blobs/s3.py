"""A store in a bucket of any S3 server."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from backends.blobs.s3_client import S3Client, content_md5
from backends.blobs.s3_location import S3Location

_KEYS_PER_DELETE = 1000
_READ_SECONDS = 15


class _WantsDigestError(Exception):
    pass


def _wants_digest(code: str, _status: int) -> Exception | None:
    return _WantsDigestError() if code in ("InvalidRequest", "MissingContentMD5") else None


class S3Store:
    def __init__(self, url: str) -> None:
        location = S3Location.parse(url)
        self.url = url
        self._prefix = location.prefix
        self._client = S3Client(location, "store", _READ_SECONDS)
        self._sends_digests = False

    def put(self, key: str, data: bytes) -> None:
        """An MD5 is slow to compute, so it is sent only where it is required, as under Object Lock."""
        if not self._sends_digests:
            with suppress(_WantsDigestError):
                self._client.ask("put_object", key, _wants_digest, Body=data)
                return
        self._client.ask("put_object", key, Body=data, ContentMD5=content_md5(data))
        self._sends_digests = True

    def get(self, key: str) -> bytes:
        data: bytes = self._client.ask("get_object", key)["Body"]
        return data

    def sizes(self, prefix: str) -> Iterator[tuple[str, int]]:
        fields: dict[str, Any] = {"Prefix": self._prefix + prefix}
        while True:
            page = self._client.ask("list_objects_v2", None, **fields)
            for item in page.get("Contents", []):
                yield item["Key"].removeprefix(self._prefix), item["Size"]
            if not page.get("IsTruncated"):
                return
            fields["ContinuationToken"] = page["NextContinuationToken"]

    def delete(self, keys: Iterable[str]) -> None:
        remaining = iter(keys)
        while batch := list(islice(remaining, _KEYS_PER_DELETE)):
            doomed = [{"Key": self._prefix + key} for key in batch]
            reply = self._client.ask("delete_objects", None, Delete={"Objects": doomed, "Quiet": True})
            for failure in reply.get("Errors", []):
                if failure["Code"] != "NoSuchKey":
                    raise self._client.refusal(failure["Code"], 200, failure["Key"])

    def check(self) -> None:
        # Unlike HEAD on the bucket, a listing says why it failed, and works with rights to the prefix alone.
        self._client.ask("list_objects_v2", None, Prefix=self._prefix, MaxKeys=1)
