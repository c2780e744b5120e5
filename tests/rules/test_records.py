"""Reading a record by its schema, and changing its fields."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from backends import CairnError, UnfinishedError
from backends.tables.values import Number, compact
from vfs.rules.records import parse_record, with_body, with_fields
from vfs.rules.schema import parse_schema
from vfs.rules.wikilinks import Link, links_in

SCHEMA = parse_schema(b"""
fields:
  name: {type: text, required: true}
  code: text
  score: number
  first met: date
  active: boolean
  stage: {type: choice, choices: [lead, Key account]}
  site: url
  tags: list
  company: {type: relation, to: /memory/companies}
  past: {type: list, of: relation, to: ../companies}
unique: [code, [name, company], tags]
""")
ADA = """\
---
# Checked twice.
name: Adé  # as she signs
code: NO
score: 1.10
first met: 2024-03-14
active: NO
tags:
  - a
  - 007
other: {kept: true}
---
Text.
"""


def record(lines):
    return parse_record(f"---\nname: Ada\n{lines}\n---\n".encode(), SCHEMA)


def test_values_mean_what_the_schema_says():
    assert compact(parse_record(ADA.encode(), SCHEMA).fields) == (
        '{"name":"Adé","code":"NO","score":1.10,"first met":"2024-03-14","active":false,"tags":["a","007"]}'
    )


SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "windows": lambda text: text.replace("\n", "\r\n").encode("cp1252"),
    "mac": lambda text: text.replace("\n", "\r").encode(),
    "spacing": lambda text: ("\n" + text.replace("---", "--- ").replace("first met", "First_Met ")).encode(),
}


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_a_record_as_people_save_it_reads_like_a_clean_one_and_keeps_its_bytes(saved):
    assert parse_record(saved(ADA), SCHEMA, "cp1252")[:3] == parse_record(ADA.encode(), SCHEMA)[:3]
    changed = with_fields(
        saved(ADA), {"name": "Zoé", "first met": "2025-01-02", "tags": ["b"], "code": None}, "cp1252"
    )
    expected = ADA.replace("Adé", "Zoé").replace("2024-03-14", "2025-01-02").replace("code: NO", "code:")
    assert changed == saved(expected.replace("\n  - a\n  - 007", " [b]"))


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("first met: 14 March 2024", "2024-03-14"),
        ("first met: 3/14/2024", "2024-03-14"),
        ("first met: 14.03.2024", "2024-03-14"),
        ("first met: 2024-03-14T23:30:00Z", "2024-03-14"),
        ("score: 1,234.50", Number("1234.50")),
        ("score: '1,5'", Number("1.5")),
        ("score: 1.5e3", Number("1500")),
        ("active: Yes", True),
        ("stage: key  ACCOUNT", "Key account"),
        ("tags: one, two", ["one, two"]),
        ("code: [[a meeting]]", "[[a meeting]]"),
        ('code: "\\ud83d\\ude00"', "😀"),
        ("company: [[Acme, Inc|them]]", "Acme, Inc"),
        ("company: /elsewhere/acme.md", "/elsewhere/acme"),
        ("past: [[[a]], b.md, '[[c#x]]', /memory/companies/d.md]", ["a", "b", "c", "d"]),
        ("past: [[a]]", ["a"]),
    ],
)
def test_other_spellings_read_as_one(line, value):
    assert record(line).fields[line.partition(":")[0]] == value


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("first met: 03/04/2024", "ambiguous. Write 2024-03-04 or 2024-04-03"),
        ("first met: 2023-02-29", "not a day"),
        ("score: 1,234", "ambiguous"),
        ("score: NaN", "not a number"),
        ("score: 1e999999", "digits"),
        ("site: acme.com", "https://"),
        ("code: [a, b]", "one value"),
        ("NAME: Bo", "twice"),
        ("company: '[[a]] and [[b]]'", "one record"),
        ('code: "\\0"', "NUL"),
        ("code: a: b", "quotes"),
    ],
)
def test_a_faulty_value_is_refused_with_its_line_and_its_fix(line, reason):
    with pytest.raises(CairnError, match=f"^line 3.*{reason}"):
        record(line)


def test_a_refusal_names_every_fault():
    with pytest.raises(CairnError) as caught:
        parse_record(b"---\nnmae: Ada\nstage: won\nactive: maybe\n---\n", SCHEMA)
    assert caught.value.message == (
        "line 3: stage 'won' is not a choice. Write one of: lead, Key account. "
        "line 4: active 'maybe' is neither true nor false. Write one of those. "
        "line 2: name is required, and 'nmae' is not it. Did you mean name?"
    )


def test_front_matter_is_needed_only_for_a_required_field():
    assert parse_record(b"Text.", parse_schema(b"fields: {a: text}")).fields == {}
    with pytest.raises(CairnError, match=r"name is required.*three dashes") as caught:
        parse_record(b"Text.", SCHEMA)
    assert not isinstance(caught.value, UnfinishedError)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_record_cut_short_in_its_front_matter_is_only_unfinished(encoding):
    data = "---\nname: é😀\ncode: é\n--".encode(encoding)
    for size in range(3, len(data) + 1):
        with pytest.raises(UnfinishedError):
            parse_record(data[:size], SCHEMA)


def test_a_record_has_a_limit():
    with pytest.raises(CairnError, match="limit of 1 MiB"):
        parse_record(ADA.encode() + b"x" * (1 << 20), SCHEMA)


def test_keys_are_equal_whatever_their_case_and_spacing():
    assert record("code: A b").keys == record("code: '\uff41\u00a0B '").keys != record("code: ac").keys
    spellings = ("acme-inc", "[[Acme Inc]]", "'[[acme-inc|them]]'", "/memory/companies/acme-inc.md")
    (key,) = {key for each in spellings for key in record(f"company: {each}").keys}
    assert key.label == "name and company"


def test_an_empty_part_makes_no_key_and_a_list_makes_one_for_each_item():
    assert record("code: ' '\ncompany:\ntags: []").keys == []
    assert record("tags: [a, B, b]").keys == [("tags", ("a",)), ("tags", ("b",))]


def test_links_come_from_relations_sources_and_text_but_not_from_code():
    data = b"""\
---
name: Ada
company: [[acme]]
Sources: [/calls/a.md:12, "[[b]]", https://example.com]
---
[[c|label]] ![[d#part]] `[[no]]` ``a ` [[no]]`` [[#here]] | [[e\\|label]] |
````
```
[[no]]
````
` [[f]]
"""
    others = [Link("/calls/a.md", 4, "source"), Link("b", 4, "source")]
    others += [Link("c", 6), Link("d", 6), Link("e", 6), Link("f", 11)]
    assert parse_record(data, SCHEMA).links == [Link("acme", 3, "company", "/memory/companies"), *others]
    assert links_in(data) == [Link("acme", 3), *others]
    assert links_in(b"---\n: [\n\0\xff [[a]]") == [Link("a", 3)]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "---\na: x\nb: 1.10\n---\n"),
        ("Text.", "---\na: x\nb: 1.10\n---\nText."),
        ("---\n  a: |\n    long\n\n  # c\n---\n", "---\n  a: x\n\n  # c\n  b: 1.10\n---\n"),
        ("---\n😀: é\nA:  # c\n---", "---\n😀: é\nA: x  # c\nb: 1.10\n---"),
        ('---\n{"a": "y"}\n---\n', '---\n{b: 1.10, "a": x}\n---\n'),
    ],
)
def test_setting_fields_keeps_the_rest(before, after):
    assert with_fields(before.encode(), {"a": "x", "b": Number("1.10")}).decode() == after


@settings(max_examples=150, deadline=None, database=None, derandomize=True)
@given(
    st.text(st.sampled_from("aN1 -:#,'\"\\\n\t[]{}~&*%@/.é\x85\u2028\x7f😀"), min_size=1).filter(str.strip)
)
@example("a:")
def test_any_text_that_is_set_reads_back(text):
    data = with_body(with_fields(b"", {"name": text, "tags": [text, "null"]}), "---\n")
    assert parse_record(data, SCHEMA).fields == {"name": text, "tags": [text, "null"]}
