"""Signatures rule out most files that grep would not match, and none that it would."""

import random
import subprocess
import sys
import time

import pytest

from vfs.search.patterns.outlines import Pattern
from vfs.search.patterns.trigrams import needed, signature

LETTERS = list("aaabbbsikAS\u017f\u0131\u0130\u212aéÉяЯ中\udcff\udcd1")
ATOMS = r"""* * . ^ $ \b \< \> \w \W \1 \. \* \\ \a \' [ab] [^a] [a-c] []a] [^]a] [a\] [[:alpha:]]
    [[.a.]] [[=a=]] [éЯ] [(|] [a[] [sk] [ ] , - 1 \ ( ) | ? + {"""
PERL = r"(?i) (?x) (?=a) (?!a) (?#a) \Q \E \x61 \141 \d \K \pL [\]a] [\w] +? *+ (*ACCEPT)"
OPERATORS = r"( ) | | ? ? + + { } {0} {1} {2} {0,1} {,2} {1,} {1,2} {,} {01} {1\,2}"


def may_match(bits, alternatives):
    """What the SQL does, with get_bit."""
    size = 8 * len(bits)
    return any(all(bits[h % size // 8] >> (h % 8) & 1 for h in hashes) for hashes in alternatives)


def encoded(text):
    return text.encode(errors="surrogateescape")


def grep(pattern, lines):
    flags = {"basic": "-G", "extended": "-E", "fixed": "-F", "perl": "-P"}[pattern.syntax]
    flags += "i" * pattern.ignore_case + "w" * pattern.whole_words
    done = subprocess.run(
        ["grep", "-a", flags, "-e", pattern.text],
        input=b"\n".join(lines) + b"\n",
        env={"LC_ALL": "C.UTF-8"},
        capture_output=True,
        timeout=10,
        check=False,
    )
    return done.stdout.split(b"\n")[:-1]


def random_tokens(rng, syntax, depth=0):
    def spelled(operator):
        return "".join(f"\\{c}" if syntax == "basic" and c in "(){}|?+" else c for c in operator)

    tokens = []
    for _ in range(rng.randint(1, 5 - depth)):
        roll = rng.random()
        if roll < 0.5:
            tokens += rng.choices(LETTERS, k=rng.randint(1, 4))
        elif roll < 0.65:
            tokens.append(rng.choice([*ATOMS.split(), "\n", " ", *PERL.split() * (syntax == "perl")]))
        elif roll < 0.87 or depth == 2:
            tokens.append(spelled(rng.choice(OPERATORS.split())))
        else:
            tokens += [spelled("("), *random_tokens(rng, syntax, depth + 1), spelled(")")]
    return tokens


def near_miss(rng, tokens):
    """A line made of the pattern's own parts, some dropped, doubled or changed, so that many match."""
    line = ""
    for token in tokens:
        if token in LETTERS:
            folds = {"s": "\u017f", "i": "\u0131", "k": "\u212a"}
            changed = folds.get(token, token.swapcase())
            line += rng.choices([token, "", token * 2, changed], [14, 3, 1, 2])[0]
        else:
            line += rng.choices(["", token, token[-1], rng.choice(LETTERS)], [6, 1, 1, 2])[0]
    return encoded(line.replace("\n", ""))


def compare_with_grep(seed, rounds):
    """Returns how many matching lines were put to a test that could have ruled them out."""
    rng = random.Random(seed)
    tested = 0
    for _ in range(rounds):
        syntax = rng.choice(["basic", "basic", "extended", "extended", "perl", "fixed"])
        tokens = random_tokens(rng, syntax)
        pattern = Pattern(encoded("".join(tokens)), syntax, rng.random() < 0.3, rng.random() < 0.1)
        alternatives = needed(pattern)
        if alternatives != [[]]:
            for line in grep(pattern, {near_miss(rng, tokens) for _ in range(60)}):
                assert may_match(signature(line), alternatives), (pattern, line)
                tested += 1
    return tested


def test_no_line_that_grep_finds_is_ruled_out():
    assert compare_with_grep(seed=1, rounds=500) > 500


@pytest.mark.parametrize("syntax", ["basic", "perl"])
def test_every_other_case_of_a_letter_is_allowed_for(syntax):
    lines = [f"<<{chr(code)}>>".encode() for code in range(0x20, 0x2200)]
    for letter in "iks\u00e5\u00b5\u00df\u0130\u0131\u017f\u01c5\u03b8\u03b9\u03c2\u0412\u0442\u212a":
        pattern = Pattern(f"<<{letter}>>".encode(), syntax, ignore_case=True)
        found = grep(pattern, lines)
        assert found
        assert all(may_match(signature(line), needed(pattern)) for line in found), letter


@pytest.mark.parametrize(
    ("text", "options", "hit", "miss"),
    [
        ("foo.*bar", {}, "foo and bar", "foo and baz"),
        (r"err\(or\|no\)", {}, "errno", "errand"),
        ("(GET|POST) /api", {"syntax": "extended"}, "POST /api", "HEAD /api"),
        ("[Tt]imeout", {}, "Timeout", "time out"),
        ("colou?r", {"syntax": "extended"}, "color", "colon"),
        ("^def parse_", {}, "def parse_x", "def print_x"),
        ("a.b*c", {"syntax": "fixed"}, "a.b*c", "a.bbc"),
        (r"\bid=\d+ (?:sent|lost)", {"syntax": "perl"}, "id=7 lost", "id=7 kept"),
        ("alpha\nomega", {}, "omega", "delta"),
        ("session", {"ignore_case": True}, "SESSION", "mansion"),
        ("привет", {}, "привет", "прибор"),
        ("привет", {"ignore_case": True}, "ПРИВЕТ", "погода"),
        ("数据库", {"ignore_case": True}, "数据库", "数学家"),
    ],
)
def test_usual_patterns_are_selective(text, options, hit, miss):
    alternatives = needed(Pattern(text.encode(), **options))
    assert may_match(signature(hit.encode()), alternatives)
    assert not may_match(signature(miss.encode()), alternatives)


@pytest.mark.parametrize(
    "text",
    [
        b"(" * 2000 + b"abc" + b")" * 2000,
        b"(" * 1300 + b"abc" + b")+" * 1300,
        b"(abc|def)" * 450,
        b"|".join(b"word%d" % number for number in range(400)),
        b"[" * 4096,
        b"sk" * 2048,
        bytes(range(0x61, 0x7B)) * 150,
    ],
    ids=["deep", "repeats", "product", "union", "brackets", "folds", "long"],
)
def test_the_largest_patterns_give_a_small_answer_quickly(text):
    start = time.process_time()
    alternatives = needed(Pattern(text, "extended", ignore_case=True))
    assert time.process_time() - start < 1
    assert 1 <= len(alternatives) <= 32
    assert all(len(hashes) <= 24 and all(0 <= h < 2**31 for h in hashes) for hashes in alternatives)


def test_a_signature_is_sized_to_its_trigrams():
    rng = random.Random(1)
    assert signature(b"") == signature(b"ab") == bytes(16)
    assert len(signature(b"abc" * 100_000)) == 16
    assert len(signature(rng.randbytes(1_000_000))) == 64 * 1024
    for length in (100, 1000, 3000, 100_000):
        bits = signature(rng.randbytes(length))
        assert len(bits).bit_count() == 1
        assert 0.18 < int.from_bytes(bits).bit_count() / (8 * len(bits)) <= 0.36


def test_a_word_is_found_wherever_it_lies_in_a_large_file():
    for before in range(64 * 1024 - 6, 64 * 1024 + 1):
        assert may_match(signature(b"." * before + b"Needle"), needed(Pattern(b"needle")))


def test_searching_does_not_load_numpy():
    code = "import sys, vfs.search.patterns.trigrams as p; p.needed(p.Pattern(b'abc'))"
    code += "; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"False\n"
