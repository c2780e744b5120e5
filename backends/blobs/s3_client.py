"""A blocking S3 client and the meaning of its errors, for the store and for buckets alike."""

import base64
import errno
import hashlib
import io
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from http import HTTPStatus
from typing import Any

import boto3
import botocore.session
import urllib3
from botocore import exceptions as boto
from botocore.config import Config
from botocore.loaders import create_loader
from botocore.parsers import ResponseParserError

from backends.blobs.s3_location import S3Location
from backends.errors import CairnError, OutageError

Meaning = Callable[[str, int], Exception | None]

_CONFIG = Config(
    connect_timeout=3,
    # The caller repeats an outage until its own deadline, so a second loop here would only overrun it.
    retries={"mode": "standard", "total_max_attempts": 1},
    max_pool_connections=32,
    tcp_keepalive=True,
    # Many servers know none of the newer checksums. Blocks carry our own, and a bucket's uploads an MD5.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
    s3={"payload_signing_enabled": False},
)

# Shared, since each would parse S3's description again, and keep it.
_LOADER = create_loader()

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
    "TokenRefreshRequired",
}
_WRONG_REGION = {"PermanentRedirect", "AuthorizationHeaderMalformed", "InvalidRegion"}
_SET_KEYS = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"


class S3Client:
    """A client for one bucket, which messages call `noun`. Without a key, boto3 looks in its usual places."""

    def __init__(
        self,
        location: S3Location,
        noun: str,
        read_timeout: float,
        key: str | None = None,
        secret: str | None = None,
    ) -> None:
        self._bucket, self._prefix = location.bucket, location.prefix
        self._noun = noun
        self._name = location.name
        self._set_keys = f"give the {noun} a valid key and its secret" if key else _SET_KEYS
        try:
            session = botocore.session.get_session()
            session.register_component("data_loader", _LOADER)
            self.api = boto3.Session(key, secret, botocore_session=session).client(
                "s3",
                endpoint_url=location.endpoint,
                region_name=location.region,
                config=_CONFIG.merge(Config(read_timeout=read_timeout)),
            )
        except boto.BotoCoreError as error:
            raise self._unusable(error) from error
        except ValueError:
            raise CairnError(
                errno.EINVAL,
                f"The endpoint of {self._name} is no valid URL:",
                fix="correct AWS_ENDPOINT_URL.",
            ) from None
        self.endpoint = re.sub(r"//.*@", "//", self.api.meta.endpoint_url)
        for upload in ("PutObject", "UploadPart"):
            self.api.meta.events.register(f"before-sign.s3.{upload}", _skip_continue)
            self.api.meta.events.register(f"before-send.s3.{upload}", _send_whole)
        self.api.meta.events.register("before-sign.s3.DeleteObjects", _vouch_by_md5)

    def ask(
        self, operation: str, key: str | None, expected: Meaning = lambda *_: None, **fields: object
    ) -> dict[str, Any]:
        """One request, about a key under the prefix or about the bucket. A body is read whole.

        `expected` may give an error code and a status a meaning of its own.
        """
        address = {} if key is None else {"Key": self._prefix + key}
        with self._translated(key or "", expected):
            reply: dict[str, Any] = getattr(self.api, operation)(Bucket=self._bucket, **address, **fields)
            if "Body" in reply:
                with closing(reply["Body"]) as body:
                    reply["Body"] = body.read()
        if operation == "list_objects_v2" and not reply.keys() & {"Name", "IsTruncated", "KeyCount"}:
            raise CairnError(errno.EINVAL, f"{self.endpoint} is no S3 server: correct the endpoint.")
        return reply

    @contextmanager
    def _translated(self, key: str, expected: Meaning) -> Iterator[None]:
        try:
            yield
        except boto.ClientError as error:
            code = error.response.get("Error", {}).get("Code", "")
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            raise (expected(code, status) or self.refusal(code, status, key)) from error
        except _NETWORK_FAULTS as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise CairnError(
                    errno.EIO,
                    f"The certificate of {self.endpoint} is not trusted:",
                    fix="check the endpoint, or name its authority in AWS_CA_BUNDLE.",
                ) from error
            raise OutageError(
                f"The {self._noun} {self._name} at {self.endpoint} did not answer ({type(error).__name__}):",
                fix="check the endpoint, and that the server is up.",
            ) from error
        except (boto.BotoCoreError, ResponseParserError) as error:
            raise self._unusable(error) from error

    def _unusable(self, error: Exception) -> CairnError:
        if isinstance(error, boto.NoCredentialsError | boto.PartialCredentialsError):
            return CairnError(
                errno.EACCES, f"There are no credentials for {self._name}:", fix=f"{self._set_keys}."
            )
        if isinstance(error, boto.ProfileNotFound):
            return CairnError(errno.EACCES, f"{error}:", fix="correct AWS_PROFILE, or add the profile.")
        if isinstance(error, boto.ConfigParseError):
            return CairnError(
                errno.EINVAL,
                f"The AWS settings in {error.kwargs['path']} cannot be read.",
                fix="Save them as UTF-8 with no byte order mark, with [default] on the first line.",
            )
        # Only the kind is named: the text may quote a credential helper's output.
        return CairnError(
            errno.EIO,
            f"The {self._noun} {self._name} cannot be used ({type(error).__name__}):",
            fix="check its endpoint and the AWS settings.",
        )

    def refusal(self, code: str, status: int, key: str) -> CairnError:
        where = f"{self._noun} {self._name} at {self.endpoint}"
        if code == "NoSuchKey":
            return CairnError(errno.ENOENT, f"{key} is missing from the {where}: restore it from a backup.")
        if code == "NoSuchBucket":
            # Not ENOENT, which callers take to mean that one object is gone.
            cause = f"There is no bucket {self._bucket} at {self.endpoint}:"
            return CairnError(errno.EIO, cause, fix="create it, or correct the name.")
        if code in _FULL or status == HTTPStatus.INSUFFICIENT_STORAGE:
            number, fault, fix = errno.ENOSPC, "is full:", "free some space or raise its quota."
        elif code == "EntityTooLarge":
            number, fault, fix = errno.EFBIG, "takes no object of that size.", ""
        elif code in _PASSING or status in _PASSING_STATUSES:
            cause = f"The {where} is busy or failing ({code}):"
            return OutageError(cause, fix="try again, or check the endpoint.")
        elif code in _WRONG_KEYS:
            number, fault, fix = errno.EACCES, f"refused the credentials ({code}):", f"{self._set_keys}."
        elif code in _WRONG_REGION:
            number, fault, fix = errno.EINVAL, "is in another region:", "add ?region=NAME to its URL."
        elif code == "RequestTimeTooSkewed":
            number, fault, fix = errno.EIO, "disagrees about the time:", "set this machine's clock."
        elif code == "AccessDenied" or status == HTTPStatus.FORBIDDEN:
            number, fault = errno.EACCES, "denied access:"
            fix = "let these credentials list, get, put and delete there."
        else:
            number, fault, fix = errno.EIO, f"refused ({code}):", "check that this is an S3 endpoint."
        return CairnError(number, f"The {where} {fault}", fix=fix)


def content_md5(data: bytes) -> str:
    return base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()


def _vouch_by_md5(request: Any, **_: object) -> None:
    """boto3 sends a CRC in its place, which only some servers take for it."""
    del request.headers["x-amz-sdk-checksum-algorithm"], request.headers["x-amz-checksum-crc32"]
    del request.headers["Content-MD5"]
    request.headers["Content-MD5"] = content_md5(request.body)


def _skip_continue(request: Any, **_: object) -> None:
    """Asking for `100 Continue` costs a round trip for each block."""
    del request.headers["Expect"]


def _send_whole(request: Any, **_: object) -> None:
    """boto3 wraps bytes in a file, which would be copied to the socket piece by piece."""
    if isinstance(request.body, io.BytesIO):
        request.body = request.body.getvalue()
