"""Rows that a trigger or a rule stores elsewhere count as saved, and those that it drops do not."""

import errno

import pytest

from backends.tables.values import Number
from tests.backends.tables.application import load, on_trio, refused, table

TABLES = """
    create table t (id serial primary key, level int);
    create table low (primary key (id)) inherits (t); create table high (primary key (id)) inherits (t);
    create table archive (id int, level int); create table audit (id int, what text);
"""
# Each drops a row with level 0, and sends one with level 9 out of the table.
BY_TRIGGER = """
    create function route() returns trigger language plpgsql as $$ begin
        insert into audit values (new.id, 'tried');
        if new.level = 9 then insert into archive values (new.*);
        elsif new.level > 5 then insert into high values (new.*);
        elsif new.level > 0 then insert into low values (new.*); end if;
        return null; end $$;
    create trigger route before insert on t for each row execute function route();
    create function move() returns trigger language plpgsql as $$ begin
        if new.level > 0 then delete from low where id = old.id; insert into t values (new.*); end if;
        return null; end $$;
    create trigger move before update on low for each row execute function move();
"""
BY_RULES = """
    create rule a as on insert to t where new.level = 0 do instead nothing;
    create rule b as on insert to t where new.level = 9 do instead insert into archive values (new.*);
    create rule c as on insert to t where new.level in (1, 2) do instead insert into low values (new.*);
    create rule d as on update to t where new.level = 0 do instead nothing;
    create rule e as on delete to t do also insert into audit values (old.id, 'deleted');
"""


@pytest.mark.parametrize("routing", [BY_TRIGGER, BY_RULES], ids=["trigger", "rules"])
@on_trio
async def test_a_routed_row_is_saved_and_a_dropped_one_is_refused(app, routing):
    database, t = await app.open(TABLES + routing)
    async with database.transaction() as transaction:
        key, row = await transaction.insert(t, {"level": "1"})
        assert row == {"id": Number("1"), "level": Number("1")}
        assert (await transaction.update(t, key, {"level": "7"}, row))["level"] == Number("7")
        assert await transaction.insert(t, {"level": "9"}) is None
    loaded = await load(database, t, ["level"], b"1\n2\n2\n")
    assert sorted(change.key for change in loaded.changes) == [("3",), ("4",), ("5",)]
    assert (await load(database, t, ["id", "level"], b"3,7\n4,2\n5,2\n80,1\n", "replace"))[:3] == (1, 1, 1)
    for details in (0, 9):
        assert await load(database, t, ["level"], b"9\n9\n", details=details) == (2, 0, 0, None, False)
        with refused(errno.EACCES, "dropped some of the 3 new rows"):
            await load(database, t, ["level"], b"1\n0\n9\n", details=details)
    with refused(errno.EACCES, "updated"):
        await load(database, t, ["id", "level"], b"4,0\n5,7\n", "upsert")
    with refused(errno.EACCES, "dropped the row"):
        async with database.transaction() as transaction:
            await transaction.insert(t, {"level": "0"})
    with refused(errno.EACCES, "updated"):
        async with database.transaction() as transaction:
            await transaction.update(t, ("4",), {"level": "0"}, await transaction.row(t, ("4",)))
    async with database.transaction() as transaction:
        await transaction.delete(t, ("5",), cascade=False)
    assert app.sql("select * from t order by id") == [(3, 7), (4, 2), (80, 1)]
    assert app.sql("select count(*) from archive") == [(5,)]


@on_trio
async def test_a_view_takes_what_its_trigger_stores(app):
    database, view = await app.open(
        """create table stored (n int); create view w as select n as level from stored;
        create function put() returns trigger language plpgsql as $$ begin
            insert into stored select new.level where new.level > 0; return null; end $$;
        create trigger put instead of insert on w for each row execute function put()""",
        "w",
    )
    assert (await load(database, view, ["level"], b"1\n2\n")).inserted == 2
    with refused(errno.EACCES, "dropped"):
        await load(database, await table(database, "w"), ["level"], b"3\n0\n")
    assert app.sql("table stored") == [(1,), (2,)]
