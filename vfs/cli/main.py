"""The root command, and how a failure becomes a sentence and an exit status."""

import errno
import os
import sys
from collections import UserDict
from importlib import import_module
from typing import TYPE_CHECKING, Any

import click

from backends import CairnError
from vfs.cli.options import global_options
from vfs.cli.output import EXIT_RETRY
from vfs.host.interpreter import collect_rarely, use_utf8

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


# --help shows the first, and --help --all every one. A key is MODULE.ATTRIBUTE, in vfs.cli.commands. Its
# value is a copy of the docstring's first line, so that --help imports no command. A test holds them equal.
_SECTIONS = {
    "Everyday": {
        "mounts.up": "Start the database, bring back earlier mounts, and mount DIR.",
        "mounts.down": "Unmount all, and stop the worker and database.",
        "mounts.status": "Show the database, the worker, the index and the mounts.",
        "agents.agent": "Add agents, and change their views and tokens.",
        "mounts.mount": "Mount an agent's view.",
        "mounts.unmount": "Unmount DIR, and do not bring it back.",
        "mounts.run": "Run a command in a sandbox that holds only an agent's view.",
        "search.search": "Find passages by their words and meaning, best first.",
        "history.log": "Show who saved what, newest first.",
        "history.diff": "Show what changed between two moments, or since one.",
        "history.restore": "Make a file or folder what it was, as a new commit.",
        "history.undo": "Reverse one agent's changes, and keep everyone else's.",
    },
    "Finding things": {
        "search.grep": "Print the lines that grep -rn would, through the index.",
        "search.ask": "Gather the best passages for a question, and answer from them.",
        "index.index": "Show how far the search index has come, or set it up.",
    },
    "Memory and rules": {
        "playbooks.starter": "Make Agent HQ: shared memory, a standing policy and house rules.",
        "bases.base": "List bases, show one as a table, or load rows into it.",
        "objects.objects": "Browse the business objects that ONTOLOGY.yaml names.",
        "memory.links": "Show the links from a file and to it.",
        "memory.why": "Show what a file's writers had read, and what of it has changed.",
        "memory.lint": "Report broken links, duplicates and changed sources.",
        "playbooks.playbooks": "List or search skills, policies and prompts.",
        "playbooks.promote": "Turn adopted lessons into a request on their skill.",
    },
    "Workflows": {
        "workflows.workflow": "List, check and start workflows, and follow their runs.",
    },
    "History": {
        "history.blame": "Show who last wrote each line of a file.",
        "history.tag": "Name the tree as it is now, or as it was at WHEN.",
    },
    "Drafts and review": {
        "branches.branch": "Draft in a frozen copy of the tree, then merge it.",
        "branches.txn": "Run a command whose writes land together or not at all.",
        "requests.request": "Review what agents have proposed.",
    },
    "Agents and mounts": {
        "agents.group": "Name a list of rules, for agents to share.",
        "apply.apply": "Make agents, views, conflict rules and sources match a file.",
        "mounts.check": "Succeed if DIR is a live mount that can reach its database.",
    },
    "Working together": {
        "locks.lock": "Keep every other agent's writes off a file or folder.",
        "locks.unlock": "End your lock on a file or folder.",
        "locks.locks": "Show who holds or awaits which lock, or break one.",
        "history.watch": "Print each new save as a line of JSON.",
        "conflicts.conflicts": "List, show and resolve saves that could not be merged.",
        "conflicts.on_conflict": "Choose what a stale save does under GLOB.",
    },
    "Tables and buckets": {
        "sources.source": "Show a database, a query or a bucket as files.",
        "sources.materialize": "Upsert the rows in a file or folder into a table, all or none.",
    },
    "Without a mount": {
        "serving.serve": "Serve the page, the REST API, uploads and MCP over HTTP.",
        "serving.mcp": "Give an agent its view as MCP tools, over stdio.",
        "sync.sync": "Keep a plain folder in step with the workspace, over REST.",
        "serving.share": "Print a signed link to a path, or make a folder public.",
    },
    "Moving files": {
        "transfer.import_": "Copy what is in a local folder to PATH, or to the root.",
        "transfer.export": "Copy what is in PATH to a new or empty local folder.",
    },
    "Operating": {
        "database.init": "Use your own servers: --database URL --store s3://BUCKET/PREFIX",
        "agents.join": "Use another host's workspace, with its invitation.",
        "database.doctor": "Check this host and its servers, and say what to fix.",
        "database.migrate": "Upgrade the database's schema to this version's.",
        "workspaces.workspace": "Add, hand over and remove workspaces, which share nothing.",
        "services.worker": "Run workflows, the search index and sources' schedules.",
        "services.systemd": "Run mounts, the server and the worker as services.",
        "upkeep.audit": "Show who read, wrote or was refused what, newest first.",
        "upkeep.retention": "Choose how long gc keeps old versions under GLOB.",
        "upkeep.encoding": "Name the encoding of text that is not UTF-8.",
        "upkeep.gc": "Free what retention lets go.",
        "upkeep.purge": "Remove a file or folder and every version of it, for good.",
        "backup.backup": "Back up every workspace to one file, or restore one.",
        "keys.key": "Copy or rotate the key that encrypts stored secrets.",
        "database.fsck": "Check the rows and the store.",
        "database.sql": "Run SQL as the schema's owner, or with no QUERY open psql.",
        "completion.completion": "Print the script that completes mountctl in a shell.",
    },
}
_UNLISTED = {"umount": "mounts.unmount", "merge": "branches.merge"}


def _name(location: str) -> str:
    return location.partition(".")[2].rstrip("_").replace("_", "-")


class _Commands(UserDict[str, Any]):
    """Imports a command when it is looked up. click takes its suggestions from the names alone."""

    def __getitem__(self, name: str) -> Any:
        module, _, attribute = self.data[name].partition(".")
        return getattr(import_module(f"vfs.cli.commands.{module}"), attribute)


class _Root(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:
            from vfs.cli.commands.completion import teach_parameters

            teach_parameters(self)
        return super().parse_args(ctx, args)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        command = super().get_command(ctx, cmd_name)
        if command and ctx.resilient_parsing:
            from vfs.cli.commands.completion import teach

            teach(command)
        return command

    def shell_complete(self, ctx: click.Context, incomplete: str) -> "list[CompletionItem]":
        """click's own would import every command."""
        from click.shell_completion import CompletionItem

        summaries = {_name(at): text for section in _SECTIONS.values() for at, text in section.items()}
        return [
            *(
                CompletionItem(name, help=summaries[name])
                for name in summaries
                if name.startswith(incomplete)
            ),
            *click.Command.shell_complete(self, ctx, incomplete),
        ]

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        shows_all = ctx.params.get("shows_all")
        for title, entries in list(_SECTIONS.items())[: None if shows_all else 1]:
            with formatter.section(title):
                formatter.write_dl([(f"{_name(at):<11}", summary) for at, summary in entries.items()])
        if not shows_all:
            formatter.write("\nSee every command, by topic: mountctl --help --all\n")


@click.group(
    cls=_Root,
    commands=_Commands({_name(at): at for section in _SECTIONS.values() for at in section} | _UNLISTED),
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="cairnfs", prog_name="mountctl")
@global_options(hidden=False)
# --help is not eager, so that --all is read before it in either order.
@click.help_option("-h", "--help", is_eager=False)
@click.option("--all", "shows_all", is_flag=True, is_eager=True, help="With --help, list every command.")
def mountctl(shows_all: bool) -> None:
    """One shared workspace for agents, kept in Postgres and S3. Start with: mountctl up ~/workspace"""
    if shows_all:
        raise click.UsageError("Here --all goes with --help. Put a command's own --all after its name.")


def main() -> None:
    use_utf8()
    collect_rarely()
    try:
        mountctl(prog_name="mountctl")
    except CairnError as error:
        _fail(error.message, EXIT_RETRY if error.errno in (errno.ESTALE, errno.EAGAIN) else 1)
    except OSError as error:
        name = f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes) else ""
        fix = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Put that right"
        _fail(f"{name}{error.strerror or error}. {fix}, and try again.", 1)


def _fail(message: str, status: int) -> None:
    click.echo(f"mountctl: {message}", err=True)
    sys.exit(status)
