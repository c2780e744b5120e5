"""mountctl completion, and the values that a shell offers. They follow from the parameters' names."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import click
from click.shell_completion import CompletionItem, get_completion_class

from backends import CairnError
from vfs.cli.options import settings_of

Offer = Callable[[click.Context, str], list[CompletionItem]]

_WAIT_SECONDS = 3


def teach(command: click.Command, *, names_agents: bool = False) -> None:
    """Teaches a command and those beneath it."""
    teach_parameters(command, names_agents=names_agents)
    for name, inner in command.commands.items() if isinstance(command, click.Group) else ():
        teach(inner, names_agents=command.name == "agent" and name != "add")


def teach_parameters(command: click.Command, *, names_agents: bool = False) -> None:
    """With `names_agents`, an argument called `name` is an agent that exists."""
    for parameter in command.params:
        if offer := _offer_for(parameter, names_agents):
            parameter.shell_complete = offer  # type: ignore[method-assign,assignment]


def _offer_for(parameter: click.Parameter, names_agents: bool) -> Offer | None:
    shown = (parameter.metavar or parameter.name or "").upper().strip("[].")
    if shown == "AGENT" or (names_agents and parameter.name == "name"):
        return agent_names
    if shown in ("DIR", "PATH", "FILE"):
        return partial(_left_to_the_shell, "dir" if shown == "DIR" else "file")
    return None


def _left_to_the_shell(kind: str, ctx: click.Context, typed: str) -> list[CompletionItem]:
    return [CompletionItem(typed, kind)]


def agent_names(ctx: click.Context, typed: str) -> list[CompletionItem]:
    """Nothing, and no complaint, if the database does not answer soon: the user is in mid-line."""
    from vfs.host.connect import in_workspace

    names: list[str] = []

    def ask() -> None:
        with suppress(CairnError, OSError):
            agents = in_workspace(settings_of(ctx), lambda workspace: workspace.agents.all())
            names.extend(agent.name for agent in agents)

    asking = threading.Thread(target=ask, daemon=True)
    asking.start()
    asking.join(_WAIT_SECONDS)
    return [CompletionItem(name) for name in names if name.startswith(typed)]


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that completes mountctl in a shell.

    \b
    ~/.bashrc:                   eval "$(mountctl completion bash)"
    ~/.zshrc, after compinit:    eval "$(mountctl completion zsh)"
    ~/.config/fish/config.fish:  mountctl completion fish | source
    """
    script = get_completion_class(shell)
    assert script
    click.echo(script(ctx.find_root().command, {}, "mountctl", "_MOUNTCTL_COMPLETE").source())
