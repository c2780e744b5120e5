"""Search by words and meaning, or for exact text."""

import re

from starlette.responses import Response

from vfs.server.page.render import cut
from vfs.server.page.visit import Visit

_HITS, _LINES = 30, 100
_MAX_PASSAGE_LENGTH = 300
_MAX_MARKED_WORDS = 20


async def search(visit: Visit) -> Response:
    query, path, is_exact = visit.text("q").strip(), visit.text("path") or "/", bool(visit.text("exact"))
    offset, notes, has_more = visit.number("offset") or 0, list[str](), False
    found: list[tuple[str, int, str | None, str]] = []
    if query and is_exact:
        lines = await visit.client.grep(query, path, flags="Fi", limit=_LINES + 1, offset=offset)
        found, has_more = [(x.path, x.line, None, x.text) for x in lines[:_LINES]], len(lines) > _LINES
    elif query:
        hits = await visit.client.search(query, path, limit=_HITS)
        found, notes = [(x.path, x.best_line, x.heading, x.text) for x in hits.hits], hits.notes
    words = [query] if is_exact else re.findall(r"\w{3,}", query)[:_MAX_MARKED_WORDS]
    ending = "" if is_exact else "[a-z]*"
    marked = re.compile(f"({'|'.join(re.escape(word) + ending for word in words) or '(?!)'})", re.IGNORECASE)
    return await visit.page(
        "search",
        query=query,
        is_exact=is_exact,
        hits=[(*where, marked.split(_excerpt(text, marked))) for *where, text in found],
        notes=notes,
        following=offset + _LINES if has_more else None,
    )


def _excerpt(text: str, marked: re.Pattern[str]) -> str:
    match = marked.search(text := re.sub(r"\n\s+", "\n", text.strip()))
    if match and match.end() > _MAX_PASSAGE_LENGTH:
        text = "…" + text[max(match.start() - _MAX_PASSAGE_LENGTH // 4, 0) :]
    return cut(text, _MAX_PASSAGE_LENGTH)
