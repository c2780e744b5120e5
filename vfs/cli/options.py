"""The options that every command takes, before or after its name."""

import re
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import click

from vfs.host.settings import Settings, load_settings

# Of a user or a group. The next one stands for none.
MAX_ID = (1 << 32) - 2

F = TypeVar("F", bound=Callable[..., Any])

RUN = click.IntRange(1, (1 << 63) - 1)

_FLAGS = "cairnfs.flags"
_OPTIONS = [
    ("--workspace", "workspace", "NAME", "The workspace to use. The default is main."),
    ("--as", "agent", "AGENT", "Act as this agent, within its view."),
    ("--database", "database", "URL", "A Postgres URL, env:NAME or file:PATH. Or set MOUNTCTL_DATABASE."),
    ("--store", "store", "URL", "s3://BUCKET/PREFIX or a folder. Or set MOUNTCTL_STORE."),
    ("--json", "json", None, "Print JSON."),
]


def _remember(ctx: click.Context, option: click.Parameter, value: str | bool | None) -> None:
    if value not in (None, False):
        ctx.meta.setdefault(_FLAGS, {})[(option.name or "").removeprefix("global_")] = value


def _agent_names(ctx: click.Context, option: click.Parameter, typed: str) -> list[str]:
    from vfs.cli.completion import agent_names

    return [item.value for item in agent_names(ctx, typed)]


def global_options(*, hidden: bool) -> Callable[[F], F]:
    def add(function: F) -> F:
        for flag, name, metavar, text in reversed(_OPTIONS):
            function = click.option(
                flag,
                f"global_{name}",
                metavar=metavar,
                is_flag=metavar is None,
                help=text,
                hidden=hidden,
                expose_value=False,
                callback=_remember,
                shell_complete=_agent_names if name == "agent" else None,
            )(function)
        return function

    return add


def settings_of(ctx: click.Context) -> Settings:
    return load_settings(**ctx.meta.get(_FLAGS, {}))


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Passes the `Settings` as the first argument."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        command(settings_of(click.get_current_context()), **arguments)

    return global_options(hidden=True)(run)


def _address(ctx: click.Context, option: click.Parameter, text: str | None) -> tuple[str, int] | None:
    if text is None:
        return None
    found = re.fullmatch(r"(?:(?:([\w.-]+)|\[([0-9a-fA-F:]+)\])?:)?(\d{1,5})", text.strip(), re.ASCII)
    if not found or not 0 < int(found[3]) < 1 << 16:
        raise click.BadParameter("give a port from 1 to 65535, as in 9420, 0.0.0.0:9420 or [::1]:9420.")
    return found[1] or found[2] or "127.0.0.1", int(found[3])


metrics_option = click.option(
    "--metrics",
    metavar="[HOST:]PORT",
    envvar="MOUNTCTL_METRICS",
    callback=_address,
    help="Serve Prometheus metrics there. HOST is 127.0.0.1 by default.",
)
