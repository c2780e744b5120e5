"""Only mountctl migrate changes a shared schema, and hosts can upgrade one by one."""

import errno
import re
import secrets
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest.mock import patch

import psycopg
import pytest

from backends import OutageError
from backends.postgres.admin.embedded import DATABASE
from backends.postgres.admin.owner import administer
from backends.postgres.driver.connection import connect
from backends.postgres.driver.errors import translate
from backends.postgres.schema import migrate
from tests.observing import fails_with, fill
from tests.site import Site

VERSION = len(migrate.migrations())
NEXT = f"{VERSION + 1:04}_colour"
ADD_COLOUR = "alter table agent add colour text;"


@pytest.fixture
def url(site):
    """An empty database."""
    name = f"migrate_{secrets.token_hex(4)}"
    with connect(site.embedded.url) as connection:
        connection.execute(f"create database {name}")
        yield site.embedded.url.replace(f"/{DATABASE}?", f"/{name}?")
        connection.execute(f"drop database {name} with (force)")


@pytest.fixture
def host(url, tmp_path):
    """This version, set up on a shared database with one file in it."""
    own = Site(tmp_path)
    own.call("init", "--database", url)
    fill(tmp_path, "files/kept")
    own.call("import", tmp_path / "files")
    return own


@pytest.fixture
def next_version(tmp_path):
    def with_migration(text, name=NEXT):
        folder = tmp_path / "next"
        for part in ("migrations", "functions"):
            shutil.copytree(migrate.SQL_FOLDER / part, folder / part)
        (folder / "migrations" / f"{name}.sql").write_text(text)
        return folder

    return with_migration


def run_migrate(url, folder=migrate.SQL_FOLDER):
    with connect(url) as connection:
        return migrate.migrate(connection, folder)


def logged_paths(host):
    return [entry["paths"] for entry in host.json("log")]


def test_hosts_that_migrate_at_once_apply_each_step_once(url):
    with ThreadPoolExecutor() as threads:
        applied = sorted(threads.map(run_migrate, [url] * 3))
    assert applied == [[], [], [step.name for step in migrate.migrations()]]


def test_mounts_read_what_is_committed_whatever_the_databases_default(url, host):
    with connect(url) as owner:
        default = "default_transaction_isolation = 'repeatable read'"
        owner.execute(f"alter database {owner.info.dbname} set {default}")
    with administer(url) as admin, connect(admin.mount_url(host.keyring)) as mount:
        assert mount.execute("show transaction_isolation").fetchall() == [("read committed",)]


def test_an_older_client_and_its_live_mount_go_on_after_a_migration_that_allows_it(url, host, next_version):
    folder = next_version(f"-- oldest client: {VERSION}\n{ADD_COLOUR}")
    with closing(host):
        mount = host.mount("owner")
        assert (mount / "kept").read_text() == "files/kept"
        fill(mount, "before")
        assert run_migrate(url, folder) == [NEXT]
        assert run_migrate(url, folder) == []
        fill(mount, "after")
        assert logged_paths(host) == [["/after"], ["/before"], ["/kept"]]
        assert host.json("migrate") == {"applied": [], "version": VERSION + 1, "oldest_client": VERSION}


def test_a_call_that_a_migration_overtakes_is_one_to_repeat():
    assert isinstance(translate("XX000", "cache lookup failed for function 26101"), OutageError)
    assert not isinstance(translate("XX000", "unexpected chunk number 2"), OutageError)


def test_a_client_that_is_too_old_is_told_to_upgrade(url, host, next_version):
    run_migrate(url, next_version(f"-- oldest client: {VERSION + 1}\n{ADD_COLOUR}"))
    for command in (["log"], ["init"], ["workspace", "list"], ["mount", "owner", host.folder / "mount"]):
        with fails_with(errno.EPROTO, "Upgrade cairnfs on this host"):
            host.call(*command)


def test_a_newer_client_changes_a_shared_schema_only_when_told_to(host, next_version, monkeypatch):
    newer = migrate.migrations(next_version(f"-- oldest client: {VERSION}\n{ADD_COLOUR}"))
    monkeypatch.setattr(migrate, "migrations", lambda *_: newer)
    monkeypatch.setattr(migrate, "client_version", lambda: len(newer))
    for command in (["log"], ["init"], ["up"], ["mount", "owner", host.folder / "mount"]):
        with fails_with(errno.EPROTO, "Run mountctl migrate"):
            host.call(*command)
    assert host.json("migrate") == {"applied": [NEXT], "version": VERSION + 1, "oldest_client": VERSION}
    assert logged_paths(host) == [["/kept"]]


def test_a_migration_that_would_break_a_running_client_waits_for_it(url, host, next_version, monkeypatch):
    newer = migrate.migrations(next_version(f"-- oldest client: {VERSION + 1}\n{ADD_COLOUR}"))
    monkeypatch.setattr(migrate, "migrations", lambda *_: newer)
    with connect(url) as connection:
        connection.execute("select cairnfs.admin_open_lease('main', null, %s)", [secret := b"s" * 32])
        renew = "select cairnfs.api_renew(%s, 60, 'old-host', 1, null, null, '0.0.1', %s)"
        connection.execute(renew, [secret, VERSION])
    with fails_with(errno.EBUSY, "older ones are running on old-host"):
        host.call("migrate")
    assert host.json("migrate", "--force")["applied"] == [NEXT]


def test_up_upgrades_the_embedded_database_only_once_older_processes_have_stopped(tmp_path, next_version):
    newer = migrate.migrations(next_version(f"-- oldest client: {VERSION + 1}\n{ADD_COLOUR}"))
    with closing(Site(tmp_path)) as site:
        site.call("init")
        fill(mount := site.mount("owner"), "kept")
        running = f"(pid {site.pid(mount)}). Nothing was changed. Run mountctl down"
        with patch.object(migrate, "migrations", lambda *_: newer), fails_with(errno.EBUSY, running):
            site.call("up")
        fill(mount, "later")
        site.call("unmount", mount)
        with (
            patch.object(migrate, "migrations", lambda *_: newer),
            patch.object(migrate, "client_version", lambda: len(newer)),
        ):
            site.call("init")
            assert site.json("migrate")["applied"] == []
            assert logged_paths(site) == [["/later"], ["/kept"]]
            site.call("down")


def test_a_migration_that_fails_changes_nothing(url, host, next_version):
    with pytest.raises(psycopg.errors.DivisionByZero):
        run_migrate(url, next_version(f"-- oldest client: 1\n{ADD_COLOUR} select 1 / 0;"))
    assert host.json("migrate")["version"] == VERSION
    assert "colour" not in host.json("sql", "select * from agent")[0]
    assert logged_paths(host) == [["/kept"]]


@pytest.mark.parametrize(("name", "text"), [("0099_gap", "-- oldest client: 1\n"), (NEXT, ADD_COLOUR)])
def test_a_migration_is_numbered_in_turn_and_names_its_oldest_client(next_version, name, text):
    with fails_with(errno.EINVAL, f"{name}.sql must be number {VERSION + 1} and name its oldest client"):
        migrate.migrations(next_version(text, name))


def test_a_database_that_was_never_set_up_is_left_alone(url, tmp_path):
    for command in ("log", "up", "migrate"):
        with fails_with(errno.EIO, "Run mountctl init"):
            Site(tmp_path).call(command, MOUNTCTL_DATABASE=url)
    with connect(url) as connection:
        assert not migrate.is_installed(connection)


def test_the_load_order_names_every_file_of_functions_once():
    folder = migrate.SQL_FOLDER / "functions"
    listed = [line for line in (folder / "load_order.txt").read_text().splitlines() if line[0] != "#"]
    assert sorted(listed) == sorted(str(file.relative_to(folder)) for file in folder.rglob("*.sql"))


def test_the_core_reaches_features_only_through_hooks():
    folder = migrate.SQL_FOLDER / "functions"
    texts = {str(file.relative_to(folder)): file.read_text() for file in folder.rglob("*.sql")}
    core = "".join(text for name, text in texts.items() if name.startswith("core/"))
    features = "".join(
        text
        for name, text in texts.items()
        if name == "access/quotas.sql" or not name.startswith(("core/", "access/", "hooks.sql"))
    )
    assert {*re.findall(r"create function (\w+)", features)} & {*re.findall(r"(\w+)\(", core)} == set()
