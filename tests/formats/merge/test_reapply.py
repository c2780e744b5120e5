import random
from itertools import count

import pytest

from vfs.formats.merge import merge, reapply


def undone(before, after, now):
    """Undo before -> after in texts that are written a word a line, with _ for an empty line."""
    texts = ("".join(f"{word.strip('_')}\n" for word in text.split()) for text in (after, before, now))
    result = reapply(b"a.txt", *(text.encode() for text in texts))
    return None if result is None else " ".join(line or "_" for line in result.decode().splitlines())


@pytest.mark.parametrize(
    ("before", "after", "now", "result"),
    [
        ("a b c", "a B c", "a B C", "a b C"),
        ("a b c d", "A B C d", "A B C D", "a b c D"),
        ("x", "x A", "x A B", "x B"),
        ("", "A", "A B", "B"),
        ("", "A", "A A", "A"),
        ("x A", "x A A", "x A A A A", "x A A A"),
        ("x A", "x A A", "x A A B A", "x A B A"),
        ("x", "x A B", "x A B A B", "x A B"),
        ("a b c", "a c", "a N c", "a N b c"),
        ("a b c", "a c", "a C D", "a b C D"),
        ("a b c", "a B", "a B N", "a b c N"),
        ("a b", "a B", "a B B", "a b B"),
        ("t", "t _ A", "t _ N _ A", "t _ N"),
    ],
)
def test_an_undo_keeps_what_others_did_beside_it(before, after, now, result):
    assert undone(before, after, now) == result


@pytest.mark.parametrize(
    ("before", "after", "now"),
    [
        ("a b c", "a B c", "a X c"),
        ("x", "x A", "x X"),
        ("x", "x A B", "x A N B"),
        ("a b c", "A B c", "A N B c"),
        ("A", "A A", "A N A"),
        ("A", "A A", "X A"),
        ("a b c", "a c", "A b c"),
    ],
)
def test_an_undo_is_refused_where_others_worked_on_the_same_lines(before, after, now):
    assert undone(before, after, now) is None


def test_a_stale_save_is_still_refused_where_an_undo_is_not():
    versions = (b"a\r\nB\r\n", b"a\r\nb\r\nc\r\n", b"a\r\nB\r\nN\r\n")
    assert merge(b"a.txt", *versions) is None
    assert reapply(b"a.txt", *versions) == b"a\r\nb\r\nc\r\nN\r\n"


def test_json_is_undone_by_keys():
    assert reapply(b"a.json", b'{"a": 1, "b": 2}', b'{"a": 1}', b'{"a": 1, "b": 2, "c": 3}') == (
        b'{"a": 1, "c": 3}'
    )
    assert reapply(b"a.json", b'{\n"a": 1\n}\n', b"", b'{\n"a": 1,\n"b": 2\n}\n') is None


@pytest.mark.parametrize(("name", "page"), [(b"a.yaml", b"%s"), (b"a.md", b"---\n%s---\nbody\n")])
def test_yaml_is_undone_only_if_it_still_parses(name, page):
    def result(*texts):
        return reapply(name, *(page % text for text in texts))

    assert result(b"a:\n- X\n", b"a:\n- x\n- y\n", b"a:\n- X\n- n\n") == page % b"a:\n- x\n- y\n- n\n"
    assert result(b"a:\n  b: 1\n", b"a:\n- x\n- y\n", b"a:\n  b: 1\n  c: 2\n") is None


def test_random_edits_to_different_lines_are_undone():
    rng, fresh = random.Random(7), count()

    def written(least):
        return [f"n{next(fresh)}" for _ in range(rng.randint(least, 3))]

    for _ in range(1000):
        after, before, now, result = [], [], [], []
        # The sides take turns at stretches that touch. Of two insertions in a row the order is unknown.
        inserted = False
        for turn in range(rng.randint(2, 6)):
            stretch = written(1 if inserted or turn else 0) if rng.random() < 0.7 or inserted else []
            inserted = not stretch
            edited = written(inserted)
            after += stretch
            before += edited if turn % 2 else stretch
            now += stretch if turn % 2 else edited
            result += edited
            if inserted and turn:
                for version in (after, before, now, result):
                    version.append(f"kept{turn}")
        assert undone(*map(" ".join, (before, after, now))) == " ".join(result)


def test_an_append_is_undone_among_repeated_lines():
    rng = random.Random(8)
    for _ in range(1000):
        log, own, later = (rng.choices("AB_", k=rng.randint(least, 4)) for least in (0, 1, 1))
        assert undone(*map(" ".join, (log, log + own, log + own + later))) == " ".join(log + later)
