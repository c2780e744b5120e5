"""The HTTP transport under model endpoints, Supabase, webhooks and sync. These calls block.

It reaches one host, follows no redirect and repeats nothing, so a key goes only where it was meant to.
What a status means, and what is worth repeating, is for each caller to say.
"""

import errno
import ssl
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, NamedTuple
from urllib.parse import urlsplit

import urllib3
from urllib3.exceptions import ConnectTimeoutError, HTTPError, LocationValueError, SSLError

from backends.errors import CairnError

CHUNK = 256 << 10

Body = bytes | IO[bytes] | Iterable[bytes] | None
Response = urllib3.BaseHTTPResponse


class Address(NamedTuple):
    """Where a service answers."""

    secure: bool
    host: str
    port: int | None
    # Empty, or the path under which it answers.
    base: str = ""


def parse_address(url: str, advice: str) -> Address:
    # The URL is not quoted back, because a wrong one may hold a secret.
    wrong = CairnError(errno.EINVAL, advice)
    url = url.strip()
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        raise wrong from None
    if parts.scheme not in ("http", "https") or not parts.hostname or not is_plain(url):
        raise wrong
    if "@" in url or parts.query or parts.fragment:
        raise wrong
    return Address(parts.scheme == "https", parts.hostname, port, parts.path.rstrip("/"))


def is_plain(text: str) -> bool:
    return text.isascii() and text.isprintable() and " " not in text


class Failure(NamedTuple):
    """Why a request got no whole response. It holds nothing that the server sent."""

    # Such as "Connection refused".
    cause: str
    # There was no connection, so the server cannot have acted on the request.
    is_unsent: bool
    # What went wrong with TLS, and why the certificate is not trusted, if either applies.
    tls: str | None
    untrusted: str | None


def _failure(error: Exception) -> Failure:
    tls = error.args[0] if isinstance(error, SSLError) else None
    return Failure(
        getattr(error.__cause__, "strerror", None) or type(error).__name__,
        isinstance(error, ConnectTimeoutError | LocationValueError),
        None if tls is None else str(tls),
        tls.verify_message if isinstance(tls, ssl.SSLCertVerificationError) else None,
    )


class Transport:
    """The connections to one address, for any thread. `explain` turns a failure into the caller's error."""

    def __init__(
        self,
        address: Address,
        explain: Callable[[Failure], CairnError],
        *,
        connections: int = 1,
        connect_seconds: float | None = None,
        read_seconds: float | None = None,
    ) -> None:
        self._base, self._explain = address.base, explain
        self._timeout = urllib3.Timeout(connect=connect_seconds, read=read_seconds)
        # A pool, unlike a PoolManager, can reach one host only.
        pool = urllib3.HTTPSConnectionPool if address.secure else urllib3.HTTPConnectionPool
        self._pool = pool(address.host, address.port, maxsize=connections, retries=False, blocksize=CHUNK)

    @contextmanager
    def request(
        self, method: str, target: str, headers: Mapping[str, str], body: Body, deadline: float | None = None
    ) -> Iterator[Response]:
        """Gives the response with its body unread. `deadline`, a monotonic time, replaces the timeouts."""
        timeout = self._timeout if deadline is None else urllib3.Timeout(total=_left(deadline))
        try:
            response = self._pool.urlopen(
                method,
                self._base + target,
                body,
                headers,
                redirect=False,
                timeout=timeout,
                preload_content=False,
            )
            try:
                yield response
            finally:
                # A response that was read to its end has already given its connection back.
                response.close()
                response.release_conn()
        except HTTPError as error:
            # Not chained, because urllib3 quotes what the server sent.
            raise self._explain(_failure(error)) from None

    def read(self, response: Response, limit: int, deadline: float) -> bytes:
        """The first `limit` bytes of the body."""
        body = bytearray()
        try:
            while len(body) < limit:
                # A timeout holds for one read, so a body that trickles would outlast it.
                if socket := getattr(response.connection, "sock", None):
                    socket.settimeout(_left(deadline))
                if not (chunk := response.read1(min(CHUNK, limit - len(body)), decode_content=True)):
                    break
                body += chunk
                if time.monotonic() > deadline:
                    raise TimeoutError
        except OSError as error:
            raise self._explain(_failure(error)) from None
        return bytes(body)

    def close(self) -> None:
        self._pool.close()


def _left(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0.01)
