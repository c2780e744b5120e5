"""base list, show and load."""

import io
import os
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from backends import CairnError
from vfs.cli.options import global_options, in_workspace, load_flags, load_json, with_settings
from vfs.cli.output import print_content, print_json, print_table, say_now_and_then
from vfs.formats.paths import display_path, path_text, printable
from vfs.host.messages import say
from vfs.host.mounts.path_arguments import searched_place
from vfs.host.settings import Settings

if TYPE_CHECKING:
    from vfs.formats.tables import LoadOptions
    from vfs.workspace import Workspace


@click.group()
@global_options(hidden=True)
def base() -> None:
    """List bases, show one as a table, or load rows into it.

    A base is a folder with a BASE.yaml, which gives the fields of the Markdown records in it.
    """


@base.command("list")
@click.argument("path", required=False)
@with_settings
def list_(settings: Settings, path: str | None) -> None:
    """List the bases in your view, or those under PATH."""
    from vfs.memory.bases.base import bases_under
    from vfs.memory.bases.rows import names_of

    settings, where = searched_place(settings, path, None)

    async def work(workspace: "Workspace") -> list[dict[str, Any]]:
        reader = workspace.reader()
        return [
            {
                "path": path_text(one.path),
                "records": len(await names_of(reader, one)),
                "fields": [field.name for field in one.schema.fields],
                "description": one.schema.description,
            }
            for one in await bases_under(reader, where)
        ]

    found = in_workspace(settings, work)
    if settings.json:
        print_json(found)
    elif found:
        rows = [(one["path"], f"{one['records']:,}", one["description"]) for one in found]
        print_table(("path", "records", "description"), [[*map(printable, row)] for row in rows])
    else:
        say("There are no bases. Put a BASE.yaml in a folder to make one.")


@base.command()
@click.argument("path")
@click.option("--csv", is_flag=True, help="As CSV, which base load takes back.")
@with_settings
def show(settings: Settings, path: str, csv: bool) -> None:
    """Show a base's records as a table.

    PATH may end in a query, as in '/memory/people?stage=eq.lead&order=name&select=file,name'.
    """
    from vfs.core.processes import Process
    from vfs.formats.tables import parse_query
    from vfs.formats.tables.export import cell_text
    from vfs.memory.bases.base import base_at
    from vfs.memory.bases.exports import export, site_of
    from vfs.memory.bases.rows import rows_of
    from vfs.sources.tables.stale_loads import note_export

    path, _, options = path.partition("?")
    settings, where = searched_place(settings, path, None)

    async def work(workspace: "Workspace") -> None:
        reader = workspace.reader()
        found = await base_at(reader, where)
        query = parse_query(os.fsencode(options), found.columns)
        if settings.json or csv:
            commit = reader.commit
            stream = await export(reader, found, b".json" if settings.json else b".csv", query)
            while chunk := await stream.next():
                print_content(chunk)
            if stream.hasher:
                await note_export(site_of(reader, where), where, b"", stream.hasher, Process(), commit)
            return
        rows = [row.values() for row in await rows_of(reader, found, query)]
        cells = [["" if value is None else printable(cell_text(value)) for value in row] for row in rows]
        print_table([printable(name) for name in found.evaluator(query).names], cells)

    in_workspace(settings, work)


@base.command()
@click.argument("path")
@click.argument("file", type=click.File("rb"))
@click.option("--force", is_flag=True, help="Even if it takes back changes that were made after your export.")
@load_flags
@with_settings
def load(settings: Settings, path: str, file: BinaryIO, force: bool, options: "LoadOptions") -> None:
    """Make or update a record for each row of FILE, all or none.

    FILE is CSV, .xlsx, JSON or JSON lines, or - for standard input. A row whose `file` names a record updates
    it, and so does one with a record's `unique` key under --upsert. No record is deleted.
    """
    from vfs.core.processes import Process
    from vfs.memory.bases.base import base_at
    from vfs.memory.bases.load import SIZE_LIMIT, Loaded, RecordLoad

    settings, where = searched_place(settings, path, None)
    # A load makes several passes, which a pipe does not allow. One byte too many is enough to refuse it.
    rows = io.BytesIO(file.read(SIZE_LIMIT + 1))

    async def work(workspace: "Workspace") -> Loaded:
        reader = workspace.reader()
        found = await base_at(reader, where)
        if force:
            workspace.source_log.versions.force(where)
        try:
            records = RecordLoad(reader, found, None, Process(), options, say_now_and_then())
            await records.read(rows)
            return await records.save()
        except CairnError as error:
            raise CairnError(error.errno, f"{display_path(where)}: not loaded: {error.message}") from error

    done = in_workspace(settings, work, patient=True)
    if settings.json:
        print_json(load_json(done._asdict(), options))
    else:
        say(options.summary(done.counts))
