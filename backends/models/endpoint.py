"""JSON over HTTP to one model's endpoint, with retries until a deadline, and its errors turned into ours."""

import errno
import math
import random
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import NamedTuple, TypeVar

import msgspec

from backends.errors import CairnError, OutageError
from backends.http import Failure, Transport, is_plain, parse_address
from backends.models.model import Model, RefusedInputError, clipped

_QUOTED = 300
# Cohere's status for a token that is not valid.
_INVALID_TOKEN = 498
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
T = TypeVar("T")

_URL_ADVICE = (
    "A model's URL looks like https://HOST/v1 or http://localhost:PORT/v1, "
    "with no key, password or query in it."
)
_CONNECTIONS = 8
_MAX_REPLY_SIZE = 64 * 1024 * 1024
_FIRST_PAUSE = 0.25
_MAX_PAUSE = 8.0
# An attempt with less time than this would only hide the last real failure behind a timeout.
_SHORTEST_ATTEMPT = 0.25
# A wrong header must not silence the endpoint until a restart.
_MAX_SILENCE = 600.0
# For a batch or an answer: how long a working server may take, and a little over a rate limit's minute.
_LONG_WORK = 70.0


class LimitedError(OutageError):
    """The endpoint works, and asks for fewer requests."""


def translate(who: str, status: int, body: bytes, key: str) -> CairnError:
    said = _masked(_message(body), key)
    what = f"HTTP {status}: {said}" if said else f"HTTP {status}"
    if status == 402 or (status == 429 and b"insufficient_quota" in body):
        return CairnError(errno.EDQUOT, f"{who} has no quota left ({what}). Check the account's billing.")
    if status == 429:
        return LimitedError(f"{who} is limiting requests ({what}). Try again later.")
    if status in (408, 409) or status >= 500:
        return OutageError(f"{who} failed ({what}). Try again later.")
    if status in (401, 403, _INVALID_TOKEN):
        problem = "refused the key" if key else "needs a key"
        return CairnError(
            errno.EACCES, f"{who} {problem} ({what}). Give one that may use this model, with --key env:NAME."
        )
    if status in (400, 413, 422):
        return RefusedInputError(f"{who} refused the input ({what}). Check the model's name and its limits.")
    if 300 <= status < 400:
        return CairnError(
            errno.EINVAL, f"{who} redirects (HTTP {status}), which is not followed. Configure its final URL."
        )
    return CairnError(
        errno.ENOENT if status == 404 else errno.EIO,
        f"{who} refused the request ({what}). Check the URL and the model's name.",
    )


def _message(body: bytes) -> str:
    """Only a decoded message is quoted: in a raw body, the key could be escaped past recognition."""
    try:
        found = msgspec.json.decode(body)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return ""
    while isinstance(found, dict):
        found = found.get("error") or found.get("message") or found.get("detail")
    return found if isinstance(found, str) else ""


def _masked(text: str, key: str) -> str:
    """Servers echo a key whole, cut short or with stars in its middle, so any word with a part of it goes."""
    size = min(len(key), 8)
    parts = {key[start : start + size] for start in range(len(key) - size + 1)} if key else set()
    words = [
        "[key]" if "***" in word or any(part in word for part in parts) else word
        for word in re.findall(r"[^\s\x00-\x1f\x7f-\x9f]+", text[: _QUOTED * 10])
    ]
    return " ".join(words)[:_QUOTED]


def asked_wait(headers: Mapping[str, str]) -> float:
    """In seconds. `headers` ignores case."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(ValueError):
            if 0 <= (seconds := float(headers.get(name, "")) * unit) < math.inf:
                return seconds
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(headers.get("retry-after", "")):
            return max(0, mktime_tz(date) - time.time())
    return max(_until_reset(headers, "requests"), _until_reset(headers, "tokens"))


def _until_reset(headers: Mapping[str, str], allowance: str) -> float:
    if headers.get(f"x-ratelimit-remaining-{allowance}") != "0":
        return 0
    # Such as 20ms or 6m0s.
    parts = re.findall(r"(\d+(?:\.\d+)?)(ms|s|m|h)", headers.get(f"x-ratelimit-reset-{allowance}", ""))
    return sum(float(number) * _UNITS[unit] for number, unit in parts)


class Deadline(NamedTuple):
    """When to stop retrying a server that fails, and to stop waiting on one that works or limits requests."""

    failing: float
    working: float


class Endpoint:
    """One model's server, with its key and its rate limit."""

    def __init__(self, model: Model, url: str, timeout: float) -> None:
        address = parse_address(url, _URL_ADVICE)
        self._key = (model.key or "").strip()
        if not is_plain(self._key):
            raise CairnError(
                errno.EINVAL,
                f"The key for {model.name} has a space or an odd character in it. Copy it again.",
            )
        self._name = clipped(model.name, 1024)
        self._who = f"{self._name} at {address.host}"
        self._timeout = timeout
        self._headers = {"Content-Type": "application/json", "Accept": "application/json"}
        if self._key:
            self._headers["Authorization"] = f"Bearer {self._key}"
        self._transport = Transport(address, self._explain, connections=_CONNECTIONS)
        # Shared by all calls, so that one's rate limit holds the others back.
        self._silent_until = 0.0

    def deadline(self, *, is_long: bool = False) -> Deadline:
        now = time.monotonic()
        return Deadline(now + self._timeout, now + max(self._timeout, _LONG_WORK * is_long))

    def post(self, path: str, request: Mapping[str, object], shape: type[T], deadline: Deadline) -> T:
        body = self._with_retries(path, msgspec.json.encode({"model": self._name, **request}), deadline)
        try:
            return msgspec.json.decode(body, type=shape)
        except (ValueError, msgspec.DecodeError, RecursionError):
            raise self.unexpected("something other than this API's JSON") from None

    def unexpected(self, what: str) -> CairnError:
        return CairnError(
            errno.EIO, f"{self._who} answered with {what}. Check the URL, the API and the model."
        )

    def _with_retries(self, path: str, request: bytes, deadline: Deadline) -> bytes:
        failure: OutageError = LimitedError(f"{self._who} is limiting requests. Try again later.")
        pause, backoff = 0.0, _FIRST_PAUSE
        while True:
            pause = max(pause, self._silent_until - time.monotonic())
            last = deadline.working if isinstance(failure, LimitedError) else deadline.failing
            if pause and time.monotonic() + pause + _SHORTEST_ATTEMPT > last:
                raise failure
            time.sleep(pause)
            try:
                return self._attempt(
                    path, request, max(deadline.working, time.monotonic() + _SHORTEST_ATTEMPT)
                )
            except OutageError as error:
                failure = error
            pause, backoff = backoff * random.uniform(0.5, 1), min(backoff * 2, _MAX_PAUSE)

    def _attempt(self, path: str, request: bytes, deadline: float) -> bytes:
        with self._transport.request("POST", path, self._headers, request, deadline) as reply:
            body = self._transport.read(reply, _MAX_REPLY_SIZE + 1, deadline)
        if len(body) > _MAX_REPLY_SIZE:
            raise self.unexpected(f"more than {_MAX_REPLY_SIZE >> 20} MiB")
        if wait := min(asked_wait(reply.headers), _MAX_SILENCE):
            self._silent_until = time.monotonic() + wait
        if reply.status >= 300:
            raise translate(self._who, reply.status, body, self._key)
        return body

    def _explain(self, failure: Failure) -> CairnError:
        if failure.untrusted:
            return CairnError(
                errno.EIO,
                f"The certificate of {self._who} is not trusted ({failure.untrusted}). "
                "Check the URL, or name its authority in SSL_CERT_FILE.",
            )
        if failure.is_unsent or failure.tls:
            return OutageError(f"Cannot connect to {self._who}. Check the URL, and that it is running.")
        return OutageError(f"{self._who} did not answer in time. Check that it is running, then try again.")
