"""up, down, mount, unmount, run, check and status."""

import errno
import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

import click

from backends import CairnError
from vfs.cli.commands.index import lag_text
from vfs.cli.options import MAX_ID, Bounded, metrics_option, with_settings
from vfs.cli.output import print_json, print_or_json, print_table
from vfs.formats.paths import printable
from vfs.host.messages import say
from vfs.host.mounts import mount_points
from vfs.host.settings import Settings

_CHECK_SECONDS = 5
_ID = Bounded(0, MAX_ID)
_force = click.option("--force", is_flag=True, help="Commit what is open and unmount, even if it is in use.")


class _Seconds(click.FloatRange):
    name = "seconds"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if str(value).lower().strip("+-") == "nan":
            self.fail("it is not a number.", param, ctx)
        return super().convert(value, param, ctx)


@click.command()
@click.argument("folder", metavar="[DIR]", required=False)
@with_settings
def up(settings: Settings, folder: str | None) -> None:
    """Start the database, bring back earlier mounts, and mount DIR.

    Unless a database is set, a private Postgres is installed and started. DIR is mounted as the owner.
    A worker is started too, for the search index and sources' schedules.
    """
    from vfs.host.setup.lifecycle import bring_up

    path = mount_points.real_path(folder) if folder else None
    is_new, mounts, failures = bring_up(settings, path)
    if settings.json:
        from vfs.host.doctor.status import host_status

        print_json(host_status(settings))
    elif is_new:
        click.echo(_first_steps(path))
    elif not mounts:
        say("Nothing is mounted. Next: mountctl up DIR, or mountctl mount AGENT DIR")
    if failures and not path:
        sys.exit(1)


def _first_steps(folder: Path | None) -> str:
    commands = [
        f"echo hello > {shlex.quote(str(folder / 'hello.md'))}" if folder else "mountctl up ~/workspace",
        "mountctl agent add researcher read:/ write:/research",
        "mountctl mount researcher ~/researcher",
    ]
    programs = Path(sys.executable).parent
    found = shutil.which("mountctl")
    if found and Path(found).resolve() == (programs / "mountctl").resolve():
        hint = f"mountctl is on your PATH, as {found}."
    else:
        hint = f'To get mountctl on your PATH:\n  export PATH="$PATH":{shlex.quote(str(programs))}'
    return f"\n{hint}\n\nNext:\n" + "\n".join(f"  {command}" for command in commands)


@click.command()
@_force
@with_settings
def down(settings: Settings, force: bool) -> None:
    """Unmount all, and stop the worker and database. Nothing is lost."""
    from vfs.host.setup.lifecycle import take_down

    take_down(settings, force=force)


@click.command()
@click.argument("agent")
@click.argument("folder", metavar="DIR")
@click.option("--branch", metavar="NAME", help="Mount a branch, and not the live tree.")
@click.option(
    "--at", metavar="WHEN", help="Mount the tree as it was at a commit, tag, time or age, read-only."
)
@click.option(
    "--lag", type=_Seconds(0, 3600), default=0, help="Let opens and listings be this old, for speed."
)
@click.option("--allow-other", is_flag=True, help="Let other users in; show stored owners and check modes.")
@click.option("--uid", type=_ID, help="Let other users in, and show every file as this user's.")
@click.option("--gid", type=_ID, help="And as this group's. The default is the number of --uid.")
@click.option("--no-guide", is_flag=True, help="Hide WORKSPACE.md.")
@click.option("--foreground", is_flag=True, help="Serve from this process until it is stopped.")
@click.option(
    "--timeout", type=_Seconds(1, 86400), default=30, show_default=True, help="How long an outage may block."
)
@click.option(
    "--lease",
    type=_Seconds(1, 600),
    default=10,
    show_default=True,
    help="How long locks outlive a dead mount.",
)
@click.option(
    "--cache",
    type=click.IntRange(0),
    metavar="MIB",
    default=1024,
    show_default=True,
    help="Size of the disk cache.",
)
@metrics_option
@click.option("--fstab-flag", "flags", multiple=True, hidden=True)
@with_settings
def mount(
    settings: Settings, agent: str, folder: str, no_guide: bool, foreground: bool, cache: int, **options: Any
) -> None:
    """Mount an agent's view. It is usable when this returns.

    DIR may be /dev/fd/N: a /dev/fuse that a supervisor has opened and mounted. That is served in the
    foreground, and needs no privilege.
    """
    from vfs.host.mounts import mounting
    from vfs.host.mounts.records import MountRecord

    if None not in (options["branch"], options["at"]):
        raise click.UsageError(
            "Give --branch or --at, not both. mountctl branch add --at starts a branch in the past."
        )
    if settings.agent not in (None, agent, "owner"):
        raise CairnError(errno.EACCES, f"{settings.agent} cannot mount {agent}'s view. Drop --as.")
    uid, gid = options.pop("uid"), options.pop("gid")
    if uid is not None:
        options |= {"allow_other": True, "owner": (uid, uid if gid is None else gid)}
    elif gid is not None:
        raise click.UsageError("--gid goes with --uid. Give both.")
    is_descriptor = mount_points.descriptor_in(folder) is not None
    path = Path(folder) if is_descriptor else mount_points.real_path(folder)
    foreground = foreground or is_descriptor
    record = MountRecord(
        bytes(path),
        agent,
        settings.workspace,
        settings.token,
        cache_mib=cache,
        guide=not no_guide,
        comes_back=not (foreground or options["flags"]),
        **options,
    )
    mounting.start(settings, record, foreground=foreground)
    if record.comes_back:
        say(f"{path} is mounted as {agent}.")


@click.command()
@click.argument("folder", metavar="DIR")
@_force
@with_settings
def unmount(settings: Settings, folder: str, force: bool) -> None:
    """Unmount DIR, and do not bring it back."""
    from vfs.host.mounts import mounting
    from vfs.host.mounts.records import MountRecords

    path, records = mount_points.real_path(folder), MountRecords(settings.home)
    if not records.get(path) and not mount_points.is_ours(path):
        raise CairnError(errno.ENOENT, f"{path} is not a cairnfs mount. See mountctl status.")
    mounting.stop(settings, path, force=force)
    records.forget(path)


@click.command()
@click.argument("agent")
@click.argument("command", metavar="-- COMMAND...", nargs=-1, required=True)
@click.option("--branch", metavar="NAME", help="Work in this branch, which is made if need be.")
@click.option("--env", "-e", multiple=True, metavar="NAME[=VALUE]", help="Set a variable, or pass yours on.")
@click.option("--env-file", multiple=True, metavar="FILE", help="Set the variables in a .env file.")
@click.option(
    "--ro-bind", multiple=True, metavar="PATH[:INSIDE]", help="Let it read a file or folder of yours."
)
@click.option("--home", metavar="DIR", help="Its home folder, kept between runs and outside history.")
@click.option("--allow-host", multiple=True, metavar="HOST[:PORT]", help="Let it reach this host.")
@click.option(
    "--net", is_flag=True, help="Let it reach the internet, but not this host or private addresses."
)
@click.option("--memory", metavar="SIZE", help="Its limit of memory.  [default: half of this host's]")
@click.option(
    "--processes",
    type=Bounded(1, 4_000_000),
    default=4096,
    show_default=True,
    metavar="N",
    help="Its limit of processes and threads.",
)
@click.option(
    "--tmp-size", metavar="SIZE", help="The size of each temporary folder.  [default: a quarter of --memory]"
)
@click.option("-m", "--message", default="", help="The message of its commits.")
@with_settings
def run(settings: Settings, agent: str, command: tuple[str, ...], **options: Any) -> None:
    """Run a command in a sandbox that holds only an agent's view.

    Its working folder is the workspace. It has this host's programs, but none of your files, variables or
    credentials, and no network. This says what changed, and exits as the command did; or with 1, if the
    command exited 0 and content that it wrote is still refused.

    With --allow-host it reaches the hosts that you name, and this says which others it tried.
    """
    from vfs.host.sandbox.run import SandboxOptions, run_in_sandbox

    sys.exit(run_in_sandbox(settings, agent, command, SandboxOptions(**options), print_json))


@click.command()
@click.argument("folder", metavar="DIR")
@with_settings
def check(settings: Settings, folder: str) -> None:
    """Succeed if DIR is a live mount that can reach its database."""
    path = mount_points.real_path(folder)
    if not mount_points.is_ours(path):
        raise CairnError(
            errno.ENOENT, f"{path} is not a cairnfs mount. Mount it with mountctl up or mountctl mount."
        )
    if mount_points.is_dead(path):
        raise CairnError(
            errno.ENOTCONN, f"The mount at {path} is dead: its process has ended. Run mountctl up."
        )
    if reason := mount_points.probe(["cat", path / ".vfs/status"], _CHECK_SECONDS):
        raise CairnError(
            errno.EIO,
            f"The mount at {path} is not working ({reason}). See {path}/.vfs/errors, and mountctl status.",
        )
    agent, workspace, _ = mount_points.mount_table()[path].shows
    found = {"path": str(path), "agent": agent, "workspace": workspace}
    print_or_json(settings, found, f"{path} is mounted as {agent} in workspace {workspace}, and working.")


@click.command()
@click.option("--all", "everywhere", is_flag=True, help="Also list every host's leases, with their versions.")
@with_settings
def status(settings: Settings, everywhere: bool) -> None:
    """Show the database, the worker, the index and the mounts."""
    from vfs.host.doctor.status import host_status, lease_json, live_leases

    state = host_status(settings)
    if everywhere:
        state["leases"] = [lease_json(lease) for lease in live_leases(settings)]
    if settings.json:
        print_json(state)
        return
    click.echo(f"database:  {state['database']}\nstore:     {state['store'] or 'unknown'}")
    click.echo(f"workspace: {state['workspace']}\nstate:     {state['problem'] or 'running'}")
    pid, log = state["worker"]["pid"], state["worker"]["log"]
    worker = f"pid {pid}" if pid else "not running (mountctl up starts it)"
    click.echo(f"worker:    {worker}{f', log in {log}' if log else ''}")
    if state["index"]:
        click.echo(f"index:     {lag_text(state['index'])}")
    rows = [
        [
            os.fsencode(m["path"]).decode(errors="replace"),
            m["agent"],
            m["workspace"]
            + (f" (branch {m['branch']})" if m["branch"] else "" if m["at"] is None else f" (at {m['at']})"),
            str(m["run"]),
            str(m["pid"] or "stopped"),
        ]
        for m in state["mounts"] + state["stopped"]
    ]
    if rows:
        click.echo()
        print_table(["mount", "agent", "workspace", "run", "pid"], rows)
    if state.get("leases"):
        click.echo()
        columns = ("host", "pid", "version", "schema_version", "workspace", "agent", "mount", "since")
        rows = [[printable(str(lease[name] or "-")) for name in columns] for lease in state["leases"]]
        print_table([name.removesuffix("_version") for name in columns], rows)
