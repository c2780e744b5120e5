"""/ONTOLOGY.yaml: kinds of business object and their links, over bases and source tables."""

import re
from collections.abc import Iterator, Mapping

import msgspec

from backends import CairnError
from backends.errors import refusal, shown
from vfs.formats.paths import is_within, normal_path
from vfs.formats.tables.names import did_you_mean, loose_name
from vfs.formats.yaml_tree import Node, Pairs
from vfs.rules.yaml_text import items_in, maybe_unfinished, parse_pairs, settings_in, word_in

ONTOLOGY_PATH = b"/ONTOLOGY.yaml"
# In an object's folder, beside its links: the way to its record or row.
ORIGIN = "origin"
KINDS_LIMIT = 200

_KIND_KEYS = ("from", "title", "description", "fields", "links")
_LINK_KEYS = ("to", "by", "matches", "back")
# Each becomes a file's name, and so do two of them joined by a dot.
_NAME = re.compile(r"[^\x00-\x1f\x7f./?]+")
_MAX_NAME_LENGTH = 120


class Link(msgspec.Struct, frozen=True):
    """A relation between two kinds of object."""

    name: str
    # The kinds at its two ends.
    start: str
    to: str
    # The field of `start` that says which.
    by: str
    # The field of `to` that it is compared with. None for a record's name or a row's key.
    matches: str | None
    # Its name as seen from `to`.
    back: str
    line: int


class Kind(msgspec.Struct, frozen=True):
    """A kind of object, and the base or table that holds its objects."""

    name: str
    # Of a base or a table.
    path: bytes
    title: str | None
    description: str
    # Those to show. Empty for all.
    fields: tuple[str, ...]
    line: int


class Way(msgspec.Struct, frozen=True):
    """A link, as seen from one of its ends."""

    link: Link
    is_back: bool = False

    @property
    def name(self) -> str:
        return self.link.back if self.is_back else self.link.name

    @property
    def far_kind(self) -> str:
        return self.link.start if self.is_back else self.link.to


class Ontology(msgspec.Struct, frozen=True):
    """What /ONTOLOGY.yaml says."""

    kinds: dict[str, Kind] = {}
    links: tuple[Link, ...] = ()
    description: str = ""

    def ways_from(self, kind: str) -> list[Way]:
        return [Way(link) for link in self.links if link.start == kind] + [
            Way(link, is_back=True) for link in self.links if link.to == kind
        ]


def parse_ontology(data: bytes, encoding: str | None = None) -> Ontology:
    """Checks only the file itself. Whether its paths and fields exist depends on the tree and the view."""
    with maybe_unfinished():
        given = settings_in(_with_objects(parse_pairs(data, encoding)), ("objects", "description"))
        entries = _entries(given.get("objects"), "a kind", "`Company: {from: /memory/companies}`")
        if len(entries) > KINDS_LIMIT:
            raise refusal(f"there are {len(entries)} kinds, and the limit is {KINDS_LIMIT}. Name fewer.")
        settings = {name: _settings(node, "from", _KIND_KEYS) for name, (_, node) in entries.items()}
        kinds = {name: _kind(name, settings[name], key.line) for name, (key, _) in entries.items()}
        links = tuple(link for name in kinds for link in _links(name, settings[name].get("links"), kinds))
        ontology = Ontology(kinds, links, _optional(given, "description") or "")
        _require_distinct_ways(ontology)
        return ontology


def _with_objects(pairs: Pairs) -> Pairs:
    for name, (key, node) in pairs.items():
        if loose_name(name) != "objects" and isinstance(node.value, dict) and "from" in node.value:
            raise refusal(f"{shown(name)} is a kind. Indent it under a line `objects:`.", key.line)
    return pairs


def _entries(node: Node | None, what: str, example: str) -> Pairs:
    if node is None:
        return {}
    if not isinstance(node.value, dict):
        raise refusal(f"write each as an indented line such as {example}, with no dash.", node.line)
    entries: Pairs = {}
    seen: dict[str, str] = {}
    for key, value in node.value.values():
        name = _name(key, what)
        if other := seen.get(loose_name(name)):
            raise refusal(f"{shown(name)} and {shown(other)} are the same name. Change one.", key.line)
        seen[loose_name(name)], entries[name] = name, (key, value)
    return entries


def _name(node: Node, what: str) -> str:
    name = word_in(node, f"the name of {what}")
    if not _NAME.fullmatch(name) or not loose_name(name) or len(name.encode()) > _MAX_NAME_LENGTH:
        rule = f"Use up to {_MAX_NAME_LENGTH} bytes, with no dot, slash or question mark."
        raise refusal(f"{shown(name)} cannot name {what}, which is shown as a folder. {rule}", node.line)
    return name


def _settings(node: Node, main: str, known: tuple[str, ...]) -> dict[str, Node]:
    """A value alone is that of the main key."""
    if isinstance(node.value, dict):
        return settings_in(node.value, known)
    return {} if node.is_null else {main: node}


def _optional(given: Mapping[str, Node], key: str) -> str | None:
    return word_in(given[key], f"one value for `{key}`") if key in given else None


def _kind(name: str, given: Mapping[str, Node], line: int) -> Kind:
    if "from" not in given:
        raise refusal(f"{name} needs a base or a table. Add `from: /memory/companies` or the like.", line)
    fields = dict.fromkeys(word_in(item, "a field's name") for item in items_in(given.get("fields")))
    description = _optional(given, "description") or ""
    return Kind(name, _path(given["from"]), _optional(given, "title"), description, tuple(fields), line)


def _path(node: Node) -> bytes:
    text = word_in(node, "the path of a base or a table")
    # Not quoted, since a URL may hold a password.
    if "://" in text:
        raise refusal("`from` is a path. Add the URL as a source, and write `from: /db/TABLE`.", node.line)
    try:
        path = normal_path(text.encode())
    except CairnError as error:
        raise refusal(f"`from` is no path. {error.message}", node.line) from None
    if is_within(path, b"/.vfs"):
        raise refusal("`from` cannot be in .vfs. Give the base's or the table's own path.", node.line)
    return path


def _links(start: str, node: Node | None, kinds: Mapping[str, Kind]) -> Iterator[Link]:
    for name, (key, value) in _entries(node, "a link", "`company: Company`").items():
        given = _settings(value, "to", _LINK_KEYS)
        if "to" not in given:
            raise refusal(f"{name} needs the kind that it leads to. Write `{name}: {{to: KIND}}`.", key.line)
        back = _name(given["back"], "a link") if "back" in given else f"{start}.{name}"
        by, matches = _optional(given, "by") or name, _optional(given, "matches")
        yield Link(name, start, _known_kind(given["to"], kinds), by, matches, back, key.line)


def _known_kind(node: Node, kinds: Mapping[str, Kind]) -> str:
    given = word_in(node, "one kind")
    if name := next((name for name in kinds if loose_name(name) == loose_name(given)), None):
        return name
    over_path = next((kind.name for kind in kinds.values() if kind.path == given.rstrip("/").encode()), None)
    hint = f" Did you mean {over_path}?" if over_path else did_you_mean(given, kinds)
    raise refusal(f"there is no kind {shown(given)}.{hint} The kinds are: {', '.join(kinds)}.", node.line)


def _require_distinct_ways(ontology: Ontology) -> None:
    for kind in ontology.kinds:
        taken = {ORIGIN: "the way to its record or row"}
        for way in ontology.ways_from(kind):
            if other := taken.get(loose_name(way.name)):
                fix = (
                    "Give `back` another name."
                    if way.is_back
                    else "Rename the link, and give its field as `by`."
                )
                raise refusal(f"in {kind}, {shown(way.name)} is already {other}. {fix}", way.link.line)
            taken[loose_name(way.name)] = f"the link in line {way.link.line}"
