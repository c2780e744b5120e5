import random
import subprocess

import pytest

from vfs.formats.merge import merge


def words(base, ours, theirs):
    """Merge texts that are written a word a line, with _ for an empty line."""
    texts = ("".join(f"{word.strip('_')}\n" for word in text.split()) for text in (base, ours, theirs))
    merged = merge(b"a.txt", *(text.encode() for text in texts))
    return None if merged is None else " ".join(line or "_" for line in merged.decode().splitlines())


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "merged"),
    [
        ("a b c", "a b C", "A b c", "A b C"),
        ("a b c", "a B c", "A b c", "A B c"),
        ("a b c", "a c", "A b c", "A c"),
        ("a b c", "a N b c", "a B c", "a N B c"),
        ("a b c", "a b N c", "a c", "a N c"),
        ("0 0 0 0", "0 1 0 0", "0 0 1 0", "0 1 1 0"),
        ("0 0 0 0 0", "1 0 0 1 0", "0 1 0 0 1", "1 1 0 1 1"),
        ("a _ z", "a _ N _ z", "a b _ z", "a b _ N _ z"),
        ("a _ z", "a b _ z", "a _ N _ z", "a b _ N _ z"),
        ("a _ b _ c _ d", "a _ c _ d", "a _ b _ d", "a _ d"),
        ("a _ b _ c", "a _ c", "a _ N _ b _ c", "a _ N _ c"),
    ],
)
def test_edits_to_different_lines_both_survive(base, ours, theirs, merged):
    assert words(base, ours, theirs) == merged


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "merged"),
    [
        ("a b c d", "A b c D", "A b c d", "A b c D"),
        ("a b c", "A B c", "a B C", "A B C"),
        ("a b c d", "c d", "a d", "d"),
        ("a", "a N M", "a N", "a N M"),
        ("x y a a", "X y a a a", "x y a a a", "X y a a a"),
    ],
)
def test_a_change_that_both_made_is_made_once(base, ours, theirs, merged):
    assert words(base, ours, theirs) == words(base, theirs, ours) == merged


def test_two_insertions_at_one_place_are_kept_whole_and_theirs_first():
    assert words("a", "a ours", "a theirs") == "a theirs ours"
    assert words("", "ours", "theirs") == "theirs ours"
    assert words("a z", "a { ours } z", "a { theirs } z") == "a { theirs } { ours } z"


@pytest.mark.parametrize(
    ("base", "ours", "theirs"),
    [
        pytest.param("100", "200", "150", id="one line"),
        pytest.param("a b c", "a c", "a B c", id="removed and edited"),
        pytest.param("a b c d", "a d", "a b N c d", id="inserted into a removed block"),
        pytest.param("a b", "a N b", "A N b", id="one insertion or two"),
        pytest.param("a b", "a b N", "a B M", id="unknown order"),
        pytest.param("a a a", "a a", "a b a", id="unknown which repeat"),
        pytest.param("a b c d e", "b c d e a", "b c d e", id="moved and removed"),
        pytest.param("a b c d e", "b c d e a", "b c a d e", id="moved to two places"),
    ],
)
def test_conflicting_or_ambiguous_edits_are_refused(base, ours, theirs):
    assert words(base, ours, theirs) is None
    assert words(base, theirs, ours) is None


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "merged"),
    [
        (b"a\nb", b"A\nb", b"a\nB", b"A\nB"),
        (b"a", b"a\nb", b"a\nc", b"a\nc\nb"),
        (b"a\nb", b"a\nb\nc\n", b"a\nB", b"a\nB\nc\n"),
        (b"a", b"ab", b"ac", None),
        (b"", b"5", b"6", None),
        (b"a\r\nb", b"a\r\nb\r\nc", b"A\r\nb", b"A\r\nb\r\nc"),
        (b"a\nb\n", b"a\r\nb\r\n", b"a\nB\n", b"a\r\nB\r\n"),
        (b"a\r\nb\nc\n", b"A\r\nb\nc\n", b"a\r\nb\nC\n", b"A\r\nb\nC\n"),
        (b"\xef\xbb\xbfa\n", b"\xef\xbb\xbfo\na\n", b"\xef\xbb\xbft\na\n", b"\xef\xbb\xbft\no\na\n"),
        (b"a\nb\n", b"\xef\xbb\xbfa\nb\n", b"A\nb\n", b"\xef\xbb\xbfA\nb\n"),
        (b"\xe9\nb\n", b"\xe9\xff\nb\n", b"\xe9\n\x85\n", b"\xe9\xff\n\x85\n"),
        (b"a\nb\n\0", b"A\nb\n\0", b"a\nB\n\0", None),
    ],
)
def test_line_ends_marks_and_encodings_are_kept(base, ours, theirs, merged):
    assert merge(b"a.txt", base, ours, theirs) == merged


def test_what_git_merges_cleanly_merges_to_the_same_bytes(tmp_path):
    rng = random.Random(1)

    def edited(lines, mark):
        lines = list(lines)
        for edit in range(rng.randint(1, 3)):
            at = rng.randrange(len(lines) + 1)
            lines[at : at + rng.randint(0, 2)] = [f"{mark}{edit}.{n}\n" for n in range(rng.randint(0, 2))]
        return lines

    clean = 0
    for _ in range(200):
        lines = [f"{n}\n" for n in range(rng.randint(5, 30))]
        base, ours, theirs = ("".join(v).encode() for v in (lines, edited(lines, "o"), edited(lines, "t")))
        for name, content in (("base", base), ("ours", ours), ("theirs", theirs)):
            (tmp_path / name).write_bytes(content)
        command = ["git", "merge-file", "-p", "ours", "base", "theirs"]
        git = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
        if git.returncode == 0:
            clean += 1
            assert merge(b"a.txt", base, ours, theirs) == git.stdout
    assert clean > 80


def test_among_repeated_lines_no_new_line_is_lost_or_doubled():
    rng = random.Random(2)

    def edited(lines, mark):
        lines = list(lines)
        for edit in range(rng.randint(1, 3)):
            at = rng.randrange(len(lines) + 1)
            lines[at : at + rng.randint(0, 2)] = rng.choice([[], ["a"], [f"{mark}{edit}"]])
        return lines

    merges = 0
    for _ in range(3000):
        base = rng.choices("abc", k=rng.randint(0, 14))
        ours, theirs = edited(base, "o"), edited(base, "t")
        merged = words(*map(" ".join, (base, ours, theirs)))
        if merged is not None:
            merges += 1
            for mark, side in (("o", ours), ("t", theirs)):
                assert [w for w in merged.split() if w[0] == mark] == [w for w in side if w[0] == mark]
    assert merges > 1000
