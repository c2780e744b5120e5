"""Rows and objects of the sources that opt in."""

import errno
import json
import secrets
from contextlib import closing

import pytest

from backends.postgres.driver.connection import connect
from tests.observing import fails_with, give_view
from tests.search.documents import pdf_with
from tests.services.memory_s3 import MemoryS3
from tests.site import WORKER_SECONDS, soon
from tests.sources.conftest import App

SCHEMA = """
create table messages (id int primary key, agent text, body text, note text);
create table other (id int primary key, body text);
insert into messages values (1, 'guest', 'My automobile met a pelican', 'flamingo'), (2, 'owner',
'Hello', null);
insert into other values (1, 'pelican');
"""


@pytest.fixture
def app(finder):
    site, name = finder.site, f"app_{secrets.token_hex(4)}"
    with connect(site.embedded.url) as admin:
        admin.execute(f"create database {name}")
    url = site.embedded.url.replace("/cairnfs?", f"/{name}?")
    with connect(url) as connection:
        yield (made := App(site, finder.here, url, connection))
    for request in site.json("request", "list"):
        site.call("request", "reject", request["id"])
    site.call("source", "remove", made.path)


def test_only_the_tables_that_opt_in_are_found_and_as_they_are_now(finder, app):
    site = finder.site
    app.show(SCHEMA, "--writable", "--index", "messages")
    finder.wait()
    assert finder.through(finder.root, "pelican") == [
        "db/messages/1.json:4: body: My automobile met a pelican"
    ]
    assert "pelican" in (finder.own / "db/messages/1.json").read_text().splitlines()[3]
    assert finder.paths("car") == ["db/messages/1.json"]
    site.stop_workers()
    (finder.own / "db/messages/3.json").write_text(json.dumps({"body": "A second pelican"}))
    app.sql("delete from messages where id = 1; update messages set body = 'toucan' where id = 2")
    assert finder.paths("pelican") == ["db/messages/3.json"]
    finder.wait()
    assert finder.paths("toucan") == ["db/messages/2.json"]
    with fails_with(errno.EINVAL, "no table mesages"):
        site.call("source", "set", app.path, "--index", "mesages")
    site.call("source", "set", app.path, "--index", "*")
    finder.wait()
    assert sorted(finder.paths("pelican")) == ["db/messages/3.json", "db/other/1.json"]
    site.call("source", "set", app.path, "--no-index")
    assert finder.paths("pelican") == []


def test_row_security_holds_and_leaves_an_agent_its_own_best(finder, app):
    role = f"role_{secrets.token_hex(4)}"
    give_view(finder.site, finder.here, "read:/")
    app.show(
        f"""{SCHEMA} insert into messages select n, 'owner', 'pelican pelican ' || n from
        generate_series(10, 300) n;
        create role {role}; grant select on messages to {role}; alter table messages enable row level
        security;
        create policy own on messages using (agent = current_setting('request.jwt.claims')::json ->>
        'agent')""",
        *("--role", role, "--index", "messages"),
    )
    finder.wait()
    assert finder.through(finder.guest_root, "pelican") == [
        "db/messages/1.json:4: body: My automobile met a pelican"
    ]
    assert len(finder.paths("pelican")) == 10
    assert finder.paths("flamingo") == []
    app.sql("update messages set agent = 'owner' where id = 1")
    assert finder.through(finder.guest_root, "pelican") == []


def test_a_table_that_cannot_be_indexed_is_refused_with_the_real_cause(finder, app):
    role = f"role_{secrets.token_hex(4)}"
    app.show(f"{SCHEMA} create role {role}; create table loose (body text)", "--index", "messages")
    change = ("source", "set", app.path)
    with fails_with(errno.EINVAL, "loose has no key"):
        finder.site.call(*change, "--index", "loose")
    with fails_with(errno.EINVAL, f"role {role} may not read the table messages, which --index names. Grant"):
        finder.site.call(*change, app.url, "--writable", "--role", role)
    app.sql(f"grant select on messages to {role}")
    finder.site.call(*change, app.url, "--writable", "--role", role)


def test_hidden_columns_and_proposed_rows_follow_the_view(finder, app):
    give_view(finder.site, finder.here, "propose:/", "hide:/db/messages/*/note")
    app.show(SCHEMA, "--writable", "--index", "messages")
    finder.wait()
    assert finder.paths("flamingo") == ["db/messages/1.json"]
    assert finder.paths("flamingo", "--as", "guest") == []
    finder.write(a="flamingo", b="albatross")
    assert len({hit["score"] for hit in finder.hits("flamingo albatross", "--as", "guest")}) == 1
    assert ["flamingo" in hit["text"] for hit in finder.hits("pelican", "--as", "guest")] == [False]
    (finder.guest / "db/messages/2/body").write_text("ibis")
    assert (finder.paths("ibis", "--as", "guest"), finder.paths("ibis")) == (["db/messages/2.json"], [])


def test_a_bucket_can_opt_in(finder, s3):
    bucket, path = f"indexed-{secrets.token_hex(4)}", f"{finder.here}/media"
    s3.make_bucket(bucket)
    finder.site.call("source", "add", path, f"s3://{bucket}", "--writable", "--allow-delete", "--index", "*")
    finder.put({"media/a.pdf": pdf_with(["A physician and a macaw"]), "media/b.txt": "macaw"})
    finder.wait()
    assert finder.paths("doctor") == ["media/a.pdf"]
    (finder.own / "media/b.txt").unlink()
    assert finder.paths("macaw") == ["media/a.pdf"]
    finder.site.call("source", "remove", path)


def test_what_an_error_kept_from_the_index_is_named_and_read_again(finder):
    site, path = finder.site, f"{finder.here}/media"
    give_view(site, finder.here, "read:/", "hide:/media/b.txt")
    failures = {"a.txt": (500, "InternalError"), "b.txt": (403, "AccessDenied"), "c.txt": (404, "NoSuchKey")}
    with closing(MemoryS3()) as server:
        server.objects |= {f"{name}.txt": b"macaw" for name in "abcd"}
        server.intercept = lambda _, key: failures.get(key)
        site.call(
            "source", "add", path, f"s3://b?endpoint={server.endpoint}", "--index", "*", "--timeout", "2s"
        )
        # A later reading leaves the object that the server fails on for last.
        soon(lambda: "b.txt could not be read, nor could 1 more" in str(finder.wait()), WORKER_SECONDS)
        assert "1 path could not be read yet" in site.call("index")
        told = site.call("--as", "guest", "index")
        assert ("up to date" in told, "b.txt" in told) == (False, False)
        hit, note = finder.through(finder.root, "macaw")
        assert (hit, f"{path} was searched only in part" in note) == ("media/d.txt:1: macaw", True)
        failures.clear()
        soon(lambda: finder.wait()["current"], WORKER_SECONDS)
        failures[""] = 403, "AccessDenied"
        assert not finder.wait()["current"]
        assert f"{path} was not searched: " in finder.through(finder.root, "macaw")[0]
        failures.clear()
        assert len(finder.paths("macaw")) == 4
        site.call("source", "remove", path)


def test_a_search_moves_no_base_and_audits_only_what_it_shows(finder, app):
    app.show(SCHEMA, "--writable", "--index", "messages")
    finder.wait()
    row = finder.own / "db/messages/1.json"
    stale = row.read_text()
    app.sql("update messages set note = 'changed' where id = 1")
    assert finder.through(finder.root, "pelican")
    row.write_text(stale.replace("pelican", "stork"))
    assert app.sql("select body, note from messages where id = 1") == [
        ("My automobile met a stork", "changed")
    ]
    give_view(finder.site, finder.here, "read:/")
    assert len(finder.hits("hello automobile", "-n", 1, "--as", "guest")) == 1
    assert len(finder.site.json("audit", finder.here, "--action", "read", "--agent", "guest")) == 1


def test_a_source_that_is_down_is_named_and_the_rest_is_searched(finder, app):
    app.show(SCHEMA, "--index", "messages")
    finder.write(a="pelican")
    finder.wait()
    with connect(finder.site.embedded.url) as admin:
        admin.execute(f"alter database {app.connection.info.dbname} allow_connections false")
    done = finder.site.run("search", "pelican", finder.here)
    assert done.stdout == f"{finder.here}/a.md:1: pelican\n"
    assert f"{app.path} was not searched: " in done.stderr
