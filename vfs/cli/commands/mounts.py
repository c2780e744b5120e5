"""up, down, mount, unmount, check and status."""

import errno
import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from backends import CairnError
from vfs.cli.options import MAX_ID, metrics_option, with_settings
from vfs.host.output import print_json, print_table, say
from vfs.host.settings import DEFAULT_WORKSPACE, Settings

if TYPE_CHECKING:
    from vfs.workspace import Workspace

_CHECK_SECONDS = 5
_ID = click.IntRange(0, MAX_ID)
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
    from vfs.host.connect import in_workspace, installation_id
    from vfs.host.mounts import mount_points, mounting
    from vfs.host.mounts.records import MountRecord, MountRecords
    from vfs.host.setup.database import start_embedded
    from vfs.host.worker import workers

    records = MountRecords(settings.home)
    path = mount_points.real_path(folder) if folder else None
    earlier = records.get(path) if path else None
    if path and not mounting.is_serving(settings, path):
        records.log_file(path)
        mount_points.require_fuse()
        mount_points.prepare(path)
    if not settings.database:
        start_embedded(settings)

    async def identify(workspace: "Workspace") -> tuple[str, str, bool]:
        is_alone = [agent.owner for agent in await workspace.agents.all()] == [True]
        return workspace.agent, workspace.name, is_alone

    wanted = {record.path: record for record in records.all() if record.comes_back}
    is_new = not wanted
    if path or not wanted:
        agent, name, is_alone = in_workspace(settings, identify)
        is_new = is_new and is_alone
        same = (agent, name, installation_id(settings), True)
        if path and not (
            earlier
            and (earlier.agent, earlier.workspace, earlier.installation, earlier.comes_back) == same
            and (earlier.branch, earlier.at) == (None, None)
        ):
            wanted[path] = MountRecord(bytes(path), agent, name, settings.token)
    failures = 0
    for record in wanted.values():
        try:
            if not (mounting.is_serving(settings, record.path) and records.get(record.path) == record):
                mounting.start(settings, record)
            say(f"{record.path} is mounted as {record.agent}.")
        except (CairnError, OSError) as error:
            if record.path == path:
                raise
            failures += 1
            say(f"mountctl: {record.path} did not come back: {error} (mountctl unmount forgets it.)")
    try:
        workers.start_if_allowed(settings)
    except CairnError as error:
        say(f"mountctl: No worker was started: {error}")
    if settings.json:
        print_json(_status(settings))
    elif is_new:
        click.echo(_first_steps(path))
    elif not wanted:
        say("Nothing is mounted. Next: mountctl up DIR, or mountctl mount AGENT DIR")
    if failures and not path:
        sys.exit(1)


def _first_steps(folder: Path | None) -> str:
    import shutil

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
    from vfs.host.mounts import mount_points, mounting
    from vfs.host.mounts.records import MountRecords
    from vfs.host.worker import workers

    busy, records = [], MountRecords(settings.home)
    for record in records.all():
        try:
            # A process may go on serving a container after its folder here was unmounted.
            if records.pid(record.path) or mount_points.is_dead(record.path):
                mounting.stop(settings, record.path, force=force)
                say(f"Unmounted {record.path}.")
        except CairnError as error:
            busy.append(error.message)
    if busy:
        raise CairnError(errno.EBUSY, "\n".join(busy))
    if workers.stop_all(settings.home):
        say("Stopped the worker.")
    server = settings.home.embedded()
    if server.running():
        server.stop()
        say("Stopped the database.")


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
    from vfs.host.mounts import mount_points, mounting
    from vfs.host.mounts.descriptors import descriptor_in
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
    is_descriptor = descriptor_in(folder) is not None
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
    from vfs.host.mounts import mount_points, mounting
    from vfs.host.mounts.records import MountRecords

    path, records = mount_points.real_path(folder), MountRecords(settings.home)
    if not records.get(path) and not mount_points.is_ours(path):
        raise CairnError(errno.ENOENT, f"{path} is not a cairnfs mount. See mountctl status.")
    mounting.stop(settings, path, force=force)
    records.forget(path)


@click.command()
@click.argument("folder", metavar="DIR")
@with_settings
def check(settings: Settings, folder: str) -> None:
    """Succeed if DIR is a live mount that can reach its database."""
    from vfs.host.mounts import mount_points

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
    if settings.json:
        print_json({"path": str(path), "agent": agent, "workspace": workspace})
    else:
        click.echo(f"{path} is mounted as {agent} in workspace {workspace}, and working.")


@click.command()
@click.option("--all", "everywhere", is_flag=True, help="Also list every host's leases, with their versions.")
@with_settings
def status(settings: Settings, everywhere: bool) -> None:
    """Show the database, the worker, the index and the mounts."""
    state = _status(settings)
    if everywhere:
        from vfs.host.leases import lease_json, live_leases, print_leases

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
        from vfs.cli.commands.index import lag_text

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
        print_leases(state["leases"])


def _name_and_index(settings: Settings) -> tuple[str | None, dict[str, Any] | None]:
    """None where the workspace cannot be opened, which must not hide the rest. A token knows its name."""
    from vfs.host.connect import in_workspace
    from vfs.search.state import index_state

    async def look(workspace: Any) -> tuple[str, dict[str, Any]]:
        return workspace.name, await index_state(workspace)

    try:
        return in_workspace(settings, look)
    except CairnError:
        return None, None


def _status(settings: Settings) -> dict[str, Any]:
    from backends.postgres.admin.owner import administer
    from backends.postgres.driver.urls import check_url, without_password
    from vfs.host.connect import database_url
    from vfs.host.mounts.records import MountRecords
    from vfs.host.worker.workers import worker_state

    url = check_url(settings.database or settings.home.embedded().url)
    store = problem = None
    try:
        with administer(database_url(settings)) as admin:
            store = admin.installation().store
    except CairnError as error:
        problem = error.message
    name, index = (None, None) if problem else _name_and_index(settings)
    records = MountRecords(settings.home)
    mounts = [
        {"path": str(r.path), "agent": r.agent, "workspace": r.workspace, "pid": records.pid(r.path)}
        | {"log": str(records.log_file(r.path)), "run": r.run, "branch": r.branch, "at": r.at and int(r.at)}
        for r in records.all()
    ]
    return {
        "database": without_password(url),
        "store": store,
        "workspace": name or settings.workspace or DEFAULT_WORKSPACE,
        "running": problem is None,
        "problem": problem,
        "worker": worker_state(settings),
        "index": index,
        "mounts": [entry for entry in mounts if entry["pid"]],
        "stopped": [entry for entry in mounts if not entry["pid"]],
    }
