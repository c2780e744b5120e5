import pytest

from vfs.formats.merge import merge


def page(matter, body="text\n"):
    return f"---\n{matter}---\n{body}".encode()


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "merged"),
    [
        ("a: 1 # why\nb: no\n", "a: 1.10 # why\nb: no\n", "a: 1 # why\nb: 'x'\n", "a: 1.10 # why\nb: 'x'\n"),
        ("a: 1\n", "a: 1\no: 1\n", "a: 2\nt: 1\n", "a: 2\nt: 1\no: 1\n"),
        ("a: 1\n", "k: 1\na: 1\n", "a: 1\nk: 1\n", "a: 1\nk: 1\n"),
        ("a: 1\nb: 1\n", "b: 1\na: 1\n", "a: 2\nb: 1\n", "b: 1\na: 2\n"),
        ("l:\n- a\n", "l:\n- a\n- o\n", "l:\n- a\n- t\n", "l:\n- a\n- t\n- o\n"),
        ("l:\n- a\n", "l:\n- a\n- o\n", "l:\n- a\nt: 1\n", "l:\n- a\n- o\nt: 1\n"),
        ("s: |\n a\n b\n", "s: |\n A\n b\n", "s: |\n a\n B\n", "s: |\n A\n B\n"),
        (
            "a: 1\n# c\nz: 1\n",
            "a: 1\n# c\no: 1\nz: 1\n",
            "a: 1\n# c\nt: 1\nz: 1\n",
            "a: 1\n# c\nt: 1\no: 1\nz: 1\n",
        ),
    ],
)
def test_edits_to_different_keys_both_survive(base, ours, theirs, merged):
    assert merge(b"a.md", page(base), page(ours), page(theirs)) == page(merged)
    assert merge(b"a.yml", base.encode(), ours.encode(), theirs.encode()) == merged.encode()


@pytest.mark.parametrize(
    ("base", "ours", "theirs"),
    [
        ("a: 1\n", "a: 2\n", "a: 3\n"),
        ("a: 1\n", "k: 1\na: 1\n", "a: 1\n'k': 2\n"),
        ("a: 1\n", "a: 1\nl:\n- x\n", "a: 1\nl:\n- x\n- y\n"),
        ("m:\n  a: 1\n", "m:\n  k: 1\n  a: 1\n", "m:\n  a: 1\n  k: 2\n"),
        ("k:\n- a\nl:\n- b\n", "k:\n- a\n", "k:\n- a\nl:\n- b\n- c\n"),
        ("l:\n", "l:\n  - a\n", "l:\n    - b\n"),
        ("a: &x 1\nb: 1\n", "a: 1\nb: 1\n", "a: &x 1\nb: *x\n"),
        ("a: 1\nb: 1\n", "a: 2\nb: 1\n", "a: 1\nb: [\n"),
    ],
)
def test_conflicts_and_invalid_results_are_refused(base, ours, theirs):
    assert merge(b"a.md", page(base), page(ours), page(theirs)) is None
    assert merge(b"a.md", page(base), page(theirs), page(ours)) is None


def test_the_body_merges_by_lines_beside_the_keys():
    base, ours, theirs = page("a: 1\n", "x\ny\n"), page("a: 2\n", "X\ny\n"), page("a: 1\n", "x\nY\n")
    assert merge(b"a.md", base, ours, theirs) == page("a: 2\n", "X\nY\n")


def test_front_matter_that_both_added_becomes_one():
    assert merge(b"a.md", b"text\n", page("o: 1\n"), page("t: 1\n")) == page("t: 1\no: 1\n")


def test_a_key_added_to_removed_front_matter_is_refused():
    assert merge(b"a.md", page("a: 1\n"), b"text\n", page("a: 1\nt: 1\n")) is None


def test_yaml_lists_merge_by_lines():
    assert merge(b"a.yaml", b"- a\n", b"- a\n- o\n", b"- a\n- t\n") == b"- a\n- t\n- o\n"
