"""mountctl run"""

import sys
from typing import Any

import click

from vfs.cli.options import Bounded, with_settings
from vfs.cli.output import print_json
from vfs.host.settings import Settings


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
