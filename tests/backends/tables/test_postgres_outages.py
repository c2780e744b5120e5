"""Slow readers, slow queries, and servers that stop answering."""

import errno
import tempfile
from contextlib import asynccontextmanager, suppress
from urllib.parse import parse_qs, urlsplit

import trio

from backends.errors import OutageError
from backends.tables.model import Query
from backends.tables.postgres import pool
from tests.backends.tables.application import drain, on_trio, refused, table

ONE_ROW = "create table t (id int primary key); insert into t values (1)"
ENDLESS = "select generate_series(1, 1000000000), repeat('x', 200)"


class Relay:
    """Stands between a source and the server, and can lose the server's answers."""

    def __init__(self, url, folder):
        self.url = f"{url}&host={folder}"
        self.server = f"{parse_qs(urlsplit(url).query)['host'][0]}/.s.PGSQL.5432"
        self.silent = False

    async def serve(self, client):
        async def pass_on(source, target):
            with suppress(trio.BrokenResourceError):
                async for data in source:
                    if target is server or not self.silent:
                        await target.send_all(data)
            both.cancel_scope.cancel()

        async with await trio.open_unix_socket(self.server) as server, trio.open_nursery() as both:
            both.start_soon(pass_on, client, server)
            both.start_soon(pass_on, server, client)


@asynccontextmanager
async def relayed(url):
    with tempfile.TemporaryDirectory() as folder, trio.socket.socket(trio.socket.AF_UNIX) as socket:
        relay = Relay(url, folder)
        await socket.bind(f"{folder}/.s.PGSQL.5432")
        socket.listen()
        async with trio.open_nursery() as nursery:
            await nursery.start(trio.serve_listeners, relay.serve, [trio.SocketListener(socket)])
            yield relay
            nursery.cancel_scope.cancel()


@on_trio
async def test_a_refused_connection_fails_at_once_without_its_password(app, tmp_path):
    with trio.fail_after(1), refused(errno.EIO) as caught:
        await app.source(url=f"postgresql://ada:hunter2@/db?host={tmp_path}").tables()
    assert "hunter2" not in caught.value.message


@on_trio
async def test_lost_connections_are_replaced(app):
    database, t = await app.open(ONE_ROW)
    app.sql(f"select pg_terminate_backend(pid) from pg_stat_activity where application_name = '{app.name}'")
    await app.settles("true")
    assert await database.row(t, ("1",))


@on_trio
async def test_a_silent_server_fails_in_time_and_a_commit_says_that_it_may_have_landed(app):
    async with relayed(app.url) as relay:
        database, t = await app.open(ONE_ROW, url=relay.url, timeout=0.2)
        with trio.fail_after(1), refused(errno.EIO, "may have landed") as caught:
            async with database.transaction() as transaction:
                await transaction.insert(t, {"id": "2"})
                relay.silent = True
        assert not isinstance(caught.value, OutageError)
        with trio.fail_after(1), refused(errno.EIO, "no answer"):
            await database.row(t, ("2",))
        relay.silent = False
        assert await database.row(t, ("2",))


@on_trio
async def test_a_query_that_yields_nothing_is_stopped_on_the_server(app):
    with refused(errno.EIO, "no answer"):
        await app.source(timeout=0.15).run("select pg_sleep(60)", "csv", Query())
    await app.settles()
    with trio.move_on_after(0.1):
        await app.source().run("select pg_sleep(60)", "csv", Query())
    await app.settles()


@on_trio
async def test_a_slow_reader_gets_everything(app):
    records = await app.source(timeout=0.15).run(f"{ENDLESS} limit 10000", "jsonl", Query())
    await trio.sleep(0.25)
    assert (await drain(records)).count(b"\n") == 10000


@on_trio
async def test_a_result_that_fails_midway_never_looks_whole(app):
    sql = "select 1 / (5000 - n), repeat('x', 200) from generate_series(1, 5000) n"
    records = await app.source().run(sql, "csv", Query())
    for _ in range(2):
        with refused(errno.EINVAL, "division"):
            await drain(records)


@on_trio
async def test_an_abandoned_result_gives_up_its_snapshot(app, monkeypatch):
    database = app.source()
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0.05)
    records = await database.run(ENDLESS, "csv", Query())
    await app.settles()
    with refused(errno.EIO, "not read"):
        await drain(records)


@on_trio
async def test_open_results_cannot_starve_rows(app):
    app.sql(ONE_ROW)
    database = app.source(timeout=0.2)
    t = await table(database, "t")
    streams = [await database.run(ENDLESS, "csv", Query()) for _ in range(pool.MAX_STREAMS)]
    with refused(errno.EIO, "in use"):
        await database.export(t, Query(), "csv")
    async with database.transaction() as transaction:
        await transaction.insert(t, {"id": "2"})
        assert await database.row(t, ("1",))
    for records in streams:
        await records.aclose()
    await app.settles()
    assert await drain(await database.export(t, Query(), "csv")) == b"id\n1\n2\n"


@on_trio
async def test_a_cancelled_transaction_saves_nothing_and_frees_its_locks(app):
    database, t = await app.open(ONE_ROW)

    async def stalling():
        yield b"2\n"
        scope.cancel()
        await trio.sleep_forever()

    with trio.CancelScope() as scope:
        async with database.transaction() as transaction:
            await transaction.delete(t, ("1",), cascade=True)
            await transaction.load(t, ["id"], stalling(), "insert", cascade=False, details=0)
    await app.settles()
    assert await database.keys(t, Query(), None) == [("1",)]
