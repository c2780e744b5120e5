"""Search, grep and playbooks. Each is imported on first use."""

import errno
from typing import Annotated

import trio
from msgspec import Meta

from backends import CairnError
from vfs.client.base import ClientBase, Limit, Offset, When, WorkspacePath, path_in
from vfs.client.shapes import Hit, Hits, Line, Playbook
from vfs.formats.paths import path_text

_GREP_SECONDS = 30

GrepFlags = Annotated[str, Meta(description="grep's letters: any of i and w, and one of E, F and P.")]


def _storable(text: str) -> str:
    return text.replace("\0", " ").encode(errors="replace").decode()


class SearchMethods(ClientBase):
    async def search(
        self,
        q: Annotated[str, Meta(description="Words or a question.")],
        path: WorkspacePath = "/",
        *,
        limit: Annotated[int, Meta(ge=1, le=500)] = 10,
        agent: str | None = None,
        since: When | None = None,
    ) -> Hits:
        """Find passages by their words and meaning, best first."""
        from vfs.search.searcher import search_in

        found = await search_in(
            self.workspace,
            self._downloads,
            _storable(q),
            path_in(path),
            limit=limit,
            agent=agent,
            since=since,
        )
        return Hits([*map(Hit.of, found.hits)], found.notes)

    async def grep(
        self,
        pattern: str,
        path: WorkspacePath = "/",
        *,
        flags: GrepFlags = "E",
        limit: Limit = 100,
        offset: Offset = 0,
        width: Annotated[int, Meta(ge=20, le=100_000, description="Longer lines are cut.")] = 2000,
    ) -> list[Line]:
        """Find the lines that match a pattern, in the order of their paths."""
        from vfs.search.grep import excerpt_of, grep, pattern_with

        wanted, found = pattern_with(pattern.encode(errors="replace"), flags), list[Line]()
        with trio.move_on_after(_GREP_SECONDS):
            async with grep(self.workspace.reader(), wanted, path_in(path), _GREP_SECONDS) as lines:
                while len(found) < limit and (line := await anext(lines, None)):
                    if (offset := offset - 1) < 0:
                        kept = await excerpt_of(line.text, wanted, width, _GREP_SECONDS)
                        found.append(Line(path_text(line.path), line.number, *kept))
            return found
        raise CairnError(
            errno.E2BIG, f"That grep takes over {_GREP_SECONDS} s. Narrow the pattern or the path."
        )

    async def playbooks(self, q: str = "", *, limit: Limit = 1000) -> list[Playbook]:
        """List the skills, policies and prompts, or those that fit some words."""
        from vfs.memory.playbook_search import find_playbooks

        found, _ = await find_playbooks(self.workspace.reader(), _storable(q), self._downloads)
        return [*map(Playbook.of, found[:limit])]
