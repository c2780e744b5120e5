"""Running the HTTP server in this process, until a signal."""

import errno
import http.client
import ipaddress
import signal
import socket
import ssl
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import trio

from backends import CairnError
from backends.postgres.admin.owner import administer
from backends.postgres.schema.migrate import require_compatible
from vfs.core.access.agents import check_label
from vfs.host.connect import database_url, open_access
from vfs.host.logs import start_logging
from vfs.host.messages import say
from vfs.host.scanners import run_scanner
from vfs.host.settings import Settings, note_server_url
from vfs.host.stores import require_own_store
from vfs.host.supervisor import Supervisor
from vfs.server.app import ServerOptions, Serving, serve
from vfs.server.http.sessions import Logins
from vfs.workspace import Options

_BACKLOG = 1024
_HEALTH_SECONDS = 10
_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def _listen(chosen: ServerOptions) -> socket.socket:
    host = chosen.host.strip("[]")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, chosen.port), family=family, backlog=_BACKLOG)
    except OSError as error:
        is_about_port = error.errno in (errno.EADDRINUSE, errno.EACCES)
        fix = "Choose another with --port" if is_about_port else "Check --host"
        reason = (error.strerror or str(error)).partition(" (while")[0]
        raise CairnError(
            errno.EINVAL, f"Cannot listen on {host}, port {chosen.port} ({reason}). {fix}."
        ) from None


def _require_usable(tls: tuple[Path, Path]) -> None:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(*tls, password="")
    except ssl.SSLError:
        raise CairnError(
            errno.EINVAL, "The certificate and its key cannot be used. Give both as PEM, with no password."
        ) from None


def _logins(settings: Settings) -> Logins:
    with administer(url := database_url(settings)) as admin:
        require_compatible(installation := admin.installation())
        require_own_store(settings.store, installation)
        keyring = settings.home.keyring()
        return Logins(
            admin.url_for_mounts(keyring), url, settings.store, keyring, partial(open_access, settings)
        )


def run_server(
    settings: Settings, chosen: ServerOptions, report: Callable[[str, int, str | None], None]
) -> None:
    """Once it listens, `report` gets its address, its port and any sign-in link."""
    start_logging("server")
    if settings.workspace is not None:
        check_label(settings.workspace, "a workspace")
    if chosen.tls:
        _require_usable(chosen.tls)
    logins, listener, home = _logins(settings), _listen(chosen), settings.home
    host, port = listener.getsockname()[:2]
    address = ipaddress.ip_address(host)
    name = "127.0.0.1" if address.is_unspecified else f"[{host}]" if address.version == 6 else host
    url = chosen.urls[0] if chosen.urls else f"{'https' if chosen.tls else 'http'}://{name}:{port}"
    options = Options(home.data, home.blocks, run_scanner=partial(run_scanner, settings))
    serving = Serving(listener, logins, options, home.downloads, chosen)
    supervisor, stopping = Supervisor(), trio.Event()

    def announce(link: str) -> None:
        note_server_url(settings, url)
        supervisor.ready(partial(prove_answering, host, port, tls=bool(chosen.tls)), until=stopping.wait)
        if not address.is_loopback and not url.startswith("https:"):
            say("Other hosts can reach this, and tokens would travel unencrypted. See --certificate.")
        report(url, port, url + link if chosen.with_link else None)

    async def main() -> None:
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(serve, serving, stopping, announce)
                await anext(signals)
                stopping.set()

    trio.run(main)


async def prove_answering(host: str, port: int, *, tls: bool) -> None:
    """For the watchdog: the server answers a request on its own port."""
    await trio.to_thread.run_sync(_ask_health, _LOOPBACK.get(host, host), port, tls, abandon_on_cancel=True)


def _ask_health(host: str, port: int, tls: bool) -> None:
    connection = http.client.HTTPConnection(host, port, timeout=_HEALTH_SECONDS)
    if tls:
        # The certificate names the public address, and nothing secret is sent or believed.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        connection = http.client.HTTPSConnection(host, port, timeout=_HEALTH_SECONDS, context=context)
    try:
        with closing(connection):
            connection.request("GET", "/health")
            response = connection.getresponse()
            response.read()
    except http.client.HTTPException as error:
        raise OSError(f"/health gave no whole answer ({error!r})") from error
    if response.status != http.HTTPStatus.OK:
        raise OSError(f"/health answered {response.status}")
