"""`.vfs/search/QUERY`, `.vfs/ask/QUESTION` and `.vfs/grep/PATTERN`.

Search is imported on first use, which most mounts never make.
"""

import errno
import re
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import trio

from backends import CairnError
from backends.postgres.arguments import Tree
from vfs.control.virtual import TextFile, VirtualFolder
from vfs.core.nodes import Node
from vfs.formats.paths import name_bytes, name_text, normal_path
from vfs.formats.tables.query import count_in, is_filter, options_in
from vfs.workspace import Workspace

if TYPE_CHECKING:
    from vfs.search.results import Found

Options = list[tuple[str, str]]

# Nothing can interrupt an open, so a grep's time is bounded; and so is what it holds in memory.
_GREP_SECONDS = 30
_GREP_BYTES = 64 << 20

# Lower-case digits stay, since `%2d` is more likely to be looked for than to be an escape.
_ESCAPE = re.compile(rb"%([2-9A-F][0-9A-F]|2f|3f)")

_FILTERS = ("path", "branch", "agent", "time")


def _unescaped(text: bytes) -> bytes:
    return _ESCAPE.sub(lambda match: bytes.fromhex(match[1].decode()), text)


def _split(name: bytes, known: Sequence[str]) -> tuple[bytes, Options]:
    """A `?` starts options only if a name and `=` follow it, so a question may end with one."""
    subject, mark, rest = name.rpartition(b"?")
    if not mark or not re.match(rb"[a-z]+=", rest):
        return _unescaped(name), []
    options = [(key, value or "") for key, value in options_in(rest)]
    keys = [key + value[:2] * (key == "time") for key, value in options]
    if len(set(keys)) < len(keys):
        raise CairnError(
            errno.EINVAL, "An option is given twice. Give each once, or a time once for each end."
        )
    for key, _ in options:
        if key not in known:
            raise CairnError(
                errno.EINVAL,
                f"{key!r} is not an option here. Use {', '.join(known)}, or write %3F for a plain ?.",
            )
    return _unescaped(subject), options


def _number(given: Options, key: str, default: int) -> int:
    return count_in(key, dict(given).get(key, str(default)))


def _equal(given: Options, key: str) -> str | None:
    value = dict(given).get(key)
    if value and is_filter(value) and not value.startswith("eq."):
        raise CairnError(errno.EINVAL, f"Here {key} can only be equal to something. Write {key}=eq.VALUE.")
    return value and value.removeprefix("eq.")


def _path(given: Options) -> bytes:
    return normal_path(name_bytes(_equal(given, "path") or ""))


def _text(body: str, notes: Sequence[str | None]) -> bytes:
    return (body + "".join(f"# {note}\n" for note in notes if note)).encode(errors="replace")


class NamedQueries:
    """Runs the search, question or grep that a file's name spells out, and returns that file's text."""

    def __init__(self, workspace: Workspace, downloads: Path) -> None:
        self._workspace, self._downloads = workspace, downloads

    async def _tree(self, given: Options) -> Tree | None:
        branch = _equal(given, "branch")
        return Tree((await self._workspace.branches.named(branch)).id) if branch else None

    async def _find(self, text: bytes, given: Options, **how: Any) -> "Found":
        from vfs.search.searcher import search_in

        for comparison, _, when in (value.partition(".") for key, value in given if key == "time"):
            if comparison not in ("gt", "gte", "lt", "lte"):
                raise CairnError(errno.EINVAL, "Write a time like time=gt.2h or time=lt.2026-03-01.")
            how["since" if comparison.startswith("gt") else "until"] = when
        how |= {"agent": _equal(given, "agent"), "tree": await self._tree(given)}
        return await search_in(self._workspace, self._downloads, name_text(text), _path(given), **how)

    async def search(self, name: bytes) -> bytes:
        query, given = _split(name, (*_FILTERS, "limit"))
        found = await self._find(query, given, limit=_number(given, "limit", 10))
        return _text("".join(f"{hit.as_line()}\n" for hit in found.hits), found.notes)

    async def ask(self, name: bytes) -> bytes:
        from vfs.search import answers

        question, given = _split(name, (*_FILTERS, "budget"))
        found = await self._find(question, given, budget=_number(given, "budget", answers.BUDGET))
        answer = await answers.answer_from(self._workspace.reader(), name_text(question), found.hits)
        if isinstance(answer, answers.Answer):
            return _text(answer.with_citations(found.hits), [*found.notes, answer.warning])
        return _text(answers.context(found.hits), [*found.notes, answer.message if answer else None])

    async def grep(self, name: bytes) -> bytes:
        from vfs.search.grep import grep, pattern_with

        text, given = _split(name, ("path", "branch", "flags", "limit"))
        pattern, left = pattern_with(text, dict(given).get("flags", "")), _number(given, "limit", _GREP_BYTES)
        found = bytearray()
        with trio.move_on_after(_GREP_SECONDS):
            reader = self._workspace.reader(await self._tree(given))
            async with grep(reader, pattern, _path(given), _GREP_SECONDS) as lines:
                while left and len(found) <= _GREP_BYTES and (line := await anext(lines, None)):
                    found += line.as_bytes()
                    left -= 1
            if len(found) <= _GREP_BYTES:
                return bytes(found)
        raise CairnError(
            errno.E2BIG,
            f"That grep takes over {_GREP_SECONDS} s or finds over {_GREP_BYTES >> 20} MiB. Narrow the "
            "pattern, or add ?path=eq.FOLDER or ?limit=N.",
        )


class AnswersFolder(VirtualFolder):
    """A folder in which every name is a query, and its file holds the answer. It lists nothing."""

    def __init__(self, answer: Callable[[bytes], Awaitable[bytes]], kind: type[TextFile]) -> None:
        super().__init__()
        self._answer, self._kind = answer, kind

    async def child(self, name: bytes) -> Node | None:
        return self._kind(partial(self._render, name))

    async def _render(self, name: bytes) -> bytes:
        try:
            return await self._answer(name)
        except CairnError as error:
            # ENOENT would say that this file is missing, and leave nothing in .vfs/errors.
            raise CairnError(errno.EINVAL, error.message) if error.errno == errno.ENOENT else error from None
