"""Playbooks: skills, policies, folders' AGENTS.md and files' own prompts. Their catalog, and its faults."""

import re
import unicodedata
from collections.abc import Iterator
from typing import Literal, NamedTuple

import trio

from backends.errors import CairnError, Fault
from backends.postgres.api.calls import StoredFile
from backends.postgres.api.memory import MemoryCalls
from vfs.core.fs.tree_reader import TreeReader
from vfs.formats.front_matter import split_page
from vfs.formats.paths import display_path, printable
from vfs.rules.yaml_text import Yaml, parse_page
from vfs.search.chunking.passage import text_of
from vfs.search.patterns.outlines import Pattern
from vfs.search.patterns.trigrams import needed

Kind = Literal["skill", "policy", "folder", "prompt"]

# In the catalog's order.
KINDS: tuple[Kind, ...] = ("skill", "policy", "folder", "prompt")

_KIND_OF: dict[bytes, Kind] = {b"SKILL.md": "skill", b"POLICY.md": "policy", b"AGENTS.md": "folder"}
_PROMPTS = "prompts"
# Of a longer file, only this much is looked at.
_HEAD = 256 << 10
_MAX_LINE_LENGTH = 300

_TITLE = re.compile(r"^#{1,6}[ \t]+(.*)", re.MULTILINE)
_NOT_PROSE = re.compile(
    r"<!--.*?(?:-->|\Z)|^(?:```|~~~).*?(?:^(?:```|~~~)|\Z)|^(?:#{1,6}[ \t]|\||[-=]{3})[^\n]*",
    re.DOTALL | re.MULTILINE,
)

_LONGEST = {"name": 64, "description": 1024, "compatibility": 500}
_NAME = re.compile(r"[^\W_]+(?:-[^\W_]+)*")


class Playbook(NamedTuple):
    """One skill, policy, AGENTS.md or prompt."""

    kind: Kind
    file: StoredFile
    # Empty for a prompt that has none.
    name: str
    description: str
    body: str

    def as_line(self) -> str:
        text = ": ".join(filter(None, (self.name, self.description)))
        text = text if len(text) <= _MAX_LINE_LENGTH else f"{text[: _MAX_LINE_LENGTH - 1]}…"
        return f"{self.kind:<6}  {display_path(self.file.path)}  {printable(text)}".rstrip()


class Catalog(NamedTuple):
    """The playbooks in one caller's view."""

    playbooks: list[Playbook]
    # In what ways it is less than it could be.
    notes: list[str]


async def catalog(reader: TreeReader) -> Catalog:
    """Being listed is no read of a file, so it meets no policy's demand for one."""
    (bits,) = needed(Pattern(_PROMPTS.encode(), "fixed"))
    files = await MemoryCalls(reader.calls).playbook_files([*_KIND_OF], _PROMPTS, bits)
    playbooks, notes = [], []
    async for file, version in reader.versions(files):
        try:
            data = await reader.read(version, 0, min(version.size, _HEAD))
            text = text_of(data, reader.encoding, is_whole=file.size <= _HEAD)
        except CairnError as error:
            notes.append(f"{display_path(file.path)} could not be read: {error.message}")
            text = ""
        playbooks += await trio.to_thread.run_sync(_playbooks_in, file, text)
    return Catalog(sorted(playbooks, key=lambda playbook: KINDS.index(playbook.kind)), notes)


def _playbooks_in(file: StoredFile, text: str) -> list[Playbook]:
    fields, body = _page(text)
    found = []
    if kind := _KIND_OF.get(file.path.rpartition(b"/")[2]):
        if kind == "skill":
            name = _line(fields.get("name")) or folder_name(file.path)
        else:
            name = _line(title[1]) if (title := _TITLE.search(body)) else ""
        found.append(Playbook(kind, file, name, _line(fields.get("description")) or _opening(body), body))
    return found + [
        Playbook("prompt", file, name, prompt, "") for name, prompt in _prompts(fields.get(_PROMPTS))
    ]


def _page(text: str) -> tuple[dict[str, Yaml], str]:
    """Front matter that is not YAML still gives what stands on lines of the form `key: text`."""
    try:
        page = parse_page(text.encode())
    except CairnError:
        parts = split_page(text, dots_close=())
        return plain_keys(dict(re.findall(r"^(\w+)[ \t]*:(.*)", parts.matter, re.MULTILINE))), parts.body
    return plain_keys(page.fields.values) if page.fields else {}, page.body


def _line(value: Yaml) -> str:
    return " ".join(value.split()) if isinstance(value, str) else ""


def _opening(body: str) -> str:
    """Its first paragraph of prose."""
    return _line(re.split(r"\n[ \t]*\n", _NOT_PROSE.sub("", body).strip(), maxsplit=1)[0])


def _prompts(value: Yaml, name: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, list):
        for item in value:
            yield from _prompts(item, name)
    elif isinstance(value, dict):
        # One prompt, written out as {name: …, prompt: …}.
        if len(value) > 1 and (own := _line(value.get("name"))):
            yield own, " ".join(text for key in value if key != "name" for _, text in _prompts(value[key]))
            return
        for key, item in value.items():
            yield from _prompts(item, f"{name} {_line(key)}".strip())
    elif text := _line(value):
        yield name, text


def folder_name(path: bytes) -> str:
    """Of the folder that holds a file. The root has none."""
    return path.rpartition(b"/")[0].rpartition(b"/")[2].decode(errors="replace")


def plain_keys(fields: dict[str, Yaml]) -> dict[str, Yaml]:
    return {key.strip().lower(): value for key, value in fields.items()}


def skill_faults(path: bytes, data: bytes, encoding: str | None = None) -> list[Fault]:
    """By the Agent Skills specification. Each says how to put it right, and the caller adds the path."""
    try:
        page = parse_page(data, encoding)
    except CairnError as error:
        return [error.fault]
    if page.fields is None:
        return [
            Fault("it has no front matter. Start it with name: and description:, between two lines of ---.")
        ]
    fields, folder = plain_keys(page.fields.values), folder_name(path)
    faults = []
    for key, longest in _LONGEST.items():
        value = fields.get(key) or ""
        if not isinstance(value, str):
            faults.append(f"its {key} is not plain text. Put it in quotes.")
        elif len(value := value.strip()) > longest:
            faults.append(
                f"its {key} has {len(value):,} characters, and the limit is {longest:,}. Shorten it."
            )
        elif key == "name":
            faults += _name_faults(value, folder)
        elif key == "description" and not value:
            faults.append("it has no description. Add one that says what it does and when to use it.")
    if not isinstance(fields.get("metadata") or {}, dict):
        faults.append("its metadata is not a mapping. Write it as indented lines of KEY: VALUE.")
    return [Fault(reason) for reason in faults]


def _name_faults(name: str, folder: str) -> list[str]:
    name, folder = (unicodedata.normalize("NFKC", text) for text in (name, folder))
    if not name:
        return [f"it has no name. Add name: {printable(folder) or 'NAME'}."]
    if not _NAME.fullmatch(name) or name != name.lower():
        return [f"its name is {name!r}. Use lower-case letters and digits, with single hyphens between them."]
    if name != folder:
        return [f"its name is {name!r}, and its folder's is {folder!r}. Make them the same."]
    return []
