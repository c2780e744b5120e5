import io

import pytest

from backends.tables.model import Column, Nesting
from backends.tables.values import Number, parse
from tests.formats.tables.tables import refused, table
from vfs.formats.tables import encoding, front_matter_row, load_json, parse_row, rows_as_csv

NOTES = table("id:decimal first_name doc:json body")
FIRST, SECOND = '{"ID": 1.10}', '{"First Name": "é\\ud83d\\ude00", "doc": [true, null]}'


@pytest.mark.parametrize("block", [1, 7, 1 << 20])
@pytest.mark.parametrize(
    ("data", "lines"),
    [
        (f"{FIRST}\n{SECOND}".encode(), [1, 2]),
        (f"\r\n{FIRST}\r\n\r\n{SECOND}\r\n".encode("utf-16"), [2, 4]),
        (f"[\n{FIRST},\n{SECOND}\n]\n".encode("utf-8-sig"), [2, 3]),
        (f"[{FIRST},{SECOND}]".encode(), [1, 1]),
    ],
)
def test_json_lines_and_arrays_give_the_same_rows(data, lines, block, monkeypatch):
    monkeypatch.setattr(encoding, "BLOCK", block)
    rows = [{"id": Number("1.10")}, {"first_name": "é😀", "doc": [True, None]}]
    assert list(load_json(io.BytesIO(data), NOTES)) == list(zip(lines, rows, strict=True))


@pytest.mark.parametrize("data", [b'{}\n{"id": }\n', b"[{},\n1]", b"[{}\n", b'{}\n{"x": 1}', b"[{},\n]"])
def test_faulty_json_is_refused_with_its_line(data):
    with refused("^line 2"):
        list(load_json(io.BytesIO(data), NOTES))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('{\n  "id": 1 2}', "line 2, column 11"),
        ('{\n"id": 1,\n"nmae": 2}', "line 3: there is no column 'nmae'"),
        ('{"id": 1, "id": 2}', "twice"),
        ('{"id": 1, "ID": 2}', "twice"),
        ('{"id": NaN}', "as the string"),
        ('{"doc": "\\ud800"}', "surrogate"),
        pytest.param('{"doc": ' + "[" * 200 + "]" * 200 + "}", "nested", id="deep"),
        pytest.param('{"doc": ' + "[" * 100_000, "nested", id="deeper"),
        ("{} {}", "one JSON object"),
        ("[]", "JSON object"),
        ("", "JSON object"),
    ],
)
def test_a_faulty_row_file_is_refused(text, reason):
    with refused(reason):
        parse_row(text.encode(), NOTES)


def test_front_matter_is_yaml_1_2_and_keeps_digits():
    data = (
        b"---\nid: 1.10\nFirst name: 1.10\ndoc: [NO, 2024-01-31, &a 0x1F, *a, true, ~, '1', +.5]\n---\nHi\n"
    )
    assert front_matter_row(data, NOTES) == {
        "id": Number("1.10"),
        "first_name": "1.10",
        "doc": parse('["NO", "2024-01-31", 31, 31, true, null, "1", 0.5]'),
        "body": "Hi\n",
    }


def test_the_body_fills_its_column_unless_the_front_matter_does():
    assert front_matter_row(b"\xef\xbb\xbf---\r\nbody: a\r\n---\r\nb", NOTES) == {"body": "a"}
    assert front_matter_row(b"b", table("content")) == {"content": "b"}
    assert front_matter_row(b"---\n---\nb", table("id")) == {}


BOMB = "doc:\n- &a0 x\n" + "".join(f"- &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ("id: 1\nx: 2\n", "line 3: there is no column 'x'"),
        ("id: 1\nid: 2\n", "line 3: .*twice"),
        ("id: a: b\n", "line 2, column 6: .*not valid YAML"),
        ("- a\n", "name: value"),
        ('body: "\\ud800"\n', "surrogate"),
        ("doc: &a [*a]\n", "nothing above"),
        pytest.param("doc: " + "[" * 50 + "]" * 50 + "\n", "nested", id="deep"),
        pytest.param(BOMB, "aliases expand", id="aliases"),
        ("id: 1", "not closed"),
    ],
)
def test_faulty_front_matter_is_refused(fields, reason):
    with refused(reason):
        front_matter_row(f"---\n{fields}---\n".encode(), NOTES)


@pytest.mark.parametrize(
    ("type_", "kind", "value", "cell"),
    [
        ("text", "text", "null", ""),
        ("text", "text", '""', '""'),
        ("jsonb", "json", '"a"', '"""a"""'),
        ("vector(2)", "other", "[1, 2.50]", '"[1,2.50]"'),
        ("text[]", "other", r'[["NULL", null], ["\\", "\""]]', r'"{{""NULL"",NULL},{""\\"",""\""""}}"'),
        ("jsonb[]", "other", '[[1], "a"]', r'"{""[1]"",""\""a\""""}"'),
    ],
)
def test_rows_become_what_copy_reads(type_, kind, value, cell):
    item = Column("", type_[:-2], "json" if type_ == "jsonb[]" else "text")
    column = Column("v", type_, kind, nesting=Nesting("array", (item,)) if type_.endswith("[]") else None)
    assert rows_as_csv([{"v": parse(value)}], [column]).decode() == cell + "\n"


def test_a_date_in_json_or_front_matter_is_never_guessed():
    columns = table("on:date")
    assert parse_row(b'{"on": "31.12.2024"}', columns) == {"on": "2024-12-31"}
    assert front_matter_row(b"---\non: 2024-03-04\n---\n", columns) == {"on": "2024-03-04"}
    with refused("line 1, column on: .*ambiguous"):
        parse_row(b'{"on": "03/04/2024"}', columns)
    with refused("line 2, column on: .*ambiguous"):
        front_matter_row(b"---\non: 03/04/2024\n---\n", columns)
