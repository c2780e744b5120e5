import random
import time

import pytest

from vfs.formats.merge import MERGE_LIMIT, merge


def timed(*arguments):
    start = time.process_time()
    merged = merge(*arguments)
    # Loose enough for a busy machine: unbounded work on these inputs takes minutes.
    assert time.process_time() - start < 2
    return merged


def test_files_merge_up_to_the_limit_and_no_further():
    middle = b"x" * (MERGE_LIMIT - 5) + b"\n"
    base, ours, theirs = (b"%c\n%s%c\n" % (first, middle, last) for first, last in (b"ab", b"Ab", b"aB"))
    assert merge(b"a", base, ours, theirs) == b"A\n" + middle + b"B\n"
    assert merge(b"a", base, ours + b"\n", theirs) is None


def test_a_side_that_changed_nothing_yields_even_in_binary():
    assert merge(b"a", b"\0", b"\0", b"\0t") == b"\0t"
    assert merge(b"a", b"\0", b"\0o", b"\0") == b"\0o"


def test_scattered_edits_in_a_long_file_all_survive():
    def text(*changed):
        return b"".join(b"edit %d\nmore\n" % n if n in changed else b"%d\n" % n for n in range(5000))

    assert timed(b"a", text(), text(1, 700, 4990), text(3, 2500, 4000)) == text(1, 3, 700, 2500, 4000, 4990)


def test_edits_among_half_a_million_equal_lines_merge_quickly():
    def text(*changed):
        content = bytearray(b"0\n" * (MERGE_LIMIT // 2))
        for line in changed:
            content[line * 2] = ord("1")
        return bytes(content)

    assert timed(b"a", text(), text(5, 400_000), text(9, 500_000)) == text(5, 9, 400_000, 500_000)


@pytest.mark.parametrize(("kinds", "count"), [(2, 500_000), (39_000, 39_000), (150_000, 150_000)])
def test_shuffled_lines_are_refused_quickly(kinds, count):
    rng = random.Random(4)
    lines = [b"%d\n" % n for n in range(kinds)]
    assert timed(b"a", *(b"".join(rng.choices(lines, k=count)) for _ in range(3))) is None


@pytest.mark.parametrize(
    ("name", "template"),
    [
        pytest.param(b"a.json", b"[" * 100_000 + b"%d" + b"]" * 100_000, id="deep arrays"),
        pytest.param(b"a.json", b'{"a":' * 600 + b"%d" + b"}" * 600, id="deep objects"),
        pytest.param(b"a.json", b'{"a":' * 99 + b"[" + b"0," * 500_000 + b"%d]" + b"}" * 99, id="deep, wide"),
        pytest.param(b"a.json", b"[" + b"{}," * 340_000 + b"%d]", id="wide"),
        pytest.param(b"a.yaml", b"a: " + b"[" * 10_000 + b"%d" + b"]" * 10_000, id="deep YAML"),
        pytest.param(b"a.yaml", b"a: [" + b"0," * 15_000 + b"%d]", id="wide YAML"),
    ],
)
def test_deep_and_wide_documents_are_refused_quickly(name, template):
    assert timed(name, template % 0, template % 1, template % 2) is None


def test_no_bytes_raise():
    rng = random.Random(5)
    pieces = [
        *(b"\n", b"\r\n", b"\r", b"---\n", b"...\n", b"a: 1\n", b"b:\n", b"- x\n", b"  ", b"# c\n", b"&a "),
        *(b"*a", b"? ", b"|\n", b"{", b"}", b"[", b"]", b'"a":', b",", b"1", b"\xff", b"\xef\xbb\xbf"),
        *(b"%YAML 9.9\n", b"!!", b'"\\U99999999"', b"\xc2\x85", b"NaN"),
    ]
    for _ in range(1500):
        base = rng.choices(pieces, k=rng.randint(0, 6))
        ours, theirs = list(base), list(base)
        for side in (ours, theirs):
            at = rng.randint(0, len(side))
            side[at : at + rng.randint(0, 1)] = rng.choices(pieces, k=rng.randint(0, 2))
        name = rng.choice([b"a", b"a.json", b"a.md", b"a.yaml"])
        assert isinstance(merge(name, *map(b"".join, (base, ours, theirs))), bytes | None)
