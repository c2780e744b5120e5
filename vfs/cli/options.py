"""What commands share: their common options, the settings that those give, and opening the workspace."""

import re
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from functools import partial, reduce, wraps
from inspect import iscoroutinefunction
from typing import TYPE_CHECKING, Any, TypeVar

import click

from vfs.host.settings import Settings, load_settings

if TYPE_CHECKING:
    from vfs.formats.tables import LoadOptions
    from vfs.workspace import Workspace

# Of a user or a group. The next one stands for none.
MAX_ID = (1 << 32) - 2

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_FLAGS = "cairnfs.flags"
_OPTIONS = [
    ("--workspace", "workspace", "NAME", "The workspace to use. The default is main."),
    ("--as", "agent", "AGENT", "Act as this agent, within its view."),
    ("--database", "database", "URL", "A Postgres URL, env:NAME or file:PATH. Or set MOUNTCTL_DATABASE."),
    ("--store", "store", "URL", "s3://BUCKET/PREFIX or a folder. Or set MOUNTCTL_STORE."),
    ("--json", "json", None, "Print JSON."),
]


class Bounded(click.ParamType[int]):
    """An integer whose upper bound is only what the code can hold, so --help leaves its range out."""

    name = "integer"

    def __init__(self, least: int, most: int) -> None:
        self._range = click.IntRange(least, most)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        return self._range.convert(value, param, ctx)


def stacked(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    """One decorator for several options, which --help lists in this order."""
    return lambda command: reduce(lambda inner, add: add(inner), reversed(decorators), command)


def _remember(ctx: click.Context, option: click.Parameter, value: str | bool | None) -> None:
    if value not in (None, False):
        ctx.meta.setdefault(_FLAGS, {})[(option.name or "").removeprefix("global_")] = value


def global_options(*, hidden: bool) -> Callable[[F], F]:
    option = partial(click.option, hidden=hidden, expose_value=False, callback=_remember)
    return stacked(
        *(
            option(flag, f"global_{name}", metavar=metavar, is_flag=metavar is None, help=text)
            for flag, name, metavar, text in _OPTIONS
        )
    )


def command_group(function: Callable[[], None]) -> click.Group:
    return click.group()(global_options(hidden=True)(function))


def settings_of(ctx: click.Context) -> Settings:
    return load_settings(**ctx.meta.get(_FLAGS, {}))


def with_settings(command: Callable[..., Any]) -> Callable[..., None]:
    """Passes the `Settings` as the first argument. The command may be async."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        call = partial(command, settings_of(click.get_current_context()), **arguments)
        if iscoroutinefunction(command):
            import trio

            trio.run(call)
        else:
            call()

    return global_options(hidden=True)(run)


def opened(settings: Settings, **how: Any) -> "AbstractAsyncContextManager[Workspace]":
    """Imports the core only when a command runs, so that its --help and completion stay quick."""
    from vfs.host import connect

    return connect.opened(settings, **how)


def in_workspace(settings: Settings, work: Callable[["Workspace"], Awaitable[T]], **how: Any) -> T:
    """The same, for a command that makes one call."""
    from vfs.host import connect

    return connect.in_workspace(settings, work, **how)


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
lines_option = click.option("--lines", is_flag=True, help="Compare JSON, YAML and front matter by lines too.")
stat_option = click.option("--stat", is_flag=True, help="Count the lines added and removed in each file.")
dry_run_option = click.option(
    "--dry-run", "-n", is_flag=True, help="Show what it would do, and change nothing."
)
message_option = click.option("-m", "--message", default="", help="The message of its commit.")
selecting = stacked(
    click.option("--agent", metavar="AGENT", help="Only what this agent did."),
    click.option(
        "--run", type=Bounded(1, (1 << 63) - 1), metavar="ID", help="Only what one mount or command did."
    ),
    click.option("--since", metavar="WHEN", help="Only after this commit, tag, time or age."),
    click.option("--until", metavar="WHEN", help="Only up to this commit, tag, time or age."),
)


# The metavar of each, or None for a switch, and its help.
_LOAD_FLAGS = {
    "dates": ("dmy|mdy", "Whether 03/04/2024 has its day or its month first."),
    "decimal": ("point|comma", "The decimal mark, which says what 1,234 is."),
    "encoding": ("NAME", "The encoding of a file that is not UTF-8, such as windows-1251."),
    "sheet": ("NAME", "The sheet to load, of a workbook that has several."),
    "ignore-extra": (None, "Pass over columns that the table does not have."),
    "null-rows": (None, "Read a row of empty cells as a row of NULLs."),
    "upsert": ("KEY", "Update the row that has the same KEY. Put commas between the parts of one."),
    "dry-run": (None, "Check the rows and count the changes, but make none."),
}


def load_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the flags of a command that loads rows, and passes them as `options`."""

    @wraps(command)
    def run(**arguments: Any) -> None:
        from vfs.formats.tables import load_options

        given = ((name, arguments.pop(name.replace("-", "_"))) for name in _LOAD_FLAGS)
        pairs = [
            (name, "" if value is True else value) for name, value in given if value not in (None, False)
        ]
        command(options=load_options(pairs, "flag"), **arguments)

    for name, (metavar, text) in reversed(_LOAD_FLAGS.items()):
        click.option(f"--{name}", metavar=metavar, is_flag=metavar is None, help=text)(run)
    return run


def load_json(counts: dict[str, Any], options: "LoadOptions") -> dict[str, Any]:
    extra = {"dry_run": options.dry_run, "ignored": list(options.ignored)}
    return counts | {name: value for name, value in extra.items() if value}


def parse_claims(texts: tuple[str, ...]) -> dict[str, str | None]:
    """A key with no value is to be removed."""
    if not all("=" in text[1:] and text.isprintable() for text in texts):
        raise click.UsageError("Write a claim as KEY=VALUE, or KEY= to remove it.")
    return {key: value or None for key, _, value in (text.partition("=") for text in texts)}
