"""The root command, and how a failure becomes a sentence and an exit status."""

import errno
import os
import sys
from collections.abc import Iterator, Mapping, MutableMapping
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

import click

from backends import CairnError
from vfs.cli.options import global_options
from vfs.host.interpreter import collect_rarely, use_utf8

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

EXIT_RETRY = 75


class _Entry(NamedTuple):
    name: str
    # MODULE.ATTRIBUTE, in vfs.cli.commands.
    location: str
    # A copy of the docstring's first line, so that --help imports no command. A test holds them equal.
    summary: str


# --help shows the first, and --help --all every one.
_SECTIONS = {
    "Everyday": [
        _Entry("up", "mounts.up", "Start the database, bring back earlier mounts, and mount DIR."),
        _Entry("down", "mounts.down", "Unmount all, and stop the worker and database."),
        _Entry("status", "mounts.status", "Show the database, the worker, the index and the mounts."),
        _Entry("agent", "agents.agent", "Add agents, and change their views and tokens."),
        _Entry("mount", "mounts.mount", "Mount an agent's view."),
        _Entry("unmount", "mounts.unmount", "Unmount DIR, and do not bring it back."),
        _Entry("run", "run.run", "Run a command in a sandbox that holds only an agent's view."),
        _Entry("search", "search.search", "Find passages by their words and meaning, best first."),
        _Entry("log", "history.log", "Show who saved what, newest first."),
        _Entry("diff", "history.diff", "Show what changed between two moments, or since one."),
        _Entry("restore", "history.restore", "Make a file or folder what it was, as a new commit."),
        _Entry("undo", "history.undo", "Reverse one agent's changes, and keep everyone else's."),
    ],
    "Finding things": [
        _Entry("grep", "search.grep", "Print the lines that grep -rn would, through the index."),
        _Entry("ask", "search.ask", "Gather the best passages for a question, and answer from them."),
        _Entry("index", "index.index", "Show how far the search index has come, or set it up."),
    ],
    "Memory and rules": [
        _Entry(
            "starter", "playbooks.starter", "Make Agent HQ: shared memory, a standing policy and house rules."
        ),
        _Entry("base", "bases.base", "List bases, show one as a table, or load rows into it."),
        _Entry("objects", "objects.objects", "Browse the business objects that ONTOLOGY.yaml names."),
        _Entry("links", "memory.links", "Show the links from a file and to it."),
        _Entry("why", "memory.why", "Show what a file's writers had read, and what of it has changed."),
        _Entry("lint", "memory.lint", "Report broken links, duplicates and changed sources."),
        _Entry("playbooks", "playbooks.playbooks", "List or search skills, policies and prompts."),
        _Entry("promote", "playbooks.promote", "Turn adopted lessons into a request on their skill."),
    ],
    "Workflows": [
        _Entry("workflow", "workflows.workflow", "List, check and start workflows, and follow their runs."),
    ],
    "History": [
        _Entry("blame", "history.blame", "Show who last wrote each line of a file."),
        _Entry("tag", "history.tag", "Name the tree as it is now, or as it was at WHEN."),
    ],
    "Drafts and review": [
        _Entry("branch", "branches.branch", "Draft in a frozen copy of the tree, then merge it."),
        _Entry("txn", "branches.txn", "Run a command whose writes land together or not at all."),
        _Entry("request", "requests.request", "Review what agents have proposed."),
    ],
    "Agents and mounts": [
        _Entry("group", "agents.group", "Name a list of rules, for agents to share."),
        _Entry("apply", "apply.apply", "Make agents, views, conflict rules and sources match a file."),
        _Entry("check", "mounts.check", "Succeed if DIR is a live mount that can reach its database."),
    ],
    "Working together": [
        _Entry("lock", "locks.lock", "Keep every other agent's writes off a file or folder."),
        _Entry("unlock", "locks.unlock", "End your lock on a file or folder."),
        _Entry("locks", "locks.locks", "Show who holds or awaits which lock, or break one."),
        _Entry("watch", "history.watch", "Print each new save as a line of JSON."),
        _Entry("conflicts", "conflicts.conflicts", "List, show and resolve saves that could not be merged."),
        _Entry("on-conflict", "conflicts.on_conflict", "Choose what a stale save does under GLOB."),
    ],
    "Tables and buckets": [
        _Entry("source", "sources.source", "Show a database, a query or a bucket as files."),
        _Entry(
            "materialize",
            "sources.materialize",
            "Upsert the rows in a file or folder into a table, all or none.",
        ),
    ],
    "Without a mount": [
        _Entry("serve", "serving.serve", "Serve the page, the REST API, uploads and MCP over HTTP."),
        _Entry("mcp", "serving.mcp", "Give an agent its view as MCP tools, over stdio."),
        _Entry("sync", "sync.sync", "Keep a plain folder in step with the workspace, over REST."),
        _Entry("share", "serving.share", "Print a signed link to a path, or make a folder public."),
    ],
    "Moving files": [
        _Entry("import", "transfer.import_", "Copy what is in a local folder to PATH, or to the root."),
        _Entry("export", "transfer.export", "Copy what is in PATH to a new or empty local folder."),
    ],
    "Operating": [
        _Entry("init", "database.init", "Use your own servers: --database URL --store s3://BUCKET/PREFIX"),
        _Entry("join", "invitations.join", "Use another host's workspace, with its invitation."),
        _Entry("doctor", "doctor.doctor", "Check this host and its servers, and say what to fix."),
        _Entry("migrate", "database.migrate", "Upgrade the database's schema to this version's."),
        _Entry(
            "workspace", "workspaces.workspace", "Add, hand over and remove workspaces, which share nothing."
        ),
        _Entry("worker", "services.worker", "Run workflows, the search index and sources' schedules."),
        _Entry("systemd", "services.systemd", "Run mounts, the server and the worker as services."),
        _Entry("audit", "upkeep.audit", "Show who read, wrote or was refused what, newest first."),
        _Entry("retention", "upkeep.retention", "Choose how long gc keeps old versions under GLOB."),
        _Entry("encoding", "upkeep.encoding", "Name the encoding of text that is not UTF-8."),
        _Entry("gc", "upkeep.gc", "Free what retention lets go."),
        _Entry("purge", "upkeep.purge", "Remove a file or folder and every version of it, for good."),
        _Entry("backup", "backup.backup", "Back up every workspace to one file, or restore one."),
        _Entry("key", "keys.key", "Copy or rotate the key that encrypts stored secrets."),
        _Entry("fsck", "database.fsck", "Check the rows and the store."),
        _Entry("sql", "database.sql", "Run SQL as the schema's owner, or with no QUERY open psql."),
        _Entry("completion", "completion.completion", "Print the script that completes mountctl in a shell."),
    ],
}
_UNLISTED = {"umount": "mounts.unmount", "merge": "branches.merge"}


class _Commands(MutableMapping[str, click.Command]):
    """Imports a command when it is looked up. click takes its suggestions from this mapping's names."""

    def __init__(self, locations: Mapping[str, str]) -> None:
        self._commands: dict[str, str | click.Command] = dict(locations)

    def __getitem__(self, name: str) -> click.Command:
        found = self._commands[name]
        if isinstance(found, click.Command):
            return found
        module, _, attribute = found.partition(".")
        command: click.Command = getattr(import_module(f"vfs.cli.commands.{module}"), attribute)
        return command

    def __setitem__(self, name: str, command: click.Command) -> None:
        self._commands[name] = command

    def __delitem__(self, name: str) -> None:
        del self._commands[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._commands)

    def __len__(self) -> int:
        return len(self._commands)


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

        entries = [entry for section in _SECTIONS.values() for entry in section]
        return [
            *(CompletionItem(e.name, help=e.summary) for e in entries if e.name.startswith(incomplete)),
            *click.Command.shell_complete(self, ctx, incomplete),
        ]

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        shows_all = ctx.params.get("shows_all")
        for title, entries in list(_SECTIONS.items())[: None if shows_all else 1]:
            with formatter.section(title):
                formatter.write_dl([(f"{entry.name:<11}", entry.summary) for entry in entries])
        if not shows_all:
            formatter.write("\nSee every command, by topic: mountctl --help --all\n")


@click.group(
    cls=_Root,
    commands=_Commands(
        {entry.name: entry.location for entries in _SECTIONS.values() for entry in entries} | _UNLISTED
    ),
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
