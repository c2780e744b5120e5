import errno

from backends.tables.model import Filter, Group, Login, Order, Query, Staged
from backends.tables.values import Number
from tests.backends.supabase.project import Blocking, refused
from vfs.formats.tables import parse_query

ODD = ["", " a ", "a,b", 'q"', "(x)", "a.b", "*", "%41", "a+b&c=d;e", "\\", "null", "{é}", "x/y", "a\nb", "'"]


def test_every_type_exports_as_copy_does_and_loads_back(project):
    project.sql(r"""
        create type mood as enum ('ok');
        create type pair as (a int, b text);
        create table t (id bigint primary key, v text, b bool, n numeric, f float8, at timestamptz, doc jsonb,
            raw json, tags text[], grid int[], bin bytea, c char(3), ip inet, m mood, p pair, span interval);
        insert into t values (9007199254740993, E'a,"b"\r\n', true, 12345678901234567890.1200, 1e-7,
            '2024-03-10 02:30+05:45', '{"ref": 7000000000000000003}', '{"b":  1}', '{"a b",NULL,"NULL",""}',
            '{{1},{2}}', '\x00ff', 'a', '10.0.0.1', 'ok', '(1,"x y")', '1 day');
        insert into t (id, v, b, doc, bin, n) values (1, '', false, '"text"', '\x', 'NaN');
        insert into t (id, v) values (2, null), (3, 'NULL'), (4, '\.');
        create table again (like t including all)""")
    exported = project.database.text("t")
    assert exported == project.copy("select * from t order by id")
    assert project.database.text("t", Query(select=(("v", "v"),))) == project.copy(
        "select v from t order by id"
    )
    header, _, body = exported.partition("\n")
    assert project.database.load("again", header.split(","), body).inserted == 5
    assert project.copy("select * from again order by id") == exported
    lines = project.database.text("t", Query(select=(("key", "id"), ("n", "n")), offset=4), "jsonl")
    assert lines == '{"key":9007199254740993,"n":12345678901234567890.1200}\n'


def test_a_read_passes_any_cap_in_any_order(project):
    project.sql("""
        create table t (a int, b text, v int, primary key (a, b));
        insert into t select n / 3, n % 3, nullif(n % 4, 0) from generate_series(0, 7) n""")
    orders = {"": (), "v,": (Order("v"),), "v desc,": (Order("v", True),)}
    orders["v nulls first, b desc,"] = (Order("v", nulls_first=True), Order("b", True))
    for project.mock.rest.max_rows in (1, 3):
        for sql, order in orders.items():
            expected = project.copy(f"select * from t order by {sql} a, b limit 6 offset 1")
            assert project.database.text("t", Query(order=order, limit=6, offset=1)) == expected


def test_rows_are_neither_skipped_nor_repeated_while_others_write(project):
    project.sql("create table t (id int primary key); insert into t select generate_series(1, 9)")
    records = Blocking(project.database.export(project.database.table("t"), Query(), "csv", with_keys=True))
    seen = records.next()
    assert records.keys()[:2] == [(), ("1",)]
    project.sql("delete from t where id = 1")
    seen += [record for batch in iter(records.next, []) for record in batch]
    assert b"".join(seen).split() == [b"id", *(b"%d" % n for n in range(1, 10))]


def test_tables_without_a_key_and_views_whose_key_repeats_are_read_whole(project):
    project.sql("""
        create table bare (v text, doc json);
        insert into bare select 'same', '{}' from generate_series(1, 7);
        create table t (id int primary key);
        insert into t values (1), (2), (4);
        create view repeats as select id, generate_series(1, id) n from t""")
    assert project.database.text("bare") == project.copy("table bare")
    assert sorted(project.database.text("repeats").split()) == sorted(project.copy("table repeats").split())
    with refused(errno.EINVAL, "Several rows"):
        project.database.row(project.database.table("repeats"), ("2",))


def test_an_order_by_values_too_long_for_a_url_still_pages(project):
    project.sql("""
        create table t (id int primary key, v text);
        insert into t select n, repeat(n::text, 9000 * (n % 2) + 1) from generate_series(1, 7) n""")
    assert project.database.text("t", Query(order=(Order("v"),))) == project.copy("table t order by v")


def test_names_and_keys_may_hold_any_text(project):
    project.sql('create table "in/out.csv" ("order" text primary key, "a"",b" int)')
    project.sql('insert into "in/out.csv" select unnest(%s::text[])', (ODD,))
    database, table = project.database, project.database.table("in/out.csv")
    keys = database.keys(table, Query(), None)
    assert sorted(keys) == sorted((text,) for text in ODD)
    assert database.keys(table, Query(limit=4), keys[1]) == keys[2:6]
    assert database.keys(table, Query((Filter("order", "in", tuple(ODD)),)), None) == keys
    assert database.keys(table, Query((Filter("order", "in", ("",)),)), None) == [("",)]
    for key in keys:
        assert database.row(table, key) == (key, {"order": key[0], 'a",b': None})
    assert database.row(table, ("a\0",)) is None


def test_filters_are_pushed_down(project):
    project.sql("""
        create table t (id int primary key, v text, doc jsonb, tags text[]);
        insert into t values (1, 'fat cats', '{"a.b": ["x"]}', '{"p,q"}'), (2, 'a,b)', '{}', '{}'),
            (3, null, null, null)""")
    table = project.database.table("t")
    for condition, expected in [
        (Filter("v", "like", ("fat*", "*,*"), modifier="any"), "12"),
        (Filter("v", "is", "not_null", negated=True), "3"),
        (Filter("v", "plfts", "cats", modifier="english"), "1"),
        (Filter("doc", "eq", "x", json_path=("a.b", "0"), as_text=True), "1"),
        (Filter("tags", "cs", '{"p,q"}'), "1"),
        (Filter("id", "in", ()), ""),
        (Group("or", (Filter("v", "eq", "a,b)"), Filter("id", "gt", "2")), negated=True), "1"),
    ]:
        assert project.database.keys(table, Query((condition,)), None) == [(n,) for n in expected], condition


def test_keys_are_spelled_by_the_database_and_bad_ones_find_nothing(project):
    project.sql("create table t (id int primary key, day date); insert into t values (1)")
    database, table = project.database, project.database.table("t")
    assert database.row(table, ("01",)) == (("1",), {"id": Number("1"), "day": None})
    assert database.row(table, (".1.swp",)) is None
    assert database.typed(table, {"day": "2024-02-29"}) == {"day": "2024-02-29"}
    with refused(errno.EINVAL, "2023-02-29"):
        database.typed(table, {"day": "2023-02-29"})


def test_keys_and_comments_show_in_every_named_schema(project):
    project.sql("""
        create table t (id int);
        create table sales.t (id bigint primary key, boss bigint references sales.t);
        comment on table sales.t is 'Who''s who';
        comment on column sales.t.boss is 'Not a <pk/>';
        insert into sales.t values (7)""")
    database = project.connect(Login(None, {}, ("public", "sales")))
    default, sales = database.tables()
    assert (default.schema, default.key, sales.schema, sales.key) == (None, (), "sales", ("id",))
    assert sales.columns[0][:4] == ("id", "bigint", "integer", False)
    database.writes.insert(sales, {"id": Number("8")})
    assert database.keys(sales, Query(), None) == [("7",), ("8",)]
    definition = database.definition(sales)
    assert "is 'Not a <pk/>'" in definition
    project.sql(f"drop table sales.t; {definition}")
    assert database.definition(sales) == definition


def test_what_rest_cannot_do_points_to_the_postgres_url(project):
    project.sql("create table t (id int primary key)")
    database = project.database
    for attempt in (
        lambda: database.run("select 1", "csv", Query()),
        lambda: database.columns_of("select 1"),
        lambda: database.export(database.table("t"), Query(), "csv", staged=Staged([("1",)])),
        lambda: database.load("t", ["id"], "1\n", "replace"),
        lambda: database.load("t", ["id"], "1\n" * (5 << 20)),
    ):
        with refused(errno.EINVAL, "Postgres URL"):
            attempt()


def test_the_dates_in_arrays_and_ranges_are_known_for_dates(project):
    project.sql("create table stay (id int primary key, days date[], span tstzrange)")
    columns = project.database.table("stay").columns
    for query in (b"days=cs.{03.04.2024}", b"span=ov.[03.04.2024,)"):
        with refused(errno.EINVAL, "2024-03-04 or 2024-04-03"):
            parse_query(query, columns)
