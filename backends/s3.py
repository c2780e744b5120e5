"""A store in a bucket of any S3 server."""

import errno
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from itertools import islice
from typing import Any

import boto3
import urllib3
from botocore import exceptions as boto
from botocore.config import Config
from botocore.parsers import ResponseParserError

from backends.errors import CairnError, OutageError
from backends.s3_location import S3Location

_KEYS_PER_DELETE = 1000
_CONFIG = Config(
    connect_timeout=3,
    read_timeout=15,
    # The caller repeats an outage until its own deadline, so a second loop here would only overrun it.
    retries={"mode": "standard", "total_max_attempts": 1},
    max_pool_connections=32,
    tcp_keepalive=True,
    # Blocks carry our own checksum, which is verified on every read.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
    s3={"payload_signing_enabled": False},
)

_NETWORK_FAULTS = (
    boto.ConnectionError,
    boto.HTTPClientError,
    boto.IncompleteReadError,
    urllib3.exceptions.HTTPError,
    ConnectionError,
    TimeoutError,
)
_FULL = {"XMinioStorageFull", "XMinioAdminBucketQuotaExceeded", "QuotaExceeded", "InsufficientCapacity"}
_PASSING = {"RequestTimeout", "SlowDown", "OperationAborted", "IncompleteBody", "InternalError"}
_PASSING_STATUSES = {408, 429, 500, *range(502, 600)}
_WRONG_KEYS = {
    "InvalidAccessKeyId",
    "SignatureDoesNotMatch",
    "InvalidToken",
    "InvalidTokenId",
    "ExpiredToken",
}
_WRONG_REGION = {"PermanentRedirect", "AuthorizationHeaderMalformed", "InvalidRegion"}
_SET_KEYS = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"


class S3Store:
    def __init__(self, url: str) -> None:
        location = S3Location.parse(url)
        self.url = url
        self._bucket = location.bucket
        self._prefix = location.prefix
        self._name = f"s3://{location.bucket}/{location.prefix}".rstrip("/")
        try:
            self._client = boto3.Session().client(
                "s3", endpoint_url=location.endpoint, region_name=location.region, config=_CONFIG
            )
        except boto.BotoCoreError as error:
            raise self._unusable(error) from error
        except ValueError:
            raise CairnError(
                errno.EINVAL, f"The endpoint of {self._name} is no valid URL: correct AWS_ENDPOINT_URL."
            ) from None
        self._endpoint = re.sub(r"//.*@", "//", self._client.meta.endpoint_url)
        self._client.meta.events.register("before-sign.s3.PutObject", _skip_continue)
        self._client.meta.events.register("before-send.s3.PutObject", _send_whole)

    def put(self, key: str, data: bytes) -> None:
        with self._translated(key):
            self._client.put_object(Bucket=self._bucket, Key=self._prefix + key, Body=data)

    def get(self, key: str) -> bytes:
        with self._translated(key):
            body = self._client.get_object(Bucket=self._bucket, Key=self._prefix + key)["Body"]
            try:
                return body.read()
            finally:
                body.close()

    def sizes(self, prefix: str) -> Iterator[tuple[str, int]]:
        listing = self._client.get_paginator("list_objects_v2")
        with self._translated():
            for page in listing.paginate(Bucket=self._bucket, Prefix=self._prefix + prefix):
                for item in page.get("Contents", []):
                    yield item["Key"].removeprefix(self._prefix), item["Size"]

    def delete(self, keys: Iterable[str]) -> None:
        remaining = iter(keys)
        while batch := list(islice(remaining, _KEYS_PER_DELETE)):
            with self._translated():
                reply = self._client.delete_objects(
                    Bucket=self._bucket,
                    Delete={"Objects": [{"Key": self._prefix + key} for key in batch], "Quiet": True},
                )
            for failure in reply.get("Errors", []):
                if failure["Code"] != "NoSuchKey":
                    raise self._refusal(failure["Code"], 200, failure["Key"])

    def check(self) -> None:
        # Unlike HEAD on the bucket, a listing says why it failed, and works with rights to the prefix alone.
        with self._translated():
            reply = self._client.list_objects_v2(Bucket=self._bucket, Prefix=self._prefix, MaxKeys=1)
        if not reply.keys() & {"Name", "IsTruncated", "KeyCount"}:
            raise CairnError(errno.EINVAL, f"{self._endpoint} is no S3 server: correct the endpoint.")

    @contextmanager
    def _translated(self, key: str = "") -> Iterator[None]:
        try:
            yield
        except boto.ClientError as error:
            code = error.response.get("Error", {}).get("Code", "")
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            raise self._refusal(code, status, key) from error
        except _NETWORK_FAULTS as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise CairnError(
                    errno.EIO,
                    f"The certificate of {self._endpoint} is not trusted: "
                    "check the endpoint, or name its authority in AWS_CA_BUNDLE.",
                ) from error
            raise OutageError(
                f"The store {self._name} at {self._endpoint} did not answer ({type(error).__name__}): "
                "check the endpoint, and that the server is up."
            ) from error
        except (boto.BotoCoreError, ResponseParserError) as error:
            raise self._unusable(error) from error

    def _unusable(self, error: Exception) -> CairnError:
        if isinstance(error, boto.NoCredentialsError | boto.PartialCredentialsError):
            return CairnError(errno.EACCES, f"There are no credentials for {self._name}: {_SET_KEYS}.")
        if isinstance(error, boto.ProfileNotFound):
            return CairnError(errno.EACCES, f"{error}: correct AWS_PROFILE, or add the profile.")
        # Only the kind is named: the text may quote a credential helper's output.
        return CairnError(
            errno.EIO,
            f"The store {self._name} cannot be used ({type(error).__name__}): "
            "check its endpoint and the AWS settings.",
        )

    def _refusal(self, code: str, status: int, key: str) -> CairnError:
        store = f"{self._name} at {self._endpoint}"
        if code == "NoSuchKey":
            return CairnError(
                errno.ENOENT, f"{key} is missing from the store {store}: restore it from a backup."
            )
        if code == "NoSuchBucket":
            # Not ENOENT, which callers take to mean that one object is gone.
            return CairnError(
                errno.EIO,
                f"There is no bucket {self._bucket} at {self._endpoint}: create it, or correct the name.",
            )
        if code in _FULL or status == HTTPStatus.INSUFFICIENT_STORAGE:
            return CairnError(errno.ENOSPC, f"The store {store} is full: free some space or raise its quota.")
        if code in _PASSING or status in _PASSING_STATUSES:
            return OutageError(
                f"The store {store} is busy or failing ({code}): try again, or check the endpoint."
            )
        if code in _WRONG_KEYS:
            return CairnError(
                errno.EACCES, f"The store {store} refused the credentials ({code}): {_SET_KEYS}."
            )
        if code in _WRONG_REGION:
            return CairnError(
                errno.EINVAL, f"The store {store} is in another region: add ?region=NAME to its URL."
            )
        if code == "RequestTimeTooSkewed":
            return CairnError(
                errno.EIO, f"The store {store} disagrees about the time: set this machine's clock."
            )
        if code == "AccessDenied" or status == HTTPStatus.FORBIDDEN:
            return CairnError(
                errno.EACCES,
                f"The store {store} denied access: let these credentials list, get, put and delete there.",
            )
        return CairnError(
            errno.EIO, f"The store {store} refused ({code}): check that this is an S3 endpoint."
        )


def _skip_continue(request: Any, **_: object) -> None:
    """Asking for `100 Continue` costs a round trip for each block."""
    del request.headers["Expect"]


def _send_whole(request: Any, **_: object) -> None:
    """boto3 wraps bytes in a file, which would be copied to the socket piece by piece."""
    if isinstance(request.body, io.BytesIO):
        request.body = request.body.getvalue()
