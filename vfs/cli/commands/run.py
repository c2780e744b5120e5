"""mountctl run"""

import errno
import os
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from backends import CairnError
from vfs.cli.options import with_settings
from vfs.host.output import say
from vfs.host.settings import Settings

if TYPE_CHECKING:
    from vfs.workspace import Workspace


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
    type=click.IntRange(1, 4_000_000),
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
def run(
    settings: Settings,
    agent: str,
    command: tuple[str, ...],
    branch: str | None,
    env: tuple[str, ...],
    env_file: tuple[str, ...],
    ro_bind: tuple[str, ...],
    home: str | None,
    allow_host: tuple[str, ...],
    net: bool,
    memory: str | None,
    processes: int,
    tmp_size: str | None,
    message: str,
) -> None:
    """Run a command in a sandbox that holds only an agent's view.

    Its working folder is the workspace. It has this host's programs, but none of your files, variables or
    credentials, and no network. This says what changed, and exits as the command did; or with 1, if the
    command exited 0 and content that it wrote is still refused.

    With --allow-host it reaches the hosts that you name, and this says which others it tried.
    """
    from vfs.host.connect import in_workspace
    from vfs.host.mounts import mount_points
    from vfs.host.mounts.own_mount import while_mounted
    from vfs.host.sandbox.command import run_command
    from vfs.host.sandbox.environment import chosen_variables
    from vfs.host.sandbox.layout import Layout
    from vfs.host.sandbox.limits import Limiter, chosen_limits
    from vfs.host.sandbox.obstacles import obstacle_lines, obstacles_json
    from vfs.host.sandbox.summary import print_summary, unsaved_files

    if settings.agent not in (None, agent, "owner"):
        raise CairnError(errno.EACCES, f"{settings.agent} cannot run as {agent}. Drop --as.")
    settings = settings._replace(agent=agent)
    mount_points.require_fuse()
    variables, limiter = chosen_variables(env_file, env), Limiter(chosen_limits(memory, processes, tmp_size))
    router, network = None, None
    if net or allow_host:
        from vfs.host.sandbox.network.gateway import gateway
        from vfs.host.sandbox.network.namespace import require_programs
        from vfs.host.sandbox.network.policy import Policy
        from vfs.host.sandbox.network.proxies import Proxies, without_own_proxies
        from vfs.host.sandbox.network.routing import Router

        router = Router(Policy(allow_host, internet=net), Proxies(os.environ))
        variables = without_own_proxies(variables, os.environ)
        network = partial(gateway, router)
        require_programs()
    layout = Layout(settings, ro_bind, home, net=bool(router))
    os.chdir("/")

    async def add_branch(workspace: "Workspace") -> None:
        if branch is not None and not await workspace.branches.find(branch):
            await workspace.branches.add(branch)

    async def work(workspace: "Workspace") -> int:
        statuses: list[int] = []

        async def inside(mount: Path) -> None:
            statuses.append(await run_command(command, agent, layout, variables, mount, limiter, network))

        workspace.set_message(message)
        layout.keep_out(workspace.block_store.url)
        await while_mounted(workspace, inside, guide=True)
        status = statuses[0] or (1 if unsaved_files(workspace) else 0)
        # The terminal may have gone, and the command's status matters more.
        with suppress(OSError):
            for line in obstacle_lines(limiter, router):
                say(line)
            try:
                await print_summary(workspace, status, obstacles_json(limiter, router), json=settings.json)
            except CairnError as error:
                say(f"mountctl: What run {workspace.run} changed cannot be shown: {error.message}")
        return status

    if branch is not None:
        in_workspace(settings, add_branch)
    sys.exit(in_workspace(settings._replace(branch=branch), work, live=True, mount="a sandbox"))
