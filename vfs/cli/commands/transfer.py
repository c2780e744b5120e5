"""import and export."""

import errno
import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from backends import CairnError
from vfs.cli.options import in_workspace, with_settings
from vfs.cli.output import (
    progress,
    say_if_proposed,
    say_now_and_then,
    say_or_json,
)
from vfs.formats.paths import display_path
from vfs.formats.quantities import plural, size_text
from vfs.host.messages import say
from vfs.host.mounts.path_arguments import locate
from vfs.host.settings import Settings

if TYPE_CHECKING:
    from vfs.transfer.import_tree import Imported
    from vfs.workspace import Workspace

_NAMED = 5
_RESUMES = "Part of the import has landed. Running it again resumes it."


@click.command("import")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path, readable=False))
@click.argument("path", required=False)
@click.option("-m", "--message", help="The message of its commit.")
@with_settings
def import_(settings: Settings, folder: Path, path: str | None, message: str | None) -> None:
    """Copy what is in a local folder to PATH, or to the root.

    Files that are already there and unchanged are skipped, and nothing is removed, so running it again
    resumes it. A folder that is already there keeps its own mode and times.
    """
    if not folder.is_dir():
        raise CairnError(errno.ENOTDIR, f"{folder} is not a folder. Give the local folder to copy from.")
    settings, where = locate(settings, path)
    if not where and (folder / ".vfs").exists():
        say("Skipping .vfs, which is the name of the control folder.")
    from vfs.core.commit.committer import commit_context
    from vfs.transfer.import_tree import import_folder

    async def copy(workspace: "Workspace") -> "Imported":
        with progress("Importing") as report:
            imported = await import_folder(workspace.opened, os.fsencode(folder), where, report)
        await say_if_proposed(workspace)
        return imported

    with commit_context(message or f"Import {folder.resolve().name}") as own:
        try:
            done = in_workspace(settings, copy)
        except CairnError as error:
            if own.commit:
                raise CairnError(error.errno, f"{error.message}\n{_RESUMES}") from error
            raise
        except KeyboardInterrupt:
            if own.commit:
                say(f"\n{_RESUMES}")
            raise
    counts = plural(done.copied, "file") + (f"; {done.unchanged:,} unchanged" if done.unchanged else "")
    say_or_json(settings, done._asdict(), f"Imported {counts} ({size_text(done.size)} in all).")


@click.command()
@click.argument("path")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path, readable=False))
@click.option("--git", is_flag=True, help="Make DIR a git repository, with a commit for each save.")
@click.option("--at", metavar="WHEN", help="As it was at a commit, tag, time or age.")
@with_settings
def export(settings: Settings, path: str, folder: Path, git: bool, at: str | None) -> None:
    """Copy what is in PATH to a new or empty local folder.

    With --git its history comes too, with the authors, times, messages and tags.
    """
    settings, where = locate(settings, path)
    if git:
        _export_git(settings, where, folder, at)
        return
    from vfs.transfer.export_tree import export_path

    local = os.fsencode(folder)
    with progress("Exporting") as report:
        done = in_workspace(
            settings, lambda workspace: export_path(workspace.opened, where, local, report), at=at
        )
    for skipped in done.skipped:
        say(f"Skipped {display_path(skipped)}, which is a device or a socket.")
    _say_withheld(done.withheld)
    for source in done.sources:
        say(f"{display_path(source)} shows a source, whose data is not exported. Copy it from a mount.")
    counts = f"{plural(done.copied, 'file')} ({size_text(done.size)})"
    say_or_json(settings, {"copied": done.copied, "size": done.size}, f"Exported {counts}.")


def _say_withheld(reasons: list[str]) -> None:
    for reason in reasons:
        say(f"Skipped a repository's files: {reason}")


def _export_git(settings: Settings, where: bytes, folder: Path, at: str | None) -> None:
    from vfs.transfer.git_export import export_history

    if at is None and not settings.branch:
        # An open snapshot keeps gc from the last tree.
        at = "now"
    with progress("Exporting", "save") as report:
        done = in_workspace(
            settings,
            lambda workspace: export_history(workspace.trees, where, folder, report, say_now_and_then()),
            patient=True,
            at=at,
        )
    for noun, reason, names in (
        ("name", "git refuses", [*map(display_path, done.refused_names)]),
        ("special file", "git cannot hold", [*map(display_path, done.special_files)]),
        ("empty folder", "git cannot hold", [*map(display_path, done.empty_folders)]),
        ("tag", "git cannot name so", done.refused_tags),
    ):
        if names:
            more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
            say(f"Left out {plural(len(names), noun)} that {reason}: {', '.join(names[:_NAMED])}{more}.")
    _say_withheld(done.withheld)
    if done.forgotten:
        say(
            f"Left out {plural(done.forgotten, 'version')} that gc or purge had removed. "
            "In those commits the file is as it was before, or absent."
        )
    counts = f"{plural(done.commits, 'commit')} and {plural(done.tags, 'tag')} ({size_text(done.size)})"
    say_or_json(settings, done._asdict(), f"Exported {counts}, and checked out {plural(done.files, 'file')}.")
