"""Loading rows into a base."""

import errno
import os
import re

import pytest

from tests.observing import append, fails_with, texts
from tests.site import shell, soon

SCHEMA = """\
fields:
  name: {type: text, required: true}
  email: text
  met: date
  score: number
  tags: list
  company: {type: relation, to: ../companies}
unique: [email]
"""
ADA = """---
# Checked.
name: Ada  # signs so
email: ada@x.org
met: 14 March 2024
company: [[acme]]
---
Text.
"""


@pytest.fixture
def people(team):
    team.write({"companies/acme.md": "Acme.\n"})
    folder = team.owner / "people"
    folder.mkdir()
    (folder / "BASE.yaml").write_text(SCHEMA)
    (folder / "ada.md").write_text(ADA)
    return folder


def records(folder):
    return {name: text for name, text in texts(folder).items() if name != "BASE.yaml"}


def test_rows_become_records_in_one_commit(people, team):
    rows = (
        "Name;MET;score;tags;body\r\nZoë O'Neil;31.12.2024;1,10;a, b;Hello\r\nNO;01.02.2024;;;\r\nNo;;;;\r\n"
    )
    with (team.owner / "people.csv").open("ab") as table:
        table.write(rows.encode("utf-16"))
    assert records(people) == {
        "ada.md": ADA,
        "zoë-oneil.md": "---\nname: Zoë O'Neil\nmet: 2024-12-31\nscore: 1.10\ntags: [a, b]\n---\nHello\n",
        "no.md": '---\nname: "NO"\nmet: 2024-02-01\n---\n',
        "no-2.md": '---\nname: "No"\n---\n',
    }
    assert len(team.json("log", team.here)[0]["paths"]) == 3


@pytest.mark.parametrize("form", ["csv", "jsonl", "json"])
def test_an_edited_export_changes_only_what_was_edited(people, team, form):
    shell(f'rows=$(sed s/ada@x/ada@y/ $D/people.{form}); echo "$rows" >> $D/people.{form}', D=team.owner)
    assert records(people) == {"ada.md": ADA.replace("ada@x", "ada@y")}


def test_an_older_export_takes_back_no_change_by_another_run(people, team, tmp_path):
    table, copy = team.owner / "people.csv", tmp_path / "copy.csv"
    copy.write_text(table.read_text().replace("ada@x", "ada@y"))
    (tmp_path / "met.csv").write_text("file,met\nada.md,2025-01-01\n")
    team.call("base", "load", f"{team.here}/people", tmp_path / "met.csv")
    assert "Stale" in shell("wc -l $F; cat $C >> $F", F=table, C=copy, check=False).stderr
    (team.owner / "people.csv.rejected").unlink()
    with fails_with(errno.ESTALE, "--force"):
        team.call("base", "load", f"{team.here}/people", copy)
    assert "2025-01-01" in records(people)["ada.md"]
    team.call("base", "load", f"{team.here}/people", copy, "--force")
    assert "ada@y.org\nmet: 2024-03-14" in records(people)["ada.md"]


def test_a_run_may_take_back_its_own_changes(people, team):
    rows = (team.owner / "people.csv").read_text()
    (people / "ada.md").unlink()
    append(team.owner / "people.csv", rows)
    assert "ada@x.org" in records(people)["ada.md"]


def test_a_bad_line_fails_in_any_shell(people, team, tmp_path):
    rows, kept = tmp_path / "rows", team.owner / "people.csv.rejected"
    rows.write_text("name,email\nBo,ADA@x.org")
    for script, text in (("echo bad >> $F", "bad\n"), ("cat $R >> $F", rows.read_text())):
        assert shell('dash -c "$S"', S=script, F=team.owner / "people.csv", R=rows, check=False).returncode
        assert soon(kept.read_text) == text
        kept.unlink()
    assert records(people) == {"ada.md": ADA}


def test_a_file_that_several_programs_write_loads_as_one(people, team):
    shell("{ echo name,email; /bin/echo -n Bo,b; /bin/echo o@x.org; } >> $D/people.csv", D=team.owner)
    assert records(people)["bo.md"] == "---\nname: Bo\nemail: bo@x.org\n---\n"


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        ("name,met\nBo,\nCy,soon\n", "line 3, column met: 'soon' is not a date"),
        ("name,email\nBo,\nCy,ADA@x.org\n", "line 3: .*people/ada.md"),
        (
            "name,company\nBo,no\nCy,nil\n",
            r"  line 2: \S+/bo.md: company: .*\n.*line 3: \S+/cy.md: company: ",
        ),
        ("name,email\nBo,b@x.org\nCy,B@x.org\n", "line 3: line 2 has the same email"),
        ("file,name\nbo,Bo\ncy,\n", "line 3: a value is required under name"),
        ("name\nBo\nAda\n", "line 3: .*ada.md already exists"),
        ("file,name\n../bo,Bo\n", "line 2, column file: .* cannot name a record"),
        ("file,name\nPOLICY.md,Bo\n", "cannot name a record"),
        ("name,emial\nBo,x\n", "no column 'emial'"),
    ],
)
def test_a_refused_load_changes_nothing_and_is_kept(people, team, rows, reason):
    with pytest.raises(OSError, match=r"Invalid argument|Stale"):
        append(team.owner / "people.csv", rows)
    assert records(people) == {"ada.md": ADA}
    assert (team.owner / "people.csv.rejected").read_text() == rows
    assert re.search(reason, (team.roots["owner"] / ".vfs/errors").read_text())
    (team.owner / "people.csv.rejected").unlink()


def test_a_load_names_the_row_that_postgres_refuses(people, team):
    team.write({"people/POLICY.md": "---\nread: [POLICY.md]\n---\n"})
    with pytest.raises(OSError, match="Permission denied"):
        append(team.scout / "people.csv", "name\nBo\n")
    assert re.search(r"line 2: \S+/bo.md: scout has not read", team.control("scout", "errors"))


def test_a_base_is_never_replaced(people, team):
    for name, mode in (
        ("people.csv", "w"),
        ("people.csv", "r+"),
        ("people.md", "a"),
        ("people.csv?limit=1", "a"),
    ):
        with fails_with(errno.EPERM):
            (team.owner / name).open(mode)


def test_a_load_keeps_to_the_view(people, team):
    team.view("read:/")
    with fails_with(errno.EACCES):
        (team.clerk / "people.csv").open("a")
    team.view("append:/people")
    append(team.clerk / "people.csv", "name\nBo\n")
    with fails_with(errno.EACCES):
        append(team.clerk / "people.csv", "file,name\ncy,Cy\nada,Eve\n")
    team.view("propose:/people")
    append(team.clerk / "people.csv", "name\nDi\n")
    assert sorted(records(people)) == ["ada.md", "bo.md"]
    assert "di.md" in os.listdir(team.clerk / "people")


def test_the_command_loads_and_counts(people, team, tmp_path):
    (file := tmp_path / "rows").write_text(
        '{"file": "ada", "email": null}\n{"name": "Bo", "tags": ["a, b"]}\n'
    )
    assert team.json("base", "load", f"{team.here}/people", file) == {
        "created": 1,
        "updated": 1,
        "unchanged": 0,
    }
    assert records(people)["ada.md"] == ADA.replace(" ada@x.org", "")
    file.write_text(team.call("base", "show", f"{team.here}/people", "--csv"))
    assert team.json("base", "load", f"{team.here}/people", file) == {
        "created": 0,
        "updated": 0,
        "unchanged": 2,
    }


def test_an_upsert_matches_records_by_a_unique_key(people, team, tmp_path):
    rows = tmp_path / "rows.csv"
    rows.write_text("name;email;met;colour\nAda King;ADA@x.org;03.04.2024;red\nAda;other@x.org;;red\n")
    load = (
        "base",
        "load",
        f"{team.here}/people",
        rows,
        "--dates",
        "dmy",
        "--ignore-extra",
        "--upsert",
        "email",
    )
    done = team.json(*load, "--dry-run")
    assert (done["created"], done["updated"], records(people)) == (1, 1, {"ada.md": ADA})
    name = team.owner / "people.csv?dates=dmy&ignore-extra&upsert=email"
    for counts in ("1 record made, 1 updated, 0 unchanged", "0 records made, 0 updated, 2 unchanged"):
        append(name, rows.read_text())
        assert name.read_text() == f"{counts}. Ignored 'colour'.\n"
    assert (team.owner / "people.csv?select=file,name,met").read_text() == (
        "file,name,met\nada-2.md,Ada,\nada.md,Ada King,2024-04-03\n"
    )
    for key, text in [("email", "name\nBo\n"), ("name", "name\nBo\n")]:
        with fails_with(errno.EINVAL):
            append(team.owner / f"people.csv?upsert={key}", text)
