"""What some commits did to each document, and whether the lines that they added are still theirs."""

import re
from collections import Counter
from itertools import pairwise

from backends.postgres.api.history import HistoryCalls
from backends.postgres.arguments import Selection
from backends.postgres.replies import Moment, Revised, Stat
from vfs.core.content.reader import ContentReader
from vfs.core.session.metadata_cache import MetadataCache
from vfs.formats.merge import MERGE_LIMIT

_PAGE = 2000
_WORD = re.compile(rb"[\w\x80-\xff]+")

_Lines = Counter[bytes]


async def revised(
    calls: HistoryCalls, selection: Selection, path: bytes, *, for_undo: bool = False
) -> list[Revised]:
    """All that has to do with the path, and perhaps some more."""
    return await calls.revisions(selection, await calls.changed(selection, path), for_undo)


async def moments_from(metadata: MetadataCache, document: int, first: int) -> list[Moment]:
    """Oldest first, from the version before a commit, or the file's making. Empty if that is hidden."""
    found: list[Moment] = []
    before = metadata.cursor.commit + 1
    while page := await metadata.calls.history.timeline(document, before, _PAGE):
        for moment in page:
            found.append(moment)
            if moment.commit < first:
                return found[::-1]
        before = page[-1].commit
    return found[::-1] if found and found[-1].kind == "create" else []


async def has_lookalikes(metadata: MetadataCache, contents: ContentReader, item: Revised, now: Stat) -> bool:
    """Whether later saves removed all the lines of a revision, and yet the file has the same lines.

    They are then someone else's, which a merge of three versions cannot tell.
    """
    first = item.revisions[0]
    if item.rewritten is None or item.rewritten <= first.last:
        return False
    present = await _lines(contents, now)
    added: dict[int, _Lines] = {}
    for revision in item.revisions:
        if revision.after and revision.last < item.rewritten:
            before = await _lines(contents, revision.before.stat) if revision.before else Counter()
            if (lines := await _lines(contents, revision.after.stat) - before) and lines <= present:
                added[revision.last] = lines
    if not added:
        return False
    left, undos = dict(added), {reversal.commit for reversal in item.reversals}
    # Before a save's last commit, the file may be empty or partial.
    saves = {moment.save: moment for moment in await moments_from(metadata, item.document, min(added) + 1)}
    for previous, moment in pairwise(saves.values()):
        is_selected = any(revision.commit <= moment.commit <= revision.last for revision in item.revisions)
        only_adds = moment.kind == "append" and moment.stat.content == previous.stat.content
        if is_selected or (only_adds and moment.commit not in undos) or not _is_readable(moment.stat):
            continue
        old, new = await _lines(contents, previous.stat), await _lines(contents, moment.stat)
        gone, back = old - new, new - old if moment.commit in undos else Counter()
        for commit in left:
            if commit < moment.commit:
                left[commit] = (left[commit] - gone + back) & added[commit]
    return not all(left.values())


def _is_readable(version: Stat) -> bool:
    return version.is_file and not version.forgotten and version.size <= MERGE_LIMIT


async def _lines(contents: ContentReader, version: Stat) -> _Lines:
    """Each by its words alone, as a comma or a quote may come and go with a neighbour's edit."""
    if not _is_readable(version):
        return Counter()
    text = await contents.read_all(version)
    return Counter(filter(None, (b" ".join(_WORD.findall(line)) for line in text.splitlines())))
