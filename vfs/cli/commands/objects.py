"""objects."""

import errno
import os
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from typing import TYPE_CHECKING

import click

from backends import CairnError
from vfs.cli.options import opened, with_settings
from vfs.cli.output import print_json, print_table
from vfs.formats.paths import display_path, normal_path, printable
from vfs.host.messages import say
from vfs.host.mounts.path_arguments import searched_place
from vfs.host.settings import Settings

if TYPE_CHECKING:
    from vfs.core.nodes import Page
    from vfs.memory.objects.catalog import Catalog
    from vfs.memory.objects.kinds import Objects

_NAME_WIDTH = 24


@click.command()
@click.argument("kind", required=False)
@click.argument("name", required=False)
@click.argument("link", required=False)
@click.option("--branch", metavar="NAME", help="Read a branch, and not the live tree.")
@with_settings
async def objects(
    settings: Settings, kind: str | None, name: str | None, link: str | None, branch: str | None
) -> None:
    """Browse the business objects that ONTOLOGY.yaml names.

    Alone it lists the kinds, and with KIND their objects. NAME shows one, with its links and the record or
    row that it is. LINK lists all that one of its links leads to.
    """
    from vfs.memory.objects.catalog import open_catalog

    settings, _ = searched_place(settings, None, branch)
    async with opened(settings) as workspace:
        await _show(await open_catalog(workspace.reader()), kind, name, link, settings.json)


async def _show(
    catalog: "Catalog", kind: str | None, name: str | None, link: str | None, as_json: bool
) -> None:
    from backends.tables.values import indented
    from vfs.memory.objects.reports import NO_KINDS, describe

    if kind is None:
        return await _print_kinds(catalog, as_json)
    if not catalog.ontology.kinds:
        raise CairnError(errno.ENOENT, NO_KINDS.rstrip())
    found = await catalog.objects(_one_of(kind, catalog.ontology.kinds, "kind"))
    if name is None:
        return await _print_all(found, found.names, as_json)
    own = await _object_name(found, os.fsencode(name))
    if link is not None:
        ways = {way.name: way for way in catalog.ontology.ways_from(found.kind.name)}
        join = await catalog.join(found, ways[_one_of(link, ways, "link")])
        return await _print_all(join.far, partial(join.linked, own, await found.row(own) or {}), as_json)
    if (described := await describe(catalog, found, own)) is None:
        raise _no_object(found, own)
    text = indented(described.as_json()) + "\n" if as_json else described.as_markdown()
    return click.echo(text.encode(errors="backslashreplace"), nl=False)


def _one_of(given: str, known: Collection[str], noun: str) -> str:
    from vfs.formats.tables.names import did_you_mean, loose_name

    if name := next((name for name in known if loose_name(name) == loose_name(given)), None):
        return name
    listing = f"The {noun}s are: {', '.join(known)}." if known else "Add one to /ONTOLOGY.yaml."
    raise CairnError(errno.ENOENT, f"There is no {noun} {given!r}.{did_you_mean(given, known)} {listing}")


async def _object_name(found: "Objects", given: bytes) -> bytes:
    """The name or the path of its record or row will do as well."""
    file = normal_path(given).removeprefix(found.kind.path + b"/").removeprefix(b"/")
    for name in (file, file.rpartition(b".")[0]):
        is_meant = name == file or found.origin(name) == found.kind.path + b"/" + file
        if name and is_meant and b"/" not in name and await found.row(name) is not None:
            return name
    raise _no_object(found, given)


def _no_object(found: "Objects", name: bytes) -> CairnError:
    kind = found.kind.name
    return CairnError(errno.ENOENT, f"There is no {kind} {os.fsdecode(name)!r}. See mountctl objects {kind}.")


async def _print_kinds(catalog: "Catalog", as_json: bool) -> None:
    from vfs.memory.objects.reports import NO_KINDS, overview

    kinds = await overview(catalog)
    if as_json:
        print_json([each.as_json() for each in kinds])
    elif kinds:
        rows = [
            [k.kind.name, display_path(k.kind.path), k.links_text, printable(k.kind.description)]
            for k in kinds
        ]
        print_table(["kind", "from", "links", "description"], rows)
    for fault in await catalog.faults() if catalog.ontology.kinds else [NO_KINDS.rstrip()]:
        say(str(fault))


async def _print_all(found: "Objects", pages: Callable[[bytes], Awaitable["Page"]], as_json: bool) -> None:
    """A page at a time, since a table may be larger than memory."""
    from backends.tables.values import compact
    from vfs.formats.tables import JsonArray
    from vfs.memory.objects.reports import summaries

    array = JsonArray()
    after: bytes | None = b""
    if not as_json:
        click.echo(f"{'NAME':{_NAME_WIDTH}}  TITLE")
    while after is not None:
        names, after = await pages(after)
        page = await summaries(found, names)
        if as_json:
            records = [compact(each.as_json()).encode(errors="backslashreplace") for each in page]
            click.echo(array.feed(records), nl=False)
        elif page:
            lines = (
                f"{display_path(each.name):{_NAME_WIDTH}}  {printable(each.title or '')}" for each in page
            )
            click.echo("\n".join(line.rstrip() for line in lines))
    if as_json:
        click.echo(array.finish(), nl=False)
