"""A base as a table."""

import errno
import json
import os

import pytest

from backends.postgres.driver.connection import connect
from tests.observing import fails_with, head

SCHEMA = """\
description: People we know.
fields:
  name: {type: text, required: true}
  stage: {type: choice, choices: [lead, customer]}
  score: number
  met: date
  active: boolean
  tags: list
  marks: {type: list, of: number}
  company: {type: relation, to: ../companies}
"""
RECORDS = {
    "ada": "name: Ada King\nstage: Lead\nscore: 1.10\nmet: 14 March 2024\nactive: yes\ntags: [a, 'b, c']",
    "bo": (
        "name: 'bo \"100%\"'\nstage: customer\nscore: -20\nactive: NO\ntags: a\n"
        "marks: [1.0, 20]\ncompany: acme"
    ),
    "cy": 'name: "=Çy\\nZ_"\nscore: 3\nmet: 2023-01-02\ntags: ["NULL", "x\\\\y"]\nmarks: [3]',
    "di": "name: NO\nother: kept",
}
TABLE = r"""
create table people (file text primary key, name text, stage text, score numeric, met date, active boolean,
                     tags text[], marks numeric[], company text);
insert into people values
    ('ada.md', 'Ada King', 'lead', 1.10, '2024-03-14', true, '{a,"b, c"}', null, null),
    ('bo.md', 'bo "100%"', 'customer', -20, null, false, '{a}', '{1.0,20}', 'acme'),
    ('cy.md', E'=Çy\nZ_', null, 3, '2023-01-02', null, '{"NULL","x\\y"}', '{3}', null),
    ('di.md', 'NO', null, null, null, null, null, null, null);
"""
QUERIES = [
    r"stage=eq.lead",
    r"stage=neq.lead",
    r"stage=not.eq.lead",
    r"stage=isdistinct.lead",
    r"stage=not.isdistinct.lead",
    r"stage=gt.d",
    r"stage=in.(lead,other)",
    r"stage=not.in.(lead)",
    r"stage=not.in.()",
    r"stage=is.null",
    r"stage=not.is.null",
    r"stage=is.not_null",
    r"score=eq.1.1",
    r"score=gt.2",
    r"score=lte.1.1",
    r"score=not.lt.3",
    r"score=gte.-2e1",
    r"score=eq(any).{3,-20}",
    r"score=gt(all).{0,2}",
    r"score=like.1.1_",
    r"score=lt.Infinity",
    r"score=neq(all).{}",
    r"met=gte.2024-01-01",
    r"met=lt.2024-03-14",
    r"met=like.2023*",
    r"active=is.true",
    r"active=is.false",
    r"active=not.is.true",
    r"active=is.unknown",
    r"active=eq.t",
    r"active=lt.true",
    r"active=like.tr*",
    r"name=like.A*g",
    r"name=like.*K*",
    r"name=ilike.*çY*",
    r"name=like.*\%25*",
    r"name=like.N_",
    r"name=not.like.*o*",
    r"name=like(any).{A*,N*}",
    r"name=match.^[A-Z]",
    r"name=imatch.^no$",
    r"name=match.y$",
    r"name=match.\yKing",
    r"name=match.[[:digit:]]{3}",
    r"name=gte.Z",
    r"name=eq.NO",
    r"name=ilike.*KING",
    r"name=like.*Z\_",
    r'name=eq.bo%20"100%25"',
    r"file=eq.ada.md",
    r"file=in.(bo.md,cy.md)",
    r"file=gt.bo.md",
    r"file=like.?a*",
    r"tags=cs.{a}",
    r'tags=cs.{a,"b,%20c"}',
    r"tags=cd.{a,z}",
    r'tags=ov.{z,"NULL"}',
    r"tags=not.cs.{a}",
    r"tags=eq.{a}",
    r"tags=gt.{a}",
    r"tags=cs.{}",
    r"tags=like.*,*",
    r"tags->>0=eq.a",
    r"tags->>-1=like.b*",
    r"tags->1=is.null",
    r"marks=cs.{1}",
    r"marks->0=gt.2",
    r"company=eq.acme",
    r"or=(score.gt.2,stage.eq.lead)",
    r"not.or=(score.gt.2,stage.eq.lead)",
    r"not.and=(score.gt.2,stage.eq.lead)",
    r"or=(name.match.^N,and(active.is.false,score.lt.0))",
    r"or=(file.eq.di.md,score.eq.3)",
    r"score=gt.0&met=lt.2024-01-01",
    r"order=name",
    r"order=score.desc",
    r"order=met.nullsfirst",
    r"order=active.desc.nullslast,name.desc",
    r"order=tags",
    r"order=marks.desc",
    r"limit=2",
    r"limit=0",
    r"offset=3",
    r"order=score&limit=2&offset=1",
    r"stage=is.null&limit=1",
    r"select=who:name,file",
]
FAULTY = "score=eq.x met=gt.2023-02-30 active=eq.maybe name=is.true name=cs.{a} tags=cs.a name=match.( x=eq.1"


def write(folder, name, fields):
    (folder / f"{name}.md").write_text(f"---\n{fields}\n---\nText.\n")


@pytest.fixture
def people(team):
    team.write({"companies/acme.md": "Acme.\n"})
    folder = team.owner / "people"
    folder.mkdir()
    (folder / "BASE.yaml").write_text(SCHEMA)
    for name, fields in RECORDS.items():
        write(folder, name, fields)
    return folder


def found(folder, query=""):
    return (folder / f"people.csv?select=file&{query}").read_text().replace(".md", "").split()[1:]


@pytest.fixture
def same_table(team, site):
    with connect(site.embedded.url) as admin:
        admin.execute("create database people")
    url = site.embedded.url.replace("/cairnfs?", "/people?")
    with connect(url) as connection:
        connection.execute(TABLE)
    team.call("source", "add", f"{team.here}/db", url)
    yield
    team.call("source", "remove", f"{team.here}/db")


def test_a_base_reads_just_as_a_table_in_postgres_does(people, team, same_table):
    names = [f"people.{form}" for form in ("csv", "json", "md", "excel.csv")]
    names += [f"people.jsonl?{query}" for query in ("", *QUERIES)]
    ours, theirs = (
        {name: (at / name).read_bytes() for name in names} for at in (team.owner, team.owner / "db")
    )
    assert ours == theirs
    for query in FAULTY.split():
        for folder in (team.owner, team.owner / "db"):
            with fails_with(errno.EINVAL):
                (folder / f"people.csv?{query}").read_bytes()


def test_the_table_has_only_records_and_is_not_listed(people, team):
    (people / "README.md").write_text("About.\n")
    (people / "notes.txt").write_text("Notes.\n")
    (people / "empty.md").touch()
    (people / "old").mkdir()
    write(people / "old", "ed", "name: Ed")
    assert found(team.owner) == ["ada", "bo", "cy", "di"]
    assert os.listdir(team.owner) == ["companies", "people"]
    assert not (team.owner / "people.txt").exists()


def test_the_table_follows_each_change_from_any_mount(people, team):
    assert found(team.scout, "stage=eq.lead") == ["ada"]
    write(people, "di", "name: Di\nstage: lead")
    (people / "ada.md").rename(people / "eve.md")
    (people / "bo.md").unlink()
    assert found(team.scout, "stage=eq.lead") == ["di", "eve"]
    assert found(team.scout) == ["cy", "di", "eve"]


def test_choices_and_relations_are_found_however_they_are_spelled(people, team):
    team.write({"companies/acme-inc.md": "Acme Inc.\n"})
    write(people, "ada", "name: Ada\nstage: LEAD\ncompany: [[Acme Inc]]")
    write(people, "cy", f"name: Cy\ncompany: {team.here}/companies/acme-inc.md")
    write(people, "di", "name: Di\ncompany: ACME_inc")
    assert found(team.owner, "company=eq.acme-inc") == ["ada", "cy", "di"]
    assert found(team.owner, "company=neq.[[acme inc]]") == ["bo"]
    assert found(team.owner, "stage=in.(Lead)") == ["ada"]


def test_a_query_on_the_folder_lists_the_records_that_it_finds(people, team):
    chosen = team.owner / "people?score=gt.0&order=score.desc"
    assert os.listdir(chosen) == ["cy.md", "ada.md"]
    assert (chosen / "ada.md").read_text() == (people / "ada.md").read_text()
    with fails_with(errno.EPERM):
        (chosen / "ada.md").unlink()


def test_a_hidden_record_is_in_no_table_and_counts_for_nothing(people, team):
    team.view("read:/", "hide:/people/ada.md")
    assert found(team.clerk) == ["bo", "cy", "di"]
    assert found(team.clerk, "limit=1") == ["bo"]
    assert found(team.clerk, "stage=eq.lead") == os.listdir(team.clerk / "people?stage=eq.lead") == []
    assert team.json("--as", "clerk", "base", "list", team.here)[0]["records"] == 3
    team.view("read:/people/ada.md")
    assert not (team.clerk / "people.csv").exists()


def test_the_table_shows_an_agent_its_own_proposals(people, team):
    team.view("propose:/")
    write(team.clerk / "people", "ada", "name: Ada\nstage: customer")
    write(team.clerk / "people", "al", "name: Al\nstage: customer")
    (team.clerk / "people/bo.md").unlink()
    assert found(team.clerk, "stage=eq.customer") == ["ada", "al"]
    assert found(team.clerk, "stage=eq.lead") == []
    assert found(team.owner, "stage=eq.customer") == ["bo"]


def test_the_past_and_a_branch_have_their_own_table(people, team):
    past = team.roots["owner"] / f".vfs/at/{head(team.roots['owner'])}{team.here}"
    (branch := team.roots["owner"] / f".vfs/branches{team.here}").mkdir()
    draft = branch / team.here[1:]
    write(people, "ada", "name: Ada")
    (people / "cy.md").unlink()
    write(draft / "people", "di", "name: Di\nscore: 9")
    assert found(past, "score=gt.0") == ["ada", "cy"]
    assert found(draft, "score=gt.0") == ["ada", "cy", "di"]
    assert found(team.owner, "score=gt.0") == []
    branch.rmdir()


def test_the_commands_list_and_show_bases(people, team):
    (listed,) = team.json("base", "list", team.here)
    assert (listed["path"], listed["records"], listed["description"]) == (
        f"{team.here}/people",
        4,
        "People we know.",
    )
    shown = team.call("base", "show", f"{team.here}/people?score=gt.0&select=file,score")
    assert shown == "FILE    SCORE\nada.md  1.10\ncy.md   3\n"
    assert team.json("base", "show", f"{team.here}/people") == json.loads(
        people.with_suffix(".json").read_text()
    )
    with fails_with(errno.ENOENT, "is not a base"):
        team.call("base", "show", team.here)
