import json
import random
import time

import pytest

from vfs.formats.diff import FieldDiff, field_diff


def fields(name, old, new):
    found = field_diff(name.encode(), old.encode(), new.encode())
    return found and found.fields


@pytest.mark.parametrize("name", ["a.json", "A.YAML", "a.yml"])
@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        ('{"owner": {"name": "a"}}', '{"owner": {"name": "é"}}', [("owner.name", '"a"', '"é"')]),
        (
            '{"odd.key": 1}',
            '{"b": {"c": [null]}}',
            [('["odd.key"]', "1", None), ("b", None, '{"c": [null]}')],
        ),
        ('{"v": 1.10}', '{"v": 1.1}', [("v", "1.10", "1.1")]),
        ("[12345678901234567890]", "[1]", [("[0]", "12345678901234567890", "1")]),
        ('{"v": 1}', '{"v": "1"}', [("v", "1", '"1"')]),
        ('{"v": {}}', '{"v": []}', [("v", "{}", "[]")]),
        ('{"tags": [1, 2, 3, 4]}', '{"tags": [1, 2, 9, 3, 4]}', [("tags[2]", None, "9")]),
        ("[1, 2, 3]", "[2, 3]", [("[0]", "1", None)]),
        (
            '[{"id": 1, "n": 1}]',
            '[{"id": 0}, {"id": 1, "n": 2}]',
            [("[0]", None, '{"id": 0}'), ("[1].n", "1", "2")],
        ),
        ('{"a": 1, "b": 2}', '{ "b": 3,\n  "a": 1 }', [("b", "2", "3")]),
        ('{"a": "x"}', '{"a": "x\u202e\\n"}', [("a", '"x"', '"x\\u202e\\n"')]),
        ("", '{"a": 1, "b": 2}', [("a", None, "1"), ("b", None, "2")]),
        ("[1]", "", [("[0]", "1", None)]),
        ("1", "[1]", [(".", "1", "[1]")]),
        ("[1]", "[1]", []),
    ],
)
def test_changes_are_listed_by_field(name, old, new, changes):
    assert fields(name, old, new) == changes


def test_yaml_is_read_as_version_1_2():
    assert fields("a.yaml", "", "a: NO\nb: True\nc:\nd: 2024-01-01\n404: 0x1F\n") == [
        ("a", None, '"NO"'),
        ("b", None, "true"),
        ("c", None, "null"),
        ("d", None, '"2024-01-01"'),
        ("[404]", None, "0x1F"),
    ]


def test_comments_that_stay_do_not_hide_the_fields():
    old = "# top\na: 1 # why\nb:\n  - x # kept\nc: |\n  # text\n# below\nd: '#1'\n# end\n"
    new = "# top\na: 2 # why\nb:\n  - w\n  - x # kept\nc: |\n  # Text\n# below\nd: '#2'\n# end\n"
    assert [change.field for change in fields("a.yaml", old, new)] == ["a", "b[0]", "c", "d"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("name", "text"),
    [(b"a.json", '{\n"a": "%d\\n"\n}'), (b"a.yaml", "a: | # c\n %d\n"), (b"a.MD", "---\na: |\n %d\n---")],
)
def test_a_bom_and_crlf_make_no_difference(name, text, ending, encoding):
    old, new = ((text % n).replace("\n", ending).encode(encoding) for n in (1, 2))
    assert field_diff(name, old, new) == FieldDiff([("a", '"1\\n"', '"2\\n"')], b"")


def test_a_markdown_body_is_numbered_as_in_the_file():
    found = field_diff(b"a.md", b"---\na: 1\n---\nx\ny\n", b"---\na: 1\nb: 2\n---\nx\n\xe9\n")
    assert found == FieldDiff([("b", None, "2")], b"@@ -4,2 +5,2 @@\n x\n-y\n+\xe9\n")
    found = field_diff(b"a.mdx", b"", b"---\na: 1\n---\nx\n")
    assert found == FieldDiff([("a", None, "1")], b"@@ -0,0 +4 @@\n+x\n")


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("a.txt", "[1]", "[2]"),
        ("a.json", "[1]", "[2"),
        ("a.json", "[1]", "[NaN]"),
        ("a.json", "[1]", "[ 1 ]"),
        ("a.json", "", "{}"),
        ("a.json", '{"a": 1}', '{"a": 3, "a": 2}'),
        ("a.md", "x\n", "y\n"),
        ("a.md", "x\n", "---\n---\ny\n"),
        ("a.md", "---\nprose\n---\n", "---\nother prose\n---\n"),
        ("a.md", "---\na: 1\n---\n", "---\na: 2\n...\n"),
        ("a.md", "---\n# x\n---\nx\n", "---\n# y\n---\ny\n"),
    ],
)
def test_there_are_no_fields_where_they_would_not_tell_everything(name, old, new):
    assert fields(name, old, new) is None


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("a: 1", "a: 1\na: 1"),
        ("1: a", "1: a\n0x1: b"),
        ("a: 1", "a: 1\n---\nb: 1"),
        ("a: 1", "a: &x 1"),
        ("a: 1", "a: *x"),
        ("a: 1", "a: !!str 1"),
        ("a: 1", "a: ! 1"),
        ("a: 1", "<<: {a: 1}"),
        ("a: 1", "[a]: 1"),
        ("a: 1", "a: 1 # new"),
        ("a: 1 # x", "a: 1 # y"),
        ("a: 1 # x", ""),
        ("a: 1\n# x", "a: 1\n# y"),
        ("a: # x\nb:", "a: # y\nb:"),
        ("a: | # x\n t", "a: | # y\n t"),
        ("a: |\n  t\n # x\nb: 1", "a: |\n  t\n # y\nb: 1"),
        ("a: 1 # x\nb: 1", "a: 1\nb: 1 # x"),
        ("a:\n- p # x", "a:\n- q # x\n- p"),
        ("a:\n- p # x", "a: 1"),
    ],
)
def test_a_changed_yaml_field_hides_no_other_change(old, new):
    assert fields("a.yaml", f"z: 1\n{old}\n", f"z: 2\n{new}\n") is None


@pytest.mark.parametrize("directive", ["%YAML 1.1", "# c\n%OTHER x"])
def test_a_yaml_directive_is_not_hidden(directive):
    head = directive.partition("%")[0]
    assert fields("a.yaml", f"{head}a: 1\n", f"{directive}\n---\na: 2\n") is None


@pytest.mark.parametrize(
    ("name", "template"),
    [
        pytest.param("a.json", "[" * 100_000 + "@" + "]" * 100_000, id="deep"),
        pytest.param("a.json", "[" + "0," * 500_000 + "@]", id="wide"),
        pytest.param("a.json", '{"' + "k" * 900_000 + '": [' + "@," * 1500 + "0]}", id="long paths"),
        pytest.param("a.yaml", "- " * 10_000 + "@", id="deep YAML"),
        pytest.param(
            "a.yaml",
            "a0: &a0 [@]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
            id="aliases",
        ),
    ],
)
def test_deep_and_wide_documents_are_declined_quickly(name, template):
    start = time.process_time()
    assert fields(name, template.replace("@", "1"), template.replace("@", "2")) is None
    assert time.process_time() - start < 2


def test_random_documents_have_fields_exactly_when_they_differ():
    rng = random.Random(5)

    def value(depth):
        kind = rng.randrange(3) if depth else 0
        if kind == 0:
            return rng.choice([2, "2", None, True])
        children = {key: value(depth - 1) for key in rng.sample(["a", "b", "a.b"], rng.randint(0, 3))}
        return children if kind == 1 else list(children.values())

    for _ in range(200):
        old, new = [value(2)], [value(2)]
        found = fields("a.json", json.dumps(old), json.dumps(new))
        assert bool(found) == (old != new)
        assert found == fields("a.yaml", json.dumps(old), json.dumps(new))


def test_no_bytes_raise_and_no_reworded_yaml_goes_untold():
    rng = random.Random(6)
    pieces = [
        *(b"\n", b"\r\n", b"\r", b"---\n", b"...\n", b"a: ", b"b:\n", b"- ", b"  ", b"# c\n", b" #", b"&a "),
        *(b"*a", b"? ", b"|\n", b">", b"{", b"}", b"[", b"]", b'"a":', b",", b"1", b"\xff", b"\xef\xbb\xbf"),
        *(b"%YAML 9.9\n", b"%", b"!!", b'"\\U99999999"', b'"\\ud800"', b"\xc2\x85", b"'", b"\0"),
    ]
    for _ in range(1500):
        before, after = (b"".join(rng.choices(pieces, k=rng.randint(0, 3))) for _ in range(2))
        name = rng.choice([b"a.json", b"a.md", b"a.yaml", b"a.yaml"])
        head = b"---\n" * (name == b"a.md") + b"z: %d\n" * (name != b"a.json")
        old, new = (
            head.replace(b"%d", digit) + before + word + after + b"\n---\n" * (name == b"a.md")
            for digit, word in ((b"1", b"OLD"), (b"2", b"NEW"))
        )
        found = field_diff(name, old, new)
        assert found is None or ("OLD" in repr(found) and "NEW" in repr(found)), (old, new)
