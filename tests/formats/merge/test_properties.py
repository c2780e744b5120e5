"""Random edits by two sides, checked against `git merge-file` and each format's own parser."""

import ast
import csv
import io
import json
import random
import re
import subprocess
import tomllib
from itertools import count

import pytest
import yaml

from vfs.formats.merge import Merged, merge, merge_keeping_ours, reapply

ROUNDS = 80
NAMES = ["anchor", "boom", "cleat", "davit", "fender", "hull", "keel", "mast", "rope", "winch"]


def git_merge(folder, base, ours, theirs):
    """None for a conflict."""
    for name, content in (("base", base), ("ours", ours), ("theirs", theirs)):
        (folder / name).write_bytes(content)
    command = ["git", "merge-file", "-p", "ours", "base", "theirs"]
    git = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    assert not git.stderr
    return None if git.returncode else git.stdout


def each(template, start="", end=""):
    return lambda items: start + "".join(template.format(*item) for item in items) + end


def write_csv(delimiter):
    def write(items):
        text = io.StringIO()
        rows = [(name, f'two\nlines, "quoted"; {name}', number) for name, number in items]
        csv.writer(text, delimiter=delimiter).writerows([("part", "note", "count"), *rows])
        return "\ufeff" + text.getvalue()

    return write


def read_csv(delimiter):
    def read(text):
        header, *rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True)
        assert header == ["\ufeffpart", "note", "count"]
        return [(name, number) for name, _, number in rows]

    return read


def write_notebook(items):
    cells = [
        {"cell_type": "code", "id": name, "outputs": [], "source": ["f(\n", f"{n})"]} for name, n in items
    ]
    return json.dumps({"cells": cells, "nbformat": 4}, indent=1)


def yaml_pairs(node):
    return [(key.value, value.value) for key, value in node.value]


def read_python(text):
    return [(function.name, function.body[0].value.value) for function in ast.parse(text).body[1:]]


# Each format writes a list of names with numbers, and reads it back with any name that it has twice.
BY_KEYS = {
    "a.json": (
        lambda items: json.dumps({"parts": dict(items)}, indent=2),
        lambda text: json.loads(text, object_pairs_hook=list)[0][1],
    ),
    "a.yaml": (
        each("  {}: {}\n", "parts:\n", "z: 1\n"),
        lambda text: yaml_pairs(yaml.compose(text).value[0][1]),
    ),
    "a.md": (
        each("{}: {}\n", "\n---\n", "---\nText.\n"),
        lambda text: yaml_pairs(yaml.compose(text.split("---")[1])),
    ),
    "a.toml": (each("{} = {}\n", "[parts]\n", "\n[z]\n"), lambda text: tomllib.loads(text)["parts"].items()),
    "Cargo.lock": (
        each('\n[[package]]\nname = "{}"\nversion = "{}"\n', "version = 3\n"),
        lambda text: [(one["name"], one["version"]) for one in tomllib.loads(text)["package"]],
    ),
    "a.csv": (write_csv(";"), read_csv(";")),
    "A.TSV": (write_csv("\t"), read_csv("\t")),
    "a.ipynb": (
        write_notebook,
        lambda text: [(cell["id"], cell["source"][1][:-1]) for cell in json.loads(text)["cells"]],
    ),
}
BY_PLACE = {
    "list.json": (
        lambda items: json.dumps([{"id": name, "n": number} for name, number in items], indent=2),
        lambda text: [(one["id"], one["n"]) for one in json.loads(text)],
    ),
    "list.yaml": (
        each("- name: {}\n  n: {}\n", "parts:\n"),
        lambda text: [(one["name"], one["n"]) for one in yaml.safe_load(text)["parts"]],
    ),
    "a.jsonl": (
        each('{{"id": "{}", "n": {}}}\n'),
        lambda text: [tuple(json.loads(line).values()) for line in text.splitlines()],
    ),
}
CODE = {
    "a.py": (each("\n\ndef {}():\n    return {}\n", "import os\n"), read_python),
    "a.js": (
        each("function {}() {{\n  return {};\n}}\n\n"),
        re.compile(r"(\w+)\(\) \{\n  return (\d+)").findall,
    ),
    "requirements.txt": (each("{}=={}\n"), re.compile(r"(\w+)==(\d+)").findall),
    ".env": (each("{}={}\n"), re.compile(r"(\w+)=(\d+)").findall),
}
FORMATS = BY_KEYS | BY_PLACE | CODE


def versions(rng):
    """Base, ours and theirs. The sides draw new names from the same few, so they often add the same one."""
    names, numbers = rng.sample(NAMES, len(NAMES)), count(100)
    base = [(name, rng.randint(1, 3)) for name in names[:7]]

    def edited():
        items = list(base)
        for new in rng.sample(names[7:], rng.randint(1, 3)):
            at, kind = rng.randrange(len(items)), rng.random()
            if kind < 0.5:
                items.insert(rng.choice([at, len(items)]), (new, rng.choice([9, next(numbers)])))
            elif kind < 0.85:
                items[at] = (items[at][0], rng.choice([9, next(numbers)]))
            else:
                del items[at]
        return items

    return base, edited(), edited()


def contents(name, data):
    pairs = [(key, int(number)) for key, number in FORMATS[name][1](data.decode())]
    assert len(dict(pairs)) == len(pairs), "a name is there twice"
    return dict(pairs)


def expected(base, ours, theirs):
    """The merge in which ours wins, and the names that the sides gave different values."""
    base, ours, theirs = dict(base), dict(ours), dict(theirs)
    merged = {key: (theirs if ours.get(key) == base.get(key) else ours).get(key) for key in NAMES}
    clashes = [key for key in NAMES if len({base.get(key), ours.get(key), theirs.get(key)}) == 3]
    return {key: number for key, number in merged.items() if number}, clashes


@pytest.mark.parametrize("name", FORMATS)
def test_a_clean_merge_parses_and_has_each_change_once(name, tmp_path):
    rng, clean = random.Random(name), 0
    for _ in range(ROUNDS):
        three = versions(rng)
        texts = [FORMATS[name][0](items).encode() for items in three]
        wanted, clashes = expected(*three)
        for merged in {merge(name, *texts), reapply(name, *texts)} - {None}:
            clean += 1
            assert (contents(name, merged), clashes) == (wanted, []), three
            assert name not in CODE or merged == git_merge(tmp_path, *texts), three
    assert clean > ROUNDS // 6


@pytest.mark.parametrize("name", FORMATS)
def test_a_save_that_clashes_parses_and_keeps_all_of_ours(name):
    rng, clashed = random.Random(name), 0
    for _ in range(ROUNDS):
        base, ours, theirs = three = versions(rng)
        texts = [FORMATS[name][0](items).encode() for items in three]
        kept = merge_keeping_ours(name, *texts)
        if (merged := merge(name, *texts)) is not None:
            assert kept == Merged(merged, ())
            continue
        clashed += 1
        found, (wanted, clashes) = contents(name, kept.data), expected(*three)
        assert kept.clashes
        assert all(found.get(key) in (wanted.get(key), dict(ours).get(key)) for key in NAMES), three
        # A name that both removed may have been renamed twice, and then their new one is left out.
        if name in BY_KEYS and dict(base).keys() <= dict(ours + theirs).keys():
            assert found == wanted, three
            assert all(key in " ".join(kept.clashes) for key in clashes), three
    assert clashed > ROUNDS // 10


def test_code_with_repeated_lines_merges_only_where_git_does(tmp_path):
    rng, clean = random.Random(6), 0

    def lines(least, most):
        return [
            rng.choice(["}\n", "\n", "next();\n", f"f({rng.randrange(99)});\n"])
            for _ in range(rng.randint(least, most))
        ]

    def edited(base):
        side = list(base)
        for _ in range(rng.randint(1, 2)):
            at = rng.randint(0, len(side))
            side[at : at + rng.randint(0, 3)] = lines(0, 3)
        return side

    for _ in range(5 * ROUNDS):
        base = lines(5, 25)
        texts = ["".join(side).encode() for side in (base, edited(base), edited(base))]
        if (merged := merge("a.c", *texts)) is not None:
            clean += 1
            assert merged == git_merge(tmp_path, *texts), texts
    assert clean > 2 * ROUNDS
