"""A store in a bucket of any S3 server."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice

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
        self._bucket = location.bucket
        self._prefix = location.prefix
        self._client = S3Client(location, "store", _READ_SECONDS)
        self._sends_digests = False

    def put(self, key: str, data: bytes) -> None:
        """An MD5 is slow to compute, so it is sent only where it is required, as under Object Lock."""
        put = partial(self._client.api.put_object, Bucket=self._bucket, Key=self._prefix + key, Body=data)
        if not self._sends_digests:
            with suppress(_WantsDigestError), self._client.translated(key, _wants_digest):
                put()
                return
        with self._client.translated(key):
            put(ContentMD5=content_md5(data))
        self._sends_digests = True

    def get(self, key: str) -> bytes:
        with self._client.translated(key):
            body = self._client.api.get_object(Bucket=self._bucket, Key=self._prefix + key)["Body"]
            try:
                return body.read()
            finally:
                body.close()

    def sizes(self, prefix: str) -> Iterator[tuple[str, int]]:
        listing = self._client.api.get_paginator("list_objects_v2")
        with self._client.translated():
            for page in listing.paginate(Bucket=self._bucket, Prefix=self._prefix + prefix):
                for item in page.get("Contents", []):
                    yield item["Key"].removeprefix(self._prefix), item["Size"]

    def delete(self, keys: Iterable[str]) -> None:
        remaining = iter(keys)
        while batch := list(islice(remaining, _KEYS_PER_DELETE)):
            with self._client.translated():
                reply = self._client.api.delete_objects(
                    Bucket=self._bucket,
                    Delete={"Objects": [{"Key": self._prefix + key} for key in batch], "Quiet": True},
                )
            for failure in reply.get("Errors", []):
                if failure["Code"] != "NoSuchKey":
                    raise self._client.refusal(failure["Code"], 200, failure["Key"])

    def check(self) -> None:
        # Unlike HEAD on the bucket, a listing says why it failed, and works with rights to the prefix alone.
        with self._client.translated():
            reply = self._client.api.list_objects_v2(Bucket=self._bucket, Prefix=self._prefix, MaxKeys=1)
        self._client.require_listing(reply)
