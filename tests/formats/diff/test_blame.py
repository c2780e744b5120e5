import random
import time
from itertools import accumulate, count

import pytest

from vfs.formats.diff import Blame


def test_each_line_goes_to_the_change_that_last_wrote_it():
    blame = Blame(b"a\nB\nc\nd")
    blame.step("third", b"a\nB\nc\n")
    blame.step("second", b"a\nb\nc\n")
    assert (blame.labels, blame.done) == ([None, "second", None, "third"], False)
    blame.step("first", b"")
    assert (blame.labels, blame.done) == (["first", "second", "first", "third"], True)
    assert blame.lines == [b"a\n", b"B\n", b"c\n", b"d"]


def test_an_empty_file_has_nothing_to_attribute():
    assert Blame(b"").done


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_line_written_in_parts_goes_to_the_append_that_ended_it(encoding):
    blame = Blame("a\nbcd\ne\n".encode(encoding))
    blame.step_append(4, len("a\nbc".encode(encoding)))
    blame.step_append(3, len("a\nb".encode(encoding)))
    blame.step(2, "b".encode(encoding))
    assert blame.labels == [2, 4, 4]
    assert blame.lines[1:] == [b"bcd\n", b"e\n"]


def test_random_histories_match_a_record_of_who_wrote_what():
    rng, fresh = random.Random(3), count()
    for _ in range(200):
        lines, history = [], []
        for label in range(12):
            older = b"".join(line for line, _ in lines)
            appends = rng.random() < 0.4
            at = len(lines) if appends else rng.randint(0, len(lines))
            written = [(b"%d\n" % next(fresh), label) for _ in range(rng.randint(0, 4))]
            lines[at : at + rng.randint(0, 2)] = written
            history.append((label, older, appends))
        blame = Blame(b"".join(line for line, _ in lines))
        for label, older, appends in reversed(history):
            if appends:
                blame.step_append(label, len(older))
            else:
                blame.step(label, older)
        assert list(zip(blame.lines, blame.labels, strict=True)) == lines
        assert blame.done


def test_an_append_is_attributed_as_any_other_change_would_be():
    rng = random.Random(4)
    for _ in range(300):
        text = bytes(rng.choices(b"ab\n", k=20))
        by_size, by_text = Blame(text), Blame(text)
        for size in sorted(rng.choices(range(21), k=5), reverse=True):
            by_size.step_append(size, size)
            by_text.step(size, text[:size])
            assert by_size.labels == by_text.labels
            ends = accumulate(map(len, by_size.lines))
            assert [label is None for label in by_size.labels] == [end <= size for end in ends]


@pytest.mark.parametrize("entry", [b"same line\n", b"no newline"])
def test_a_hundred_thousand_appends_are_attributed_quickly(entry):
    start = time.process_time()
    blame = Blame(b"head\n" + entry * 100_000)
    for n in reversed(range(100_000)):
        blame.step_append(n, 5 + n * len(entry))
    assert blame.labels == [None, *(range(100_000) if entry.endswith(b"\n") else [99_999])]
    assert time.process_time() - start < 2
