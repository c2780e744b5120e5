"""The server's proof for the watchdog: it answers a request on its own port."""

import http.client
import ssl
from contextlib import closing

import trio

_SECONDS = 10
_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}


async def prove_answering(host: str, port: int, *, tls: bool) -> None:
    await trio.to_thread.run_sync(_ask, _LOOPBACK.get(host, host), port, tls, abandon_on_cancel=True)


def _ask(host: str, port: int, tls: bool) -> None:
    connection = http.client.HTTPConnection(host, port, timeout=_SECONDS)
    if tls:
        # The certificate names the public address, and nothing secret is sent or believed.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        connection = http.client.HTTPSConnection(host, port, timeout=_SECONDS, context=context)
    try:
        with closing(connection):
            connection.request("GET", "/health")
            response = connection.getresponse()
            response.read()
    except http.client.HTTPException as error:
        raise OSError(f"/health gave no whole answer ({error!r})") from error
    if response.status != http.HTTPStatus.OK:
        raise OSError(f"/health answered {response.status}")
