"""A load that is refused fails its command in any shell, and what it was given is kept."""

import os
import signal
import subprocess
from contextlib import suppress

import pytest

from tests.site import shell, soon

PETS = "create table pet (id serial primary key, name text unique, born date, kilos numeric)"


def test_a_bad_line_fails_in_any_shell_and_good_ones_land_once(app, planner, tmp_path):
    app.show(PETS, "--writable")
    rows = tmp_path / "rows"

    def run(script, text="", form="csv"):
        rows.write_text(text)
        table = planner / f"db/pet.{form}"
        done = shell('timeout 20 dash -c "$SCRIPT"', SCRIPT=script, F=table, R=rows, check=False)
        if not done.returncode:
            return None
        kept = table.with_name(f"{table.name}.rejected")
        content = soon(kept.read_text)
        kept.unlink()
        return content

    assert run("{ echo name; echo Rex; cat $R; printf Bel; /bin/echo la; } >> $F", "Tom\n") is None
    assert run("{ echo [; cat $R; echo ]; } >> $F", '{"name": "Max"}\n', "json") is None
    names = [(1, "Rex"), (2, "Tom"), (3, "Bella"), (4, "Max")]
    assert app.sql("select id, name from pet order by id") == names
    assert run("echo bad >> $F") == "bad\n"
    assert run("""echo '{"nmae": 1}' >> $F""", form="jsonl") == '{"nmae": 1}\n'
    many = "name\n" + "".join(f"Pet {number}\n" for number in range(20_000))
    for text in ("name\nNew\nRex\n", "name\nNew\nRex", "name,born\nNew,03/04/2024\n", many + "Rex\n"):
        assert run("cat $R >> $F", text) == text
    loop = "{ echo name,born; for n in $(seq 40); do echo $n,; done; echo late,soon; } >> $F"
    assert run(loop).endswith("40,\nlate,soon\n")
    assert app.sql("select id, name from pet order by id") == names
    assert run("{ echo name,born; echo A,03/04/2024; echo B,31/12/2024; } >> $F") is None
    assert app.sql("select born::text from pet where name = 'A'") == [("2024-04-03",)]
    assert run("cat $R >> $F", many) is None
    assert app.sql("select count(*) from pet") == [(20_006,)]


def test_how_a_valid_file_is_cut_into_writes_does_not_matter(app, planner, tmp_path):
    app.show("create table staff (id int primary key, name text, boss int references staff)", "--writable")
    table, text = (
        planner / "db/staff.csv",
        b"staff list\r\nas of;May\r\n\r\nid;name;boss\r\n1;A;2\r\n2;B;\r\n",
    )
    for pieces in (text.splitlines(keepends=True), [text[at : at + 3] for at in range(0, len(text), 3)]):
        with table.open("ab", buffering=0) as file:
            for piece in pieces:
                file.write(piece)
        assert app.sql("delete from staff returning id") == [(1,), (2,)]
    (tmp_path / "rows").write_bytes(text)
    for script in (
        "printf 'Staff list\\nid,boss\\n1,2\\n2,\\n' >> $F",
        "set -e; { echo staff,May; echo id,boss; echo 1,2; echo 2,; } >> $F",
        "sed -u '' $R >> $F",
        "set -e; { head -5 $R; tail -1 $R; } >> $F",
    ):
        for program in ("bash", "dash"):
            shell(f'timeout 20 {program} -c "$SCRIPT"', SCRIPT=script, F=table, R=tmp_path / "rows")
            assert soon(lambda: app.sql("delete from staff returning id")) == [(1,), (2,)], (program, script)
    for script in ("echo Ada,x >> $F", "head -5 $R >> $F", "head -1 $R >> $F"):
        done = shell('timeout 20 dash -c "$SCRIPT"', SCRIPT=script, F=table, R=tmp_path / "rows", check=False)
        assert done.returncode, script
        soon((planner / "db/staff.csv.rejected").exists)
        (planner / "db/staff.csv.rejected").unlink()


@pytest.mark.parametrize("program", ["dash -c", "bash -c", "dash"])
def test_a_script_shows_which_write_or_close_is_the_last(app, planner, tmp_path, program):
    rows = "insert into pet (name) select n from generate_series(1, 10) n"
    app.show(f"{PETS}; {rows}", "--writable", "--allow-delete")
    table, kept, before = planner / "db/pet.csv", planner / "db/pet.csv.rejected", app.copy("pet")
    (tmp_path / "all").write_text(table.read_text())

    def lands(script):
        (planner / "load.sh").write_text(script)
        given = script if "-c" in program else planner / "load.sh"
        done = shell(f'cd $T; timeout 20 {program} "$GIVEN"', GIVEN=given, F=table, T=tmp_path, check=False)
        if done.returncode:
            soon(kept.exists)
            kept.unlink()
            assert app.copy("pet") == before, script
        return not done.returncode

    for script in (
        "LOG=run.log; { date; } > $LOG; timeout 9 head -3 all > $F",
        "{ head -1 all; tail -2 all; } > $F",
        "{ cat all; echo 1,Other,,; } > $F",
        'day=03; echo "11,A,$day.04.2024," >> $F',
        'eval "echo 11,A,03.04.2024, >> $F"',
        "printf '%s\\n' id,born 11,03.04.2024 >> $F",
        "printf 1,A,, >> $F",
    ):
        assert not lands(script), script
    for script in (
        "set -e; { head -3 all; tail -n +4 all; } > $F",
        "set -e; both() { head -3 all; tail -n +4 all; }; both > $F",
        """sh -ec 'head -1 all > "$(echo top)"; head -3 all; tail -n +4 all' > $F""",
        'rows=$(cat all); echo "$rows" > $F',
    ):
        assert lands(script), script
    for script in (
        "printf '11,A,03.12.2024,\\n12,B,31.12.2024,\\n' >> $F",
        'set -e; for day in 03 31; do echo "1$day,$day,$day.12.2024,"; done >> $F',
        "set -e; { /bin/echo 11,A,03.12.2024,; echo 12,B,31.12.2024,; } >> $F",
    ):
        assert lands(script), script
        born = soon(lambda: app.sql("delete from pet where id > 10 returning born::text"))
        assert sorted(born) == [("2024-12-03",), ("2024-12-31",)], script


def test_an_empty_replacement_fails_its_command(app, planner):
    app.show(f"{PETS}; insert into pet (name) values ('Rex')", "--writable", "--allow-delete")
    table = planner / "db/pet.csv"
    for script in ("false | cat > $F", "cp /dev/null $F", "dash -c 'cat /dev/null > $F'"):
        assert "Invalid argument" in shell(script, F=table, check=False).stderr, script
    with table.open("w") as file:
        child = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=file)
    child.communicate(b"id,name\n1,Tom\n")
    soon(lambda: app.sql("select name from pet") == [("Tom",)])


def test_what_a_killed_mount_was_given_is_kept(site, here, app, planner):
    app.show(PETS, "--writable")
    mount = site.mount("planner", name="brief")
    descriptor = os.open(f"{mount}{here}/db/pet.csv", os.O_WRONLY | os.O_APPEND)
    os.write(descriptor, b"name\nRex\n")
    os.kill(site.pid(mount), signal.SIGKILL)
    with suppress(OSError):
        os.close(descriptor)
    site.call("unmount", "--force", mount)
    soon(lambda: "the mount was killed" in (planner.parent / ".vfs/errors").read_text())
    kept = planner / "db/pet.csv.rejected"
    assert (kept.read_text(), app.sql("select id from pet")) == ("name\nRex\n", [])
    kept.unlink()


def test_a_program_that_checks_no_close_fails_at_its_last_write(app, planner):
    app.show(f"{PETS}; insert into pet (name) values ('Rex')", "--writable")
    table, kept = planner / "db/pet.csv", planner / "db/pet.csv.rejected"
    for rows in (2000, 30_000):
        code = f"print('name', *range({rows}), 'Rex', sep='\\n')"
        script = 'env -u PYTHONUNBUFFERED python3 -S -c "$CODE" >> $F'
        assert shell(script, CODE=code, F=table, check=False).returncode, rows
        assert soon(kept.read_text).endswith("Rex\n")
        kept.unlink()
    assert app.sql("select name from pet") == [("Rex",)]
