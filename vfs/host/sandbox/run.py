"""Running one command in a sandbox, and saying what it changed and what the sandbox kept it from."""

import errno
import os
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from backends import CairnError
from backends.postgres.arguments import Selection
from vfs.client.shapes import Conflict, Effect
from vfs.control.reports import conflict_lines, mountctl_for
from vfs.core.local.rejected import RejectedFile
from vfs.formats.paths import display_path, path_text, printable
from vfs.formats.quantities import plural
from vfs.host.connect import in_workspace
from vfs.host.messages import say
from vfs.host.mounts import mount_points
from vfs.host.mounts.own_mount import while_mounted
from vfs.host.sandbox.command import run_command
from vfs.host.sandbox.layout import Layout, chosen_variables
from vfs.host.sandbox.limits import Limiter, chosen_limits
from vfs.host.settings import Settings
from vfs.workspace import Workspace

if TYPE_CHECKING:
    from vfs.host.sandbox.network.routing import Router

_MAX_CHANGES, _MAX_REFUSALS, _MAX_HOSTS = 20, 20, 20


class SandboxOptions(NamedTuple):
    """The options of `mountctl run`, which its --help describes."""

    branch: str | None
    env: tuple[str, ...]
    env_file: tuple[str, ...]
    ro_bind: tuple[str, ...]
    home: str | None
    allow_host: tuple[str, ...]
    net: bool
    memory: str | None
    processes: int
    tmp_size: str | None
    message: str


def run_in_sandbox(
    settings: Settings,
    agent: str,
    command: tuple[str, ...],
    options: SandboxOptions,
    print_json: Callable[[object], None],
) -> int:
    """Returns the exit status."""
    if settings.agent not in (None, agent, "owner"):
        raise CairnError(errno.EACCES, f"{settings.agent} cannot run as {agent}. Drop --as.")
    settings, branch = settings._replace(agent=agent), options.branch
    mount_points.require_fuse()
    variables = chosen_variables(options.env_file, options.env)
    limiter = Limiter(chosen_limits(options.memory, options.processes, options.tmp_size))
    router, network = None, None
    if options.net or options.allow_host:
        from vfs.host.sandbox.network.gateway import gateway
        from vfs.host.sandbox.network.namespace import require_programs
        from vfs.host.sandbox.network.policy import Policy
        from vfs.host.sandbox.network.proxies import Proxies, without_own_proxies
        from vfs.host.sandbox.network.routing import Router

        router = Router(Policy(options.allow_host, internet=options.net), Proxies(os.environ))
        variables = without_own_proxies(variables, os.environ)
        network = partial(gateway, router)
        require_programs()
    layout = Layout(settings, options.ro_bind, options.home, net=bool(router))
    os.chdir("/")

    async def add_branch(workspace: Workspace) -> None:
        if branch is not None and not await workspace.branches.find(branch):
            await workspace.branches.add(branch)

    async def work(workspace: Workspace) -> int:
        workspace.set_message(options.message)
        layout.keep_out(workspace.block_store.url)
        inside = partial(run_command, command, agent, layout, variables, limiter, network)
        status = await while_mounted(workspace, inside, guide=True) or (1 if unsaved_files(workspace) else 0)
        # The terminal may have gone, and the command's status matters more.
        with suppress(OSError):
            for line in obstacle_lines(limiter, router):
                say(line)
            try:
                await report_changes(
                    workspace, status, limiter, router, print_json if settings.json else None
                )
            except CairnError as error:
                say(f"mountctl: What run {workspace.run} changed cannot be shown: {error.message}")
        return status

    if branch is not None:
        in_workspace(settings, add_branch)
    return in_workspace(settings._replace(branch=branch), work, live=True, mount="a sandbox")


def unsaved_files(workspace: Workspace) -> list[RejectedFile]:
    """What the run wrote that is still refused."""
    return [file for file in workspace.rejected_files() if file.is_unsaved]


def _refusal_lines(workspace: Workspace) -> list[str]:
    latest = workspace.recent_refusals[-_MAX_REFUSALS:]
    lines = [f"Refused: {printable(' '.join(refusal.message.splitlines()))}" for refusal in latest]
    if (count := workspace.opened.audit.refusal_count) != len(latest):
        lines.append(f"Refused: {count - len(latest):,} more before these, {count:,} in all.")
    if unsaved := unsaved_files(workspace):
        lines.append(f"Still refused, with the reasons in .vfs/errors: {plural(len(unsaved), 'file')}")
        lines += [f"  {display_path(file.path)}" for file in unsaved[:_MAX_REFUSALS]]
        if len(unsaved) > _MAX_REFUSALS:
            lines.append(f"  and {len(unsaved) - _MAX_REFUSALS:,} more")
    return lines


async def report_changes(
    workspace: Workspace,
    status: int,
    limiter: Limiter,
    router: "Router | None",
    print_json: Callable[[object], None] | None,
) -> None:
    """In words, unless there is a `print_json`."""
    branch = await workspace.branches.current()
    changes = await (
        workspace.branches.changes(branch)
        if branch
        else workspace.history.changes(Selection(run=workspace.run))
    )
    proposals = [
        review.request.id
        async for review in workspace.requests.all(agent=workspace.agent, pending=True)
        if review.request.run == workspace.run
    ]
    refusals = [refusal.message for refusal in workspace.recent_refusals]
    conflicts = await workspace.conflicts.own()
    if print_json:
        rejected = [{"path": path_text(f.path), "reason": f.reason} for f in unsaved_files(workspace)]
        print_json(
            {"run": workspace.run, "status": status, "branch": branch and branch.name}
            | {"blocked": [*map(str, router.blocked if router else ())], "limits": [*limiter.hit]}
            | {"changes": [Effect.of(change.effect).as_json() for change in changes]}
            | {"conflicts": [Conflict.of(conflict).as_json() for conflict in conflicts]}
            | {"requests": proposals, "refusals": refusals}
            | {"refusal_count": workspace.opened.audit.refusal_count, "rejected": rejected}
        )
        return
    mountctl = mountctl_for(workspace)
    count = plural(len(changes), "change") if changes else "no changes"
    subject = f"Branch {branch.name} holds" if branch else f"Run {workspace.run} of {workspace.agent} made"
    lines = [f"{subject} {count}{':' if changes else '.'}"]
    listed = [change for change in changes if not change.is_quiet][:_MAX_CHANGES]
    lines += [f"  {change.effect}" for change in listed]
    if rest := len(changes) - len(listed):
        lines.append(f"  and {rest:,} more" if listed else "  all in git's or SQLite's own files")
    lines += _refusal_lines(workspace)
    lines += conflict_lines(conflicts, f"{mountctl} conflicts show ", f"{mountctl} conflicts")
    lines += [f"Proposed, and waiting for a person: {mountctl} request show {one}" for one in proposals]
    if changes and branch:
        ways = {"See it: ": "diff", "Merge:  ": "merge", "Submit: ": "submit", "Drop it:": "remove"}
        lines += [f"{label} {mountctl} branch {verb} {branch.name}" for label, verb in ways.items()]
    elif changes:
        lines.append(f"See it:  {mountctl} log -p --run {workspace.run}")
        lines.append(f"Undo it: {mountctl} undo --run {workspace.run}")
    say("\n".join(lines))


def obstacle_lines(limiter: Limiter, router: "Router | None") -> Iterator[str]:
    if router:
        blocked = [*router.blocked]
        why = " is not a public address" * router.policy.internet
        for target in blocked[:_MAX_HOSTS]:
            yield f"Blocked: {target}{why}. To allow it: --allow-host {shlex.quote(str(target))}"
        if len(blocked) > _MAX_HOSTS:
            yield f"Blocked: {len(blocked) - _MAX_HOSTS:,} more, which --json lists."
        for target, reason in [*router.failures.items()][:_MAX_HOSTS]:
            yield f"Not reached: {target}: {reason}."
        if router.waited_at:
            yield f"Limit: connections waited, since {router.waited_at:,} were open. Use fewer at once."
    for flag, sentence in limiter.hit.items():
        yield f"Limit: {sentence} Raise it with --{flag}."
