"""Upkeep: what no check on a save could have refused, or what has gone wrong since."""

from collections import defaultdict
from collections.abc import Callable
from importlib.util import find_spec
from os.path import dirname, normpath
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import trio

from backends.errors import CairnError, Fault
from backends.extras import lacking
from backends.postgres.api.calls import StoredFile
from backends.postgres.api.memory import LinkCalls
from backends.postgres.api.rules import RuleCalls
from backends.postgres.replies import Stat
from vfs.core.access.globs import Level
from vfs.core.commit.validation import Content
from vfs.core.fs.tree_reader import TreeReader
from vfs.formats.paths import display_path, is_within, path_text, printable
from vfs.memory.objects.catalog import ontology_faults
from vfs.memory.playbooks import skill_faults
from vfs.memory.why import citations, in_sight, with_readings
from vfs.rules.graph import Graph
from vfs.rules.names import RULE_NAMES, is_record_name, near_miss
from vfs.rules.ontology import ONTOLOGY_PATH
from vfs.rules.policies import Policy, Rules, require_allowed
from vfs.rules.records import Key, Record, parse_record
from vfs.rules.validation import placed
from vfs.rules.wikilinks import LARGEST, Link, is_markdown, links_in
from vfs.search.grep import require_place
from vfs.sources.common.source_log import SourceLog

_FILES_AT_ONCE = 500
# A record that cites no file is taken to stand on those among its writer's last readings.
_READINGS = 20
_INSTRUCTIONS = (*RULE_NAMES, b"AGENTS.md", b"CLAUDE.md", b"README.md")


class Finding(NamedTuple):
    """One thing that lint reports."""

    path: bytes
    line: int
    kind: str
    text: str
    # The other record, or the source.
    other: bytes | None = None

    def as_line(self) -> str:
        return f"{display_path(self.path)}:{self.line}: {self.kind}: {self.text}"

    def as_json(self) -> dict[str, Any]:
        return self._asdict() | {"path": path_text(self.path), "other": self.other and path_text(self.other)}


class _Page(NamedTuple):
    path: bytes
    stat: Stat
    links: list[Link]
    record: Record | None


async def lint(
    reader: TreeReader, path: bytes, downloads: Path, report: Callable[[str], None] = lambda _: None
) -> tuple[list[Finding], list[str]]:
    """The findings at or under a path, and in what ways the search was less than it could be."""
    await require_place(reader, path)
    await SourceLog.of(reader.opened).refresh()
    linter, notes = _Linter(reader, await _policies(reader)), []
    files = await reader.files(path)
    for first in range(0, len(files), _FILES_AT_ONCE):
        report(f"Checked {first:,} of {len(files):,} files")
        await linter.check(files[first : first + _FILES_AT_ONCE])
    if linter.bases and not find_spec("numpy"):
        notes.append(lacking("embeddings", "Looking for near duplicates"))
        linter.bases.clear()
    for base in sorted(linter.bases):
        from vfs.memory.similarity import near_duplicates

        report(f"Looking for near duplicates in {display_path(base)}")
        pairs, note = await near_duplicates(reader, base, downloads)
        notes += [note] if note else []
        for first_path, second_path, similarity in pairs:
            one, other = sorted((first_path, second_path), key=lambda own: not is_within(own, path))
            if is_within(one, path) and frozenset((one, other)) not in linter.duplicates:
                text = (
                    f"{display_path(other)} says much the same ({similarity:.2f}). Merge them, or "
                    "link the two."
                )
                linter.findings.append(Finding(one, 1, "near duplicate", text, other))
    return sorted(linter.findings, key=lambda one: one[:4]), [*dict.fromkeys(notes)]


async def _policies(reader: TreeReader) -> dict[bytes, Policy]:
    files = await RuleCalls(reader.calls).files()
    return {
        one.path: msgspec.convert(one.spec, Policy) for one in files if one.name == b"POLICY.md" and one.spec
    }


class _Linter:
    def __init__(self, reader: TreeReader, policies: dict[bytes, Policy]) -> None:
        self._reader, self._policies, self._graph = reader, policies, Graph(reader)
        self._keys: dict[bytes, dict[Key, bytes]] = defaultdict(dict)
        view = SourceLog.of(reader.opened).view
        sees_all = Level.HIDE not in (view.covering(b"/"), *view.levels_beneath(b"/"))
        self._if_hidden = "" if sees_all else " Or it may only be out of your view."
        self.findings: list[Finding] = []
        self.bases: set[bytes] = set()
        self.duplicates: set[frozenset[bytes]] = set()

    async def check(self, files: list[StoredFile]) -> None:
        pages = []
        for file in files:
            await self._check_as_rule(file.path)
        files = [file for file in files if is_markdown(file.path) or self._forbidden_in(file.path)]
        async for file, stat in self._reader.versions(files):
            await self._check_policies(file.path, stat)
            pages += [await self._page(file.path, stat)] if is_markdown(file.path) else []
            await trio.lowlevel.checkpoint()
        await self._graph.look_up(link for page in pages for link in page.links)
        for page in pages:
            await self._check_links(page)
        await self._check_sources([page for page in pages if page.record and not _is_superseded(page.record)])

    def _add(self, path: bytes, kind: str, text: str, line: int = 1, other: bytes | None = None) -> None:
        self.findings.append(Finding(path, line, kind, text, other))

    def _add_fault(self, path: bytes, kind: str, fault: Fault) -> None:
        """A finding has no field for a column, so a fault with one keeps its place in its text."""
        text, line = (fault.text, None) if fault.column else (fault.reason, fault.line)
        self._add(path, kind, text, line or 1)

    async def _check_as_rule(self, path: bytes) -> None:
        folder, _, name = path.rpartition(b"/")
        if advice := near_miss(name):
            self._add(path, "rule", advice)
        if path == ONTOLOGY_PATH:
            for fault in await ontology_faults(self._reader):
                self._add_fault(path, "rule", fault._replace(reason=fault.reason + self._if_hidden))
        elif name == b"SKILL.md" and (found := await self._reader.text(path)):
            for fault in skill_faults(path, found[1], self._reader.encoding):
                self._add_fault(path, "rule", fault)
            await self._check_symbolic_links(folder, folder)
        for given in self._policies[path].read if path in self._policies else ():
            needed = given.encode() if given.startswith("/") else folder + b"/" + given.encode()
            if not await self._reader.stat(needed):
                text = f"it requires reading {display_path(needed)}, which is not there. Correct the path."
                self._add(path, "rule", text, other=needed)

    async def _check_symbolic_links(self, skill: bytes, path: bytes) -> None:
        """What one leads to outside a skill changes with no review."""
        namespace = self._reader.namespace
        if not (skill and (node := await namespace.resolve(path))):
            return
        stat = await node.stat()
        if stat.target and _leaves(skill, path, stat.target):
            self._add(
                path, "rule", "it leads out of its skill, to what changes with no review. Copy that here."
            )
        after: bytes | None = b"" if stat.is_folder else None
        while after is not None:
            names, after = await node.names(after)
            for name in names:
                await self._check_symbolic_links(skill, path + b"/" + name)

    def _forbidden_in(self, path: bytes) -> Rules:
        over = (one for one in self._policies if is_within(path, one.rpartition(b"/")[0]))
        rules = [(one, rule) for one in over for rule in self._policies[one].forbid]
        return [] if path.endswith(b"/POLICY.md") else rules

    async def _check_policies(self, path: bytes, stat: Stat) -> None:
        """A policy holds for what is saved after it."""

        async def read(start: int, stop: int) -> bytes:
            return await self._reader.read(stat, start, stop)

        try:
            if rules := self._forbidden_in(path):
                await require_allowed(
                    rules, Content(stat.size, read, [(0, stat.size)], True, self._reader.encoding)
                )
        except CairnError as error:
            self._add_fault(path, "forbidden", error.fault)

    async def _page(self, path: bytes, stat: Stat) -> _Page:
        base, _, name = path.rpartition(b"/")
        data, record = await self._reader.read(stat, 0, LARGEST), None
        if is_record_name(name) and (schema := await self._graph.schema_of(base)):
            self.bases.add(base)
            try:
                record = parse_record(data, schema, self._reader.encoding)
            except CairnError as error:
                self._add_fault(path, "record", error.fault)
        if not record:
            return _Page(path, stat, links_in(data, self._reader.encoding), None)
        # Only a branch can have these, until it is merged.
        for key in record.keys:
            if (first := self._keys[base].setdefault(key, path)) != path:
                self.duplicates.add(frozenset((first, path)))
                self._add(
                    path,
                    "duplicate",
                    f"{display_path(first)} has the same {key.label}. Merge them.",
                    other=first,
                )
                break
        return _Page(path, stat, [placed(link, base) for link in record.links], record)

    async def _check_links(self, page: _Page) -> None:
        for link in page.links:
            if not await self._graph.end_of(link, page.path, page.stat.written):
                text = f"[[{printable(link.target)}]] leads nowhere. Correct it, or add the file."
                self._add(page.path, "broken link", text, link.line)

    async def _check_sources(self, records: list[_Page]) -> None:
        asked = [(page.stat.inode, page.stat.version) for page in records]
        readings = await LinkCalls(self._reader.calls).readings(asked, _READINGS, only_changed=True)
        for page, read in zip(records, readings, strict=True):
            cited = await citations(self._graph, page.path, page.stat.written, page.links)
            line = next((link.line for link in page.links if link.field == "source"), 1)
            for one in with_readings(cited, await in_sight(self._reader, read)):
                is_newer = not cited and (one.changed or 0) > page.stat.written
                if (one.changed and one.is_cited) or (is_newer and not await self._is_background(one.path)):
                    how = "which it cites" if one.is_cited else "which its writer had read"
                    text = (
                        f"{display_path(one.path)}, {how}, was {one.since}. Check the record, and "
                        "save it again."
                    )
                    self._add(page.path, "changed source", text, line, one.path)

    async def _is_background(self, path: bytes) -> bool:
        """Agents read rules and other records all the time, whatever they go on to write."""
        base, _, name = path.rpartition(b"/")
        return name in _INSTRUCTIONS or bool(await self._graph.schema_of(base))


def _leaves(folder: bytes, link: bytes, target: bytes) -> bool:
    return target.startswith(b"/") or not is_within(normpath(dirname(link) + b"/" + target), folder)


def _is_superseded(record: Record) -> bool:
    status = next((value for name, value in record.fields.items() if name.lower() == "status"), None)
    return isinstance(status, str) and status.lower() == "superseded"
