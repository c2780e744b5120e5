"""Running the server in this process, until a signal."""

import errno
import ipaddress
import signal
import socket
import ssl
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click
import trio

from backends import CairnError
from backends.postgres.admin.owner import administer
from backends.postgres.schema.migrate import require_compatible
from vfs.core.access.agents import check_label
from vfs.host.connect import database_url, open_access
from vfs.host.logs import start_logging
from vfs.host.output import print_json, say
from vfs.host.scanners import run_scanner
from vfs.host.server.address import note_server_url
from vfs.host.server.watchdog import prove_answering
from vfs.host.settings import Settings
from vfs.host.stores import require_own_store
from vfs.host.supervisor import Supervisor
from vfs.server.app import Serving, serve
from vfs.server.http.sessions import Logins
from vfs.workspace import Options

_BACKLOG = 1024


class Wishes(NamedTuple):
    host: str
    port: int
    urls: list[str]
    origins: list[str]
    largest_file: int
    tls: tuple[Path, Path] | None
    with_link: bool
    tool_rate: int


def _listen(wishes: Wishes) -> socket.socket:
    host = wishes.host.strip("[]")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, wishes.port), family=family, backlog=_BACKLOG)
    except OSError as error:
        fix = (
            "Choose another with --port"
            if error.errno in (errno.EADDRINUSE, errno.EACCES)
            else "Check --host"
        )
        reason = (error.strerror or str(error)).partition(" (while")[0]
        raise CairnError(
            errno.EINVAL, f"Cannot listen on {host}, port {wishes.port} ({reason}). {fix}."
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
        require_own_store(settings.store or installation.store or "", installation)
        keyring = settings.home.keyring()
        return Logins(
            admin.url_for_mounts(keyring), url, settings.store, keyring, partial(open_access, settings)
        )


def run_server(settings: Settings, wishes: Wishes) -> None:
    start_logging("server")
    if settings.workspace is not None:
        check_label(settings.workspace, "a workspace")
    if wishes.tls:
        _require_usable(wishes.tls)
    logins, listener, home = _logins(settings), _listen(wishes), settings.home
    host, port = listener.getsockname()[:2]
    address = ipaddress.ip_address(host)
    name = "127.0.0.1" if address.is_unspecified else f"[{host}]" if address.version == 6 else host
    url = wishes.urls[0] if wishes.urls else f"{'https' if wishes.tls else 'http'}://{name}:{port}"
    options = Options(home.data, home.blocks, run_scanner=partial(run_scanner, settings))
    serving = Serving(
        listener,
        logins,
        options,
        home.downloads,
        wishes.largest_file,
        wishes.tool_rate,
        wishes.urls,
        wishes.origins,
        wishes.tls,
    )

    supervisor, stopping = Supervisor(), trio.Event()

    def announce(link: str) -> None:
        note_server_url(settings, url)
        supervisor.ready(partial(prove_answering, host, port, tls=bool(wishes.tls)), until=stopping.wait)
        if not address.is_loopback and not url.startswith("https:"):
            say("Other hosts can reach this, and tokens would travel unencrypted. See --certificate.")
        if settings.json:
            print_json({"url": url, "port": port, "sign_in": url + link if wishes.with_link else None})
            return
        click.echo(f"Serving {url}, with the API under /v1/WORKSPACE and MCP at /mcp.")
        if wishes.with_link:
            click.echo(f"Sign in, once, at: {url}{link}")

    async def main() -> None:
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(serve, serving, stopping, announce)
                await anext(signals)
                stopping.set()

    trio.run(main)
