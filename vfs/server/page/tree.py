"""Folders and files, now or as they were."""

import os
from typing import NamedTuple

import trio
from starlette.responses import Response

from backends import CairnError
from backends.decoding import Decoder, readable
from backends.postgres.arguments import Tree
from vfs.client.base import path_in
from vfs.client.files import entry_of, listing_of
from vfs.core.fs.path_ops import Files, Found
from vfs.core.fs.tree_reader import TreeReader
from vfs.formats.paths import display_path, normal_path
from vfs.memory.bases.base import find_base
from vfs.rules.graph import Graph
from vfs.rules.wikilinks import is_markdown
from vfs.server.http.problems import HttpError
from vfs.server.page import markdown
from vfs.server.page.tables import base_table, csv_table, source_table
from vfs.server.page.visit import Visit, is_image, send_inert

PAGE_ENTRIES = 200
MAX_BYTES = 512 << 10
MAX_LINES = 5000

_INTRODUCTIONS = ("README.md", "AGENTS.md")


class _Place(NamedTuple):
    at: int | None
    files: Files
    reader: TreeReader
    found: Found


async def _place(visit: Visit, *, follow: bool) -> _Place:
    workspace, when = visit.client.workspace, visit.text("at")
    at = await workspace.history.commit_at(when) if when else None
    files = await visit.client.files_at(None if at is None else str(at))
    reader = workspace.reader(None if at is None else Tree(at=at))
    return _Place(at, files, reader, await files.need(path_in(visit.path), follow=follow))


async def show(visit: Visit) -> Response:
    place = await _place(visit, follow=False)
    entry = entry_of(place.found)
    values: dict[str, object] = {"entry": entry, "at": place.at, "table": None, "document": None, "views": []}
    if entry.kind == "folder":
        return await visit.page("folder", **values | await _folder(visit, place))
    values |= {"lines": None, "is_cut": False, "is_image": False, "leads_to": None}
    if entry.kind == "file":
        values |= await _file(visit, place)
    elif entry.target and not entry.target.startswith("/"):
        values["leads_to"] = normal_path(os.fsencode(f"{entry.path}/../{entry.target}"))
    return await visit.page("file", **values)


async def _folder(visit: Visit, place: _Place) -> dict[str, object]:
    at, files, reader, found = place
    wants_files, values = visit.text("view") == "files", dict[str, object](description="")
    try:
        base = await find_base(reader, found.path) if found.is_stored else None
    except CairnError as error:
        # A proposed schema may be faulty, and its folder must still open.
        base, values["description"] = None, error.message
    if wants_files:
        table = None
    elif base:
        table, values["description"] = await base_table(visit, reader, base, at), base.schema.description
    else:
        table = None if found.is_stored else await source_table(visit, files, found)
    if table or wants_files:
        values["views"] = [("Table", None), ("Files", "files")]
    if table:
        return values | {"table": table}
    listing = await listing_of(files, found, visit.text("after") or None, PAGE_ENTRIES)
    by_name = {entry.name: entry for entry in listing.entries if entry.kind == "file"}
    introduction = next((by_name[name] for name in _INTRODUCTIONS if name in by_name), None)
    if introduction and introduction.size <= markdown.LARGEST:
        file = await files.need(path_in(introduction.path))
        values["document"] = await _document(place._replace(found=file), await _head(files, file))
    return values | {"listing": listing, "introduction": introduction}


async def _file(visit: Visit, place: _Place) -> dict[str, object]:
    _, files, _, found = place
    name, wants_source = found.path.lower(), visit.text("view") == "source"
    is_table, is_picture = name.endswith((b".csv", b".tsv")), is_image(name)
    title = "Table" if is_table else "Preview" if is_markdown(name) or name.endswith(b".svg") else None
    values: dict[str, object] = {"views": [(title, None), ("Source", "source")] if title else []}
    if is_picture and not wants_source:
        return values | {"is_image": True}
    if is_table and not wants_source and (table := await source_table(visit, files, found)):
        return values | {"table": table}
    data = await _head(files, found)
    is_whole = len(data) <= MAX_BYTES
    text = Decoder(place.reader.encoding, strict=False).decode(data[:MAX_BYTES], final=is_whole)
    if "\0" in text:
        return {}
    if not wants_source:
        if is_table and (table := csv_table(text, visit.number("offset") or 0, is_whole=is_whole)):
            return values | {"table": table}
        if is_markdown(name) and (document := await _document(place, data)):
            return values | {"document": document}
    lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []
    return values | {
        "lines": lines[:MAX_LINES],
        "is_cut": not is_whole or len(lines) > MAX_LINES,
        "is_too_large_to_render": is_markdown(name) and not wants_source,
    }


async def _head(files: Files, found: Found) -> bytes:
    async with files.reading(found) as reading:
        return await (await reading.for_text(files.encoding)).part(0, MAX_BYTES + 1)


async def _document(place: _Place, data: bytes) -> markdown.Document | None:
    if len(data) > markdown.LARGEST:
        return None
    edges = await Graph(place.reader).outgoing(place.found.path) if place.found.is_stored else []
    ends = {(field, e.link.target): e.end for e in edges if e.end for field in (e.link.field, None)}
    return await trio.to_thread.run_sync(
        markdown.Renderer(place.found.path, ends, place.at).render, readable(data, place.reader.encoding)
    )


async def raw(visit: Visit, *, images_only: bool = False) -> None:
    _, files, _, found = await _place(visit, follow=True)
    # Markdown has the browser fetch these, and a link named a.png must not make a person read another file.
    if images_only and not is_image(found.path):
        raise HttpError(415, f"{display_path(found.path)} is no image. Open it under Files.")
    async with files.reading(found) as reading:
        await send_inert(visit, found.path, reading)
