"""Scheduled queries and schema snapshots, and the worker that keeps their schedules."""

import errno
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from backends import CairnError
from tests.observing import fails_with
from tests.site import MOUNTCTL, WORKER_SECONDS, Site, soon
from tests.sources.application import Application, listed, remove_sources

BY_ID = "select * from item order by id"
ITEMS = "create table item (id int primary key, name text); insert into item values (1, 'a'), (2, 'b')"


@pytest.fixture(scope="module")
def application(site):
    yield Application(site)
    site.stop_workers()


@pytest.fixture
def app(application, site, here):
    application.sql(f"drop table if exists item; {ITEMS}")
    yield application
    application.come_back()
    remove_sources(site, here)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def test_a_result_is_there_at_once_and_commits_only_when_it_changes(site, app, here, planner):
    path = f"{here}/items.csv"
    site.call("source", "add", path, app.url, "--query", BY_ID, "--every", "1h")
    assert (planner / "items.csv").read_text() == "id,name\n1,a\n2,b\n"
    before = site.json("log", path)
    assert site.json("source", "refresh", path) == [{"path": path, "changed": False, "problem": None}]
    app.sql("update item set name = 'c' where id = 2")
    site.call("source", "refresh", path)
    assert (planner / "items.csv").read_text() == "id,name\n1,a\n2,c\n"
    newest, *rest = site.json("log", path)
    assert (newest["agent"], rest) == ("outside", before)
    site.call("source", "set", path, "--query", f"{BY_ID} desc")
    assert (planner / "items.csv").read_text() == "id,name\n2,c\n1,a\n"


def test_a_result_cannot_be_removed_or_moved_and_the_refusal_names_it(site, app, here, planner):
    site.call("source", "add", f"{here}/items.csv", app.url, "--query", BY_ID, "--every", "1h")
    result = planner / "items.csv"
    for change in (result.unlink, lambda: result.rename(planner / "moved.csv")):
        with fails_with(errno.EPERM):
            change()
        assert (
            f"{here}/items.csv: not changed" in (planner.parent / ".vfs/errors").read_text().splitlines()[-1]
        )


@pytest.mark.parametrize("name", ["items.csv", "items.json"])
def test_rows_in_another_order_are_no_change_unless_the_query_orders_them(site, app, here, name):
    path = f"{here}/{name}"
    app.sql(r"update item set name = name || E'\n' || id || E'\n'")
    site.call("source", "add", path, app.url, "--query", "select * from item", "--every", "1h")
    app.sql("update item set name = name where id = 1")
    assert not site.json("source", "refresh", path)[0]["changed"]
    app.sql(r"update item set name = left(name, 2) || 3 - id || E'\n'")
    assert site.json("source", "refresh", path)[0]["changed"]


def test_the_last_good_result_stays_when_the_source_is_down_or_fails_midway(site, app, here, planner):
    path, query = (
        f"{here}/n.csv",
        "select 1 / (n - (select sum(id) from item) * 50000) from generate_series(1, 100001) n",
    )
    site.call("source", "add", path, app.url, "--query", query, "--every", "1h")
    good = (planner / "n.csv").read_bytes()
    app.sql("delete from item where id = 1")
    with pytest.raises(CairnError, match="division by zero"):
        site.call("source", "refresh", path)
    assert "division by zero" in listed(site, path)["problem"]
    app.go_down()
    failed = site.run("source", "refresh", path, check=False)
    assert (failed.returncode, path in failed.stderr) == (1, True)
    assert (planner / "n.csv").read_bytes() == good
    app.come_back()
    app.sql("insert into item values (1)")
    site.call("source", "refresh", path)
    assert listed(site, path)["problem"] is None


def test_a_query_that_fails_its_first_run_is_not_added(site, app, here, planner):
    with pytest.raises(CairnError, match="division by zero"):
        site.call(
            "source", "add", f"{here}/x.csv", app.url, "--query", "select id / 0 from item", "--every", "1h"
        )
    assert os.listdir(planner) == []


def test_refreshing_a_folder_checks_that_it_answers(site, app, here):
    site.call("source", "add", f"{here}/db", app.url)
    site.call("source", "refresh", f"{here}/db")
    app.go_down()
    with pytest.raises(CairnError, match=f"{here}/db"):
        site.call("source", "refresh", f"{here}/db")


def test_a_schema_snapshot_follows_the_tables(site, app, here, planner):
    site.call("source", "add", f"{here}/schema.sql", app.url, "--schema-snapshot", "--every", "1h")
    app.sql("alter table item add price numeric")
    assert "price" not in (planner / "schema.sql").read_text()
    site.call("source", "refresh", f"{here}/schema.sql")
    assert "price" in (planner / "schema.sql").read_text()


def test_a_slow_source_does_not_delay_the_others(site, app, here, planner):
    slow = "select pg_sleep((select count(*) * 20 from item where id = 3))::text as slept"
    site.call("source", "add", f"{here}/slow.csv", app.url, "--query", slow, "--every", "1s")
    site.call("source", "add", f"{here}/items.csv", app.url, "--query", BY_ID, "--every", "1s")
    app.sql("insert into item values (3, 'c')")
    soon(lambda: app.sql("select pid from pg_stat_activity where wait_event = 'PgSleep'"), WORKER_SECONDS)
    app.sql("insert into item values (4, 'd')")
    soon(lambda: "4,d" in (planner / "items.csv").read_text())


@pytest.mark.usefixtures("unforked")
def test_the_worker_comes_with_up_outlasts_an_outage_and_goes_with_down(new_site):
    site = new_site
    site.expected_warnings += ["waiting out an outage"]
    site.call("up")
    site.stop_workers()
    assert site.json("status")["worker"]["pid"] is None
    app = Application(site)
    app.sql(ITEMS)
    site.call("workspace", "add", "other")
    other = ("--workspace", "other")
    site.call(
        "source", "add", "/i.csv", f"{app.url}&password=hunter2", "--query", BY_ID, "--every", "1s", *other
    )
    first = site.json("status")["worker"]["pid"]
    site.call("down")
    soon(lambda: not is_running(first))

    state = site.json("up")
    pid, log = state["worker"]["pid"], Path(state["worker"]["log"])
    assert (state["mounts"], site.json("up")["worker"]["pid"]) == ([], pid)
    assert f"pid {pid}" in site.call("status")
    soon(lambda: "started" in log.read_text(), WORKER_SECONDS)
    site.embedded.stop()
    site.embedded.start(print)
    commits = len(site.json("log", *other))
    app.sql("delete from item")
    soon(lambda: len(site.json("log", *other)) > commits, WORKER_SECONDS)
    assert "hunter2" not in log.read_text() + Path(f"/proc/{pid}/cmdline").read_text()
    assert "Traceback" not in log.read_text()
    assert site.json("sql", "select min(horizon) > 1e9 as clear from lease where ended is null") == [
        {"clear": True}
    ]


def test_a_worker_with_a_token_ends_when_its_home_is_deleted(site, app, here, planner, tmp_path):
    with pytest.raises(CairnError, match="owner"):
        site.call("worker", MOUNTCTL_TOKEN=site.call("agent", "token", "planner").strip())
    site.call("source", "add", f"{here}/items.csv", app.url, "--query", BY_ID, "--every", "1s")
    site.stop_workers()
    token = site.call("agent", "token", "owner").strip()
    host = Site(tmp_path, **site.environment | {"MOUNTCTL_HOME": str(tmp_path / "home")})
    host.environment |= {"MOUNTCTL_DATABASE": site.embedded.url, "MOUNTCTL_TOKEN": token}
    with subprocess.Popen([*MOUNTCTL, "worker"], env=host.environment) as worker:
        try:
            app.sql("delete from item")
            soon(lambda: (planner / "items.csv").read_text() == "id,name\n", WORKER_SECONDS)
            assert host.json("status")["worker"]["pid"] == worker.pid
            shutil.rmtree(host.home)
            assert worker.wait(5) == 0
        finally:
            worker.send_signal(signal.SIGKILL)
    assert not host.home.exists()
