"""audit, retention, encoding, gc and purge."""

import os
import sys
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

import click

from backends.decoding import fallback_named
from vfs.cli.options import dry_run_option, in_workspace, opened, selecting, with_settings
from vfs.cli.output import fields_of, print_json, print_list, say_now_and_then
from vfs.formats.paths import display_path, printable
from vfs.formats.quantities import duration_text, local_time, parse_duration, plural, size_text
from vfs.host.messages import say
from vfs.host.mounts.path_arguments import glob_in_workspace, locate
from vfs.host.settings import Settings

if TYPE_CHECKING:
    from backends.postgres.replies import AuditEntry
    from vfs.history.gc import Collected

_ACTIONS = [
    "read",
    "write",
    "refused",
    "view",
    "share",
    "token",
    "source",
    "transfer",
    "request",
    "branch",
    "tag",
    "setting",
    "gc",
    "purge",
]


def _entry_json(entry: "AuditEntry") -> dict[str, Any]:
    return fields_of(entry, "time", "agent", "run", "action", "path", "detail")


def _entry_cells(entry: "AuditEntry") -> list[str]:
    path = "" if entry.path is None else display_path(entry.path)
    return [local_time(entry.time), entry.agent, entry.action, path, printable(entry.detail or "")]


@click.command()
@click.argument("path", required=False)
@selecting
@click.option(
    "--action",
    "actions",
    type=click.Choice(_ACTIONS, case_sensitive=False),
    multiple=True,
    help="Only these.",
)
@click.option("-n", "--limit", type=click.IntRange(1), metavar="N", help="Show only the latest N entries.")
@click.option("--jsonl", is_flag=True, help="Print one JSON object a line, for export.")
@with_settings
async def audit(settings: Settings, path: str | None, limit: int | None, jsonl: bool, **filters: Any) -> None:
    """Show who read, wrote or was refused what, newest first.

    It also shows who changed a view or a token. Only the owner may read it.
    """
    from vfs.core.access.agents import check_label
    from vfs.history.audit import AuditQuery

    settings, where = locate(settings, path)
    if filters["agent"] is not None:
        check_label(filters["agent"], "an agent")
    async with opened(settings, patient=True) as workspace:
        found, count = [], 0
        async with aclosing(workspace.audit(AuditQuery(where, **filters))) as entries:
            while count != limit and (entry := await anext(entries, None)):
                count += 1
                if jsonl:
                    print_json(_entry_json(entry), indent=None)
                else:
                    found.append(entry)
    if not jsonl:
        header = ["time", "agent", "action", "path", "detail"]
        print_list(
            settings, map(_entry_json, found), header, map(_entry_cells, found), "There are no such entries."
        )


@click.command()
@click.argument("glob", required=False)
@click.argument("length", metavar="[TIME|forever]", required=False)
@with_settings
def retention(settings: Settings, glob: str | None, length: str | None) -> None:
    """Choose how long gc keeps old versions under GLOB.

    The time counts from when a version was replaced or removed. The default is forever, and the last rule
    that matches decides. With no arguments, list the rules.
    """
    if glob is not None:
        if length is None:
            raise click.UsageError("Say how long after the glob, such as 30d, or forever.")
        word = length.strip().lower()
        seconds = None if word == "forever" else 0 if word in ("0", "0s") else parse_duration(length)
        in_workspace(settings, lambda workspace: workspace.gc.set_retention(glob_in_workspace(glob), seconds))
        return
    rules = in_workspace(settings, lambda workspace: workspace.gc.retention())
    values = ({"glob": os.fsdecode(source), "seconds": kept} for source, kept in rules)
    rows = ([display_path(g), "forever" if s is None else duration_text(s)] for g, s in rules)
    print_list(settings, values, ["glob", "kept"], rows, "There are no rules, so every version is kept.")


@click.command()
@click.argument("name", required=False)
@with_settings
async def encoding(settings: Settings, name: str | None) -> None:
    """Name the encoding of text that is not UTF-8.

    NAME, such as windows-1251, is for files with no byte order mark. With utf-8, the default, such text is
    refused wherever it would be interpreted. No bytes change. With no NAME, print the setting.
    """
    from vfs.memory.encoding_change import change_encoding

    wanted = None if name is None else fallback_named(name)
    async with opened(settings, patient=True) as workspace:
        if name is not None and (count := await change_encoding(workspace, wanted)):
            say(f"Read {plural(count, 'file')} again, of records and rules.")
        now = workspace.encoding or "utf-8"
    if settings.json:
        print_json({"encoding": now})
    elif name is None:
        click.echo(now)


def _counts(done: "Collected") -> dict[str, object]:
    return {"versions": done.versions, "blocks": done.blocks, "bytes": done.size}


def _summary(done: "Collected") -> str:
    return f"{plural(done.versions, 'version')} and {plural(done.blocks, 'block')} ({size_text(done.size)})"


@click.command()
@with_settings
async def gc(settings: Settings) -> None:
    """Free what retention lets go. It is safe beside live mounts.

    It keeps all that the present, tags, branches, requests and open files need. It collects every workspace,
    or with --workspace, --as or a token that one.
    """
    from vfs.host.connect import as_admin

    chosen = [settings]
    if not (settings.workspace or settings.agent or settings.token):
        with as_admin(settings) as admin:
            chosen = [settings._replace(workspace=workspace.name) for workspace in admin.workspaces()]
    results = []
    for one in chosen:
        async with opened(one, patient=True, check_store=True) as workspace:
            done = await workspace.gc.collect(say_now_and_then())
        say(f"{workspace.name}: removed {_summary(done)}.")
        results.append({"workspace": workspace.name} | _counts(done))
    if settings.json:
        print_json(results)


@click.command()
@click.argument("path")
@dry_run_option
@click.option("--yes", "-y", "--force", is_flag=True, help="Do not ask first, as it does on a terminal.")
@with_settings
def purge(settings: Settings, path: str, dry_run: bool, yes: bool) -> None:
    """Remove a file or folder and every version of it, for good.

    Its content leaves history, tags, branches, requests and the store. The log keeps its name.
    Editors' copies of it and this host's .rejected files go too, and --dry-run lists them.
    """
    from vfs.sources import Surveys

    settings, where = locate(settings, path)

    def run(*, dry: bool) -> "Collected":
        return in_workspace(
            settings._replace(branch=None),
            lambda workspace: workspace.gc.purge(
                where, say_now_and_then(), dry_run=dry, surveys=Surveys(settings.home.data, workspace).purge
            ),
            patient=True,
            check_store=True,
        )

    asks, told = not dry_run and not yes and sys.stdin.isatty(), None
    if asks or not (dry_run or settings.json):
        told = run(dry=True)
        _list_copies(told, "This will also remove")
        _list_kept(told)
    if told and asks:
        count = plural(told.versions, "version")
        click.confirm(
            f"Remove {display_path(where)} and its {count}? This cannot be undone.", abort=True, err=True
        )
    done = run(dry=dry_run)
    if settings.json:
        print_json(
            _counts(done) | fields_of(done, "surveyed_rows", "spared", "copies", "private", "doubtful")
        )
    else:
        say(
            f"That would purge {plural(done.versions, 'version')}."
            if dry_run
            else f"Purged {_summary(done)}."
        )
        if not told or _copy_lines(told) != _copy_lines(done):
            _list_copies(done, "It would also remove" if dry_run else "It also removed")
    if not told or (told.spared, told.doubtful) != (done.spared, done.doubtful):
        _list_kept(done)


def _list_kept(done: "Collected") -> None:
    for other in done.spared:
        say(f"{display_path(other)} came from there, and may hold the same content. Purge it too if it does.")
    for other in done.doubtful:
        say(
            f"{display_path(other)} is named like a copy, but may not be one, and is kept. Purge "
            "it too if it is."
        )


def _copy_lines(done: "Collected") -> list[str]:
    lines = [display_path(path) for path in done.copies]
    lines += [f"{display_path(path)} (an agent's private file on this host)" for path in done.private]
    if done.surveyed_rows:
        lines.append(f"{plural(done.surveyed_rows, 'row')} in this host's surveys of sources")
    return lines


def _list_copies(done: "Collected", opening: str) -> None:
    if lines := _copy_lines(done):
        say("\n  ".join([f"{opening}:", *lines]))
