"""worker and systemd: what runs as a service."""

import errno
from pathlib import Path

import click

from backends import CairnError
from vfs.cli.options import in_workspace, metrics_option, with_settings
from vfs.cli.output import print_json
from vfs.host.settings import Settings, has_joined
from vfs.host.worker.workers import Post

_FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)


@click.group()
def systemd() -> None:
    """Run mounts, the server and the worker as services."""


@systemd.command()
@click.option("--user", is_flag=True, help="For your own service manager, and not the system's.")
@click.option("--mounts", type=_FOLDER, help="Mount each agent at DIRECTORY/AGENT/workspace.")
@click.option("--credentials", type=_FOLDER, help="Where the secrets' files are kept.")
@click.option("--dir", "folder", type=_FOLDER, help="Write everything here, and not where systemd looks.")
@with_settings
def install(
    settings: Settings, user: bool, mounts: Path | None, credentials: Path | None, folder: Path | None
) -> None:
    """Write the units for this installation, and mount.cairnfs for fstab.

    It starts nothing. A database, store or S3 keys that only the environment gives are saved as credentials.
    """
    from vfs.host.systemd import install

    files, mounts = install(settings, mounts, credentials, folder, user=user)
    if settings.json:
        print_json([*map(str, files)])
        return
    systemctl = "systemctl --user" if user else "systemctl"
    services = "cairnfs-worker cairnfs-server cairnfs-gc.timer"
    owners = "" if has_joined(settings) else f"  {systemctl} enable --now {services}\n"
    click.echo("\n".join(f"Wrote {file}" for file in files))
    click.echo(
        f"\nNext{', once they are where systemd looks' if folder else ''}:\n  {systemctl} daemon-reload\n"
        f"{owners}"
        f"  {systemctl} enable --now cairnfs-mount@AGENT    # at {mounts}/AGENT/workspace"
    )


@systemd.command()
@with_settings
def database(settings: Settings) -> None:
    """Run the embedded Postgres until this is stopped, as its unit does."""
    from vfs.host.setup.lifecycle import keep_database

    keep_database(settings)


@click.command()
@metrics_option
@with_settings
def worker(settings: Settings, metrics: tuple[str, int] | None) -> None:
    """Run workflows, the search index and sources' schedules.

    It runs until it is stopped, and serves every workspace as its owner; or only the one that --workspace
    or the owner's token names. Several may run at once. mountctl up starts one in the background.
    """
    from vfs.host.connect import as_admin
    from vfs.host.worker.main import work
    from vfs.sources import require_owner

    if settings.agent:
        raise CairnError(errno.EINVAL, "A worker acts as each workspace's owner. Drop --as.")
    if settings.token or settings.workspace:
        in_workspace(settings, require_owner)
    else:
        with as_admin(settings):
            pass
    if metrics:
        from vfs.host.metrics import serve_metrics

        serve_metrics(metrics, role="worker")
    work(settings, Post(settings))
