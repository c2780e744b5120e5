"""mountctl agent …, group …, and join."""

import errno
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from backends import CairnError
from backends.system.durable import write_file
from vfs.cli.options import command_group, in_workspace, opened, parse_claims, with_settings
from vfs.cli.output import print_json, print_list, print_or_json, say_or_json
from vfs.formats.paths import display_path, path_text
from vfs.formats.quantities import local_time, parse_duration, parse_size
from vfs.host.messages import say
from vfs.host.mounts.path_arguments import locate, rule_in_workspace
from vfs.host.settings import Settings

if TYPE_CHECKING:
    from backends.postgres.replies import Agent
    from vfs.client import shapes

_person = click.option("--person/--no-person", default=None, help="Whether the agent is a person.")


@command_group
def agent() -> None:
    """Add agents, and change their views and tokens.

    A RULE is ACCESS:GLOB, such as read:/specs, write:/research or hide:'**/.env'. ACCESS is hide, read,
    append, propose, write or local (on the mounting host's disk, outside history). The last rule that matches
    a path decides, and a path that none matches is hidden. group:NAME stands for a group's rules.
    git:GLOB keeps a repository open although it has tracked a path that the view hides.
    """


def _kind(found: "Agent | shapes.Agent") -> str:
    return ("owner" if found.owner else "person" if found.person else "agent") + ", paused" * found.paused


def _put(
    settings: Settings,
    how: Literal["add", "set", "grant"],
    name: str,
    rules: tuple[str, ...],
    person: bool | None,
) -> None:
    from vfs.client import shapes

    rules = tuple(map(rule_in_workspace, rules))
    found = shapes.Agent.of(in_workspace(settings, lambda w: w.agents.put(how, name, rules, person=person)))
    say_or_json(
        settings, found.as_json(), f"{name}: {' '.join(found.given) or 'no rules, so it sees nothing'}"
    )


@agent.command()
@click.argument("name")
@click.argument("rules", metavar="[RULE]...", nargs=-1)
@_person
@with_settings
def add(settings: Settings, name: str, rules: tuple[str, ...], person: bool | None) -> None:
    """Add an agent with a view."""
    _put(settings, "add", name, rules, person)


@agent.command("set")
@click.argument("name")
@click.argument("rules", metavar="[RULE]...", nargs=-1)
@_person
@with_settings
def set_(settings: Settings, name: str, rules: tuple[str, ...], person: bool | None) -> None:
    """Replace an agent's rules. Its mounts follow at once."""
    if not rules and person is None:
        raise click.UsageError("Give the new rules, or hide:/ to take all access away.")
    _put(settings, "set" if rules else "grant", name, rules, person)


@agent.command()
@click.argument("name")
@click.argument("rules", metavar="RULE...", nargs=-1, required=True)
@with_settings
def grant(settings: Settings, name: str, rules: tuple[str, ...]) -> None:
    """Add a rule after an agent's others."""
    _put(settings, "grant", name, rules, None)


@agent.command("list")
@with_settings
def list_(settings: Settings) -> None:
    """List the agents."""
    from vfs.client import shapes

    agents = [*map(shapes.Agent.of, in_workspace(settings, lambda workspace: workspace.agents.all()))]
    rows = ([a.name, _kind(a), " ".join(a.rules if a.owner else a.given)] for a in agents)
    print_list(
        settings, (a.as_json() for a in agents), ["name", "kind", "view"], rows, "There are no agents."
    )


@agent.command()
@click.argument("name")
@click.argument("path", required=False)
@with_settings
async def show(settings: Settings, name: str, path: str | None) -> None:
    """Show an agent's rules, quota and tokens; or which rule decides at PATH."""
    from vfs.client import shapes
    from vfs.core.access.agents import quota_text
    from vfs.core.access.globs import Level, rule_text

    if path is not None:
        await _show_decision(settings, name, path)
        return
    async with opened(settings) as workspace:
        found, used = await workspace.agents.named(name), await workspace.agents.usage(name)
        all_moved = await workspace.agents.moved_hides()
    moved = [
        {
            "rule": rule_text(Level.HIDE, one.glob),
            "group": one.group,
            "commit": one.commit,
            "follows": rule_text(Level.HIDE, one.followed),
        }
        for one in all_moved
        if one.agent == name or (one.group and one.group in found.origins)
    ]
    if settings.json:
        print_json(
            shapes.Agent.of(found).as_json() | {"used": shapes.Quota.of(used).as_json(), "moved": moved}
        )
        return
    added = "  (added when commit {commit} moved what {follows} names)"
    notes = {(one["rule"], one["group"]): added.format_map(one) for one in moved}
    rules = [
        rule + (f"  (group {origin})" if origin else "") + notes.get((rule, origin), "")
        for rule, origin in zip(shapes.Agent.of(found).rules, found.origins, strict=True)
    ]
    tokens = [
        f"{t.id}  made {local_time(t.created)}, "
        + (f"expires {local_time(t.expires)}" if t.expires else "never expires")
        for t in found.tokens
    ]
    click.echo(f"{found.name} ({_kind(found)})")
    for title, lines in (("view", rules), ("quota", [quota_text(found.quota, used)]), ("tokens", tokens)):
        click.echo(f"{title}:\n" + "\n".join(f"  {line}" for line in lines or ["none"]))


async def _show_decision(settings: Settings, name: str, path: str) -> None:
    from vfs.core.access.globs import Level, rule_text
    from vfs.core.access.view import View

    settings, where = locate(settings, path)
    async with opened(settings) as workspace:
        there, found = await workspace.committed(where), await workspace.agents.named(name)
    is_folder = there.is_folder if there else path.endswith("/")
    view, matched = View(found.rules), where + b"/" * is_folder
    index = view.deciding(matched)
    level = Level.LOCAL if view.is_local(matched) else view.level(matched)
    rule, group = (None, None) if index is None else (rule_text(*found.rules[index]), found.origins[index])
    reason = "no rule matches it" if index is None else f"rule {index + 1}, {rule}, is the last that matches"
    reason += f" (from group {group})" if group else ""
    if level > view.covering(matched):
        reason += ", but a later rule could match beneath it" if rule else ", but one could match beneath it"
    access = level.name.lower()
    decision = {"agent": name, "path": path_text(where), "access": access, "rule": rule, "group": group}
    print_or_json(settings, decision, f"{name} has {access} at {display_path(where)}: {reason}.")


@agent.command()
@click.argument("name")
@click.option("--bytes", "size", metavar="SIZE", help="Such as 500M or 2G; or none.")
@click.option("--files", metavar="N", help="Files and folders; or none.")
@with_settings
async def quota(settings: Settings, name: str, size: str | None, files: str | None) -> None:
    """Show or limit what an agent may have in the tree.

    Past a limit its writes fail with EDQUOT. df on its mount shows the bytes, and df -i the files.
    """
    from backends.postgres.replies import Quota
    from vfs.client import shapes
    from vfs.core.access.agents import quota_text

    def limit(text: str | None, parse: Callable[[str], int], before: int | None) -> int | None:
        return before if text is None else None if text.strip().lower() == "none" else parse(text)

    async with opened(settings, patient=True) as workspace:
        most = (await workspace.agents.named(name)).quota
        if (size, files) != (None, None):
            count = click.IntRange(0, 1 << 62)
            most = Quota(
                limit(size, parse_size, most.size), limit(files, lambda text: count(text) or 0, most.files)
            )
            await workspace.agents.set_quota(name, most)
        used = await workspace.agents.usage(name)
    both = {"quota": shapes.Quota.of(most).as_json(), "used": shapes.Quota.of(used).as_json()}
    print_or_json(settings, both, f"{name}'s quota: {quota_text(most, used)}")


@agent.command()
@click.argument("name")
@click.option(
    "--expires", "--for", metavar="TIME", help="How long it lasts, such as 12h. The default is for ever."
)
@click.option("--revoke", metavar="ID", help="Revoke that token, or with `all` end every token and mount.")
@with_settings
def token(settings: Settings, name: str, expires: str | None, revoke: str | None) -> None:
    """Print a new token for MOUNTCTL_TOKEN, or revoke one.

    A token reads cairn_ID_SECRET. Revoking one ends the access of the mounts that were made with it.
    """
    if revoke is not None:
        in_workspace(
            settings, lambda workspace: workspace.agents.revoke(name, None if revoke == "all" else revoke)
        )
        say("Revoked.")
        return
    seconds = None if expires is None else parse_duration(expires)
    made = in_workspace(settings, lambda workspace: workspace.agents.add_token(name, seconds))
    print_or_json(settings, {"agent": name, "id": made.split("_")[1], "token": made}, made)


@agent.command()
@click.argument("name")
@with_settings
async def prompt(settings: Settings, name: str) -> None:
    """Print an agent's WORKSPACE.md, for its system prompt."""
    from vfs.control.guide import guide_text

    async with opened(settings) as workspace:
        click.echo(guide_text(workspace.name, await workspace.agents.named(name)), nl=False)


@agent.command()
@click.argument("name")
@with_settings
def remove(settings: Settings, name: str) -> None:
    """Remove an agent and end its access. Its files and history stay."""
    in_workspace(settings, lambda workspace: workspace.agents.remove(name))
    say(f"Removed {name}. Any mount of it has lost its access; end that with mountctl unmount.")


@agent.command()
@click.argument("name")
@with_settings
def pause(settings: Settings, name: str) -> None:
    """Refuse an agent's writes, at once. It can still read."""
    in_workspace(settings, lambda workspace: workspace.agents.pause(name, paused=True))
    say(f"Paused {name}. Let it write again with: mountctl agent resume {name}")


@agent.command()
@click.argument("name")
@with_settings
def resume(settings: Settings, name: str) -> None:
    """Let a paused agent write again."""
    in_workspace(settings, lambda workspace: workspace.agents.pause(name, paused=False))
    say(f"Resumed {name}.")


@agent.command()
@click.argument("name")
@click.argument("pairs", metavar="KEY=VALUE...", nargs=-1, required=True)
@with_settings
def claims(settings: Settings, name: str, pairs: tuple[str, ...]) -> None:
    """Set what sources with row security are told of an agent.

    They go in request.jwt.claims, where `sub` and `agent` are its name unless they are set here. KEY=
    removes one.
    """
    given = parse_claims(pairs)
    found = in_workspace(settings, lambda workspace: workspace.agents.set_claims(name, given))
    say(f"{name}: {' '.join(f'{key}={value}' for key, value in found.claims.items()) or 'no claims'}")


@command_group
def group() -> None:
    """Name a list of rules, for agents to share.

    The rule group:NAME in an agent's view stands for the group's rules, in that place.
    """


@group.command("set")
@click.argument("name")
@click.argument("rules", metavar="RULE...", nargs=-1, required=True)
@with_settings
def set_group(settings: Settings, name: str, rules: tuple[str, ...]) -> None:
    """Make a group, or replace its rules. Its agents' mounts follow at once."""
    rules = tuple(map(rule_in_workspace, rules))
    in_workspace(settings, lambda workspace: workspace.agents.put_group(name, rules))
    say(f"Give it to an agent with: mountctl agent grant AGENT group:{name}")


@group.command("list")
@with_settings
def list_groups(settings: Settings) -> None:
    """List the groups."""
    from vfs.core.access.globs import rule_text

    found = in_workspace(settings, lambda workspace: workspace.agents.groups())
    groups = {name: [rule_text(*rule) for rule in rules] for name, rules in found.items()}
    values = ({"name": name, "rules": rules} for name, rules in groups.items())
    rows = ([name, " ".join(rules)] for name, rules in groups.items())
    print_list(settings, values, ["name", "rules"], rows, "There are no groups.")


@group.command("remove")
@click.argument("name")
@with_settings
def remove_group(settings: Settings, name: str) -> None:
    """Remove a group that no agent has."""
    in_workspace(settings, lambda workspace: workspace.agents.put_group(name, None))
    say(f"Removed {name}.")


@agent.command()
@click.argument("name")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write it to this file, which only you can read.",
)
@click.option("--host", metavar="HOST[:PORT]", help="The database's address, as the other host reaches it.")
@click.option(
    "--expires", metavar="TIME", help="How long its access lasts, such as 30d. The default is for ever."
)
@with_settings
def invite(settings: Settings, name: str, output: Path | None, host: str | None, expires: str | None) -> None:
    """Print what another host needs for mountctl join.

    It holds a new token of the agent, a database login that has no table rights, and the key for secrets,
    so pass it on as you would a password. It holds no login of the owner's, and no keys for the store.
    """
    from vfs.host.setup import invitations

    seconds = None if expires is None else parse_duration(expires)
    if output and (not output.parent.is_dir() or (output.exists() and not output.is_file())):
        raise CairnError(errno.ENOENT, f"{output} cannot be written. Name a file in a folder that exists.")
    invitation, notes = invitations.invite(settings, name, host, seconds)
    if output:
        write_file(output, invitation.encoded())
    else:
        click.echo(invitation.encoded(), nl=False)
    say(f"On the other host, run: mountctl join {output.name if output else 'FILE'}")
    for note in notes:
        say(note)
    say(f"To end its access: mountctl agent token {name} --revoke {invitation.token.split('_')[1]}")


@click.command()
@click.argument("file", default="-")
@with_settings
def join(settings: Settings, file: str) -> None:
    """Use another host's workspace, with its invitation.

    FILE is what mountctl agent invite printed; - or none means standard input. Every command here then acts
    as the invited agent. The store's keys come from the usual AWS variables and files, and --store gives
    another way to the same store. Joining again replaces the token.
    """
    from vfs.host.setup import invitations

    if file == "-" and sys.stdin.isatty():
        say("Paste the invitation, then press Ctrl-D.")
    with click.open_file(file, "rb") as stream:
        invitation = invitations.parse_invitation(stream.read(invitations.LARGEST))
    agent, name, database = invitations.accept(settings, invitation)
    if settings.json:
        print_json({"agent": agent, "workspace": name, "database": database})
    say(f"Joined workspace {name} as {agent}.\nNext: mountctl mount {agent} ~/{agent}")
    for variable in ("MOUNTCTL_DATABASE", "MOUNTCTL_TOKEN"):
        if os.environ.get(variable):
            say(f"Unset {variable}, which comes before what was saved.")
