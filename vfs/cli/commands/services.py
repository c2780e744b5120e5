"""worker and systemd: what runs as a service."""

import errno
import os
import pwd
from pathlib import Path

import click

from backends import CairnError
from vfs.cli.options import in_workspace, metrics_option, with_settings
from vfs.cli.output import print_json
from vfs.host.messages import say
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
    from vfs.host.systemd.install import CREDENTIALS, MOUNTS, File, Installation, write_all

    if not (user or folder or os.geteuid() == 0):
        raise CairnError(errno.EACCES, "Only root may install the system's units. Use sudo, or add --user.")
    account = _owner_of_home(settings)
    credentials = credentials or (folder and folder / "credentials")
    installation = Installation(
        settings,
        mounts
        or (Path.home() / "cairnfs" if user else Path(account.pw_dir, "cairnfs") if account else MOUNTS),
        credentials or (settings.home.config.parent / "credentials" if user else CREDENTIALS),
        for_user_manager=user,
        account=account.pw_name if account and not user else None,
    )
    units = folder or (_user_units() if user else Path("/etc/systemd/system"))
    files = [File(units / name, text, 0o644) for name, text in installation.units().items()]
    if not user:
        files.append(File((folder or Path("/sbin")) / "mount.cairnfs", installation.fstab_helper(), 0o755))
    files += [
        File(installation.credentials / name, text, 0o600) for name, text in installation.secrets().items()
    ]
    write_all(files)
    if settings.token and not has_joined(settings):
        say(f"MOUNTCTL_TOKEN was not saved. Put it in {installation.credentials}/AGENT.token, with mode 600.")
    for name in filter(os.environ.get, ("PGPASSWORD", "AWS_SESSION_TOKEN", "AWS_PROFILE")):
        say(f"The units will not have {name}. Give them a credential in {installation.credentials}.")
    if settings.json:
        print_json([str(file.path) for file in files])
        return
    systemctl = "systemctl --user" if user else "systemctl"
    services = "cairnfs-worker cairnfs-server cairnfs-gc.timer"
    owners = "" if has_joined(settings) else f"  {systemctl} enable --now {services}\n"
    click.echo("\n".join(f"Wrote {file.path}" for file in files))
    click.echo(
        f"\nNext{', once they are where systemd looks' if folder else ''}:\n  {systemctl} daemon-reload\n"
        f"{owners}"
        f"  {systemctl} enable --now cairnfs-mount@AGENT    # at {installation.mounts}/AGENT/workspace"
    )


@systemd.command()
@with_settings
def database(settings: Settings) -> None:
    """Run the embedded Postgres until this is stopped, as its unit does."""
    from vfs.host.systemd.database import keep_database

    keep_database(settings)


def _user_units() -> Path:
    given = os.environ.get("XDG_CONFIG_HOME", "")
    return (Path(given) if given.startswith("/") else Path.home() / ".config") / "systemd/user"


def _owner_of_home(settings: Settings) -> pwd.struct_passwd | None:
    """None for root. A service of root's would leave files in another's home that they cannot open."""
    uid = settings.home.data.stat().st_uid if settings.home.data.exists() else os.geteuid()
    try:
        return pwd.getpwuid(uid) if uid else None
    except KeyError:
        raise CairnError(
            errno.ENOENT,
            f"{settings.home.data} belongs to user {uid}, who has no account. Add one, or chown it.",
        ) from None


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
