"""`.vfs/playbooks`, and `.vfs/playbooks?q=WORDS`. The catalog is imported on first use."""

import re
from pathlib import Path
from urllib.parse import unquote_to_bytes

from backends import CairnError
from vfs.control.query import report_options, text_field
from vfs.formats.paths import name_text
from vfs.workspace import Workspace

# An & with no option after it is one of the words, as in R&D.
_NEXT_OPTION = re.compile(rb"&(?=[a-z]+=)")

_HOW = "Read one with cat, without the first /. Search with cat '.vfs/playbooks?q=WORDS'."
_NO_MATCH = "No playbook matches. See them all with cat .vfs/playbooks."
_NONE = "There are no playbooks in your view: no SKILL.md, POLICY.md, AGENTS.md or prompts: in front matter."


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
