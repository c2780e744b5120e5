"""mountctl sync"""

import errno
import signal
from pathlib import Path
from typing import TYPE_CHECKING

import click

from backends import CairnError
from backends.decoding import local_text
from vfs.cli.options import with_settings
from vfs.cli.output import print_json
from vfs.formats.paths import display_path
from vfs.formats.quantities import plural
from vfs.host.messages import say
from vfs.host.settings import DEFAULT_WORKSPACE, Settings, server_url

if TYPE_CHECKING:
    from vfs.sync.round import Missing
    from vfs.sync.syncer import Syncer

_MAX_TOKEN_FILE_LENGTH = 4096


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--url", envvar="MOUNTCTL_URL", metavar="URL", help="The server. Or set MOUNTCTL_URL.")
@click.option(
    "--token-file",
    type=click.Path(path_type=Path),
    help="A file with the agent's token. Or set MOUNTCTL_TOKEN.",
)
@click.option("--once", is_flag=True, help="End when both sides agree.")
@click.option("--adopt", is_flag=True, help="Begin with a folder that has files, and send them.")
@click.option(
    "--missing",
    type=click.Choice(["restore", "remove"]),
    help="Fetch again all that is now gone from DIR, or remove it from the workspace, however much it is.",
)
@click.option(
    "--timeout",
    type=click.IntRange(0),
    default=30,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait for the server when starting and ending.",
)
@with_settings
def sync(
    settings: Settings,
    folder: Path,
    url: str | None,
    token_file: Path | None,
    once: bool,
    adopt: bool,
    missing: "Missing | None",
    timeout: int,
) -> None:
    """Keep a plain folder in step with the workspace, over REST.

    It needs no FUSE and no database: only the address of mountctl serve, and an agent's token.
    """
    from vfs.sync.remote import Remote
    from vfs.sync.syncer import open_syncer

    def tell(action: str, path: bytes, note: str) -> None:
        if settings.json:
            print_json({"action": action, "path": path, "note": note or None}, indent=None)
        else:
            click.echo(f"{action:<12} {display_path(path)}" + (f" ({note})" if note else ""))

    root = folder.resolve()
    if settings.agent:
        raise click.UsageError("sync acts as its token's agent. Drop --as.")
    if not (url := url or server_url(settings)):
        raise click.UsageError("Give the address of mountctl serve, with --url or in MOUNTCTL_URL.")
    remote = Remote(url, settings.workspace or DEFAULT_WORKSPACE, _token(settings, token_file, root))
    with open_syncer(root, remote, tell, say, adopt=adopt, retry_timeout=timeout) as syncer:
        if not once:
            _stop_on_signal(syncer)
        syncer.once(missing)
        if not once:
            say(f"Keeping {root} in step. Stop with Ctrl-C.")
            syncer.until_stopped()
        if count := len(syncer.report.problems) + syncer.report.turned_back:
            raise CairnError(errno.EIO, f"{plural(count, 'change')} did not land. See {root}/.vfs/errors.")


def _token(settings: Settings, file: Path | None, root: Path) -> str:
    for kept in (file, settings.home.config, settings.home.data / "postgres"):
        if kept and kept.resolve().is_relative_to(root) and kept.exists():
            raise CairnError(errno.EINVAL, f"{kept} has secrets, and would be synced. Move it out of {root}.")
    token = settings.token
    if file:
        try:
            with file.open("rb") as opened:
                token = local_text(opened.read(_MAX_TOKEN_FILE_LENGTH), "The token's file").strip()
        except OSError as error:
            # The name is not quoted back, because it may be the token itself.
            raise CairnError(
                errno.ENOENT, f"The token's file cannot be read: {error.strerror}. Check --token-file."
            ) from None
    if not token:
        raise click.UsageError(
            "Put a token from mountctl agent token NAME in MOUNTCTL_TOKEN, or in the file of --token-file."
        )
    return token


def _stop_on_signal(syncer: "Syncer") -> None:
    """A second signal ends the process at once."""

    def stop(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        syncer.stop()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
