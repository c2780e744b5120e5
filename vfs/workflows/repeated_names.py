"""Which of the names that a command has listed its result repeats.

`make` and Python list folders whatever they go on to do, so a listing alone tells nobody anything.
"""

import os
import re
import string
from collections.abc import Collection

import trio

from backends.postgres.replies import Branch, Stat
from vfs.history.plans import Version
from vfs.workspace import Workspace

_CHUNK = 1 << 20
# A larger file is taken to repeat every name.
_MAX_BYTES = 1 << 30
_IN_WORDS = (string.ascii_letters + string.digits + "._-").encode()
_ONLY_WORDS = bytes(byte if byte in _IN_WORDS or byte > 127 else ord(" ") for byte in range(256))
# As JSON, Python and ls write them.
_ESCAPE = re.compile(rb"(?:\\(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|[0-3][0-7]{2}|[nrt]))+")


def _unescaped(match: re.Match[bytes]) -> bytes:
    text = match[0].decode("unicode_escape")
    if b"\\u" not in match[0]:
        return text.encode("latin-1")
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def _words(text: bytes) -> list[bytes]:
    spaced = text.translate(_ONLY_WORDS) + b" "
    return spaced.replace(b". ", b" ").split()


def _words_either_way(text: bytes) -> list[bytes]:
    return _words(text) + _words(_ESCAPE.sub(_unescaped, text)) if b"\\" in text else _words(text)


def _made_of(names: Collection[bytes], words: set[bytes]) -> set[bytes]:
    return {name for name in names if words.issuperset(_words(name))}


def names_in_text(names: Collection[bytes], text: bytes) -> set[bytes]:
    """Those whose words are all in it, so that quoting makes no difference."""
    return _made_of(names, set(_words_either_way(text)))


async def _names_in_file(workspace: Workspace, names: Collection[bytes], file: Stat) -> set[bytes]:
    if not file.is_file or file.forgotten or not names:
        return names_in_text(names, file.target) if file.target else set()
    wanted, found, rest = set[bytes]().union(*map(_words, names)), set[bytes](), b""
    for start in range(0, min(file.size, _MAX_BYTES), _CHUNK):
        text = rest + await workspace.read_version(file, start, min(start + _CHUNK, file.size))
        found |= wanted.intersection(await trio.to_thread.run_sync(_words_either_way, text))
        # The longest name fits, with each of its bytes escaped.
        rest = text[-2048:]
    return _made_of(names, found)


async def _names_in_side(workspace: Workspace, names: Collection[bytes], side: Version | None) -> set[bytes]:
    if side and side.text is None:
        return await _names_in_file(workspace, names, side.stat)
    return names_in_text(names, side.text) if side and side.text else set()


async def repeated_names(workspace: Workspace, branch: Branch, output: bytes) -> set[bytes]:
    """Those that are new in a step's changes or are in its output, unless a file that it read has them."""
    read = workspace.read_set
    if not (listed := read.listed_names):
        return set()
    found = names_in_text(listed, output)
    for change in await workspace.branches.changes(branch):
        if not (after := change.after):
            continue
        if change.renamed or not change.before:
            found |= listed & {os.path.basename(after.path)}
        if after.stat.target or not change.same_bytes:
            if after.size > _MAX_BYTES:
                return listed
            held = await _names_in_side(workspace, listed - found, after)
            found |= held - await _names_in_side(workspace, held, change.before)
    for file in list(read.versions.values()):
        if file.written <= branch.forked_at:
            found -= await _names_in_file(workspace, found, file)
    return found
