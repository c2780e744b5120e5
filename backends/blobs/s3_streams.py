"""One S3 object, written or read as a stream with a part of it in memory. These calls block."""

import errno
import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from backends.blobs.s3_client import S3Client, content_md5
from backends.blobs.s3_location import S3Location
from backends.errors import CairnError, suppress_errno
from backends.retry import retry_blocking

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

PART_BYTES = 8 << 20

# S3 takes 10,000 parts. The size is not known beforehand, so parts double after each thousand.
_PARTS_PER_SIZE = 1000
_READ_SECONDS = 60
# A wrong address is reported promptly, and a transfer that has begun waits out an outage.
_FIRST_RETRY_SECONDS, _RETRY_SECONDS = 4.0, 120.0


class S3Object:
    def __init__(self, url: str, noun: str) -> None:
        location = S3Location.parse(url, noun)
        if not location.prefix or url.partition("?")[0].endswith("/"):
            raise CairnError(
                errno.EINVAL, f"{location.name} is a folder. Name an object, as in s3://BUCKET/{noun}.tar."
            )
        self.name, self._key = location.name, location.prefix.removesuffix("/")
        self._client = S3Client(replace(location, prefix=""), noun, _READ_SECONDS)
        self._retry_timeout = _FIRST_RETRY_SECONDS

    def ask(self, operation: str, **fields: object) -> dict[str, Any]:
        attempt = partial(self._client.ask, operation, self._key, self._meaning, **fields)
        reply = retry_blocking(attempt, self._retry_timeout)
        self._retry_timeout = _RETRY_SECONDS
        return reply

    def _meaning(self, code: str, status: int) -> Exception | None:
        if code in ("404", "NoSuchKey"):
            return CairnError(errno.ENOENT, f"There is no object {self.name}. Check its name.")
        if status == 412:
            return CairnError(errno.ESTALE, f"{self.name} has changed meanwhile. Try again.")
        return None

    def require_absent(self) -> None:
        # Credentials that may only put cannot ask, and those that may not put fail next.
        with suppress_errno(errno.ENOENT, errno.EACCES):
            self.ask("head_object")
            raise CairnError(errno.EEXIST, f"{self.name} is already there. Name a new object.")

    @contextmanager
    def writing(self) -> Iterator["_Upload"]:
        """The object appears when the block ends, whole. One that is there already is not replaced."""
        self.require_absent()
        upload = _Upload(self)
        try:
            yield upload
            upload.complete()
        except BaseException:
            self._retry_timeout = _FIRST_RETRY_SECONDS
            with suppress(CairnError):
                self.ask("abort_multipart_upload", UploadId=upload.id)
            raise

    def reading(self) -> io.BufferedReader:
        """It can seek, and fails if the object is replaced meanwhile."""
        return io.BufferedReader(_Download(self), PART_BYTES)


class _Upload:
    def __init__(self, target: S3Object) -> None:
        self._target, self._buffer = target, bytearray()
        self._parts: list[dict[str, object]] = []
        self.id: str = target.ask("create_multipart_upload")["UploadId"]

    def write(self, data: "ReadableBuffer", /) -> None:
        self._buffer += data
        while len(self._buffer) >= (size := PART_BYTES << len(self._parts) // _PARTS_PER_SIZE):
            self._send(size)

    def complete(self) -> None:
        if self._buffer or not self._parts:
            self._send(len(self._buffer))
        self._target.require_absent()
        self._target.ask(
            "complete_multipart_upload", UploadId=self.id, MultipartUpload={"Parts": self._parts}
        )

    def _send(self, size: int) -> None:
        body, number = bytes(self._buffer[:size]), len(self._parts) + 1
        del self._buffer[:size]
        reply = self._target.ask(
            "upload_part", UploadId=self.id, PartNumber=number, Body=body, ContentMD5=content_md5(body)
        )
        self._parts.append({"PartNumber": number, "ETag": reply["ETag"]})


class _Download(io.RawIOBase):
    def __init__(self, source: S3Object) -> None:
        self._source, self._position = source, 0
        head = source.ask("head_object")
        self._size, self._etag = int(head["ContentLength"]), head["ETag"]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: "WriteableBuffer", /) -> int:
        view = memoryview(buffer)
        if (stop := min(self._position + len(view), self._size)) <= self._position:
            return 0
        span = f"bytes={self._position}-{stop - 1}"
        data = self._source.ask("get_object", Range=span, IfMatch=self._etag)["Body"]
        view[: len(data)] = data
        self._position += len(data)
        return len(data)
