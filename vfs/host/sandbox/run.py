"""Running one command in a sandbox, on a mount of an agent's view."""

import errno
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from backends import CairnError
from vfs.host.connect import in_workspace
from vfs.host.messages import say
from vfs.host.mounts import mount_points
from vfs.host.mounts.own_mount import while_mounted
from vfs.host.sandbox.command import run_command
from vfs.host.sandbox.environment import chosen_variables
from vfs.host.sandbox.layout import Layout
from vfs.host.sandbox.limits import Limiter, chosen_limits
from vfs.host.sandbox.summary import obstacle_lines, report_changes, unsaved_files
from vfs.host.settings import Settings
from vfs.workspace import Workspace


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
