"""base list, show and load."""

import io
import os
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from backends import CairnError
from vfs.cli.options import command_group, load_flags, load_json, opened, with_settings
from vfs.cli.output import (
    print_content,
    print_list,
    print_table,
    say_now_and_then,
    say_or_json,
)
from vfs.formats.paths import display_path, path_text, printable
from vfs.host.mounts.path_arguments import searched_place
from vfs.host.settings import Settings

if TYPE_CHECKING:
    from vfs.formats.tables import LoadOptions


@command_group
def base() -> None:
    """List bases, show one as a table, or load rows into it.

    A base is a folder with a BASE.yaml, which gives the fields of the Markdown records in it.
    """


@base.command("list")
@click.argument("path", required=False)
@with_settings
async def list_(settings: Settings, path: str | None) -> None:
    """List the bases in your view, or those under PATH."""
    from vfs.memory.bases.base import bases_under
    from vfs.memory.bases.rows import names_of

    settings, where = searched_place(settings, path, None)
    async with opened(settings) as workspace:
        reader = workspace.reader()
        found: list[dict[str, Any]] = [
            {
                "path": path_text(one.path),
                "records": len(await names_of(reader, one)),
                "fields": [field.name for field in one.schema.fields],
                "description": one.schema.description,
            }
            for one in await bases_under(reader, where)
        ]
    rows = ([printable(one["path"]), f"{one['records']:,}", printable(one["description"])] for one in found)
    none = "There are no bases. Put a BASE.yaml in a folder to make one."
    print_list(settings, found, ["path", "records", "description"], rows, none, bare_header=False)


@base.command()
@click.argument("path")
@click.option("--csv", is_flag=True, help="As CSV, which base load takes back.")
@with_settings
async def show(settings: Settings, path: str, csv: bool) -> None:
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
    async with opened(settings) as workspace:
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


@base.command()
@click.argument("path")
@click.argument("file", type=click.File("rb"))
@click.option("--force", is_flag=True, help="Even if it takes back changes that were made after your export.")
@load_flags
@with_settings
async def load(settings: Settings, path: str, file: BinaryIO, force: bool, options: "LoadOptions") -> None:
    """Make or update a record for each row of FILE, all or none.

    FILE is CSV, .xlsx, JSON or JSON lines, or - for standard input. A row whose `file` names a record updates
    it, and so does one with a record's `unique` key under --upsert. No record is deleted.
    """
    from vfs.core.processes import Process
    from vfs.memory.bases.base import base_at
    from vfs.memory.bases.load import SIZE_LIMIT, RecordLoad
    from vfs.sources.common.source_log import SourceLog

    settings, where = searched_place(settings, path, None)
    # A load makes several passes, which a pipe does not allow. One byte too many is enough to refuse it.
    rows = io.BytesIO(file.read(SIZE_LIMIT + 1))
    async with opened(settings, patient=True) as workspace:
        reader = workspace.reader()
        found = await base_at(reader, where)
        if force:
            SourceLog.of(workspace.opened).versions.force(where)
        try:
            records = RecordLoad(reader, found, None, Process(), options, say_now_and_then())
            await records.read(rows)
            done = await records.save()
        except CairnError as error:
            raise CairnError(error.errno, f"{display_path(where)}: not loaded: {error.message}") from error
    say_or_json(settings, load_json(done._asdict(), options), options.summary(done.counts))
