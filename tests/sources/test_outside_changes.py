"""What others change in a source reaches the log and `watch`, once."""

import json
import os
import secrets

import boto3
import pytest
import trio

from backends.postgres.arguments import Selection
from tests.services.supabase import SupabaseMock
from tests.site import WORKER_SECONDS, shell, soon
from tests.sources.application import Application, listed, remove_sources
from vfs.host.connect import in_workspace
from vfs.host.settings import Home, Settings
from vfs.sources import parts, refresh_source, source_at

TABLES = """
drop table if exists item, other;
create table item (id int primary key, name text, size int default 0, touched timestamptz);
create or replace function touch() returns trigger language plpgsql as
    'begin new.touched := clock_timestamp(); return new; end';
create trigger touch before update of size on item for each row execute function touch();
create table other (id int primary key);
insert into item values (1, 'a'), (2, 'b');
"""


@pytest.fixture(scope="module")
def application(site):
    yield Application(site)
    site.stop_workers()


@pytest.fixture
def app(application, site, here):
    application.sql(TABLES)
    yield application
    remove_sources(site, here)


@pytest.fixture
def db(here):
    return f"{here}/db"


def as_owner(site, work):
    home = Home(site.home, site.home, site.home / "cache", site.home)
    return in_workspace(Settings(home, site.embedded.url, None, None, None, None, False), work)


def from_outside(site, path):
    """Each change's path under the source, with its before and after."""
    changes = as_owner(site, lambda workspace: workspace.source_log.changes(Selection(), path.encode()))
    return [
        (
            c.path.decode().removeprefix(f"{path}/"),
            *(side and json.loads(side) for side in (c.before, c.after)),
        )
        for c in changes
        if c.agent == "outside"
    ]


def refreshed(site, path):
    site.call("source", "refresh", path)
    return from_outside(site, path)


def test_changes_from_outside_reach_watch_with_before_and_after(site, app, db, planner_root):
    site.call("source", "add", db, app.url, "--every", "1s", "--watch", "item")
    start = site.json("log")[0]["commit"]
    app.sql(
        "insert into other values (1); insert into item values (3, 'c');"
        "update item set name = 'A' where id = 1; delete from item where id = 2"
    )
    soon(lambda: site.json("log")[0]["agent"] == "outside", WORKER_SECONDS)
    save = json.loads(site.call("watch", db, "--after", start, "-n", 1))
    assert save["agent"] == "outside"
    assert {change["path"]: change["kind"] for change in save["changes"]} == {
        f"{db}/item/1.json": "write",
        f"{db}/item/2.json": "remove",
        f"{db}/item/3.json": "create",
    }
    assert sorted(from_outside(site, db)) == [
        ("item/1.json", {"id": 1, "name": "a"}, {"id": 1, "name": "A"}),
        ("item/2.json", {"id": 2, "name": "b", "size": 0, "touched": None}, None),
        ("item/3.json", None, {"id": 3, "name": "c", "size": 0, "touched": None}),
    ]


def test_what_agents_write_is_not_reported_again(site, app, db, planner):
    site.call("source", "add", db, app.url, "--every", "1h", "--writable", "--allow-delete")
    shell(
        """set -e; echo '{"id": 1, "size": 5}' > $D/item/1.json; echo '{"name": "c"}' > $D/item/3.json
        printf 'id,name\\n4,d\\n' >> $D/item.csv; rm $D/item/2.json""",
        D=planner / "db",
    )
    app.sql("update item set name = 'C' where id = 3")
    assert refreshed(site, db) == [("item/3.json", {"id": 3, "name": "c"}, {"id": 3, "name": "C"})]
    app.sql("alter table item add extra int default 1")
    assert len(refreshed(site, db)) == 1


def test_two_workers_with_their_own_surveys_report_a_change_once(site, app, db, tmp_path):
    site.call("source", "add", db, app.url, "--every", "1h")
    (survey,) = (site.home / "surveys").iterdir()
    assert survey.stat().st_mode & 0o777 == 0o600

    async def look(workspace, state):
        await refresh_source(workspace, await source_at(workspace, db.encode()), state)

    async def both():
        async with trio.open_nursery() as nursery:
            for state in (site.home, tmp_path):
                nursery.start_soon(trio.to_thread.run_sync, as_owner, site, lambda w, s=state: look(w, s))

    trio.run(both)
    for name in ("x", "a"):
        app.sql(f"update item set name = '{name}' where id = 1")
        trio.run(both)
    assert [after["name"] for _, _, after in from_outside(site, db)] == ["x", "a"]
    site.call("source", "remove", db)
    assert not survey.exists()


def test_a_burst_is_one_entry_and_what_follows_it_is_not_lost(site, app, db):
    site.call("source", "add", db, app.url, "--every", "1h")
    app.sql("insert into other select generate_series(1, 1001)")
    assert refreshed(site, db) == [("other/+rows", {}, {"inserted": 1001, "updated": 0, "deleted": 0})]
    app.sql("delete from other where id = 7")
    assert refreshed(site, db)[1:] == [("other/7.json", {"id": 7}, None)]


def test_a_table_that_cannot_be_watched_is_the_sources_problem_and_the_rest_go_on(site, app, db, monkeypatch):
    monkeypatch.setattr(parts, "MAX_ROWS", 1)
    watched = ("--watch", "item", "--watch", "other", "--watch", "nope")
    site.call("source", "add", db, app.url, "--every", "1h", *watched)
    assert "item has over 1 rows" in listed(site, db)["problem"]
    assert "no table nope" in listed(site, db)["problem"]
    app.sql("insert into other values (1)")
    site.call("source", "set", db, "--watch", "other")
    assert from_outside(site, db) == [("other/1.json", None, {"id": 1})]
    assert listed(site, db)["problem"] is None


def test_rows_that_the_role_cannot_see_are_watched_too(site, app, db):
    role = f"role_{secrets.token_hex(4)}"
    app.sql(f"create role {role}; grant select on item to {role}; alter table item enable row level security")
    site.call("source", "add", db, app.url, "--every", "1h", "--role", role)
    app.sql("delete from item where id = 1")
    assert [path for path, *_ in refreshed(site, db)] == ["item/1.json"]


def test_objects_that_others_put_in_a_bucket_are_reported(site, app, s3, db, planner):
    keys, name = s3.environment(), f"watched-{secrets.token_hex(4)}"
    s3.make_bucket(name)
    client = boto3.client(
        "s3",
        endpoint_url=keys["AWS_ENDPOINT_URL"],
        aws_access_key_id=keys["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=keys["AWS_SECRET_ACCESS_KEY"],
        region_name="us-east-1",
    )
    site.call("source", "add", db, f"s3://{name}", "--every", "1h", "--writable")
    os.mkdir(planner / "db/folder")
    (planner / "db/folder/ours.txt").write_text("ours")
    client.put_object(Bucket=name, Key="theirs.txt", Body=b"theirs")
    assert [(path, before, after["size"]) for path, before, after in refreshed(site, db)] == [
        ("theirs.txt", None, 6)
    ]


def test_a_supabase_projects_tables_and_storage_are_watched(site, app, db, planner):
    project = SupabaseMock(app.url, max_rows=1)
    project.start()
    try:
        bucket = project.add_bucket("media")
        bucket.put("old.txt", b"old")
        site.call("source", "add", db, project.url, "--every", "1h", "--writable", SUPABASE_KEY=project.key)
        (planner / "db/.storage/media/ours.txt").write_text("ours")
        (planner / "db/item/1.json").write_text('{"id": 1, "size": 3}')
        app.sql("update item set name = 'B' where id = 2")
        bucket.put("a/new.txt", b"new")
        row, stored = refreshed(site, db)
    finally:
        project.stop()
    assert row == ("item/2.json", {"id": 2, "name": "b"}, {"id": 2, "name": "B"})
    assert stored[:2] == (".storage/media/a/new.txt", None)


def test_purge_blanks_a_row_in_surveys_and_takes_its_refused_copy(site, app, db, planner):
    app.sql("update item set name = 'SURVEYED-' || id")
    site.call("source", "add", db, app.url, "--every", "1h", "--writable")
    (survey,) = (site.home / "surveys").iterdir()
    shell("""echo '{"size": "SURVEYED-1"}' > $F""", check=False, F=planner / "db/item/1.json")
    done = site.json("purge", f"{db}/item/1.json")
    assert (done["surveyed_rows"], done["private"]) == (1, [f"{db}/item/1.json.rejected"])
    assert [mark in survey.read_bytes() for mark in (b"SURVEYED-1", b"SURVEYED-2")] == [False, True]
    assert not (planner / "db/item/1.json.rejected").exists()
    app.sql("update item set name = 'rotated'")
    assert [path for path, _, _ in refreshed(site, db)] == ["item/2.json"]
