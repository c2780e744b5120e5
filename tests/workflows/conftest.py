"""A home of workflows' own, so that its worker disturbs no other test."""

import secrets
from contextlib import closing

import pytest

from backends.postgres.driver.connection import connect
from tests.services.receiver import Receiver
from tests.site import Site
from tests.workflows.flows import Flows


@pytest.fixture(scope="package")
def all_flows(tmp_path_factory, s3):
    bucket = f"flows-{secrets.token_hex(4)}"
    s3.make_bucket(bucket)
    with closing(Site(tmp_path_factory.mktemp("flows"), **s3.environment())) as site:
        site.call("init", "--store", f"s3://{bucket}/prefix")
        site.call("index", "model", "none")
        site.call("up")
        yield Flows(site, "flows")


@pytest.fixture
def flows(all_flows):
    yield all_flows.begin()
    all_flows.end()


@pytest.fixture
def receiver(flows):
    with closing(Receiver()) as server:
        flows.call("workflow", "host", "add", server.host)
        yield server
        flows.call("workflow", "host", "remove", server.host)


@pytest.fixture
def table(flows):
    name = f"app{flows.here[1:]}"
    flows.sql(f"create database {name}")
    url = flows.site.embedded.url.replace("/cairnfs?", f"/{name}?")
    with connect(url) as connection:
        connection.execute(
            "create table deal (id int primary key, name text); insert into deal values (1, 'a')"
        )
        flows.call("source", "add", f"{flows.here}/db", url, "--writable", "--every", "1h")
        flows.call("source", "refresh", f"{flows.here}/db")
        yield connection
    flows.call("source", "remove", f"{flows.here}/db")
