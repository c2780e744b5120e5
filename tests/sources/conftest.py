"""An application's database or a bucket, shown as a source in each test's folder."""

from contextlib import closing

import boto3
import pytest
from psycopg.conninfo import conninfo_to_dict

from backends.postgres.driver.connection import connect
from tests.services.memory_s3 import MemoryS3
from tests.sources.buckets import Remote


class App:
    def __init__(self, site, here, url, connection):
        self.site, self.path, self.url, self.connection = site, f"{here}/db", url, connection
        self.is_shown = False

    def sql(self, text, *values):
        cursor = self.connection.execute(text, values or None)
        return cursor.fetchall() if cursor.description else None

    def show(self, schema, *options, url=None):
        self.sql(schema)
        self.site.call("source", "add", self.path, url or self.url, *options)
        self.is_shown = True

    def copy(self, table):
        with self.connection.cursor().copy(
            f"copy (select * from {table} order by 1) to stdout csv header"
        ) as copy:
            return b"".join(copy)


@pytest.fixture(scope="session")
def app_url(site):
    with connect(site.embedded.url) as admin:
        admin.execute("create database application")
    assert conninfo_to_dict(site.embedded.url)["dbname"] == "cairnfs"
    return site.embedded.url.replace("/cairnfs?", "/application?")


@pytest.fixture
def app(site, here, app_url):
    with connect(app_url) as connection:
        connection.execute(
            "set timezone = 'UTC'; drop schema if exists public, sales cascade; create schema public"
        )
        connection.execute("grant usage on schema public to public")
        yield (made := App(site, here, app_url, connection))
    # Every mount keeps connections to a source for as long as it is there.
    if made.is_shown:
        site.call("source", "remove", made.path)


@pytest.fixture(scope="session")
def keys(s3):
    return s3.environment()["AWS_ACCESS_KEY_ID"], s3.environment()["AWS_SECRET_ACCESS_KEY"]


@pytest.fixture(scope="session")
def client(s3, keys):
    s3.make_bucket("media")
    with closing(
        boto3.Session(*keys, region_name="us-east-1").client("s3", endpoint_url=s3.endpoint)
    ) as made:
        yield made


@pytest.fixture
def remote(client, s3):
    return Remote(client, "media", s3.endpoint)


@pytest.fixture
def add(site, here, planner, remote):
    def add(*options, url=remote.url):
        site.call("source", "add", f"{here}/media", url, *options)
        return planner / "media"

    return add


@pytest.fixture
def memory():
    with closing(MemoryS3()) as server:
        server.url = f"s3://memory?endpoint={server.endpoint}"
        yield server
