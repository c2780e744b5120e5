"""What an s3:// URL says. No error here repeats the URL, since it may hold a secret."""

import errno
import re
from typing import Self
from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec

from backends.errors import CairnError

_FORM = "write it as s3://BUCKET/PREFIX, optionally with ?endpoint=https://HOST&region=REGION"
_SECRET_OPTION = re.compile("key|secret|token|password|credential|signature", re.IGNORECASE)


class S3Location(msgspec.Struct, frozen=True):
    bucket: str
    prefix: str
    """Empty, or ends with a slash."""
    endpoint: str | None
    region: str | None

    @property
    def name(self) -> str:
        return f"s3://{self.bucket}/{self.prefix}".rstrip("/")

    @classmethod
    def parse(cls, url: str, noun: str = "store") -> Self:
        place, _, query = url.removeprefix("s3://").partition("?")
        bucket, _, prefix = place.partition("/")
        options = dict(parse_qsl(query, keep_blank_values=True))
        endpoint, region = options.pop("endpoint", None), options.pop("region", None)
        # A secret key may hold slashes, which move the @ after it into the prefix.
        in_front = "@" in bucket or (":" in bucket and "@" in url)
        if in_front or "@" in (endpoint or "") or any(map(_SECRET_OPTION.search, options)):
            raise CairnError(
                errno.EINVAL,
                f"The {noun}'s URL must not hold credentials:",
                fix="set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, instead.",
            )
        if not re.fullmatch(r"[A-Za-z0-9._-]{1,255}", bucket):
            raise _malformed(noun, "no valid bucket name")
        if options:
            raise _malformed(noun, "an unknown option")
        if endpoint is not None and not _is_http(endpoint):
            raise _malformed(noun, "an endpoint that is no http:// or https:// address")
        if region is not None and not re.fullmatch(r"[A-Za-z0-9-]+", region):
            raise _malformed(noun, "an invalid region")
        prefix = unquote(prefix).strip("/")
        if prefix and {"", ".", ".."} & set(prefix.split("/")):
            raise _malformed(noun, "an empty, . or .. part in its prefix")
        return cls(bucket, prefix and prefix + "/", endpoint, region)


def _is_http(endpoint: str) -> bool:
    try:
        parts = urlsplit(endpoint)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _malformed(noun: str, fault: str) -> CairnError:
    return CairnError(errno.EINVAL, f"The {noun}'s URL has {fault}:", fix=f"{_FORM}.")
