import random
import subprocess
import time

import pytest

from vfs.formats.diff import is_text, line_counts, line_diff
from vfs.formats.merge import MERGE_LIMIT


def numbered(count, *changed):
    return b"".join(b"edit\n" if n in changed else b"%d\n" % n for n in range(1, count + 1))


def applied(directory, command, pairs):
    patch = b""
    for n, (old, new) in enumerate(pairs):
        (directory / str(n)).write_bytes(old)
        if old != new:
            patch += b"--- a/%d\n+++ b/%d\n" % (n, n) + line_diff(old, new)
    subprocess.run(command, cwd=directory, input=patch, check=True, capture_output=True)
    return [(directory / str(n)).read_bytes() for n in range(len(pairs))]


def test_text_has_no_nul_and_is_within_the_limit():
    assert all(map(is_text, [b"", b"caf\xe9", b"x" * MERGE_LIMIT, "a\n".encode("utf-16")]))
    assert not any(map(is_text, [b"a\0", b"x" * (MERGE_LIMIT + 1), "a".encode("utf-16-le"), b"\xff\xfe\0"]))


def test_a_change_is_shown_with_three_lines_around_it():
    assert line_diff(numbered(9), numbered(9, 5)) == b"@@ -2,7 +2,7 @@\n 2\n 3\n 4\n-5\n+edit\n 6\n 7\n 8\n"
    assert line_diff(numbered(9), numbered(9)) == b""
    assert line_diff(b"", b"a") == b"@@ -0,0 +1 @@\n+a\n\\ No newline at end of file\n"


def test_changes_share_a_hunk_when_their_context_meets():
    assert line_diff(numbered(30), numbered(30, 5, 12)).count(b"@@ -") == 1
    assert line_diff(numbered(30), numbered(30, 5, 13)).count(b"@@ -") == 2


def test_utf16_is_shown_as_text_and_a_change_of_encoding_is_a_change():
    old, new = "a\né\n".encode("utf-16"), "a\nè\n".encode("utf-16")
    assert line_diff(old, new).decode() == "@@ -1,2 +1,2 @@\n \ufeffa\n-é\n+è\n"
    assert line_counts(old, "a\né\n".encode("utf-8-sig")) == (2, 2)


@pytest.mark.parametrize("command", [["git", "apply"], ["patch", "-p1", "--fuzz=0"]], ids=["git", "patch"])
def test_diffs_apply(tmp_path, command):
    rng = random.Random(1)
    pieces = [b"a\n", b"b\n", b"\n", b"c\r\n", b"\r", b"\xff\xfe", b"\x85\x0c\n", b"-- x\n", b"@@ \n", b"\\"]
    pairs = []
    for _ in range(200):
        old = rng.choices(pieces, k=rng.choice([0, 1, 3, 40]))
        new = list(old)
        for _ in range(rng.randint(1, 4)):
            at = rng.randint(0, len(new))
            new[at : at + rng.randint(0, 3)] = rng.choices(pieces, k=rng.randint(0, 3))
        pairs.append((b"".join(old), b"".join(new)))
    assert applied(tmp_path, command, pairs) == [new for _, new in pairs]
    for old, new in pairs:
        marks = [line[:1] for line in line_diff(old, new).split(b"\n")]
        assert line_counts(old, new) == (marks.count(b"+"), marks.count(b"-"))


def test_a_thousand_edits_in_a_long_file_are_counted_exactly():
    new = b"".join(b"%d\n" % n if n % 100 else b"edit\n" for n in range(1, 100_001))
    assert line_counts(numbered(100_000), new) == (1000, 1000)


@pytest.mark.parametrize(("kinds", "count"), [(2, 500_000), (150_000, 150_000)])
def test_shuffled_lines_are_compared_quickly(tmp_path, kinds, count):
    rng = random.Random(2)
    lines = [b"%d\n" % n for n in range(kinds)]
    old, new = (b"".join(rng.choices(lines, k=count)) for _ in range(2))
    start = time.process_time()
    assert applied(tmp_path, ["patch", "-p1"], [(old, new)]) == [new]
    assert time.process_time() - start < 2


def test_too_many_edits_become_one_that_still_applies(tmp_path):
    old = numbered(40_000)
    new = b"".join(b"%d\n" % n if n % 2 else b"edit\n" for n in range(1, 40_001))
    assert line_counts(old, new) == (39_999, 39_999)
    assert applied(tmp_path, ["git", "apply"], [(old, new)]) == [new]
