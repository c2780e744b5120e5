"""`.vfs/links/PATH`, `.vfs/why/PATH`, `.vfs/lint` and `.vfs/playbooks`. Each is imported on first use."""

import errno
import re
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from urllib.parse import unquote_to_bytes

import trio

from backends import CairnError
from backends.tables.model import Filter
from vfs.control.reports import report_options, text_field
from vfs.control.virtual import TextFile, VirtualFolder
from vfs.core.nodes import Node
from vfs.formats.paths import name_bytes, name_text, normal_path
from vfs.workspace import Workspace

Report = Callable[[Workspace, bytes, bytes], Awaitable[str]]

_LINT_SECONDS = 120
# An & with no option after it is one of the words, as in R&D.
_NEXT_OPTION = re.compile(rb"&(?=[a-z]+=)")

_HOW = "Read one with cat, without the first /. Search with cat '.vfs/playbooks?q=WORDS'."
_NO_MATCH = "No playbook matches. See them all with cat .vfs/playbooks."
_NONE = "There are no playbooks in your view: no SKILL.md, POLICY.md, AGENTS.md or prompts: in front matter."


async def links(workspace: Workspace, path: bytes, options: bytes) -> str:
    from vfs.memory.links import links_around, links_text

    depth = report_options(options, (), ["depth"]).counts.get("depth", 1)
    steps, note = await links_around(workspace.reader(), path, depth)
    return links_text(steps) + f"# {note}\n" * bool(note)


async def why(workspace: Workspace, path: bytes, options: bytes) -> str:
    from vfs.memory import why

    count = report_options(options, (), ["limit"]).counts.get("limit", why.VERSIONS)
    return why.why_text(await why.why(workspace.reader(), path, count))


async def lint(workspace: Workspace, downloads: Path, options: bytes) -> bytes:
    from vfs.memory.lint import lint
    from vfs.rules.ontology import ONTOLOGY_PATH

    match report_options(options, [text_field("path")], []).query.where:
        case ():
            path = b""
        case (Filter(_, "eq", str(folder), False),):
            path = normal_path(name_bytes(folder))
        case _:
            reason = "lint takes one folder. Write it as ?path=eq.FOLDER, with %2F for /."
            raise CairnError(errno.EINVAL, reason)
    if path and not await workspace.reader().exists(path):
        raise CairnError(errno.EINVAL, "There is no such path in your view. Write it from the root.")
    with trio.move_on_after(_LINT_SECONDS):
        findings, notes = await lint(workspace.reader(), path, downloads)
        for told in {own for one in findings for own in (one.path, one.other) if own}:
            workspace.read_set.note_path(workspace.tree, told)
            # Its faults tell of the bases that it names.
            workspace.read_set.has_whole_view |= told == ONTOLOGY_PATH
        notes += ["Nothing to put right."] * (not findings)
        lines = [*(one.as_line() for one in findings), *(f"# {note}" for note in notes)]
        return "".join(f"{line}\n" for line in lines).encode(errors="replace")
    raise CairnError(errno.E2BIG, f"That takes over {_LINT_SECONDS} s. Add ?path=eq.FOLDER.")


class ReportsFolder(VirtualFolder):
    """Mirrors a folder, with a report in the place of each file."""

    def __init__(self, workspace: Workspace, report: Report, path: bytes = b"") -> None:
        super().__init__()
        self._workspace, self._report, self._path = workspace, report, path

    async def listed(self) -> list[bytes]:
        return await self._workspace.committed_names(self._path)

    async def child(self, name: bytes) -> Node | None:
        reader = self._workspace.reader()
        for own, _, options in dict.fromkeys([(name, b"", b""), name.rpartition(b"?")]):
            path = self._path + b"/" + own
            if own and path != b"/.vfs" and await reader.exists(path):
                node = await reader.namespace.resolve(path)
                if node and (await node.stat()).is_folder:
                    return ReportsFolder(self._workspace, self._report, path)
                return TextFile(partial(self._render, path, options))
        return None

    async def _render(self, path: bytes, options: bytes) -> bytes:
        return (await self._report(self._workspace, path, options)).encode(errors="replace")


async def playbooks(workspace: Workspace, downloads: Path, options: bytes) -> bytes:
    from vfs.memory.playbook_search import LIMIT, find_playbooks

    parts = _NEXT_OPTION.split(options)
    words = [part.removeprefix(b"q=") for part in parts if part.startswith(b"q=") or b"=" not in part]
    others = [part for part in parts if not part.startswith(b"q=") and b"=" in part]
    try:
        counts, _, wanted = report_options(b"&".join(others), [*map(text_field, ("kind", "path"))], ["limit"])
    except CairnError as error:
        raise CairnError(error.errno, f"{error.message} Search with q=WORDS.") from None
    query = name_text(unquote_to_bytes(b" ".join(words))).strip()
    found, notes = await find_playbooks(workspace.reader(), query, downloads)
    found = [one for one in found if wanted.admits({"kind": one.kind, "path": [name_text(one.file.path)]})]
    lines = [one.as_line() for one in found[: counts.get("limit", LIMIT if query else None)]]
    if len(lines) < len(found):
        notes.append(f"There are {len(found) - len(lines):,} more. Add &limit=N.")
    notes.append(_HOW if found else _NO_MATCH if options else _NONE)
    return "".join(f"{line}\n" for line in [*lines, *(f"# {note}" for note in notes)]).encode(
        errors="replace"
    )
