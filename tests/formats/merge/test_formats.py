"""What each format adds to merging by lines. Texts are written with ¶ for a line end."""

import pytest

from vfs.formats.merge import join_append, merge, merge_keeping_ours, reapply, undo_append


def encoded(texts):
    return [(text + "¶" * bool(text)).replace("¶", "\n").encode() for text in texts]


def decoded(data):
    return None if data is None else data.decode().replace("\n", "¶").removesuffix("¶")


def package(*names):
    return "version = 3" + "".join(f'¶¶[[package]]¶name = "{name}"¶version = "1"' for name in names)


@pytest.mark.parametrize(
    "name", ["a.md", "A.TXT", "a.rst", "NOTES", "app.log", "app.log.1", "log", "a.jsonl"]
)
def test_two_appends_to_prose_or_a_log_are_both_kept(name):
    assert decoded(merge(name, *encoded(["a", "a¶ours", "a¶theirs"]))) == "a¶theirs¶ours"


@pytest.mark.parametrize(
    "name",
    ["a.py", "A.PY", "a.js", "Makefile", "run", ".gitignore", "requirements-dev.txt", "log.c", "catalog"],
)
def test_edits_that_touch_conflict_in_code(name):
    for texts in (["a", "a¶ours", "a¶theirs"], ["a¶b", "A¶b", "a¶B"]):
        assert merge(name, *encoded(texts)) is reapply(name, *encoded(texts)) is None
    assert decoded(merge(name, *encoded(["a¶b¶c", "A¶b¶c", "a¶b¶C"]))) == "A¶b¶C"


CLEAN = [
    (
        "a.yml",
        "name: a¶x: 1¶y: 1¶z: 1",
        "name: o¶x: 1¶y: 1¶z: 1",
        "name: a¶x: 2¶y: 1¶z: 1",
        "name: o¶x: 2¶y: 1¶z: 1",
    ),
    ("a.yml", "name: a¶x: 1", "name: o¶x: 1", "name: a¶x: 2", "name: o¶x: 2"),
    ("a.yml", "name: a¶version: 1", "name: o¶version: 1", "name: a¶version: 2", "name: o¶version: 2"),
    ("a.yaml", "- a: 1", "- a: 1¶  o: 1", "- a: 1¶- t: 1", "- a: 1¶  o: 1¶- t: 1"),
    ("a.toml", "[d]¶a = 1", "[d]¶a = 1¶o = 1", "[d]¶a = 1¶t = 1", "[d]¶a = 1¶t = 1¶o = 1"),
    ("a.toml", "[d]¶a = 1", "[d]¶a = 1¶o = 1", "[d]¶a = 1¶¶[t]¶x = 1", "[d]¶a = 1¶o = 1¶¶[t]¶x = 1"),
    (
        "a.toml",
        "a = '''¶[x]¶'''",
        "a = '''¶[x]¶'''¶o = nan",
        "a = '''¶[x]¶'''¶[t] # [",
        "a = '''¶[x]¶'''¶o = nan¶[t] # [",
    ),
    ("a.toml", "l = [¶1,¶]", "l = [¶1,¶2,¶]", "l = [¶1,¶3,¶]", "l = [¶1,¶3,¶2,¶]"),
    (
        "uv.lock",
        package("a", "z"),
        package("a", "m", "r", "z"),
        package("a", "k", "r", "z"),
        package(*"akmrz"),
    ),
    ("a.yaml", "m:¶  a: 1", "m:¶  k: 1¶  a: 1", "m:¶  a: 1¶  k: 1", "m:¶  a: 1¶  k: 1"),
    ("a.yaml", "a: 1¶---¶b: 1", "a: 2¶---¶b: 1", "a: 1¶---¶b: 1¶---¶c: 1", "a: 2¶---¶b: 1¶---¶c: 1"),
    ("a.md", "+++¶a = 1¶+++¶x", "+++¶a = 1¶o = 1¶+++¶x", "+++¶a = 2¶+++¶X", "+++¶a = 2¶o = 1¶+++¶X"),
    ("a.md", "---¶one¶---", "---¶one¶o¶---", "---¶one¶t¶---", "---¶one¶t¶o¶---"),
    ("a.md", "```¶a¶```", "```¶a¶```¶o", "```¶a¶```¶t", "```¶a¶```¶t¶o"),
    ("a.md", "```¶a¶```", "```¶o¶```¶```¶a¶```", "```¶t¶```¶```¶a¶```", "```¶t¶```¶```¶o¶```¶```¶a¶```"),
    ("a.csv", "k,v¶a,1", "k,v¶a,1¶o,2", "k,v¶a,1¶t,3", "k,v¶a,1¶t,3¶o,2"),
    ("a.csv", "k,v¶a,1¶b,2", "k,v¶A,1¶b,2", "k,v¶a,1¶B,2", "k,v¶A,1¶B,2"),
    ("a.csv", "k,v¶a,1", "k,v¶o,2¶a,1", "k,v¶A,1", "k,v¶o,2¶A,1"),
    ("a.csv", "", "k,v¶o,2", "k,v¶t,3", "k,v¶t,3¶o,2"),
    ("a.csv", "k,v¶a,1¶a,2", "k,v¶a,1¶a,2¶a,3", "k,v¶a,1¶a,2¶a,4", "k,v¶a,1¶a,2¶a,4¶a,3"),
    ("a.csv", "k,v¶a,1", "k,v¶a,1¶o,2", "k,n,v¶a,9,1", "k,n,v¶a,9,1¶o,,2"),
    ("a.csv", "k,v¶a,1", "k,v¶a,2", "k,n,v¶a,9,1", "k,n,v¶a,9,2"),
    ("a.csv", "k,v¶a,1", "k,v¶a,1¶o,2", "v,k¶1,a", "v,k¶1,a¶2,o"),
    ("a.csv", "k,v¶a,1", "k,v¶a,1¶o,2", "key,value¶a,1", "key,value¶a,1¶o,2"),
    ("a.csv", "k,v¶a,1", 'k,v¶a,1¶o,"2;3"', "k;v¶a;1", 'k;v¶a;1¶o;"2;3"'),
    ("a.csv", "k,v¶a,1¶b,2", "k,v¶a,5¶b,2", '"k","v"¶"b","2"¶"a","1"', '"k","v"¶"b","2"¶a,5'),
    (
        "a.csv",
        "Fleet¶¶k;v¶a;1,5",
        "Fleet¶¶k;v¶a;1,5¶o;2,5",
        "Fleet¶¶k;n;v¶a;9;1,5",
        "Fleet¶¶k;n;v¶a;9;1,5¶o;;2,5",
    ),
    ("a.csv", "1,2¶2,1¶3,3", "2,1¶3,3", "1,2¶2,1¶3,3¶4,5", "2,1¶3,3¶4,5"),
]


@pytest.mark.parametrize(("name", "base", "ours", "theirs", "merged"), CLEAN)
def test_a_format_shows_more_merges_to_be_right(name, base, ours, theirs, merged):
    assert decoded(merge(name, *encoded([base, ours, theirs]))) == merged


# Each ends with what a stale save makes of it, and the clash that it names.
CLASHES = [
    ("a.toml", "[d]¶a = 1", "[d]¶a = 1¶k = 1", "[d]¶a = 1¶'k' = 2¶t = 1", "[d]¶a = 1¶k = 1¶t = 1", "key d.k"),
    ("a.toml", "a = 1", "o = 1", "t = 1", "o = 1", "key a"),
    ("a.toml", "port = 1", "port_o = 1", "x = 1¶port_t = 1", "x = 1¶port_o = 1", "key port"),
    (
        "Cargo.lock",
        package("a"),
        package("a")[:-2] + '2"',
        package("t"),
        package("a", "t").replace('"1', '"2', 1),
        "key package.a",
    ),
    (
        "a.toml",
        'l = [¶"x",¶]',
        'l = [¶"k>=1",¶"x",¶]',
        'l = [¶"x",¶"K>=2",¶]',
        'l = [¶"k>=1",¶"x",¶]',
        "key l",
    ),
    ("a.yaml", "m:¶  a: 1", "m:¶  k: 1¶  a: 1", "m:¶  a: 2¶  k: 2", "m:¶  a: 2¶  k: 1", "key m.k"),
    ("a.yaml", "- a¶- b", "- k¶- a¶- b", "- a¶- b¶- k", "- k¶- a¶- b", "values that both changed"),
    ("a.yaml", "a: 1¶b: 1", "a: &x 1¶b: 1", "a: 1¶b: &x 2", "a: &x 1¶b: 1", "anchor x"),
    (
        "a.yaml",
        "{{ x }}¶a: 1",
        "{{ x }}¶k: 1¶a: 1",
        "{{ x }}¶a: 1¶k: 2",
        "{{ x }}¶k: 1¶a: 1",
        "the definition of k",
    ),
    ("a.md", " ¶---¶a: 1¶---", " ¶---¶a: 1¶k: 1¶---", " ¶---¶k: 2¶a: 1¶---", " ¶---¶k: 1¶a: 1¶---", "key k"),
    ("a.md", "---¶a: 1¶---¶x", "---¶a: 1¶---¶o", "---¶a: 2¶---¶t", "---¶a: 2¶---¶o", "line 4: o"),
    ("a.md", "~~~¶a¶~~~", "~~~¶a¶o¶~~~", "~~~¶a¶t¶~~~¶more", "~~~¶a¶o¶~~~¶more", "line 3: o"),
    ("a.md", "|k|¶|-|¶|a|", "|k|n|¶|-|-|¶|a|1|", "|k|¶|-|¶|a|¶|t|", "|k|n|¶|-|-|¶|a|1|", "the table row |t|"),
    (
        "a.json",
        '[{"id":1}]',
        '[{"id":1},{"id":2,"o":1}]',
        '[{"id":2},{"id":1},3]',
        '[{"id":1},3,{"id":2,"o":1}]',
        "id 2",
    ),
    (
        "a.json",
        '{¶// c¶"a": 1,¶"z": 1¶}',
        '{¶"k": 1,¶// c¶"a": 1,¶"z": 1¶}',
        '{¶// c¶"a": 1,¶"k": 2,¶"z": 1¶}',
        '{¶"k": 1,¶// c¶"a": 1,¶"z": 1¶}',
        "the definition of k",
    ),
    ("a.jsonl", "{}", '{}¶{"id":2,"o":1}', '{}¶{"id":2}¶{"id":3}', '{}¶{"id":3}¶{"id":2,"o":1}', "id 2"),
    ("a.csv", "k,v¶a,1", "k,v¶n,2¶a,1", "k,v¶a,1¶n,3¶t,4", "k,v¶a,1¶n,2¶t,4", "row n"),
    ("a.csv", "v,id¶x,1¶x,2", "v,id¶x,1¶x,2¶o,3", "v,id¶x,1¶x,2¶t,3", "v,id¶x,1¶x,2¶o,3", "row 3"),
    ("a.csv", "k,v¶,m¶a,1", "k,v¶,m¶a,1¶n,2", "k,v¶,m¶a,1¶n,3", "k,v¶,m¶a,1¶n,2", "row n"),
    ("a.csv", "id,Email¶1,a", "id,Email¶1,a¶2,n", "id,Email¶1,a¶3,n", "id,Email¶1,a¶2,n", "Email n"),
    ("a.csv", "k,v,w¶a,1,1", "k,w¶a,1", "k,v,w¶a,2,1¶t,3,3", "k,w¶a,1¶t,3", "column v"),
    ("a.csv", "n,v,w¶1,a,x", "n,v,w¶1,o,x¶2,a,x", "n,v,w¶1,a,t", "n,v,w¶1,o,x¶2,a,x", "row 1"),
    (
        "a.py",
        "a = 1¶b = 1",
        "def f(): 1¶a = 1¶b = 1",
        "a = 1¶b = 1¶class f: 2",
        "def f(): 1¶a = 1¶b = 1",
        "the definition of f",
    ),
    (
        "a.py",
        "class C:¶ a = 1",
        "class C:¶ def f(): 1¶ a = 1",
        "class C:¶ a = 1¶ def f(): 2",
        "class C:¶ def f(): 1¶ a = 1",
        "the definition of f in C",
    ),
    ("a.py", "{¶1: 1,¶}", "{¶2: 'o',¶1: 1,¶}", "{¶1: 1,¶2: 't',¶}", "{¶2: 'o',¶1: 1,¶}", "key 2"),
    ("a.py", "f(¶a=1,¶)", "f(¶k=1,¶a=1,¶)", "f(¶a=1,¶k=2,¶)", "f(¶k=1,¶a=1,¶)", "Python syntax"),
    ("a.py", "if x:¶ a¶ # c¶ b", "if x:¶ # c¶ b", "if x:¶ a¶ # c", "if x:¶ # c¶ b", "Python syntax"),
    (
        "a.py",
        "a = 1¶b = 1¶c = 1",
        "a = 2¶b = 1¶c = 1",
        "a = 3¶b = 3¶c = 1",
        "a = 2¶b = 3¶c = 1",
        "line 1: a = 2",
    ),
    ("a.py", "def f(a):¶ a", "def f(a, o):¶ a", "def f(t):¶ t", "def f(a, o):¶ a", "line 1: def f(a, o):"),
    ("a.ini", "[s]¶a=1", "[s]¶k=1¶a=1", "[s]¶a=1¶k=2", "[s]¶k=1¶a=1", "the definition of k in [s]"),
    ("a.sh", "a¶b", "f() {¶ o¶}¶a¶b", "a¶b¶f() {¶ t¶}", "f() {¶ o¶}¶a¶b", "the definition of f"),
    ("base.txt", "a==1", "a==1¶p==2.0", "a==1¶p==2.31", "a==1¶p==2.0", "line 2: p==2.0"),
    (
        "ci.yml",
        "run: |¶  make",
        "run: |¶  make¶  rm x",
        "run: |¶  make¶  cd y",
        "run: |¶  make¶  rm x",
        "key run",
    ),
    ("requirements.txt", "a¶b", "Py_Yaml¶a¶b", "a¶b¶py-yaml>=6¶t", "Py_Yaml¶a¶b¶t", "package py-yaml"),
]


@pytest.mark.parametrize(("name", "base", "ours", "theirs", "kept", "clash"), CLASHES)
def test_what_would_be_wrong_is_a_conflict(name, base, ours, theirs, kept, clash):
    texts = encoded([base, ours, theirs])
    assert merge(name, *texts) is reapply(name, *texts) is None
    merged = merge_keeping_ours(name, *texts)
    assert decoded(merged.data) == kept
    assert clash in merged.clashes


@pytest.mark.parametrize(("codec", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")])
def test_encodings_line_ends_and_capitals_change_nothing(codec, newline):
    for name, *versions, clash in CLASHES:
        *texts, wanted = (f"{text}¶".replace("¶", newline).encode(codec) for text in versions)
        merged = merge_keeping_ours(name.upper(), *texts)
        assert (merged.data, clash in merged.clashes) == (wanted, True)


def test_a_value_in_a_column_that_the_other_side_dropped_is_not_lost():
    texts = encoded(["k,v,w¶a,1,1", "k,v,w¶a,2,1", "k,w¶a,1"])
    assert merge("a.csv", *texts) is merge_keeping_ours("a.csv", *texts) is None


def test_a_missing_final_newline_matters_only_in_a_log():
    texts = b"a: 1\n", b"a: 1\no: 1", b"a: 1\nt: 1"
    assert merge("a.md", *texts) == merge("a.yaml", *texts) == b"a: 1\nt: 1\no: 1"
    assert merge("a.log", *texts) is None


def test_a_large_yaml_file_merges():
    def config(*changed):
        return "".join(f"key{n}: {n in changed}\n" for n in range(5000)).encode()

    assert merge("a.yaml", config(), config(7), config(8)) == config(7, 8)


@pytest.mark.parametrize(
    ("name", "before", "own", "later", "undone"),
    [
        ("a.log", "a", "own", "later", "a¶later"),
        ("results", "", "own", "later", "later"),
        ("a.csv", "k,v", "own,1", "later,2", "k,v¶later,2"),
        ("a.csv", "", "k,v", "later,2", None),
        ("a.py", "a = 1", "def own(): 1", "def later(): 2", "a = 1¶def later(): 2"),
        ("a.py", "def f():¶ 1", "def own():¶ 2", " 3", None),
        ("a.yaml", "a: 1", "own: 1", "later: 2", "a: 1¶later: 2"),
        ("a.yaml", "a:¶- 1", "own:¶- 2", "- 3", None),
        ("a.toml", "[a]", "[own]", "later = 1", None),
    ],
)
def test_an_append_is_undone_unless_a_later_one_depends_on_it(name, before, own, later, undone):
    parts = encoded([before, own, later])
    cut = range(len(parts[0]), len(parts[0] + parts[1]))
    assert decoded(undo_append(name.encode(), b"".join(parts), cut)) == undone


@pytest.mark.parametrize(
    ("name", "ours", "appended", "joined"),
    [
        ("a.log", "k,v¶a,1¶o,2", "t,3", "k,v¶a,1¶t,3¶o,2"),
        ("a.log", "a,1", "t,3", "a,1¶t,3"),
        ("a.csv", "k,v¶a,1¶o,2", "t,3", "k,v¶a,1¶t,3¶o,2"),
        ("a.csv", "k,v¶a,1¶o,2", "o,3", None),
        ("a.csv", "k,n,v¶a,9,1", "t,3", None),
        ("a.sql", "k,v¶a,1¶o,2", "t,3", None),
    ],
)
def test_an_append_is_joined_only_to_prose_logs_and_rows(name, ours, appended, joined):
    assert decoded(join_append(name.encode(), *encoded(["k,v¶a,1", ours, appended]))) == joined
