"""Where two sequences differ. Unlike a merge, a comparison always has an answer, if only a coarse one."""

from vfs.formats.merge.choice import UnmergeableError
from vfs.formats.merge.diff import Effort, Gap, diff, differing

# More than a merge gets: no save waits for this, and somebody reads the result.
_EFFORT = Effort(anchor_items=400_000, search_steps=100_000, edits=15_000)


def gaps(old: list[str], new: list[str]) -> list[Gap]:
    try:
        edits = diff(old, new, _EFFORT)
    except UnmergeableError:
        return [differing(old, new)]
    found, shift = [], 0
    for edit in edits:
        found.append(Gap(edit.start, edit.end, edit.start + shift, edit.end + shift + edit.growth))
        shift += edit.growth
    return found
