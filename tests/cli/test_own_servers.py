"""mountctl init on the oldest supported Postgres, with no superuser and no pgvector."""

import random
import secrets
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import pytest

from backends.postgres.driver.connection import connect
from tests.services.postgres15 import Postgres15
from tests.site import Site

SECRET = "hunter2hunter2"
PASSWORD = f"{SECRET} @:/%?#+"


@pytest.fixture(scope="module")
def server():
    server = Postgres15()
    server.start()
    yield server
    server.stop()


@pytest.fixture
def host(tmp_path, s3):
    with closing(Site(tmp_path, **s3.environment())) as own:
        yield own


def new_database(server, powers="", *, may_create=True):
    """Its URL, for a role of the same name."""
    name = f"app_{secrets.token_hex(4)}"
    with connect(server.superuser_url) as connection:
        connection.execute(f"create role {name} login {powers} password '{PASSWORD}'")
        connection.execute(f"create database {name}")
        if may_create:
            connection.execute(f"grant create on database {name} to {name}")
    return name, f"postgresql://{name}:{quote(PASSWORD, safe='')}@127.0.0.1:{server.port}/{name}"


@pytest.mark.usefixtures("unforked")
@pytest.mark.parametrize("powers", ["createrole", "nocreaterole"])
def test_two_hosts_share_a_workspace_and_no_password_shows(server, s3, host, tmp_path, powers):
    name, url = new_database(server, powers)
    s3.make_bucket(bucket := name.replace("_", "-"))
    init = host.run("init", "--database", url, "--store", f"s3://{bucket}/a/prefix")
    assert ("give it CREATEROLE" in init.stderr) == (powers == "nocreaterole")
    mount = host.mount("owner", MOUNTCTL_DATABASE=url)
    (mount / "large").write_bytes(data := random.Random(0).randbytes(200_000))

    (tmp_path / "second").mkdir()
    second = Site(tmp_path / "second", **s3.environment())
    second.call("init", MOUNTCTL_DATABASE=url)
    second.call("export", "/", second.folder / "out")
    assert (second.folder / "out/large").read_bytes() == data
    assert not host.embedded.exists()

    (installation,) = host.json("sql", "select * from installation")
    with connect(server.superuser_url) as connection:
        logins = connection.execute(
            "select usename from pg_stat_activity where datname = %s", [name]
        ).fetchall()
    assert (installation["mount_role"] or name,) in logins
    assert (installation["mount_role"] is None) == (powers == "nocreaterole")

    status = host.json("status")
    assert status["database"] == f"postgresql://{name}@127.0.0.1:{server.port}/{name}"
    assert status["store"] == f"s3://{bucket}/a/prefix"
    process = Path(f"/proc/{host.pid(mount)}")
    shown = [init.stdout, init.stderr, host.call("status"), host.call("up")]
    shown += [
        file.read_text() for file in (process / "cmdline", process / "environ", *host.home.glob("mounts/*"))
    ]
    for secret in (SECRET, host.keyring.decrypt(installation["mount_password"] or SECRET, "it")):
        assert [text for text in shown if secret in text] == []
    assert (host.home / "config.toml").stat().st_mode & 0o777 == 0o600


def test_search_goes_by_words_and_says_so(server, host, tmp_path):
    _, url = new_database(server)
    host.call("init", "--database", url)
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/a.md").write_text("Invoices are due.")
    host.call("import", tmp_path / "notes")
    assert "up to date; by words only: the database has no pgvector" in host.call("index", "--wait")
    done = host.run("search", "invoice")
    assert (done.stdout, "no pgvector" in done.stderr) == ("/a.md:1: Invoices are due.\n", True)
    assert host.call("--as", "owner", "grep", "due") == done.stdout


def test_a_wrong_login_is_explained_without_its_password(server, host):
    name, url = new_database(server, may_create=False)
    for wrong, fix in (
        (url.replace(SECRET, SECRET * 2), "Check the user and the password."),
        (url + "_missing", "Create that database, or correct its name."),
        (url, f'GRANT CREATE ON DATABASE "{name}" TO "{name}".'),
    ):
        done = host.run("init", "--database", wrong, check=False)
        assert (done.returncode, done.stderr.count("\n")) == (1, 1)
        assert done.stderr.endswith(f"{fix}\n")
        assert SECRET not in done.stderr
    assert not (host.home / "config.toml").exists()


def test_a_schema_that_an_administrator_made_is_enough(server, host):
    name, url = new_database(server, may_create=False)
    with connect(server.superuser_url.removesuffix("postgres") + name) as connection:
        connection.execute(f"create schema cairnfs authorization {name}")
        connection.execute("create table public.agent (their_own text)")
    host.call("init", "--database", url)
    assert [agent["name"] for agent in host.json("agent", "list")] == ["owner"]
