"""A diff that keeps only the lines that every shortest diff keeps.

Among repeated lines, diff programs choose differently. Edits that are apart here are apart in all of them.
"""

from collections import defaultdict

from vfs.formats.merge.diff import Edit, diff

# The table takes a bit for each pair of lines. Past this, the plain diff has to do.
MAX_PAIRS = 1 << 27


def certain_diff(old: list[str], new: list[str]) -> list[Edit]:
    if len(old) * len(new) > MAX_PAIRS or max(len(old), len(new)) ** 2 > 4 * MAX_PAIRS:
        return diff(old, new)
    # Every longest common subsequence lies between these two.
    kept = _outermost_matches(old, new) & {(at, new_at) for new_at, at in _outermost_matches(new, old)}
    edits, start, new_start = [], 0, 0
    for end, new_end in [*sorted(kept), (len(old), len(new))]:
        # A mere insertion or removal goes to the last of its equal places, as it does in git.
        shorter = min(end - start, new_end - new_start)
        if old[start : start + shorter] == new[new_start : new_start + shorter]:
            start, new_start = start + shorter, new_start + shorter
        if start < end or new_start < new_end:
            edits.append(Edit(start, end, new[new_start:new_end], start))
        start, new_start = end + 1, new_end + 1
    return edits


def _outermost_matches(a: list[str], b: list[str]) -> set[tuple[int, int]]:
    """The longest common subsequence that lies latest in `a` and earliest in `b`, as pairs of places."""
    places: dict[str, int] = defaultdict(int)
    for j, item in enumerate(b):
        places[item] |= 1 << j
    # Bit j of row i is set if b[j] adds nothing to what a[:i] and b[:j] have in common.
    rows = [every := (1 << len(b)) - 1]
    for item in a:
        matches = rows[-1] & places[item]
        rows.append(((rows[-1] + matches) | (rows[-1] - matches)) & every)
    found, i, j = set(), len(a), len(b)
    while i and j:
        if rows[i] >> (j - 1) & 1:
            j -= 1
            continue
        i -= 1
        if a[i] == b[j - 1]:
            j -= 1
            found.add((i, j))
    return found
