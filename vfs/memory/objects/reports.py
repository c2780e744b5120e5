"""The kinds of object, and one object with its fields and links, as Markdown and as JSON."""

from collections.abc import Sequence
from typing import NamedTuple

from backends import CairnError
from backends.tables.values import Row, Value, key_text
from vfs.core.fs.tree_reader import TreeReader
from vfs.formats.paths import display_path, name_text, path_text, printable
from vfs.memory.objects.catalog import Catalog, open_catalog
from vfs.memory.objects.kinds import FaultError, Objects, title_from
from vfs.rules.ontology import Kind, Way

FOLDER = b"/.vfs/objects"
LINKED_SHOWN = 20

NO_KINDS = """\
There are no objects, since no /ONTOLOGY.yaml in your view names any. It names kinds of business object
over bases and source tables, and copies nothing:

    objects:
      Company: {from: /memory/companies}
      Contact: {from: /memory/people, links: {company: Company}}
      Deal:
        from: /db/deal
        links: {company: {to: Company, by: company_domain, matches: domain, back: deals}}

An agent's write to that file is a proposal, which a person must approve.
"""

_LAYOUT = """\
Each object is a record or a row, read live. To change one, edit its origin.

    KIND/                  lists them all
    KIND/NAME/object.md    its fields and links; object.json has the same
    KIND/NAME/origin       a symbolic link to its record or row
    KIND/NAME/LINK/        a symbolic link to each linked object: cat KIND/NAME/LINK/*/object.md
"""


class Summary(NamedTuple):
    """What names an object in a list."""

    kind: str
    name: bytes
    title: str | None
    origin: bytes

    @property
    def path(self) -> bytes:
        return b"/".join((FOLDER, self.kind.encode(), self.name))

    def as_json(self) -> Row:
        return {
            "kind": self.kind,
            "name": name_text(self.name),
            "title": self.title,
            "path": path_text(self.path),
            "origin": path_text(self.origin),
        }


class Linked(NamedTuple):
    """The first objects at the far end of a link."""

    way: Way
    first: list[Summary]
    has_more: bool = False
    # Why it cannot be followed just now.
    error: str | None = None

    def as_json(self) -> Row:
        objects: list[Value] = [summary.as_json() for summary in self.first]
        return {"kind": self.way.far_kind, "objects": objects, "more": self.has_more, "error": self.error}


class Described(NamedTuple):
    """An object with its fields and links."""

    summary: Summary
    fields: Row
    links: list[Linked]

    def as_json(self) -> Row:
        links: Row = {linked.way.name: linked.as_json() for linked in self.links}
        return self.summary.as_json() | {"fields": self.fields, "links": links}

    def as_markdown(self) -> str:
        own = self.summary
        lines = [
            f"# {own.kind}: {own.title or display_path(own.name)}",
            "",
            f"Origin: {display_path(own.origin)}",
        ]
        lines += [
            "",
            "## Fields",
            "",
            *(f"- {name}: {key_text(value)}" for name, value in self.fields.items()),
        ]
        for linked in self.links:
            lines += ["", f"## {linked.way.name} ({linked.way.far_kind})", ""]
            lines += [
                f"- {display_path(other.path)}/object.md" + (f": {other.title}" if other.title else "")
                for other in linked.first
            ] or [f"Not known: {linked.error}" if linked.error else "None."]
            if linked.has_more:
                lines += ["", f"There are more. All are in {display_path(own.path)}/{linked.way.name}/"]
        # No value can start a line, and so pass for a field or a link.
        return "".join(f"{printable(line)}\n" for line in lines)


async def summaries(objects: Objects, names: Sequence[bytes]) -> list[Summary]:
    field = objects.title_field
    titles = await objects.values(names, field) if field and names else {}
    return [Summary(objects.kind.name, n, title_from(titles.get(n)), objects.origin(n)) for n in names]


async def describe(catalog: Catalog, objects: Objects, name: bytes) -> Described | None:
    """It counts as a read of the record or row."""
    if (row := await objects.row(name)) is None:
        return None
    links = []
    for way in catalog.ontology.ways_from(objects.kind.name):
        try:
            links.append(await _linked(catalog, objects, way, name, row))
        except FaultError:
            continue
        except CairnError as error:
            links.append(Linked(way, [], error=error.message))
    catalog.reader.note_read(objects.origin(name))
    title = title_from(row.get(objects.title_field or ""))
    return Described(
        Summary(objects.kind.name, name, title, objects.origin(name)), objects.shown_fields(row), links
    )


async def _linked(catalog: Catalog, objects: Objects, way: Way, name: bytes, row: Row) -> Linked:
    join = await catalog.join(objects, way)
    names, after = await join.linked(name, row)
    # A page may be short, or empty, where the view hides rows.
    while after is not None and len(names) <= LINKED_SHOWN:
        more, after = await join.linked(name, row, after)
        names += more
    return Linked(way, await summaries(join.far, names[:LINKED_SHOWN]), len(names) > LINKED_SHOWN)


class KindInSight(NamedTuple):
    """A kind that the caller can reach, with the links that it can follow."""

    kind: Kind
    ways: list[Way]

    @property
    def links_text(self) -> str:
        return ", ".join(f"{way.name} ({way.far_kind})" for way in self.ways)

    def as_json(self) -> dict[str, object]:
        return {
            "kind": self.kind.name,
            "from": path_text(self.kind.path),
            "description": self.kind.description,
            "links": {way.name: way.far_kind for way in self.ways},
        }


async def overview(catalog: Catalog) -> list[KindInSight]:
    return [
        KindInSight(objects.kind, [join.way for join in await catalog.joins(objects)])
        for objects in await catalog.working()
    ]


async def overview_text(reader: TreeReader) -> str:
    try:
        catalog = await open_catalog(reader)
    except CairnError as error:
        return f"# Objects\n\nThey cannot be shown. {error.message}\n"
    if not catalog.ontology.kinds:
        return f"# Objects\n\n{NO_KINDS}"
    parts = [printable(catalog.ontology.description)] if catalog.ontology.description else []
    parts.append(_LAYOUT.rstrip())
    for each in await overview(catalog):
        facts = [
            each.kind.description,
            f"From {display_path(each.kind.path)}.",
            each.links_text and f"Links: {each.links_text}.",
        ]
        parts += [f"## {each.kind.name}", printable(" ".join(filter(None, facts)))]
    if faults := await catalog.faults():
        parts += ["## Left out", "\n".join(f"- {printable(fault.message)}" for fault in faults)]
    return "\n\n".join(["# Objects", *parts]) + "\n"
