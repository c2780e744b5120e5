"""Stored files go into a table, all or none."""

import pytest

from backends import CairnError
from tests.sources.application import Application, remove_sources

TABLES = """
drop schema if exists sales cascade;
drop table if exists person, "Line Items", loose;
create table person (slug text primary key, name text, age int check (age >= 0), tags jsonb, body text);
create table "Line Items" ("itemId" int primary key, "order" text, "a""b" text);
create table loose (n int);
create schema sales;
create table sales.orders (id int primary key, note text);
"""


@pytest.fixture(scope="module")
def application(site):
    return Application(site)


@pytest.fixture
def app(application, site, here, planner):
    application.sql(TABLES)
    site.call("source", "add", f"{here}/crm", application.url, "--writable", "--allow-delete")
    (planner / "in").mkdir()
    yield application
    remove_sources(site, here)


@pytest.fixture
def materialize(site, app, here, planner):
    def run(files, *options, into="crm.person", path="in"):
        for name, text in files.items():
            (planner / "in" / name).parent.mkdir(exist_ok=True)
            (planner / "in" / name).write_text(text)
        return site.json("materialize", f"{here}/{path}", "--into", into, *options)

    return run


def counts(done):
    return done["inserted"], done["updated"], done["unchanged"]


def test_a_folder_of_every_format_lands_and_a_second_run_changes_nothing(site, app, materialize):
    done = materialize(
        {
            "ada.md": "---\nname: Ada\ntags: [a, 1]\n---\nNotes\n",
            "bob.json": '{"name": "Bob", "age": 3}',
            "many.csv": 'Slug;Name\ncy;"C;\n""y"""\ndi;""\n',
            "more/x.jsonl": '{"slug": "ed"}\n{"slug": "bob", "age": 4}\n',
            **dict.fromkeys(["README.md", "a.png", ".hidden.json", "bob.json~", "bob.tmp.json"], "junk"),
            "new.json": "",
        }
    )
    assert (done["files"], done["skipped"], counts(done)) == (4, 6, (5, 0, 0))
    assert app.sql("select * from person order by slug") == [
        ("ada", "Ada", None, ["a", 1], "Notes\n"),
        ("bob", "Bob", 4, None, None),
        ("cy", 'C;\n"y"', None, None, None),
        ("di", "", None, None, None),
        ("ed", None, None, None, None),
    ]
    log = site.json("log")
    assert counts(materialize({})) == (0, 0, 5)
    assert site.json("log") == log
    site.call("undo", "--commit", log[0]["commit"])
    assert app.sql("select * from person") == []


def test_an_upsert_keeps_the_case_spaces_and_quotes_of_names(app, materialize):
    for order in ("first", "later"):
        done = materialize({"i.csv": f'itemId,order,"a""b"\n1,{order},{order}\n'}, into="crm.Line Items")
    assert counts(done) == (0, 1, 0)
    assert app.sql('select * from "Line Items"') == [(1, "later", "later")]


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("z.csv", 'slug,name,age\nx,"two\nlines",1\ny,,-1\n', "z.csv: line 4.*check"),
        ("z.jsonl", '{"slug": "x", "age": 1}\n\n{"slug": "y", "age": "old"}\n', "z.jsonl: line 3"),
        ("z.csv", "slug,name\nx,X\n,Y\n", "z.csv: line 3.*give slug"),
        ("z.md", "---\nname: Z\nheight: 2\n---\n", "z.md: line 3.*height"),
        ("z/ada.json", "{}", "same key as"),
    ],
)
def test_one_bad_row_keeps_all_out_and_its_file_and_line_are_named(app, materialize, name, text, reason):
    with pytest.raises(CairnError, match=reason):
        materialize({"ada.json": '{"name": "Ada"}', name: text})
    assert app.sql("select * from person") == []


def test_a_table_is_named_by_its_sources_path_or_last_name(site, app, here, materialize):
    files = {"7.json": '{"note": "n"}'}
    for into in ("crm.sales.orders", f"{here}/crm.sales.orders", f"{here}/crm/sales.orders"):
        assert materialize(files, into=into, path="in/7.json")["table"] == f"{here}/crm/sales.orders"
    for into, reason in (("crm.nope", "no table"), ("crm.loose", "no key"), ("nope.person", "SOURCE.TABLE")):
        with pytest.raises(CairnError, match=reason):
            materialize({}, into=into)
    with pytest.raises(CairnError, match="Nothing is stored"):
        materialize({}, path="crm")
    site.call("source", "add", f"{here}/old/crm", app.url)
    with pytest.raises(CairnError, match="could be"):
        materialize({}, into="crm.sales.orders")
    with pytest.raises(CairnError, match="read-only"):
        materialize({}, into=f"{here}/old/crm.sales.orders")


def test_an_agent_materializes_only_what_it_sees_into_what_it_may_write(site, app, here, materialize):
    files = {"ada.json": "{}", "secret.json": "{}"}
    site.call("agent", "add", "materializer", f"read:{here}", f"hide:{here}/in/secret.json")
    with pytest.raises(CairnError, match="may not write"):
        materialize(files, "--as", "materializer")
    site.call("agent", "grant", "materializer", f"write:{here}/crm/person")
    assert materialize({}, "--as", "materializer")["skipped"] == 0
    assert app.sql("select slug from person") == [("ada",)]
    assert site.json("log")[0]["agent"] == "materializer"


def test_an_agent_cannot_test_a_guess_at_a_hidden_value(site, app, here, materialize):
    app.sql("create table sales.pins (a int, b text, pin int, primary key (a, b))")
    app.sql("insert into sales.pins values (1, 'x', 1234), (1, 'y', 5), (2, 'x', 6)")
    app.sql("insert into sales.orders values (1, 'right'), (2, 'right'), (3, 'open')")
    hidden = ["sales.orders/1.json", "sales.orders/2/note", "sales.pins/1,x.json"]
    site.call("agent", "add", "guesser", f"write:{here}", *(f"hide:{here}/crm/{path}" for path in hidden))

    def upsert(table, rows, *options):
        return counts(materialize({"r.csv": rows}, "--as", "guesser", *options, into=f"crm.sales.{table}"))

    guesses = [("orders", f"id,note\n{key},{note}\n") for key in ("01", "2") for note in ("right", "wrong")]
    refusals = set()
    for table, rows in [*guesses, ("pins", "a,b,pin\n1,x,1234\n"), ("pins", "a,b,pin\n1,x,1\n")]:
        with pytest.raises(CairnError, match="may not write") as refused:
            upsert(table, rows, "--dry-run")
        refusals.add(refused.value.message)
    assert len(refusals) == 2
    assert upsert("orders", "id,note\n3,open\n4,new\n") == (1, 0, 1)
    assert upsert("pins", "a,b,pin\n1,y,5\n2,x,7\n") == (0, 1, 1)


def test_a_file_that_is_being_written_is_read_as_it_was_committed(app, planner, materialize):
    materialize({"p.csv": "slug,name\nada,Ada\n"})
    with (planner / "in/p.csv").open("wb", buffering=0) as file:
        file.write(b"slug,name\nada,Ad")
        assert counts(materialize({})) == (0, 0, 1)


def test_a_large_file_lands_whole(app, materialize):
    rows = "".join(f"{n},{'x' * 1200}\n" for n in range(5000))
    assert counts(materialize({"o.csv": f"id,note\n{rows}"}, into="crm.sales.orders")) == (5000, 0, 0)
    assert app.sql("select sum(length(note)) from sales.orders") == [(6_000_000,)]
