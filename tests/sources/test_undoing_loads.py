"""Loads that the log has as one entry are undone by the same rules as single rows."""

import errno
import json

import pytest

from backends.postgres.driver.connection import connect
from tests.observing import append, ctl, fails_with, give_view, head
from vfs.sources.tables import loader

STOCK = r"""
create table stock (id int generated always as identity (start 5001) primary key, price int, note text,
                    doc jsonb default 'null', grid jsonb[] default '[0:0][1:2]={{"[1]",null}}',
                    twice int generated always as (price * 2) stored);
insert into stock (id, price, note) overriding system value
select n, n, e'a\n"b"\\' from generate_series(1, 1500) n;
"""


@pytest.fixture
def undo(site, here):
    def run(commit, *options, agent="owner"):
        done = site.json("--as", agent, "undo", here, "--commit", commit, *options)
        return {c["path"].removeprefix(f"{here}/db/"): c["reason"] for c in done["conflicts"]}

    return run


def rows(app, table="stock"):
    return app.sql(f"select t::text from {table} t order by 1")


def test_large_loads_are_undone_column_by_column(site, here, app, planner, planner_root, guest, undo):
    app.show(STOCK, "--writable", "--allow-delete")
    table, original, start = planner / "db/stock.csv", rows(app), head(planner_root)
    table.write_text("id,price\n" + "".join(f"{n},0\n" for n in range(4, 1503)))
    load, loaded = head(planner_root), rows(app)
    undo(load)
    assert rows(app) == original
    undo(head(planner_root))
    assert rows(app) == loaded

    app.sql(
        """update stock set note = 'theirs' where id in (10, 1501); update stock set price = 7 where id = 11;
        delete from stock where id = 12; insert into stock (id) overriding system value values (1)"""
    )
    conflicts = {
        "stock/1.json": "a row with its key has been made meanwhile",
        "stock/11.json": "price changed meanwhile",
        "stock/12.json": "the row has been deleted meanwhile",
        "stock/1501.json": "note changed meanwhile",
    }
    changed = rows(app)
    with fails_with(errno.ESTALE, "stock/11.json: price changed meanwhile"):
        undo(load)
    assert undo(load, "--dry-run", "--skip-conflicts") == conflicts
    give_view(site, here, "write:/db", "hide:/db/stock/11.json")
    assert list(undo(load, "--skip-conflicts", agent="guest")) == ["stock/+rows"]
    assert rows(app) == changed
    assert undo(load, "--skip-conflicts") == conflicts
    chosen = "select id, price, note = 'theirs' from stock where id in (2, 10, 11, 12, 1502) order by id"
    assert app.sql(chosen) == [(2, 2, False), (10, 10, True), (11, 7, False)]
    app.sql("update stock set price = 0 where id = 11")
    assert len(undo(load, "--skip-conflicts")) == 3
    assert app.sql("select price from stock where id = 11") == [(11,)]

    before, start = rows(app), head(planner_root)
    append(table, "price\n" + "1\n" * 1001)
    (planner / "db/stock/5001/price").write_text("2")
    (planner / "db/stock/20.json").unlink()
    (planner / "prices.jsonl").write_text("".join(f'{{"id": {n}, "price": 3}}\n' for n in range(5001, 6002)))
    site.call("--as", "planner", "materialize", f"{here}/prices.jsonl", "--into", f"{app.path}/stock")
    everything = ("undo", app.path, "--agent", "planner", "--since", start)
    site.call(*everything)
    assert rows(app) == before
    assert site.json(*everything)["commit"] is None


def test_a_table_with_no_key_gets_back_as_many_of_each_row(app, planner, planner_root, undo):
    app.show(
        "create table t (v text, doc json); insert into t values ('a'), ('a'), ('b');"
        "create view w as table t",
        "--writable",
        "--allow-delete",
    )
    table, original = planner / "db/t.csv", rows(app, "t")
    append(table, "v\na\nc\n")
    added = head(planner_root)
    table.write_text("v\na\nc\nd\nd\n")
    replaced = head(planner_root)
    app.sql("update t set v = 'e' where v = 'd'")
    assert undo(replaced, "--skip-conflicts") == {"t/+rows": "2 of its rows changed meanwhile"}
    app.sql("update t set v = 'd' where v = 'e'")
    assert undo(replaced) == undo(added) == undo(added) == {}
    assert rows(app, "t") == original

    with fails_with(errno.EPERM):
        (planner / "db/w.csv").write_text("v\nx\n")
    assert "could not be undone" in (planner_root / ".vfs/errors").read_text()
    (planner / "db/w.csv.rejected").unlink()
    ctl(planner_root, f"force {app.path}/w.csv")
    (planner / "db/w.csv").write_text("v\nx\n")
    assert "not kept" in undo(head(planner_root), "--skip-conflicts")["w/+rows"]


def test_what_is_kept_has_a_limit_outlasts_gc_and_goes_with_a_purge(
    site, here, app, planner, planner_root, undo, monkeypatch
):
    app.show("create table t (id int primary key, v text)", "--writable", "--allow-delete")
    noise = app.sql("select n, sha512(n::text::bytea)::text from generate_series(1, 2500) n")
    (planner / "rows.json").write_text(json.dumps([{"id": n, "v": text} for n, text in noise]))

    def load():
        site.call("materialize", f"{here}/rows.json", "--into", f"{app.path}/t")
        return head(planner_root)

    def blocks():
        with connect(site.embedded.url) as connection:
            return {row[0] for row in connection.execute("select id from cairnfs.block")}

    others, first = blocks(), load()
    kept = blocks() - others
    site.call("gc")
    assert undo(first) == {}
    assert (bool(kept), kept - blocks(), rows(app, "t")) == (True, set(), [])
    undone = head(planner_root)
    site.call("purge", f"{app.path}/t/7.json")
    assert not kept & blocks()
    assert "purge" in undo(undone, "--skip-conflicts")["t/+rows"]
    monkeypatch.setattr(loader, "UNDOABLE_ROWS", 2499)
    assert "not kept" in undo(load(), "--skip-conflicts")["t/+rows"]
