"""An application's tables, seen both directly and as a source."""

import functools
from contextlib import contextmanager

import pytest
import trio

from backends.errors import CairnError
from backends.postgres.driver.connection import connect
from backends.tables.model import Login, Query
from backends.tables.postgres import PostgresDatabase

EVERYTHING = Query()


class Application:
    """`name` is its default schema, and a role that may use that."""

    def __init__(self, url, name):
        self.name = name
        self.url = f"{url}&application_name={name}&options=-csearch_path%3D{name},public"
        self.admin = connect(url)
        self.sql(f"create schema {name}; set search_path = {name}, public; create role {name}")
        self.sql(f"grant usage on schema {name} to {name}")
        self.opened = []

    def sql(self, text):
        cursor = self.admin.execute(text)
        return cursor.fetchall() if cursor.description else None

    def source(self, *, role=None, url=None, schemas=None, timeout=5):
        login = Login(role, {"sub": "ada"}, schemas or (self.name,), timeout)
        self.opened.append(PostgresDatabase(url or self.url, login))
        return self.opened[-1]

    async def open(self, ddl, name="t", **options):
        self.sql(ddl)
        database = self.source(**options)
        return database, await table(database, name)

    async def settles(self, condition="state <> 'idle'", count=0):
        """Waits until so many of the source's sessions meet the condition."""
        sessions = f"select count(*) from pg_stat_activity where application_name = '{self.name}'"
        with trio.fail_after(3):
            while self.sql(f"{sessions} and {condition}") != [(count,)]:  # noqa: ASYNC110
                await trio.sleep(0.01)


def on_trio(test):
    @functools.wraps(test)
    def run(app, **arguments):
        async def main():
            try:
                await test(app, **arguments)
            finally:
                for database in app.opened:
                    await database.aclose()

        trio.run(main)

    return run


@contextmanager
def refused(code, words=None):
    with pytest.raises(CairnError, match=words) as caught:
        yield caught
    assert caught.value.errno == code, caught.value.message


async def table(database, name):
    return next(table for table in await database.tables() if table.name == name)


async def drain(records):
    whole = b""
    while batch := await records.next():
        whole += b"".join(batch)
    await records.aclose()
    return whole


async def export(database, table, query=EVERYTHING, form="csv", **options):
    return await drain(await database.export(table, query, form, **options))


async def chunks(*parts):
    for part in parts:
        yield part


async def load(database, table, columns, csv, mode="insert", *, cascade=False, details=100):
    async with database.transaction() as transaction:
        return await transaction.load(table, columns, chunks(csv), mode, cascade=cascade, details=details)
