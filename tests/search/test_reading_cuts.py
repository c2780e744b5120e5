import random
import statistics
import textwrap
import time

import pytest

from vfs.search.chunking.formats import passages_of

WORDS = ["".join(random.Random(seed).choices("etaoinshrdlué", k=2 + seed % 7)) for seed in range(500)]


def sentence(rng):
    return " ".join(rng.choices(WORDS, k=rng.randint(4, 25))).capitalize() + "."


def paragraph(rng):
    return " ".join(sentence(rng) for _ in range(rng.randint(1, 6)))


SHAPES = {
    "paragraphs": lambda rng: paragraph(rng) + "\n\n",
    "wrapped": lambda rng: textwrap.fill(paragraph(rng), 72) + "\n",
    "log": lambda rng: f"2024-05-01 12:00:00 INFO worker: {rng.choice(WORDS)} {rng.randrange(9999)}\n",
    "one line": lambda rng: sentence(rng) + " ",
    "words": lambda rng: rng.choice(WORDS) + " ",
    "unbroken": lambda rng: rng.randbytes(20).hex(),
    "chinese": lambda rng: "".join(chr(rng.randrange(0x4E00, 0x5200)) for _ in range(30)) + "。",
}


def text_like(shape, size, rng):
    text = ""
    while len(text) < size:
        text += SHAPES[shape](rng)
    return text


def texts_of(text):
    return [passage.text for passage in passages_of(b"a.txt", text.encode())]


@pytest.mark.parametrize("shape", SHAPES)
def test_an_edit_changes_only_the_passages_beside_it(shape):
    rng = random.Random(shape)
    text = text_like(shape, 40_000, rng)
    before = set(texts_of(text))
    changed = []
    for _ in range(10):
        at, extra = rng.randrange(len(text) // 2), text_like(shape, 150, rng)[:150]
        edits = (text[:at] + extra + text[at:], text[:at] + text[at + 150 :], text + extra)
        changed += [len(set(texts_of(edited)) - before) for edited in edits]
    assert statistics.mean(changed) <= 2.5
    assert max(changed) <= 5


@pytest.mark.parametrize("shape", SHAPES)
def test_passages_are_of_a_size_to_embed(shape):
    sizes = [len(text) for text in texts_of(text_like(shape, 40_000, random.Random(shape)))]
    assert 240 <= min(sizes) <= max(sizes) <= 1000
    assert 600 <= statistics.median(sizes) <= 900


@pytest.mark.parametrize("name", [b"a.txt", b"a.md", b"a.py"])
def test_passages_are_slices_that_cover_the_file_at_the_lines_grep_gives(name):
    oddities = ["\n", "\n# A\n", "\nB\n---\n", "\n```\n", "\f", "\u2028", "\rx", " " * 1200, "\ndef f():\n  "]
    for seed in range(40):
        rng = random.Random(seed)
        text = "".join(
            text_like(rng.choice(list(SHAPES)), rng.randrange(1500), rng)
            + "".join(rng.choices(oddities, k=2))
            for _ in range(8)
        )
        end = 0
        for passage in passages_of(name, text.encode()):
            start = len(text) - len(text[end:].lstrip())
            end = start + len(passage.text)
            assert 0 < len(passage.text) <= 1000
            assert passage.text == text[start:end].strip()
            assert passage[:2] == (1 + text.count("\n", 0, start), 1 + text.count("\n", 0, end))
        assert not text[end:].strip()


def test_a_section_that_fits_is_never_cut():
    section = f"# Title\n\n{'a' * 494}\n\n{'b' * 495}"
    passages = passages_of(b"a.md", f"{section}\n\n\n{section}\n".encode())
    assert [passage.text for passage in passages] == [section, section]


@pytest.mark.parametrize(
    ("unit", "ending"),
    [
        ("One line.\n" * 30 + "The last.\n\n", "The last."),
        ("wrapped in the. Middle of\n" * 10 + "a sentence.\n", "a sentence."),
        ("One sentence. Then more of\n", "more of"),
        ("Use words, e.g. these ones. ", "these ones."),
        ("これは文です。", "です。"),
        ("unbreakable ", "unbreakable"),
    ],
    ids=["blank line", "line and sentence", "line", "sentence", "wide stop", "space"],
)
def test_a_cut_is_at_the_strongest_boundary(unit, ending):
    assert {text[-len(ending) :] for text in texts_of(unit * (5000 // len(unit)))} == {ending}


@pytest.mark.parametrize(
    ("name", "units"),
    [
        (b"a.txt", ["a", "a ", ".", "\r", "\n    ", "。"]),
        (b"a.md", ["#", "# ", "`", "-", " ", "a\n=\n", "---\n"]),
        (b"a.py", ["a ", "(", "pub ", "\n \t"]),
        (b"a.html", ["<", "<a ", "<div>", "<!--", '<a b="', "<script>", "<title ", "&", "9"]),
        (b"a.jsonl", ["[", '{"message":', "9", "data:", "a"]),
    ],
)
def test_degenerate_files_are_read_in_linear_time(name, units):
    for unit in units:
        data = (("&#" if unit == "9" else "") + unit * (150_000 // len(unit)) + "x").encode()
        started = time.thread_time()
        passages = passages_of(name, data)
        assert time.thread_time() - started < 2, unit
        assert all(0 < len(passage.text) <= 1000 and len(passage.heading) <= 200 for passage in passages)
