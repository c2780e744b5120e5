import copy
import functools
import json
import random

import pytest

from vfs.formats.merge import merge


def merged(base, ours, theirs, name="a.JSON"):
    result = merge(name.encode(), base.encode(), ours.encode(), theirs.encode())
    return None if result is None else result.decode()


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "expected"),
    [
        ('{"a":1,"b":1}', '{"a":2,"b":1}', '{"a":1,"b":3}', '{"a":2,"b":3}'),
        ('{"a":{"x":1}}', '{"a":{"x":1,"o":2}}', '{"a":{"x":1,"t":3}}', '{"a":{"x":1,"t":3,"o":2}}'),
        ('{"a": 1, "b": 2}', '{"b": 2}', '{"a": 1}', "{}"),
        ("{}", '{"o": 1}', '{"t": 2}', '{"t": 2, "o": 1}'),
        ('{"a":1,"b":1}', '{"b":1,"a":1}', '{"a":2,"b":1}', '{"b":1,"a":2}'),
        ('{"a":1.1,"b":1}', '{"a":1.10,"b":1}', '{"a":1.1,"b":true}', '{"a":1.10,"b":true}'),
        ("[1,2]", "[0,1,2]", "[1,2,0]", "[0,1,2,0]"),
        ("[1,2,3]", "[0,1,2,3,4]", "[1,3,5]", "[0,1,3,5,4]"),
        (
            '[{"id":1,"a":0,"b":0}]',
            '[{"id":1,"a":1,"b":0}]',
            '[{"id":1,"a":0,"b":2}]',
            '[{"id":1,"a":1,"b":2}]',
        ),
    ],
)
@pytest.mark.parametrize("name", ["a.JSON", ".eslintrc"])
def test_edits_to_different_keys_both_survive(name, base, ours, theirs, expected):
    assert merged(base, ours, theirs, name) == expected


@pytest.mark.parametrize(
    ("base", "ours", "theirs"),
    [
        ('{"a":0}', '{"a":1}', '{"a":true}'),
        ('{"a":{"b":0}}', "{}", '{"a":{"b":1}}'),
        ('{\n"a":0\n}', '{\n"k":1,\n"a":0\n}', '{\n"a":0,\n"k":2\n}'),
        ("{}", '{"k":1}', '{"\\u006b":2}'),
        ('{"a":0,"a":1}', '{"a":0,"a":2}', '{"a":3,"a":1}'),
        ('[{"id":1,"n":0,"done":0}]', '[{"id":2,"n":0,"done":0}]', '[{"id":1,"n":0,"done":1}]'),
        ('{\n"a":0,\n"b":0\n}', '{\n"a":1,\n"b":0\n}', '{\n"a":0,\n"b":0,\n}'),
        ("1\n", "2\n", "3\n"),
    ],
)
def test_conflicts_and_invalid_results_are_refused(base, ours, theirs):
    assert merged(base, ours, theirs) is None
    assert merged(base, theirs, ours) is None


def test_layout_is_kept():
    base = '\ufeff{\r\n\t"a" : 1e3\r\n}'
    ours, theirs = (base.replace("1e3", f'1e3,\r\n\t"{key}" : [ 1 ]') for key in "ot")
    expected = '\ufeff{\r\n\t"a" : 1e3,\r\n\t"t" : [ 1 ],\r\n\t"o" : [ 1 ]\r\n}'
    assert merged(base, ours, theirs) == expected


def test_a_new_indent_reaches_the_other_sides_edit():
    ours, theirs = json.dumps({"a": 2}, indent=4), json.dumps({"a": 1, "t": [1]}, indent=2)
    assert merged(json.dumps({"a": 1}, indent=2), ours, theirs) == json.dumps({"a": 2, "t": [1]}, indent=4)


def test_huge_numbers_keep_their_digits():
    big = "9" * 5000
    assert merged("[0,0]", f"[{big},0]", "[0,1]") == f"[{big},1]"


def test_first_writes_to_an_empty_file_are_joined():
    assert merged("", '{"o":1}\n', '{"t":1}\n') == '{"t":1,"o":1}\n'
    assert merged("", '{"o":1}\n', '{"t":1}\n', "a.jsonl") == '{"t":1}\n{"o":1}\n'


def test_appended_records_stay_one_to_a_line():
    assert merged("[1]", "[1]\n[2]", "[1]\n[3]", "a.jsonl") == "[1]\n[3]\n[2]"


def test_json_with_comments_merges_by_lines():
    assert merged("// a\n[\n1\n]\n", "// b\n[\n1\n]\n", "// a\n[\n2\n]\n") == "// b\n[\n2\n]\n"


@pytest.mark.parametrize("indent", [None, 2, "\t"])
def test_random_edits_to_different_keys_give_the_document_with_both(indent):
    rng = random.Random(3)

    def value(depth):
        if depth and rng.random() < 0.6:
            return {key: value(depth - 1) for key in rng.sample("abcdef", rng.randint(2, 4))}
        return rng.choice([0, 1.5, None, True, 'x,"}', [], [1, {"k": 2}]])

    for _ in range(200):
        base = {key: value(2) for key in "abc"}
        ours, theirs, both = (copy.deepcopy(base) for _ in range(3))
        path, node = [], base
        while isinstance(node[key := rng.choice(list(node))], dict):
            path, node = [*path, key], node[key]
        their_key, our_key = rng.sample(list(node), 2)
        for side, key in ((theirs, rng.choice([their_key, "t"])), (ours, rng.choice([our_key, "o"]))):
            new = value(1)
            for document in (side, both):
                target = functools.reduce(dict.get, path, document)
                if new is None:
                    target.pop(key, None)
                else:
                    target[key] = new
        *texts, expected = (json.dumps(document, indent=indent) for document in (base, ours, theirs, both))
        assert merged(*texts) == expected
