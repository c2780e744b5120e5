"""mountctl workflow host, secret and signing-key: what only the owner gives to workflows."""

import base64
import errno
import sys
from typing import Literal

import click

from backends import CairnError
from backends.decoding import local_text
from vfs.cli.options import command_group, in_workspace, opened, with_settings
from vfs.cli.output import print_or_json
from vfs.host.messages import say
from vfs.host.settings import Settings

_MAX_SECRET_LENGTH = 32 << 10


def _names(settings: Settings, what: Literal["hosts", "secrets"]) -> list[str]:
    from backends.postgres.api.workflows import WorkflowCalls

    names: list[str] | None = getattr(
        in_workspace(settings, lambda workspace: WorkflowCalls(workspace.calls).needs()), what
    )
    if names is None:
        raise CairnError(errno.EACCES, f"Only people may list the {what}. Ask the owner.")
    return sorted(names)


def _print_names(settings: Settings, what: Literal["hosts", "secrets"]) -> None:
    if (names := _names(settings, what)) or settings.json:
        print_or_json(settings, names, "\n".join(names))
    else:
        say(f"There are no {what}.")


@command_group
def host() -> None:
    """Choose the hosts that webhooks may go to. At first there are none."""


@host.command("list")
@with_settings
def list_hosts(settings: Settings) -> None:
    """List them."""
    _print_names(settings, "hosts")


@host.command("add")
@click.argument("names", metavar="HOST[:PORT]...", nargs=-1, required=True)
@with_settings
async def add_hosts(settings: Settings, names: tuple[str, ...]) -> None:
    """Let webhooks go to a host, on one port or on any."""
    from backends.postgres.api.workflows import WorkflowCalls
    from backends.webhooks import listed_form
    from vfs.workflows.secrets import ensure_signing_key

    hosts = [listed_form(name) for name in names]
    async with opened(settings) as workspace:
        await ensure_signing_key(workspace)
        for one in hosts:
            await WorkflowCalls(workspace.calls).set_host(one, listed=True)
    say(f"Webhooks may go to {', '.join(hosts)}.")


@host.command("remove")
@click.argument("name", metavar="HOST[:PORT]")
@with_settings
def remove_host(settings: Settings, name: str) -> None:
    """Take a host off the list."""
    from backends.postgres.api.workflows import WorkflowCalls
    from backends.webhooks import listed_form

    if (listed := listed_form(name)) not in _names(settings, "hosts"):
        raise CairnError(errno.ENOENT, f"{listed} is not listed. See mountctl workflow host list.")
    in_workspace(settings, lambda workspace: WorkflowCalls(workspace.calls).set_host(listed, listed=False))


@command_group
def secret() -> None:
    """Keep the secrets that steps name. No command shows one again."""


@secret.command("list")
@with_settings
def list_secrets(settings: Settings) -> None:
    """List their names."""
    _print_names(settings, "secrets")


@secret.command("set")
@click.argument("name")
@with_settings
async def set_secret(settings: Settings, name: str) -> None:
    """Set one, from standard input or a prompt."""
    from backends.postgres.api.workflows import WorkflowCalls
    from vfs.workflows.secrets import SHORTEST_SECRET
    from vfs.workflows.variables import require_secret_name

    require_secret_name(name)
    if sys.stdin.isatty():
        value: str = click.prompt(name, hide_input=True, err=True)
    else:
        value = local_text(sys.stdin.buffer.read(4 * _MAX_SECRET_LENGTH + 12), "Standard input").rstrip(
            "\r\n"
        )
    if not SHORTEST_SECRET <= len(value) <= len(value.encode(errors="replace")) <= _MAX_SECRET_LENGTH:
        raise CairnError(
            errno.EINVAL, "A secret is text of 4 characters to 32 KiB. Give it on standard input."
        )
    async with opened(settings) as workspace:
        await WorkflowCalls(workspace.calls).set_secret(name, await workspace.secrets.encrypt(value))
    say(f"{name} is set. A step gets it with secrets: [{name}].")


@secret.command("remove")
@click.argument("name")
@with_settings
def remove_secret(settings: Settings, name: str) -> None:
    """Remove one."""
    from backends.postgres.api.workflows import WorkflowCalls

    if name not in _names(settings, "secrets"):
        raise CairnError(errno.ENOENT, "There is no such secret. See mountctl workflow secret list.")
    in_workspace(settings, lambda workspace: WorkflowCalls(workspace.calls).set_secret(name, None))


@click.command("signing-key")
@click.option("--renew", is_flag=True, help="Make a new one. The old one signs nothing more.")
@with_settings
def signing_key(settings: Settings, renew: bool) -> None:
    """Print the key with which a receiver can check a webhook's signature."""
    from vfs.workflows.secrets import ensure_signing_key, read_signing_key

    stored = in_workspace(settings, lambda workspace: ensure_signing_key(workspace, renew=renew))
    key = read_signing_key(stored, settings.home.keyring())
    text = f"whsec_{base64.b64encode(key).decode()}"
    print_or_json(settings, {"key": text}, text)
