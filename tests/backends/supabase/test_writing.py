import errno

from backends.tables.model import Login
from backends.tables.values import Number
from tests.backends.supabase.project import refused

ADA = Login("authenticated", {"agent": "ada"})


def test_an_insert_learns_its_key_and_ignores_generated_columns(project):
    project.sql("create table t (id serial primary key, n int, twice int generated always as (n * 2) stored)")
    table, writes = project.database.table("t"), project.database.writes
    key, row = writes.insert(table, {"n": Number("5"), "twice": Number("6")})
    assert (key, row["twice"]) == (("1",), Number("10"))
    assert writes.insert(table, {})[0] == ("2",)
    with refused(errno.EINVAL, "Key (id)=(1) already exists"):
        writes.insert(table, {"id": Number("1")})


def test_a_column_of_any_type_or_size_can_be_updated(project):
    project.sql("""
        create type pair as (a int, b text);
        create table t (id int primary key, doc jsonb, raw json, tags text[], p pair,
            long text, f real, n numeric);
        insert into t values (1, 'null', '{}', '{"a,b"}', '(1,x)', repeat('é', 9000), 0.1, null)""")
    table, writes = project.database.table("t"), project.database.writes
    new = {"doc": [Number("7000000000000000003")], "raw": "x", "tags": [""], "p": None, "long": "", "f": None}
    new["n"] = Number("1.100")
    assert writes.update(table, ("1",), new, writes.row(table, ("1",))) == {"id": Number("1"), **new}


def test_an_update_fails_only_if_someone_changed_the_same_columns(project):
    project.sql("create table t (id int primary key, a text, b text); insert into t values (1, 'old', null)")
    table, writes = project.database.table("t"), project.database.writes
    read = writes.row(table, ("1",))
    project.before("PATCH", "update t set b = 'theirs'")
    writes.update(table, ("1",), {"a": "mine"}, read)
    with refused(errno.ESTALE):
        writes.update(table, ("1",), {"b": "mine"}, read)
    read = writes.row(table, ("1",))
    project.before("PATCH", "update t set a = 'theirs'")
    with refused(errno.ESTALE):
        writes.update(table, ("1",), {"a": "mine again"}, read)
    assert project.rows("table t") == [(1, "theirs", "theirs")]
    project.before("DELETE", "delete from t")
    with refused(errno.ESTALE):
        writes.delete(table, ("1",), cascade=True)


def test_row_security_holds_for_each_agent(project):
    project.sql("""
        create table t (id int primary key, agent text);
        insert into t values (1, 'ada'), (2, 'bob');
        alter table t enable row level security;
        create policy see on t for select using (agent = auth.jwt() ->> 'agent')""")
    ada = project.connect(ADA)
    table = ada.table("t")
    assert ada.text("t") == "id,agent\n1,ada\n"
    assert ada.row(table, ("2",)) is None
    with refused(errno.EACCES):
        ada.writes.update(table, ("1",), {"agent": "eve"}, ada.writes.row(table, ("1",)))
    with refused(errno.EACCES):
        ada.writes.delete(table, ("1",), cascade=False)
    with refused(errno.EACCES, "row-level security"):
        ada.writes.insert(table, {"id": Number("3")})


def test_a_delete_spares_children_even_if_the_agent_cannot_see_them(project):
    project.sql("""
        create table parent (id int primary key, code text unique,
            boss int references parent on delete cascade);
        create table child (code text references parent (code) on delete cascade);
        revoke all on child from authenticated;
        insert into parent values (1, 'a,b', null), (2, null, 2), (3, 'c', 2);
        insert into child values ('a,b')""")
    ada = project.connect(ADA)
    (parent,) = ada.tables()
    for key in "12":
        with refused(errno.EPERM, "refer to this row"):
            ada.writes.delete(parent, (key,), cascade=False)
    for key in "32":
        ada.writes.delete(parent, (key,), cascade=False)
    assert project.rows("table child")
    ada.writes.delete(parent, ("1",), cascade=True)
    assert not project.rows("table child")


def test_a_delete_through_a_view_cannot_cascade_unseen_or_take_two_rows(project):
    project.sql("create table t (id int primary key); insert into t values (1); create view v as table t")
    with refused(errno.EPERM, "is a view"):
        project.database.writes.delete(project.database.table("v"), ("1",), cascade=False)
    project.sql("create table bare (id int); insert into bare values (1)")
    project.before("DELETE", "insert into bare values (1)")
    with refused(errno.EINVAL, "max-affected"):
        project.database.writes.delete(
            project.database.table("bare")._replace(key=("id",)), ("1",), cascade=True
        )
    assert len(project.rows("table bare")) == 2


def test_a_float_that_the_project_shows_rounded_can_be_updated(project):
    project.sql("create table t (id int primary key, f float8); insert into t values (1, 0.1::float8 + 0.2)")
    table, writes = project.database.table("t"), project.database.writes
    project.sql("alter database supabase_backend set extra_float_digits = 0")
    project.mock.rest.close()
    try:
        assert writes.update(table, ("1",), {"f": None}, {"f": Number("0.3")})["f"] is None
    finally:
        project.sql("alter database supabase_backend reset extra_float_digits")
        project.mock.rest.close()


def test_a_load_is_all_or_none(project):
    project.sql("create table t (id int primary key, n int check (n > 0))")
    for text, reason in [("1,1\n2,0\n", "t_n_check"), ("1,1\n2\n", "Row 2"), ('1,1\n2,"', "Line 2")]:
        with refused(errno.EINVAL, reason):
            project.database.load("t", ["id", "n"], text)
    assert not project.rows("table t")
    assert project.database.load("t", ["id", "n"], "1,1\n2,\n", details=1) == (2, 0, 0, None, False)


def test_an_upsert_touches_only_the_given_columns_of_rows_that_differ(project):
    project.sql("""
        create table "Line Items" ("itemId" int, part text, "a""b" text, kept text,
            primary key ("itemId", part));
        insert into "Line Items" values (1, ',', 'same', 'k'), (2, '', 'old', 'k')""")
    version = 'select xmin::text from "Line Items" where "itemId" = 1'
    before = project.rows(version)
    text = '1,",",same\n02,"",new\n' + "".join(f"{n},x,\n" for n in range(3, 103))
    loaded = project.database.load("Line Items", ["itemId", "part", 'a"b'], text, "upsert", details=200)
    assert (loaded.inserted, loaded.updated) == (100, 1)
    key, old, new, _ = loaded.changes[0]
    assert (key, old['a"b'], new['a"b'], new["kept"]) == (("2", ""), "old", "new", "k")
    assert project.rows(version) == before
