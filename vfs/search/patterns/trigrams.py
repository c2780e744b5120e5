"""A file's trigrams as bits, and the bits that a pattern needs.

Signatures are stored, so a change to the hash calls for indexing every file again.
"""

from vfs.search.patterns.outlines import GAP, MAX_OUTLINES, Pattern, outline_pattern

_MULTIPLIER = 0xD6E8FEB86659FD93
_SHIFT = 33
_FEWEST_BITS = 8 * 16
_MAX_BITS = 8 * 64 * 1024
# Halving a signature that is a fifth full leaves it this full.
_FULLEST = 0.36
_STEP = 64 * 1024
_MAX_HASHES = 24
_RARE_ENOUGH = 0.001


def signature(data: bytes) -> bytes:
    """Sets bit `hash % bits` for each trigram of the data, with ASCII letters in lower case."""
    size = min(max(1 << (3 * len(data)).bit_length(), _FEWEST_BITS), _MAX_BITS)
    try:
        bits = int.from_bytes(_bits_by_numpy(data, size), "little")
    except ImportError:
        bits = int.from_bytes(_bits(data, size), "little")
    while size > _FEWEST_BITS:
        half = size // 2
        folded = bits >> half | bits & ((1 << half) - 1)
        if folded.bit_count() > _FULLEST * half:
            break
        bits, size = folded, half
    return bits.to_bytes(size // 8, "little")


def _bits(data: bytes, size: int) -> bytes:
    seen = bytearray(size // 8)
    for start in range(0, len(data) - 2, _STEP):
        piece = data[start : start + _STEP + 2].lower()
        for trigram in {piece[at : at + 3] for at in range(len(piece) - 2)}:
            bit = int.from_bytes(trigram, "little") * _MULTIPLIER >> _SHIFT & size - 1
            seen[bit >> 3] |= 1 << (bit & 7)
    return bytes(seen)


def _bits_by_numpy(data: bytes, size: int) -> bytes:
    """The same, many times faster. numpy comes with an extra."""
    import numpy as np

    seen = np.zeros(size, np.bool_)
    for start in range(0, len(data) - 2, _STEP):
        # Each trigram is read as four bytes and masked, so the last one needs a byte after it.
        piece = data[start : start + _STEP + 2].lower() + b"\0"
        hashes = np.ndarray(len(piece) - 3, "<u4", piece, strides=(1,)).astype(np.uint64)
        hashes &= 0xFFFFFF
        hashes *= _MULTIPLIER
        hashes >>= _SHIFT
        hashes &= size - 1
        seen[hashes.view(np.int64)] = True
    return np.packbits(seen, bitorder="little").tobytes()


def needed(pattern: Pattern) -> list[list[int]]:
    """A file can match only if it has every hash of one of these lists. `[[]]` rules out nothing."""
    best: list[list[int]] = [[]]
    # Spelling out `[ab]` or a letter's cases multiplies the tests per file, so do it only as needed.
    for spellings in (1, 4, MAX_OUTLINES):
        found = _alternatives(outline_pattern(pattern, spellings))
        best = min(best, found, key=_chance)
        if _chance(best) < _RARE_ENOUGH:
            break
    return best


def _chance(alternatives: list[list[int]]) -> float:
    """At most this share of unrelated files passes."""
    return sum(_FULLEST ** len(hashes) for hashes in alternatives)


def _alternatives(outlines: frozenset[bytes]) -> list[list[int]]:
    kept: list[set[int]] = []
    for hashes in sorted(map(_hashes, sorted(outlines)), key=len):
        if not any(weaker <= hashes for weaker in kept):
            kept.append(hashes)
    return [sorted(hashes)[:_MAX_HASHES] for hashes in kept]


def _hashes(outline: bytes) -> set[int]:
    return {
        int.from_bytes(run[start : start + 3], "little") * _MULTIPLIER % (1 << 64) >> _SHIFT
        for run in outline.split(GAP)
        for start in range(len(run) - 2)
    }
