"""Values mean the same by every way in, and a load's options hold in a mount and on the command line."""

import datetime
import errno
import json
import subprocess

import pytest

from backends import CairnError
from tests.formats.tables.test_load_options import workbook
from tests.observing import append, fails_with
from tests.site import soon

DATED = """
create domain day as date;
create domain days as day[];
create type stay as (guest text, since date);
create table t (id int primary key, due day, at timestamptz, total numeric, many days, span daterange,
                spans datemultirange, stays stay[]);
create table diary (day date primary key, note text);
insert into t (id) values (1)
"""
# With a date in the place of @.
LITERALS = {
    "due": "@",
    "at": "Wed @ 10:00",
    "many": "[0:0][0:1]={{NULL,@}}",
    "span": "[@,)",
    "spans": '{(,"@")}',
    "stays": '{"(\\"a,01.02.2024\\",@)"}',
}


def dash(script, folder):
    return subprocess.run(
        ["dash", "-c", f'cd "$0" && {script}', folder],
        check=False,
        capture_output=True,
        text=True,
        timeout=60,
    )


def test_no_way_in_guesses_the_order_of_a_date(site, here, app, planner):
    app.show(DATED, "--writable")
    db = planner / "db"
    for column, literal in LITERALS.items():
        doubtful, plain = (literal.replace("@", date) for date in ("03.04.2024", "13.04.2024"))
        cell = '"' + doubtful.replace('"', '""') + '"'
        with fails_with(errno.EINVAL):
            (db / "t/1" / column).write_text(doubtful)
        with fails_with(errno.EINVAL):
            (db / f"t.csv?{column}=eq.{doubtful}").read_text()
        with fails_with(errno.EINVAL):
            append(db / "t.csv", f"id,{column}\n2,{cell}\n")
        (db / "t/1" / column).write_text(plain)
        assert (db / f"t.csv?select=id&{column}=eq.{plain}").read_text() == "id\n1\n"
        append(db / "t.csv?dates=dmy", f"id,{column}\n2,{cell}\n")
        first, second = (row[0] for row in app.sql(f"select {column}::text from t order by id"))
        assert "2024-04-03" in second
        assert first == second.replace("2024-04-03", "2024-04-13")
        app.sql("delete from t where id = 2")
    for text in ('{"stays": [{"since": "03.04.2024"}]}', '{"many": [["3/4/2024"]]}', '{"due": 240304}'):
        with fails_with(errno.EINVAL):
            (db / "t/1.json").write_text(text)
    for name in (
        "t.csv?or=(due.in.(2024-01-01,03.04.2024))",
        "t.csv?total=gt.1,234",
        "t.csv?dates=dmy&due=eq.03.04.2024",
    ):
        with fails_with(errno.EINVAL):
            (db / name).read_text()
    assert dash("echo 03.04.2024 > t/1/due", db).returncode
    (db / "t/1/total").write_text("1.234,5\n")
    assert (db / "t.csv?select=total&due=lt.today").read_text() == "total\n1234.5\n"

    with fails_with(errno.EINVAL):
        (db / "diary/03.04.2024.json").write_text('{"note": "x"}')
    (planner / "03.04.2024.json").write_text('{"note": "x"}')
    load = ("materialize", f"{here}/03.04.2024.json", "--into", f"{here}/db/diary")
    with pytest.raises(CairnError, match="--dates dmy"):
        site.call(*load)
    site.call(*load, "--dates", "dmy")
    assert app.sql("select day from diary") == [(datetime.date(2024, 4, 3),)]


def test_a_shell_counts_upserts_and_loads_a_workbook(site, here, app, planner, tmp_path):
    app.show(
        "create table t (id serial primary key, price int check (price > 0), due date);"
        "insert into t (price) select n from generate_series(1, 3) n",
        *("--writable", "--allow-delete"),
    )
    db, before, log = planner / "db", app.copy("t"), site.json("log")
    (tmp_path / "a.csv").write_text("id,price,colour\n1,1,red\n2,20,red\n9,9,red\n")
    (tmp_path / "b.xlsx").write_bytes(workbook(["id", "price", "due"], [20, 5, datetime.date(2024, 4, 3)]))
    upsert = "t.csv?upsert=id&ignore-extra"
    for how, name, counts in [(">", "t.csv?ignore-extra", "1 updated, 1"), (">>", upsert, "1 updated, 0")]:
        done = dash(f"cat {tmp_path}/a.csv {how} '{name}&dry-run' && cat 't.csv?dry-run'", db)
        assert done.stdout.startswith(f"1 inserted, {counts} deleted. Ignored 'colour'. This was a dry run")
    assert dash("echo 7,0, >> 't.csv?dry-run'", db).returncode
    assert dash("cat 't.csv?dry-run'", db).returncode
    assert dash("printf 'id,price\\n1,0\\n' | cat >> 't.csv?upsert=id&dry-run'", db).returncode
    assert (app.copy("t"), site.json("log"), list(db.glob("*.rejected*"))) == (before, log, [])

    (db / "t.csv").read_text()
    app.sql("update t set price = 30 where id = 3")
    assert not dash(f"cat {tmp_path}/a.csv >> '{upsert}' && cat {tmp_path}/b.xlsx >> t.csv", db).returncode
    append(db / upsert, "id,price\n2,21\n")
    with fails_with(errno.ESTALE):
        append(db / upsert, "id,price\n3,3\n")
    assert app.copy("t") == b"id,price,due\n1,1,\n2,21,\n3,30,\n9,9,\n20,5,2024-04-03\n"

    load = ("materialize", tmp_path / "a.csv", "--into", f"{here}/db/t", "--ignore-extra")
    done = site.json(*load, "--dry-run")
    assert (done["inserted"], done["updated"], done["unchanged"], done["ignored"]) == (0, 1, 2, ["colour"])
    (tmp_path / "a.csv").write_text("price\n7\n")
    with pytest.raises(CairnError, match="use --append"):
        site.call(*load)
    site.call(*load, "--append")
    assert app.sql("select price from t where id in (2, 4) order by id") == [(21,), (7,)]


def test_an_upsert_cannot_test_a_guess_at_a_hidden_row(site, here, app, guest_root):
    app.show("create table t (id int primary key, pin int); insert into t values (1, 1234)", "--writable")
    site.call("agent", "set", "guest", f"write:{here}", f"hide:{here}/db/t/1.json")
    for pin in (1234, 1):
        with fails_with(errno.EACCES):
            append(guest_root / here[1:] / "db/t.csv?upsert=id&dry-run", f"1,{pin}\n")


def test_text_that_is_not_utf8_loads_only_as_its_encoding_is_named(site, app, planner, here, tmp_path):
    app.show("create table t (id int primary key, name text)", "--writable")
    rows = tmp_path / "rows.csv"
    rows.write_bytes("id,name\n1,山田\n".encode("shift_jis"))
    by_lines = f"{{ head -n1 {rows}; echo 9,x; tail -n1 {rows}; }} >> t.csv"
    assert dash(by_lines, planner / "db").returncode
    assert (
        "line 3: this is not valid UTF-8. Save it as UTF-8, load with ?encoding=NAME"
        in (planner.parent / ".vfs/errors").read_text()
    )
    with fails_with(errno.EINVAL):
        (planner / "db/t/2.json").write_bytes('{"name": "Zoë"}'.encode("cp1252"))
    for rejected in [*(planner / "db").glob("*.rejected"), *(planner / "db/t").glob("*.rejected")]:
        rejected.unlink()
    assert not dash(f"cat {rows} >> 't.csv?encoding=Shift-JIS'", planner / "db").returncode
    rows.write_bytes("id,name\n2,模\n".encode("gbk"))
    site.call("materialize", rows, "--into", f"{here}/db/t", "--encoding", "gbk")
    site.call("encoding", "windows-1250")
    try:
        assert not dash(r"printf 'id,name\n3,\243\363d\237\n' >> t.csv", planner / "db").returncode
        (planner / "db/t/4.json").write_bytes('{"name": "Żywiec"}'.encode("cp1250"))
        (planner / "db/t/5.json").write_text("{}")
        (planner / "db/t/5/name").write_bytes("Toruń\n".encode("cp1250"))
    finally:
        site.call("encoding", "utf-8")
    assert app.sql("select name from t order by id") == [
        ("山田",),
        ("模",),
        ("Łódź",),
        ("Żywiec",),
        ("Toruń",),
    ]


def test_no_way_in_drops_a_time_zone(app, planner):
    app.show(
        """create domain moment as timestamp(3);
        create table t (id int primary key, at moment, many timestamp[], span tsrange, hour time);
        insert into t (id) values (1)""",
        "--writable",
    )
    db, at = planner / "db", "2024-03-14 10:00:00"
    for column, literal in {
        "at": at + "@",
        "many": f'{{"{at}@"}}',
        "span": f'["{at}@",)',
        "hour": "10:00@",
    }.items():
        zoned = literal.replace("@", "+02")
        cell = '"' + zoned.replace('"', '""') + '"'
        row = json.dumps({"id": 2, column: zoned})
        for name, text in (f"t/1/{column}", zoned), ("t/2.json", row):
            with fails_with(errno.EINVAL):
                (db / name).write_text(text)
        for name, text in ("t.csv", f"id,{column}\n2,{cell}\n"), ("t.jsonl", row):
            with fails_with(errno.EINVAL):
                append(db / name, text)
        with fails_with(errno.EINVAL):
            (db / f"t.csv?{column}=eq.{zoned.replace('+', '%2B')}").read_text()
        (db / "t/1" / column).write_text(literal.replace("@", ""))
    assert app.sql("select at::text, hour::text from t") == [(at, "10:00:00")]
    for kept in db.glob("**/*.rejected"):
        kept.unlink()


def test_an_empty_row_is_nulls_only_if_an_export_had_one(site, app, planner, executor, tmp_path):
    app.show("create table t (sky text, wind int); create table u (like t)", "--writable", "--allow-delete")
    db, text = planner / "db", "sky,wind\nclear,1\n,\n"
    with fails_with(errno.EINVAL):
        append(db / "t.csv", text)
    assert "load with ?null-rows" in (planner.parent / ".vfs/errors").read_text()
    soon((db / "t.csv.rejected").exists)
    (db / "t.csv.rejected").unlink()
    append(db / "t.csv?null-rows", text)
    assert not dash("cat t.csv >> u.csv", db).returncode
    app.sql("truncate t")
    append(executor / "db/t.csv", text)
    assert app.copy("t").decode() == soon(lambda: app.sql("table u") and app.copy("u").decode()) == text
    (tmp_path / "calm.csv").write_text("wind\n\n")
    site.call("materialize", tmp_path / "calm.csv", "--into", f"{app.path}/u", "--append", "--null-rows")
    assert app.sql("select count(*) from u where u is null") == [(2,)]
