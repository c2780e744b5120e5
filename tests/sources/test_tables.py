"""Whole tables and queries as files."""

import errno
import json
import os
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from psycopg.conninfo import conninfo_to_dict

from backends.postgres.driver.connection import connect
from tests.observing import append, fails_with, fill, give_view
from tests.services.proxy import PostgresProxy
from tests.site import shell, soon

CITIES = """create table city (id int primary key, name text not null, people numeric, founded date);
insert into city values (1, 'Oslo', 0.7, '1040-01-01'), (2, 'Bern', 0.1, '1191-01-01'), (3, '=Lima', 10,
null);"""
TYPES = r"""
create extension if not exists vector;
create type mood as enum ('glad', 'sad');
create table every (id int primary key, t text, n numeric, big bigint, zoned timestamptz, doc jsonb, list
text[],
                    bytes bytea, mood mood, v vector(2), twice int generated always as (id * 2) stored)
    partition by range (id);
create table every_all partition of every default;
insert into every values
    (1, null, null, null, null, null, null, null, null, null),
    (2, '', 12345678901234567890.1200, 9007199254740993, '2024-03-10 02:30:00+05:45', '{"a": [1.10, null]}',
     '{a,"b,c",NULL,""}', '\x00ff0a5c', 'glad', '[1,2.5]'),
    (3, 'NULL', 'NaN', -1, 'infinity', '"text"', '{}', '\x', 'sad', '[0,0]'),
    (4, E'two\r\nlines, "quoted" \\.', 0, 0, '2000-01-01', '[]', '{{a},{b}}', 'a', 'sad', '[0,0]');
create table empty (like every including all);
"""


def errors(folder):
    return (folder.parent / ".vfs/errors").read_text()


@pytest.mark.parametrize("form", ["csv", "jsonl", "json", "rows"])
def test_every_type_comes_back_as_it_went(app, planner, form):
    app.show(TYPES, "--writable")
    db = planner / "db"
    assert (db / "every.csv").read_bytes() == app.copy("every")
    shell("cp $D/every/* $D/empty/" if form == "rows" else f"cat $D/every.{form} >> $D/empty.{form}", D=db)
    assert app.copy("empty") == app.copy("every")


def test_null_the_empty_string_and_the_word_are_three_things(app, planner):
    app.show(
        "create table t (id int primary key, v text); insert into t values (1, null), (2, ''), (3, 'NULL')"
    )
    assert (planner / "db/t.csv").read_text() == 'id,v\n1,\n2,""\n3,NULL\n'
    assert [row["v"] for row in json.loads((planner / "db/t.json").read_text())] == [None, "", "NULL"]


def test_a_table_with_no_key_is_read_and_added_to_as_a_whole(app, planner):
    app.show("create table t (v text); insert into t values ('same'), ('same')", "--writable")
    append(planner / "db/t.csv", "v\nmore\n")
    assert (planner / "db/t.csv").read_text() == "v\nsame\nsame\nmore\n"
    assert not (planner / "db/t").exists()
    assert shell("sed -i 2s/same/edited/ $F", F=planner / "db/t.csv", check=False).returncode
    assert app.sql("select count(*) from t where v = 'same'") == [(2,)]


@pytest.mark.parametrize(
    "saved",
    [
        b'\xef\xbb\xbfid,name,people,founded\r\n4,"red, dark",1.5,2024-12-31\r\n',
        b"id;name;people;founded\n4;red, dark;1,5;31.12.2024\n",
        "Cities\r\n\r\nNAME\tId\tFounded\tPeople\r\nred, dark\t4\t12/31/2024\t1.5\r\n\r\n".encode("utf-16"),
        b'4,"red, dark",1.5,2024-12-31',
    ],
    ids=["BOM and CRLF", "semicolons", "UTF-16 with a title", "no header"],
)
def test_csv_as_people_save_it_loads_like_a_clean_one(app, planner, saved):
    app.show(CITIES, "--writable")
    with (planner / "db/city.csv").open("ab") as file:
        file.write(saved)
    assert app.copy("city").endswith(b'\n4,"red, dark",1.5,2024-12-31\n')


@pytest.mark.parametrize(
    ("last", "reason"),
    [
        ("5,Rome,03/04/2024", "line 4, column founded"),
        ("1,Again,", "line 4: duplicate key"),
        ("5,,", "line 4: null value"),
    ],
)
def test_a_load_is_all_or_none_and_names_the_line(app, planner, last, reason):
    app.show(CITIES, "--writable")
    done = shell(
        "{ echo id,name,founded; /bin/echo 4,Riga,; echo; echo $LAST; } >> $F",
        F=planner / "db/city.csv",
        LAST=last,
        check=False,
    )
    # A later line could still settle the date.
    assert bool(done.returncode) == ("founded" not in reason)
    assert reason in errors(planner).splitlines()[-2]
    assert app.sql("select count(*) from city") == [(3,)]
    assert (planner / "db/city.csv.rejected").read_text() == f"id,name,founded\n4,Riga,\n\n{last}\n"
    (planner / "db/city.csv.rejected").unlink()


def test_replacing_a_table_needs_the_flag_and_spares_what_stays_or_has_come_since(site, app, planner):
    app.show(
        CITIES
        + "create table street (city int references city on delete cascade); insert into street values (1)",
        "--writable",
    )
    table = planner / "db/city.csv"
    with fails_with(errno.EPERM):
        table.write_text("id,name\n")
    site.call("source", "set", app.path, "--allow-delete")
    shell(": > $F; sed -i -e s/Oslo/Christiania/ -e /Bern/d $F", F=table)
    assert app.sql("select id, name from city order by id") == [(1, "Christiania"), (3, "=Lima")]
    assert app.sql("select count(*) from street") == [(1,)]
    read = table.read_text()
    app.sql("insert into city values (9, 'New')")
    with fails_with(errno.ESTALE):
        table.write_text(read)
    table.read_text()
    with fails_with(errno.EPERM):
        table.write_text("id,name\n")
    assert app.sql("select count(*) from city") == [(3,)]
    for name in ("city.csv.rejected", "city.csv.1.rejected"):
        table.with_name(name).unlink()


def test_a_query_is_pushed_down_in_every_format_and_its_text_stays_text(app, planner):
    app.show(CITIES)
    db, query = planner / "db", "?people=lt.5&select=city:name&order=name&limit=1&offset=1"
    assert (db / f"city.csv{query}").read_text() == "city\nOslo\n"
    assert (db / f"city.jsonl{query}").read_text() == '{"city":"Oslo"}\n'
    assert json.loads((db / f"city.json{query}").read_text()) == [{"city": "Oslo"}]
    assert (db / f"city.md{query}").read_text() == "| city |\n| --- |\n| Oslo |\n"
    assert os.listdir(db / "city?or=(name.like.B*,founded.is.null)&order=id.desc") == ["3.json", "2.json"]
    assert json.loads((db / "city?id=eq.1" / "1.json").read_text())["name"] == "Oslo"
    assert (db / "city.csv?select=id&name=eq.x';drop table city;--").read_text() == "id\n"
    assert b"3,'=Lima,10," in (db / "city.excel.csv").read_bytes()
    with fails_with(errno.EINVAL):
        (db / "city.csv?nmae=eq.Oslo").read_text()
    assert "nmae" in errors(planner).splitlines()[-1]


def test_a_long_table_is_listed_and_read_whole(app, planner):
    app.show(
        "create table t as select n as id, md5(n::text) from generate_series(1, 12000) n; alter table t "
        "add primary key (id)"
    )
    assert os.listdir(planner / "db/t") == [f"{n}.json" for n in range(1, 12001)]
    assert os.listdir(planner / "db/t?order=id.desc&offset=499&limit=3") == [
        "11501.json",
        "11500.json",
        "11499.json",
    ]
    assert (planner / "db/t.csv").read_bytes() == app.copy("t")
    for _ in range(12):
        assert shell("head -n 1 $F", F=planner / "db/t.csv").stdout == "id,md5\n"


def test_a_saved_query_is_live_read_only_and_governed_by_its_own_path(site, here, app, planner, guest):
    app.show(CITIES, "--writable")
    site.call(
        "source",
        "add",
        f"{app.path}/small.csv",
        "--query",
        "select name from city where people < 1 order by 1",
    )
    site.call("source", "add", f"{here}/count.json", app.path, "--query", "select count(*) from city;")
    give_view(site, here, "write:/db/small.csv")
    app.sql("insert into city values (4, 'Riga', 0.6)")
    assert sorted(os.listdir(guest / "db")) == [".schema", "small.csv"]
    assert os.listdir(guest / "db/.schema") == []
    assert (guest / "db/small.csv").read_text() == "name\nBern\nOslo\nRiga\n"
    assert (planner / "count.json?count=gt.9").read_text() == "[]\n"
    for change in (
        lambda: (planner / "count.json").write_text(""),
        (planner / "count.json").unlink,
        lambda: planner.rename(f"{planner}-moved"),
    ):
        with pytest.raises(PermissionError):
            change()
    with fails_with(errno.EINVAL):
        site.call("source", "add", f"{here}/bad.csv", app.path, "--query", "delete from city returning *")
    for path in (f"{app.path}/small.csv", f"{here}/count.json"):
        site.call("source", "remove", path)
    assert os.listdir(planner) == ["db"]


def test_an_agents_own_sql_runs_only_where_it_is_allowed_and_nothing_is_hidden(
    site, here, app, planner, guest
):
    reader = f"reader_{secrets.token_hex(3)}"
    app.sql(f"create role {reader} login")
    app.show(CITIES + f"grant all on city to {reader}")
    assert not (planner / "db/.sql").exists()
    with fails_with(errno.EINVAL, "no superuser"):
        site.call("source", "set", app.path, "--allow-sql")
    site.call(
        "source",
        "set",
        app.path,
        app.url.replace("postgres@", f"{reader}@"),
        "--allow-sql",
        "--timeout",
        "1s",
    )
    own = planner / "db/.sql"
    (own / "q.sql").write_text("select sum(people) from city")
    assert (own / "q.csv").read_text() == "sum\n10.8\n"
    for sql in (
        "with gone as (delete from city returning 1) select * from gone",
        "select 1; drop table city",
        "select pg_sleep(20)",
    ):
        (own / "q.sql").write_text(sql)
        with pytest.raises(OSError):  # noqa: PT011
            (own / "q.csv").read_text()
    (own / "q.sql").unlink()
    assert app.sql("select count(*) from city") == [(3,)]
    give_view(site, here, "read:/", "hide:/db/city/1.json")
    assert not (guest / "db/.sql").exists()


def test_a_dead_source_stalls_only_its_own_paths_and_comes_back(site, app, planner):
    server = conninfo_to_dict(app.url)
    with closing(PostgresProxy(Path(f"{server['host']}/.s.PGSQL.{server['port']}"))) as proxy:
        url = f"postgresql://postgres@127.0.0.1:{proxy.port}/application?sslmode=disable&gssencmode=disable"
        app.show(CITIES, "--timeout", "2s", url=url)
        row = planner / "db/city/1.json"
        row.read_text()
        proxy.hang()
        with ThreadPoolExecutor() as pool:
            stuck = [pool.submit(path.read_text) for path in (row, planner / "db/city.csv")]
            time.sleep(0.2)
            fill(planner, "a")
            assert sorted(os.listdir(planner)) == ["a", "db"]
            assert (planner.parent / ".vfs/status").read_text()
            assert not any(future.done() for future in stuck)
            assert {future.exception().errno for future in stuck} == {errno.EIO}
        proxy.heal()
        assert "Oslo" in soon(row.read_text)


def test_a_secret_stays_out_of_sight_and_is_rotated_under_live_mounts(site, here, app, planner, guest):
    login = f"login_{secrets.token_hex(3)}"
    app.sql(f"create role {login} login; create role {login}_2 login")
    app.sql(CITIES + f"grant select on city to {login}, {login}_2")
    url = app.url.replace("postgres@", f"{login}:first-secret@")
    site.call("source", "add", app.path, "env:APP_URL", APP_URL=url)
    assert (planner / "db/city/1.json").read_text()
    site.call(
        "source", "set", app.path, app.url.replace("postgres@", f"{login}_2@"), PGPASSWORD="second-secret"
    )
    app.sql(f"revoke all on city from {login}")
    assert (planner / "db/city/1.json").read_text()
    app.sql(f"alter role {login}_2 nologin")
    app.sql("select pg_terminate_backend(pid, 5000) from pg_stat_activity where usename = %s", f"{login}_2")
    with fails_with(errno.EIO):
        (planner / "db/city/1.json").read_text()
    give_view(site, here, "read:/", "hide:/db")
    assert not [found for found in site.json("--as", "guest", "source", "list") if found["path"] == app.path]
    with fails_with(errno.EACCES):
        site.call("--as", "planner", "source", "remove", app.path)
    logs = "".join(path.read_text() for path in site.home.glob("mounts/*.log"))
    shown = logs + "".join(
        site.call("--json", *command) for command in (("source", "list"), ("log", here), ("audit", here))
    )
    assert login in shown
    assert "-secret" not in shown
    site.call("source", "remove", app.path)
    with connect(site.embedded.url) as connection:
        assert not connection.execute("select from cairnfs.source where secret like '%-secret%'").rowcount
    assert [entry["agent"] for entry in site.json("audit", here, "--action", "source")] == ["owner"] * 3


@pytest.mark.parametrize("sh", ["bash", "dash"])
@pytest.mark.parametrize(("end", "reason"), [("kill -9 $$", "was killed"), ("exit 3", "status 3")])
def test_a_writer_that_ends_badly_replaces_nothing(app, planner, sh, end, reason):
    app.show(CITIES, "--writable", "--allow-delete")
    table, before = planner / "db/city.csv", app.copy("city")
    run = f"""{sh} -c 'sh -c "$WRITER" > $F; true'"""
    shell(run, WRITER=f"echo id,name; echo 1,Part; {end}", F=table)
    assert app.copy("city") == before
    assert reason in (planner.parent / ".vfs/errors").read_text().splitlines()[-2]
    kept = table.with_name("city.csv.rejected")
    assert kept.read_text() == "id,name\n1,Part\n"
    kept.unlink()
    shell(run, WRITER="echo id,name; /bin/false; echo 1,Whole", F=table)
    assert app.sql("select name from city") == [("Whole",)]
