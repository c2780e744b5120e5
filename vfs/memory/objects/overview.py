"""The kinds of object, and how to browse them or to name some."""

from typing import NamedTuple

from backends import CairnError
from vfs.core.fs.tree_reader import TreeReader
from vfs.formats.paths import display_path, path_text, printable
from vfs.memory.objects.catalog import Catalog, open_catalog
from vfs.rules.ontology import Kind, Way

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


class KindInSight(NamedTuple):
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
        parts += ["## Left out", "\n".join(f"- {printable(fault)}" for fault in faults)]
    return "\n\n".join(["# Objects", *parts]) + "\n"
