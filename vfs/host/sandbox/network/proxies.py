"""Going through the HTTP proxy that this host's own programs use."""

import base64
import errno
import ssl
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_network
from typing import NamedTuple
from urllib.parse import unquote, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import h11
import trio

from backends import CairnError
from vfs.host.sandbox.network.policy import Target

WEB_PORTS = HTTP_PORT, HTTPS_PORT = 80, 443


class Proxy(NamedTuple):
    host: str
    port: int
    uses_tls: bool
    # Proxy-Authorization, if its URL has a login.
    headers: list[tuple[bytes, bytes]]

    async def connect(self) -> trio.abc.Stream:
        try:
            stream = await trio.open_tcp_stream(self.host, self.port)
        except OSError:
            raise ConnectionRefusedError(errno.ECONNREFUSED, "this host's proxy cannot be reached") from None
        if not self.uses_tls:
            return stream
        return trio.SSLStream(
            stream, ssl.create_default_context(), server_hostname=self.host, https_compatible=True
        )

    async def open_tunnel(self, stream: trio.abc.Stream, target: Target) -> bytes:
        """Asks for a connection to the target. Returns what the target has said already."""
        client = h11.Connection(h11.CLIENT)
        headers = [(b"Host", str(target).encode()), *self.headers]
        await stream.send_all(client.send(h11.Request(method="CONNECT", target=str(target), headers=headers)))
        while not isinstance(reply := await _next_event(client, stream), h11.Response):
            pass
        if reply.status_code // 100 != 2:
            raise ConnectionRefusedError(
                errno.ECONNREFUSED, f"this host's proxy answered {reply.status_code}"
            )
        return client.trailing_data[0]

    async def forward(self, source: trio.abc.Stream, stream: trio.abc.Stream, target: Target) -> None:
        """Passes on one plain HTTP request, since proxies seldom tunnel to port 80.

        It goes to the target whatever host it names, and nothing after it reaches the proxy.
        """
        server, client = h11.Connection(h11.SERVER), h11.Connection(h11.CLIENT)
        if not isinstance(request := await _next_event(server, source), h11.Request):
            raise trio.BrokenResourceError
        if request.method == b"CONNECT" or not request.target.startswith(b"/"):
            raise ConnectionRefusedError(errno.ECONNREFUSED, "it was asked to be a proxy")
        host = str(Target(target.host)).encode()
        replaced = [b"host", b"connection", b"proxy-connection", b"proxy-authorization", b"upgrade"]
        if any(name == b"transfer-encoding" for name, _ in request.headers):
            replaced.append(b"content-length")
        kept = [pair for pair in request.headers.raw_items() if pair[0].lower() not in replaced]
        headers = [(b"Host", host), *kept, (b"Connection", b"close"), *self.headers]
        event: object = h11.Request(
            method=request.method, target=b"http://" + host + request.target, headers=headers
        )
        while isinstance(event, h11.Request | h11.Data):
            await stream.send_all(client.send(event))
            event = await _next_event(server, source)
        await stream.send_all(client.send(h11.EndOfMessage()))


async def _next_event(connection: h11.Connection, stream: trio.abc.Stream) -> object:
    while (event := connection.next_event()) is h11.NEED_DATA:
        connection.receive_data(bytes(await stream.receive_some()))
    return event


class Proxies:
    """What HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and NO_PROXY say, in either letter case."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        def value(name: str) -> str:
            return environment.get(name.lower(), environment.get(name, "")).strip()

        def proxy(name: str) -> Proxy | None:
            return next((_parse(one, value(one)) for one in (name, "ALL_PROXY") if value(one)), None)

        self._http, self._https, self._exempt = proxy("HTTP_PROXY"), proxy("HTTPS_PROXY"), value("NO_PROXY")

    def proxy_for(self, target: Target) -> Proxy | None:
        """With no port, whether any port of the host goes through one."""
        host = target.host
        if not isinstance(host, str):
            if host.is_loopback:
                return None
            for entry in self._exempt.split(","):
                with suppress(ValueError):
                    if host in ip_network(entry.strip(), strict=False):
                        return None
        elif f".{host}".endswith(".localhost"):
            return None
        if proxy_bypass_environment(str(target), {"no": self._exempt.replace("*.", ".")}):
            return None
        if target.port is None:
            return self._https or self._http
        return self._http if target.port == HTTP_PORT else self._https


def _parse(variable: str, url: str) -> Proxy:
    with suppress(ValueError):
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme in ("http", "https") and parts.hostname:
            login = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}".encode()
            headers = [(b"Proxy-Authorization", b"Basic " + base64.b64encode(login))] * bool(parts.username)
            uses_tls = parts.scheme == "https"
            return Proxy(
                parts.hostname, parts.port or (HTTPS_PORT if uses_tls else HTTP_PORT), uses_tls, headers
            )
    raise CairnError(
        errno.EINVAL,
        f"{variable} is not the URL of an HTTP proxy, which is the only kind that a sandbox can go through. "
        "Write it like http://proxy.example.com:3128, or unset it.",
    )


def without_own_proxies(variables: Mapping[str, str], environment: Mapping[str, str]) -> dict[str, str]:
    """A sandbox's variables, less those that name this host's proxy. It cannot reach that, and need not."""
    names = ("http_proxy", "https_proxy", "all_proxy")
    own = {value for name, value in environment.items() if name.lower() in names}
    return {name: value for name, value in variables.items() if name.lower() not in names or value not in own}
