"""Everything works behind PgBouncer in transaction mode, over TLS, with no superuser."""

import errno
import json
import os
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import httpx
import psycopg
import pytest
import trio

from backends.postgres.api.calls import hello
from backends.postgres.driver import pool as database
from backends.postgres.driver.connection import can_listen, connect
from tests.actors import Cast, append, error_of
from tests.hosted.servers import API_ROLES, CUSTOMER, PASSWORD, TenantProxy, connections_of, make_certificate
from tests.observing import fails_with, fill
from tests.site import MOUNTCTL, soon


@pytest.fixture(scope="module")
def drowsy(first, second, near):
    """Its heartbeat comes once in 150 s, so whatever it learns in a test it learns by polling."""
    first.call("agent", "add", "drowsy", "write:/shared")
    token = first.call("agent", "token", "drowsy").strip()
    yield (root := second.mount("drowsy", "--lease", "600", MOUNTCTL_TOKEN=token))
    second.call("unmount", root)


def test_a_trial_tells_where_notifications_arrive(provider):
    names = ("spare", "spare_session", "spare_pooled")
    assert [can_listen(provider.url(name)) for name in names] == [True, True, False]


def test_files_of_any_size_and_appends_from_both_hosts_arrive(near, far):
    for size in (*range(3_000, 130_000, 3_001), 300_000):
        (near / f"shared/{size}.bin").write_bytes(data := random.Random(size).randbytes(size))
        assert (far / f"shared/{size}.bin").read_bytes() == data
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda n: append((near, far)[n % 2] / "shared/log", f"{n}\n"), range(30)))
    assert sorted(map(int, (far / "shared/log").read_text().split())) == list(range(30))


def test_watchers_hear_of_a_save(near, second, drowsy):
    fill(near, "shared/followed")
    with Cast() as cast:
        watcher, follower = (cast.cat(drowsy / ".vfs" / name) for name in ("watch", "follow/shared/followed"))
        append(near / "shared/followed", " and more\n")
        assert follower.line().endswith(" and more\n")
        while json.loads(watcher.line())["paths"] != ["/shared/followed"]:
            pass


def test_a_waiting_lock_is_granted_without_asking_again(second, near):
    program = "import vfs.cli, vfs.core.session.locks as locks; locks._ASK_AGAIN += 600; vfs.cli.main()"
    folder = second.folder / "waiter"
    with Cast() as cast:
        command = sys.executable, "-c", program, "mount", "remote", folder, "--foreground"
        mount = cast.start(
            *command, environment=second.environment | {"PYTHONPATH": str(Path(MOUNTCTL[1]).parent)}
        )
        cast.callback(mount.process.wait, 20)
        cast.callback(mount.process.terminate)
        soon(folder.is_mount, 20)
        holder, waiter = (cast.actor(root / "shared/locked") for root in (near, folder))
        assert holder.do("flock(f, LOCK_EX)") is None
        waiter.begin("flock(f, LOCK_EX), os.read(f, 9)")
        soon(lambda: "wait" in (near / ".vfs/locks").read_text())
        holder.do("os.write(f, b'under it'), flock(f, LOCK_UN)")
        assert waiter.answer() == (None, b"under it")


def test_a_new_view_reaches_an_open_file_and_a_roll_call_is_answered(first, near, drowsy):
    fill(near, "shared/withdrawn")
    assert (drowsy / "shared/withdrawn").stat().st_size
    first.call("agent", "grant", "drowsy", "hide:/shared/withdrawn")
    soon(lambda: error_of(os.stat, drowsy / "shared/withdrawn") == "ENOENT")
    fill(near, "shared/audited")
    (drowsy / "shared/audited").read_text()
    entries = first.json("audit", "--agent", "drowsy")
    assert ("read", "/shared/audited") in [(entry["action"], entry["path"]) for entry in entries]


def test_the_worker_embeds_and_runs_a_workflow(first, second, near, drowsy):
    (near / "shared/count.workflow.yaml").write_text(
        "as: remote\non: {created: /shared/*.txt}\nsteps:\n  count:\n"
        '    run: wc -w < "$FILE" > shared/count.out\n'
    )
    first.call("up")
    (drowsy / "shared/garage.txt").write_text("The automobile is red.\n")
    soon(lambda: (drowsy / "shared/count.out").read_text() == "4\n", 30)
    first.call("index", "--wait")
    assert second.json("search", "car")[0]["path"] == "/shared/garage.txt"


def test_the_server_streams_events_through_the_pooler(first, near):
    token = first.call("agent", "token", "remote").strip()
    with Cast() as cast:
        server = cast.start(*MOUNTCTL, "serve", "--port", "0", "--no-link", environment=first.environment)
        url = server.line().split()[1].rstrip(",")
        headers = {"Authorization": f"Bearer {token}"}
        with httpx.Client(base_url=f"{url}/v1/main", headers=headers, timeout=10, trust_env=False) as http:
            http.put("/files/shared/put", content=b"over HTTP").raise_for_status()
            assert (near / "shared/put").read_text() == "over HTTP"
            with http.stream("GET", "/events") as stream:
                lines = stream.iter_lines()
                next(lines)
                fill(near, "shared/announced")
                assert any('"/shared/announced"' in line for line in lines)


def test_nothing_is_left_in_the_poolers_sessions(first, provider):
    assert first.json("migrate")["applied"] == []
    first.call("sql", "vacuum cairnfs.lease")
    query = """select pg_backend_pid(), current_setting('search_path'),
                      (select count(*) from pg_prepared_statements),
                      (select count(*) from pg_locks where locktype = 'advisory'),
                      (select count(*) from pg_listening_channels() c where c not like 'cairnfs_trial_%')"""
    with connect(provider.url("app_pooled")) as connection:
        found = {row[1:] for _ in range(8) for row in connection.execute(query)}
    assert found == {('"$user", public, extensions', 0, 0, 0)}


def test_the_api_roles_reach_nothing_of_ours(first, provider, near):
    fill(near, "shared/embedded.md")
    first.call("index", "--wait")
    query = """
        select relname, has_table_privilege(%(role)s, oid, 'select, insert, update, delete, truncate')
          from pg_class where relowner = %(owner)s::regrole and relkind in ('r', 'p', 'v', 'm', 'S')
        union all select proname, has_function_privilege(%(role)s, oid, 'execute')
          from pg_proc where proowner = %(owner)s::regrole
        union all select nspname, has_schema_privilege(%(role)s, oid, 'usage, create')
          from pg_namespace where nspowner = %(owner)s::regrole"""
    with provider.as_superuser() as connection:
        for role in API_ROLES:
            rights = dict(connection.execute(query, {"role": role, "owner": CUSTOMER}))
            assert {"cairnfs", "extent", "api_hello", "procrastinate_jobs", "vectors_1"} <= rights.keys()
            assert [name for name, has_right in rights.items() if has_right] == []
        connection.execute("set role anon")
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            connection.execute("select cairnfs.api_hello()")


def test_an_idle_mount_holds_one_connection(second, provider, drowsy):
    pid = second.pid(drowsy)
    soon(lambda: connections_of(pid, provider.pooler_port) == 1, database.SPARE_SECONDS * 2)


def test_many_calls_share_five_connections_and_spare_ones_are_given_back(first, provider, monkeypatch):
    async def counts():
        with closing(database.Database(provider.url(), retry_timeout=10)) as pool:
            async with trio.open_nursery() as nursery:
                for _ in range(12):
                    nursery.start_soon(hello, pool)
            busy = connections_of(os.getpid(), provider.port)
            monkeypatch.setattr(database, "SPARE_SECONDS", 0)
            await hello(pool)
            return busy, connections_of(os.getpid(), provider.port)

    assert trio.run(counts) == (5, 1)


def test_mounts_wait_for_a_pooler_that_restarts(first, provider, near, far):
    first.stop_workers()
    provider.restart_pooler()
    (far / "shared/after.md").write_text("after the restart")
    assert (near / "shared/after.md").read_text() == "after the restart"


def test_user_names_keep_their_project_as_supavisor_wants(provider, new_host):
    with closing(TenantProxy(provider.pooler_port)) as proxy:
        url = f"postgresql://{CUSTOMER}.{proxy.PROJECT}:{PASSWORD}@127.0.0.1:{proxy.port}/spare_session"
        done = new_host.run(
            "init", "--store", new_host.folder / "store", MOUNTCTL_DATABASE=f"{url}?sslmode=disable"
        )
        assert "Note" not in done.stderr
        new_host.call("agent", "add", "tenant")
        user = json.loads(new_host.call("agent", "invite", "tenant"))["login"]["user"]
        (installation,) = new_host.json("sql", "select mount_role from installation")
        assert user == f"{installation['mount_role']}.{proxy.PROJECT}"


def test_a_certificate_that_is_not_trusted_is_explained(provider, new_host):
    url = provider.url().replace(str(provider.certificate), str(make_certificate(new_host.folder, "other")))
    with fails_with(errno.EIO, "Name the server's authority with sslrootcert=FILE"):
        new_host.call("init", MOUNTCTL_DATABASE=url)
