"""mount.cairnfs, which mount(8) runs for a line of fstab. It is `mountctl mount` in mount's words."""

import grp
import os
import pwd
import sys
from pathlib import Path

import click

from backends import CairnError
from vfs.cli import main as mountctl
from vfs.cli.options import MAX_ID
from vfs.host.interpreter import use_utf8
from vfs.host.mounts import mount_points
from vfs.host.settings import read_credential

_EXIT_USAGE, _EXIT_FAILURE = 1, 32

_OWNERS = ("uid", "gid")
_WITH_VALUE = ("at", "lag", "timeout", "lease", "cache")
_SWITCHES = {"allow_other": "--allow-other", "no_guide": "--no-guide"}
_FOLDERS = {"home": "MOUNTCTL_HOME", "credentials": "CREDENTIALS_DIRECTORY"}
_KERNEL_FLAGS = ("ro", "noexec", "noatime")
# They are for mount(8) or systemd, or say what holds anyway.
_IDLE = (
    *("defaults", "auto", "noauto", "nofail", "_netdev", "user", "users", "nouser", "owner", "group"),
    *("comment", "rw", "exec", "nosuid", "nodev", "async", "atime", "relatime"),
)


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("source", metavar="AGENT[@WORKSPACE[:BRANCH]]")
@click.argument("folder", metavar="DIR")
@click.option(
    "-o",
    "options",
    multiple=True,
    help=", ".join(
        [*(f"{name}=" for name in (*_FOLDERS, *_OWNERS, *_WITH_VALUE)), *_SWITCHES, *_KERNEL_FLAGS]
    ),
)
@click.option("-s", "sloppy", is_flag=True, help="Ignore unknown options.")
@click.option("-f", "fake", is_flag=True, help="Read the options, and mount nothing.")
@click.option("-n", "-v", is_flag=True, hidden=True, expose_value=False)
@click.option("-t", hidden=True, expose_value=False)
def _helper(source: str, folder: str, options: tuple[str, ...], sloppy: bool, fake: bool) -> list[str]:
    """Serves mount -t cairnfs and fstab, as /sbin/mount.cairnfs. mountctl systemd install puts it there."""
    agent, workspace, branch = mount_points.Mounted(mount_points.OUR_TYPE, source).shows
    arguments = ["mount", "--fstab-flag=nosuid"]
    arguments += [f"--workspace={workspace}"] * bool(workspace) + [f"--branch={branch}"] * bool(branch)
    owners: dict[str, str] = {}
    for option in filter(None, ",".join(options).split(",")):
        name, _, value = option.partition("=")
        if name in _OWNERS:
            owners[name] = value
        else:
            arguments += _translate(option, sloppy=sloppy)
    arguments += _owner(owners.get("uid"), owners.get("gid"))
    if fake or _is_mounted(folder, agent, workspace, branch):
        return []
    credentials = os.environ.get("CREDENTIALS_DIRECTORY")
    if credentials and (token := read_credential(Path(credentials, f"{agent}.token"))):
        os.environ["MOUNTCTL_TOKEN"] = token
    return [*arguments, "--", agent, folder]


def _translate(option: str, *, sloppy: bool) -> list[str]:
    name, _, value = option.partition("=")
    if name in _WITH_VALUE:
        return [f"--{name}={value}"]
    if option in _SWITCHES:
        return [_SWITCHES[option]]
    if option in _KERNEL_FLAGS:
        return [f"--fstab-flag={option}"]
    if name in _FOLDERS:
        if not Path(value).is_absolute() or not Path(value).is_dir():
            raise click.UsageError(f"{name}= needs the full path of a folder that exists.")
        os.environ[_FOLDERS[name]] = value
    elif name == "remount":
        raise click.UsageError("A mount's options cannot change. Unmount it, and mount it again.")
    elif name in ("token", "database", "password"):
        raise click.UsageError(
            f"Every user could read {name}=. Put it in a file, and give credentials=FOLDER."
        )
    elif not (sloppy or name in _IDLE or name.lower().startswith("x-")):
        raise click.UsageError(f"There is no option {name[:40]!r}.")
    return []


def _owner(user: str | None, group: str | None) -> list[str]:
    if user is None:
        if group is not None:
            raise click.UsageError("gid= goes with uid=. Give both.")
        return []
    try:
        uid, gid = (int(user), int(user)) if _is_id(user) else pwd.getpwnam(user)[2:4]
    except KeyError:
        raise click.UsageError(
            f"There is no user {user[:40]!r}. Give uid= a user's name or number."
        ) from None
    if group is not None:
        try:
            gid = int(group) if _is_id(group) else grp.getgrnam(group).gr_gid
        except KeyError:
            raise click.UsageError(
                f"There is no group {group[:40]!r}. Give gid= a group's name or number."
            ) from None
    return [f"--uid={uid}", f"--gid={gid}"]


def _is_id(text: str) -> bool:
    return text.isdecimal() and len(text) <= len(str(MAX_ID)) and int(text) <= MAX_ID


def _is_mounted(folder: str, agent: str, workspace: str, branch: str | None) -> bool:
    """mount -a knows a mounted line only by its source, which the kernel always shows with the workspace."""
    mounted = mount_points.our_mounts().get(path := mount_points.real_path(folder))
    return (
        mounted is not None
        and mounted.shows == (agent, workspace or mounted.shows[1], branch)
        and not mount_points.is_dead(path)
    )


def main() -> None:
    use_utf8()
    try:
        arguments = _helper(prog_name="mount.cairnfs", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        sys.exit(_EXIT_USAGE)
    except (CairnError, OSError) as error:
        click.echo(f"mount.cairnfs: {error}", err=True)
        sys.exit(_EXIT_FAILURE)
    if arguments:
        sys.argv[1:] = arguments
        try:
            mountctl()
        except SystemExit as end:
            sys.exit(end.code and (_EXIT_USAGE if end.code == click.UsageError.exit_code else _EXIT_FAILURE))


if __name__ == "__main__":
    main()
