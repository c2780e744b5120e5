"""Calling a webhook, on listed hosts only, and signed as Standard Webhooks lays down. It blocks."""

import base64
import errno
import hmac
import time
from collections.abc import Collection
from contextlib import closing
from typing import NamedTuple
from urllib.parse import urljoin

import urllib3
from urllib3.exceptions import LocationParseError
from urllib3.util import Url, parse_url

from backends.errors import CairnError, OutageError
from backends.http import Address, Transport

MAX_ANSWER_LENGTH = 64 << 10

_MAX_REDIRECTS = 5
_REDIRECTS = (301, 302, 303, 307, 308)
_PORTS = {"http": 80, "https": 443}


class Call(NamedTuple):
    """A request to a webhook."""

    method: str
    url: str
    headers: dict[str, str]
    body: bytes
    # The same for each repeat of one call.
    key: str


class Answer(NamedTuple):
    """A webhook's response, with the start of its body."""

    status: int
    body: bytes
    retry_after: float = 0

    @property
    def is_worth_repeating(self) -> bool:
        return self.status in (408, 425, 429) or self.status >= 500


def _parsed(url: str) -> Url:
    try:
        parsed = parse_url(url)
    except LocationParseError:
        parsed = Url()
    if parsed.scheme not in _PORTS or not parsed.host or parsed.auth:
        raise CairnError(errno.EINVAL, "a webhook's URL is like https://example.com/hook, with no password.")
    return parsed


def listed_form(text: str) -> str:
    """HOST or HOST:PORT, from that or from a URL."""
    try:
        parsed = _parsed(text.strip() if "://" in text else f"https://{text.strip()}")
    except CairnError:
        parsed = Url()
    if not parsed.host or "*" in parsed.host or " " in parsed.host or "%" in parsed.host:
        raise CairnError(errno.EINVAL, "That names no host. Write one like example.com or 127.0.0.1:8080.")
    return parsed.netloc or ""


def require_listed(url: str, hosts: Collection[str]) -> Url:
    parsed = _parsed(url)
    if parsed.host not in hosts and f"{parsed.host}:{parsed.port or _PORTS[str(parsed.scheme)]}" not in hosts:
        fix = f"The owner can run mountctl workflow host add {parsed.netloc}."
        raise CairnError(errno.EACCES, f"{parsed.netloc} is not a listed host. {fix}")
    return parsed


def signature(key: bytes, call: Call, timestamp: int) -> str:
    digest = hmac.digest(key, f"{call.key}.{timestamp}.".encode() + call.body, "sha256")
    return f"v1,{base64.b64encode(digest).decode()}"


def send(call: Call, hosts: Collection[str], signing_key: bytes, seconds: float) -> Answer:
    """Raises `OutageError` if there was no answer. The caller's headers do not follow it to another host."""
    deadline, first = time.monotonic() + seconds, require_listed(call.url, hosts)
    for _ in range(_MAX_REDIRECTS + 1):
        url = require_listed(call.url, hosts)
        if (url.scheme, url.netloc) != (first.scheme, first.netloc):
            kept = {name: text for name, text in call.headers.items() if name.lower() == "content-type"}
            call = call._replace(headers=kept)
        answer, location = _exchange(url, call, signing_key, deadline)
        if answer.status not in _REDIRECTS or not location:
            return answer
        call = call._replace(url=urljoin(call.url, location))
        if answer.status == 303:
            call = call._replace(method="GET", body=b"")
    raise CairnError(errno.ELOOP, f"it was redirected over {_MAX_REDIRECTS} times. Give the final URL.")


def _exchange(url: Url, call: Call, key: bytes, deadline: float) -> tuple[Answer, str | None]:
    now = int(time.time())
    # http.client sends Latin-1, so this makes it send UTF-8.
    headers = urllib3.HTTPHeaderDict(
        {name: text.encode().decode("latin-1") for name, text in call.headers.items()}
    )
    headers.setdefault("User-Agent", "cairnfs")
    headers.setdefault("Idempotency-Key", call.key)
    headers["Webhook-Id"] = call.key
    headers["Webhook-Timestamp"] = str(now)
    headers["Webhook-Signature"] = signature(key, call, now)
    address = Address(url.scheme == "https", str(url.host), url.port or _PORTS[str(url.scheme)])
    transport = Transport(address, lambda why: OutageError(f"{url.netloc} did not answer ({why.cause})."))
    with (
        closing(transport),
        transport.request(call.method, url.request_uri, headers, call.body or None, deadline) as response,
    ):
        body = transport.read(response, MAX_ANSWER_LENGTH, deadline)
        wait = response.headers.get("Retry-After", "")
        seconds = int(wait) if wait.isascii() and wait.isdigit() and len(wait) < 9 else 0
        return Answer(response.status, body, seconds), response.headers.get("Location")
