"""mountctl serve, mcp and share: the workspace without a mount."""

import errno
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from backends import CairnError
from backends.extras import require_extra
from vfs.cli.options import Bounded, metrics_option, opened, with_settings
from vfs.cli.output import print_list, print_or_json
from vfs.formats.paths import printable
from vfs.formats.quantities import local_time, parse_size
from vfs.host.messages import say
from vfs.host.mounts.path_arguments import locate
from vfs.host.settings import Settings, server_url

if TYPE_CHECKING:
    from vfs.client import Client
    from vfs.client.shapes import Share

DEFAULT_PORT = 8420

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

_tool_rate_option = click.option(
    "--tool-rate",
    type=Bounded(1, 10**9),
    default=1000,
    show_default=True,
    envvar="MOUNTCTL_TOOL_RATE",
    metavar="N",
    help="How many MCP tool calls an agent may make in a minute.",
)


def _origin(url: str) -> str:
    found = re.fullmatch(
        r"(https?)://([\w.-]+|\[[0-9a-f:]+\])(:[0-9]{1,5})?/?", url.strip().lower(), re.ASCII
    )
    if not found:
        raise click.UsageError(f"{url[:80]!r} is no site's address. Write it like https://files.example.com.")
    port = "" if (found[1], found[3]) in (("http", ":80"), ("https", ":443")) else found[3] or ""
    return f"{found[1]}://{found[2]}{port}"


@click.command()
@click.option(
    "--port", type=click.IntRange(0, 65535), default=DEFAULT_PORT, show_default=True, help="0 picks one."
)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--url", "urls", multiple=True, metavar="URL", help="An address by which others reach it.")
@click.option(
    "--allow-origin", "origins", multiple=True, metavar="URL", help="A site whose pages may call the API."
)
@click.option(
    "--max-file", default="64G", show_default=True, metavar="SIZE", help="The largest file to take."
)
@click.option("--certificate", type=_FILE, help="Serve HTTPS with this PEM file.")
@click.option("--key", type=_FILE, help="Its private key, if that is in another file.")
@click.option("--no-link", is_flag=True, help="Print no sign-in link, as when the output is logged.")
@_tool_rate_option
@metrics_option
@with_settings
def serve(
    settings: Settings,
    certificate: Path | None,
    key: Path | None,
    metrics: tuple[str, int] | None,
    **given: Any,
) -> None:
    """Serve the page, the REST API, uploads and MCP over HTTP."""
    require_extra("server", "mountctl serve")
    from vfs.host.server import run_server
    from vfs.server.app import ServerOptions

    if key and not certificate:
        raise click.UsageError("--key goes with --certificate. Give both.")
    chosen = ServerOptions(
        urls=[*map(_origin, given.pop("urls"))],
        origins=[*map(_origin, given.pop("origins"))],
        largest_file=parse_size(given.pop("max_file")),
        tls=(certificate, key or certificate) if certificate else None,
        with_link=not given.pop("no_link") and "JOURNAL_STREAM" not in os.environ,
        **given,
    )
    if metrics:
        from vfs.host.metrics import serve_metrics

        serve_metrics(metrics, role="server")

    def announce(url: str, port: int, link: str | None) -> None:
        text = f"Serving {url}, with the API under /v1/WORKSPACE and MCP at /mcp."
        text += f"\nSign in, once, at: {link}" if link else ""
        print_or_json(settings, {"url": url, "port": port, "sign_in": link}, text)

    run_server(settings, chosen, announce)


@click.command()
@click.argument("agent", required=False)
@click.option("--branch", metavar="NAME", help="Work in this branch.")
@_tool_rate_option
@with_settings
async def mcp(settings: Settings, agent: str | None, branch: str | None, tool_rate: int) -> None:
    """Give an agent its view as MCP tools, over stdio."""
    require_extra("server", "mountctl mcp")
    from vfs.host.connect import open_client

    if not (agent or settings.agent or settings.token):
        raise click.UsageError("Name the agent, as in mountctl mcp researcher. See mountctl agent list.")
    async with open_client(settings._replace(agent=agent or settings.agent, branch=branch)) as client:
        from vfs.server.mcp.transports import over_stdio

        await over_stdio(client, tool_rate)


@click.command()
@click.argument("path", required=False)
@click.option("--for", "duration", metavar="TIME", help="How long it lasts. For a link, the default is 1h.")
@click.option("--public", is_flag=True, help="Let anyone read a folder, at its usual address.")
@click.option("--stable", is_flag=True, help="Share nothing, and print the address that outlasts renames.")
@click.option("--list", "listing", is_flag=True, help="List the links and public folders.")
@click.option("--revoke", metavar="ID", help="End one, by its id or its link; or all that a path has.")
@with_settings
async def share(
    settings: Settings,
    path: str | None,
    duration: str | None,
    public: bool,
    stable: bool,
    listing: bool,
    revoke: str | None,
) -> None:
    """Print a signed link to a path, or make a folder public.

    It works while mountctl serve runs.
    """
    from vfs.client import Client

    if sum((path is not None, listing, revoke is not None)) > 1 or (
        path is None and (duration or public or stable)
    ):
        raise click.UsageError("Give a PATH to share, or --list, or --revoke ID.")
    settings, where = locate(settings, path)
    if settings.branch:
        raise CairnError(errno.EINVAL, "Only the live tree can be shared. Merge the branch first.")
    url = server_url(settings) or f"http://127.0.0.1:{DEFAULT_PORT}"
    async with opened(settings) as workspace:
        client = Client(workspace, settings.home.downloads)
        if revoke is not None:
            await _revoke(client, revoke, os.fsdecode(locate(settings, revoke)[1]) or "/")
        elif path is None:
            _print_shares(settings, url, await client.shares())
        elif stable:
            stable_url = url + await client.stable_url(os.fsdecode(where))
            print_or_json(settings, {"url": stable_url}, stable_url)
        else:
            made = await client.share(os.fsdecode(where), duration=duration, public=public)
            print_or_json(settings, _as_json(url, made), f"{url}{made.url}")
            say(f"End it with: mountctl share --revoke {made.id}")


def _as_json(url: str, found: "Share") -> dict[str, object]:
    from msgspec import to_builtins

    fields: dict[str, object] = to_builtins(found)
    return fields | {"url": found.url and url + found.url}


def _print_shares(settings: Settings, url: str, shares: "list[Share]") -> None:
    values = (_as_json(url, one) for one in shares)
    rows = [
        [
            s.id,
            "public" if s.public else "link",
            s.agent,
            local_time(s.expires) if s.expires else "never",
            printable(s.path),
        ]
        for s in shares
    ]
    print_list(settings, values, ["id", "kind", "by", "expires", "path"], rows, "Nothing is shared.")


async def _revoke(client: "Client", given: str, as_path: str) -> None:
    named = [one.id for one in await client.shares() if f"/{one.id}." in given or as_path == one.path]
    for share_id in named or [given]:
        await client.revoke_share(share_id)
    say("Revoked.")
