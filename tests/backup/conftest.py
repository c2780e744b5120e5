"""An embedded database with a folder store to back up, and an older Postgres with S3 to restore into."""

import os
import random
import secrets
import subprocess
import sys
from contextlib import closing

import pytest

from backends.postgres.driver.connection import connect
from tests.services.postgres15 import Postgres15
from tests.site import MOUNTCTL, Site

LARGE = random.Random(1).randbytes(300_000)
# mountctl, killed when it first calls the function that is named.
KILLED = """
import os, pkgutil, sys
owner, name = sys.argv.pop(1).rsplit(".", 1)
setattr(pkgutil.resolve_name(owner), name, lambda *_: os.kill(os.getpid(), 9))
from vfs.cli import main
main()
"""


@pytest.fixture(scope="package")
def origin(tmp_path_factory):
    """`root` is the owner's mount."""
    with closing(Site(tmp_path_factory.mktemp("origin"))) as own:
        own.call("init")
        own.call("index", "model", "none")
        own.root = own.mount("owner")
        (own.root / "large").write_bytes(LARGE)
        yield own


@pytest.fixture(scope="package")
def backup(origin):
    origin.call("backup", "create", path := origin.folder / "first.tar")
    return path


@pytest.fixture(scope="package")
def hosted_server():
    server = Postgres15()
    server.start()
    yield server
    server.stop()


@pytest.fixture
def target(hosted_server, s3, tmp_path):
    """A new home that is told of an empty database, for a role with no powers, and of an empty bucket."""
    name = f"app{secrets.token_hex(4)}"
    with connect(hosted_server.superuser_url) as connection:
        connection.execute(f"create role {name} login password '{name}'")
        connection.execute(f"alter role {name} set datestyle = 'SQL, DMY'")
        connection.execute(f"create database {name}")
        connection.execute(f"grant create on database {name} to {name}")
    s3.make_bucket(name)
    (tmp_path / "target").mkdir()
    url = f"postgresql://{name}:{name}@127.0.0.1:{hosted_server.port}/{name}"
    own = Site(
        tmp_path / "target", MOUNTCTL_DATABASE=url, MOUNTCTL_STORE=f"s3://{name}/p", **s3.environment()
    )
    own.url = url
    yield own
    if rows(url, "select from pg_tables where tablename = 'migration'"):
        own.close()


def kill(site, function, *arguments):
    command = [sys.executable, "-c", KILLED, function, *map(str, arguments)]
    done = subprocess.run(command, env=site.environment, cwd=os.path.dirname(MOUNTCTL[1]), check=False)
    assert done.returncode == -9


def exported(site):
    site.call("export", "/large", site.folder / "out")
    return (site.folder / "out/large").read_bytes()


def rows(url, query):
    with connect(url) as connection:
        connection.execute("set search_path = cairnfs; set timezone = 'UTC'; set datestyle = 'ISO'")
        cursor = connection.execute(query)
        return cursor.fetchall() if cursor.description is not None else []
