"""mountctl group …"""

import click

from vfs.cli.options import global_options, with_settings
from vfs.host.output import print_json, print_table, say
from vfs.host.settings import Settings


@click.group()
@global_options(hidden=True)
def group() -> None:
    """Name a list of rules, for agents to share.

    The rule group:NAME in an agent's view stands for the group's rules, in that place.
    """


@group.command("set")
@click.argument("name")
@click.argument("rules", metavar="RULE...", nargs=-1, required=True)
@with_settings
def set_(settings: Settings, name: str, rules: tuple[str, ...]) -> None:
    """Make a group, or replace its rules. Its agents' mounts follow at once."""
    from vfs.host.connect import in_workspace
    from vfs.host.mounts.path_arguments import rule_in_workspace

    rules = tuple(map(rule_in_workspace, rules))
    in_workspace(settings, lambda workspace: workspace.agents.put_group(name, rules))
    say(f"Give it to an agent with: mountctl agent grant AGENT group:{name}")


@group.command("list")
@with_settings
def list_(settings: Settings) -> None:
    """List the groups."""
    from vfs.core.access.globs import rule_text
    from vfs.host.connect import in_workspace

    found = in_workspace(settings, lambda workspace: workspace.agents.groups())
    groups = {name: [rule_text(*rule) for rule in rules] for name, rules in found.items()}
    if settings.json:
        print_json([{"name": name, "rules": rules} for name, rules in groups.items()])
    else:
        print_table(["name", "rules"], [[name, " ".join(rules)] for name, rules in groups.items()])


@group.command()
@click.argument("name")
@with_settings
def remove(settings: Settings, name: str) -> None:
    """Remove a group that no agent has."""
    from vfs.host.connect import in_workspace

    in_workspace(settings, lambda workspace: workspace.agents.put_group(name, None))
    say(f"Removed {name}.")
