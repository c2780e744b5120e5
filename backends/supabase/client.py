"""HTTP to one project, in threads of its own, so that a dead project delays nothing else."""

import base64
import errno
import hmac
import ipaddress
import json
import re
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import BinaryIO, NamedTuple, TypeVar
from urllib.parse import quote, urlsplit

import msgspec
import trio

from backends.errors import CairnError, OutageError
from backends.http import CHUNK, Address, Failure, Transport, parse_address
from backends.supabase.errors import NotAppliedError, translate, unexpected
from backends.tables.model import Login

_TOKEN_SECONDS = 300
_SECRET = re.compile(r"sb_(?:secret|publishable)_[\w-]+|eyJ[\w-]+\.[\w-]+\.[\w-]+")
T = TypeVar("T")

_THREADS = 8


def _encoded(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


class Credentials:
    """The headers that sign a request in, as the project's key or as the agent."""

    def __init__(self, key: str, login: Login, jwt_secret: str | None) -> None:
        self._key = key.strip()
        # http.client would refuse such a header with a message that quotes it.
        if not re.fullmatch(r"[!-~]+", self._key):
            raise CairnError(errno.EINVAL, "That is not a Supabase API key. Copy it again, as one line.")
        self._login = login
        self._jwt_secret = jwt_secret

    def of_key(self) -> dict[str, str]:
        # The newer keys are not JWTs, and so cannot be bearers. The gateway makes one from `apikey`.
        if self._key.startswith("sb_"):
            return {"apikey": self._key}
        return {"apikey": self._key, "Authorization": f"Bearer {self._key}"}

    def of_agent(self) -> dict[str, str]:
        if not (self._jwt_secret and self._login.role):
            return self.of_key()
        # No `iat`: a server whose clock is behind ours would refuse the token as not yet issued.
        claims = {**self._login.claims, "role": self._login.role, "exp": int(time.time()) + _TOKEN_SECONDS}
        signed = ".".join(
            _encoded(json.dumps(part).encode()) for part in ({"alg": "HS256", "typ": "JWT"}, claims)
        )
        signature = hmac.digest(self._jwt_secret.encode(), signed.encode(), "sha256")
        return {"apikey": self._key, "Authorization": f"Bearer {signed}.{_encoded(signature)}"}

    def scrubbed(self, text: str) -> str:
        """A server or a proxy may quote a request in its reason."""
        return _SECRET.sub("[key]", text.replace(self._key, "[key]"))


class Upload(NamedTuple):
    """The file's first `size` bytes. The last is sent only if `check` passes, which may send a request."""

    file: BinaryIO
    size: int
    check: Callable[[], Awaitable[object]]


class Reply(NamedTuple):
    """A response that has been read whole."""

    status: int
    headers: Mapping[str, str]
    body: bytes

    def decoded(self, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(self.body, type=shape)
        except msgspec.DecodeError as error:
            raise unexpected() from error


class Client:
    """Sends requests to one project, and repeats those that are safe to repeat."""

    def __init__(self, url: str, key: str, login: Login, jwt_secret: str | None) -> None:
        self._address = _address_of(url)
        self._credentials = Credentials(key, login, jwt_secret)
        self._timeout = login.timeout
        self._limiter = trio.CapacityLimiter(_THREADS)
        # Apart, since an upload keeps its thread while its check needs one.
        self._upload_limiter = trio.CapacityLimiter(_THREADS)
        self._transport = Transport(
            self._address,
            self._explain,
            connections=2 * _THREADS,
            connect_seconds=login.timeout,
            read_seconds=login.timeout,
        )

    async def request(
        self,
        method: str,
        target: str,
        headers: Mapping[str, str] | None = None,
        body: bytes | Upload | None = None,
        *,
        reads_only: bool = False,
        as_key: bool = False,
    ) -> Reply:
        """Waits out an outage until the timeout, which for an upload counts from its last progress.

        A write is sent again only if it is known not to have been applied.
        """
        repeatable = reads_only or method == "GET"
        failure = OutageError(
            f"{self._address.host} did not answer in time. Check that the project is running."
        )
        limiter = self._upload_limiter if isinstance(body, Upload) else self._limiter
        in_doubt = False
        pause = 0.0
        first_deadline = trio.current_time() + self._timeout
        scope = trio.CancelScope(deadline=first_deadline)

        def extend() -> None:
            scope.deadline = trio.current_time() + self._timeout

        def attempt() -> Reply:
            nonlocal in_doubt
            in_doubt = not repeatable
            trio.from_thread.check_cancelled()
            identity = self._credentials.of_key() if as_key else self._credentials.of_agent()
            content = _chunks(body, extend) if isinstance(body, Upload) else body
            with self._transport.request(
                method, target, {**(headers or {}), **identity}, content
            ) as response:
                reply = Reply(response.status, response.headers, response.read())
            if reply.status >= 300:
                raise translate(reply.status, reply.body, self._credentials.scrubbed)
            return reply

        with scope:
            while True:
                try:
                    return await trio.to_thread.run_sync(attempt, limiter=limiter, abandon_on_cancel=True)
                except OutageError as error:
                    failure = error
                    in_doubt = in_doubt and not isinstance(error, NotAppliedError)
                    # An upload's progress moves the deadline, so the scope alone might never end this.
                    if in_doubt or trio.current_time() > first_deadline:
                        break
                await trio.sleep(pause)
                pause = min(pause * 2 + 0.05, 1.0)
        if in_doubt:
            # Not an OutageError, which would invite the caller to repeat it.
            raise CairnError(
                errno.EIO, f"{failure.message} The change may have been made: look before you try again."
            ) from failure
        raise failure

    def _explain(self, failure: Failure) -> CairnError:
        host = self._address.host
        if failure.is_unsent:
            return NotAppliedError(f"Cannot connect to {host}. Check the project's URL and the network.")
        if failure.untrusted:
            return CairnError(errno.EIO, f"The certificate of {host} is not trusted ({failure.untrusted}).")
        return OutageError(f"{host} did not answer. Check that the project is running.")

    def close(self) -> None:
        self._transport.close()


def _chunks(upload: Upload, progress: Callable[[], None]) -> Iterator[bytes]:
    upload.file.seek(0)
    left = upload.size
    while left:
        if left == 1:
            trio.from_thread.run(upload.check)
        trio.from_thread.check_cancelled()
        chunk = upload.file.read(min(left - 1, CHUNK) or 1)
        if not chunk:
            raise CairnError(errno.EIO, "The file shrank while it was being uploaded. Save it again.")
        left -= len(chunk)
        yield chunk
        trio.from_thread.run_sync(progress)


def _address_of(url: str) -> Address:
    """The one place that a project's key is sent to."""
    address = parse_address(
        url, "A Supabase project's URL looks like https://PROJECT.supabase.co, with no key or password in it."
    )
    if not address.secure and not _is_loopback(address.host):
        raise CairnError(
            errno.EINVAL,
            f"Plain http would show the key to the network. Use https://{urlsplit(url.strip()).netloc}.",
        )
    return address._replace(base=address.base.removesuffix("/rest/v1").removesuffix("/storage/v1"))


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise CairnError(errno.EINVAL, "Supabase takes only names and values that are valid UTF-8.") from None


def escaped(text: str, safe: str = "") -> str:
    return quote(utf8(text), safe=safe)
