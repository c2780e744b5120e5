"""What the first release stored, opened by this version: as a home, and as a backup. See `make.sh`."""

import json
import lzma
import os
import shutil
import subprocess
from contextlib import closing
from functools import partial
from pathlib import Path

import msgspec
import pytest

from backends.postgres.admin.embedded import DATABASE
from backends.postgres.driver.connection import connect
from tests.site import Site
from tests.upgrade.survey import survey
from vfs.host.mounts.records import MountRecord, MountRecords
from vfs.host.settings import Home

FIXTURE = Path(__file__).with_name("format1.tar.xz")
# The folder and the database's socket that the release used.
_TOP, _SOCKET = "/tmp/cairnfs-fixture", "/tmp/cairnfs-fixture/home/postgres/socket"
# As if the fixture had been made a minute ago. Its triggers are then due, and its mounts' leases over.
_SET_CLOCK = """
    create temporary table clock as select now() - interval '1 minute' - max(time) as gap from cairnfs.commit;
    update cairnfs.lease set expires = expires + gap from clock;
    update cairnfs.hold set until = until + gap from clock;
    update cairnfs.workspace set held_until = held_until + gap from clock;
    update cairnfs.sighting set due = due + gap from clock;
    update cairnfs.step set due = due + gap from clock;
    set search_path = cairnfs;
    update procrastinate_jobs set scheduled_at = scheduled_at + gap from clock"""


@pytest.fixture(scope="package")
def released(tmp_path_factory):
    """The fixture's files."""
    folder = tmp_path_factory.mktemp("released")
    # Python's tarfile would round the files' times.
    subprocess.run(["tar", "-x", "-C", folder], input=lzma.decompress(FIXTURE.read_bytes()), check=True)
    return folder


@pytest.fixture(scope="package")
def surveyed(released):
    known = json.loads((released / "survey.json").read_text())
    # The worker goes on with the triggers that were waiting.
    for workflow in known["commands"]["--workspace flows workflow list"]:
        del workflow["last_run"]
    return known


def _execute(url, *scripts):
    with connect(url) as connection:
        for script in scripts:
            connection.execute(script.encode())


def _add_shop(site, released):
    _execute(site.embedded.url, "create database shop")
    url = site.embedded.url.replace(f"/{DATABASE}?", "/shop?")
    _execute(url, (released / "shop.sql").read_text())
    return url


def lay_out_home(site, released):
    """The release's home, moved to the site's folder. Its database runs, and has not been upgraded."""
    shutil.copytree(released / "home", site.home, ignore=shutil.ignore_patterns("mounts"))
    site.embedded.start(print)
    with connect(site.embedded.url) as connection:
        socket = connection.info.host
    dump = (released / "home.sql").read_text().replace(_SOCKET, socket).replace(_TOP, str(site.folder))
    _execute(site.embedded.url, "create role cairnfs_mount_example login", dump, _SET_CLOCK)
    _add_shop(site, released)
    records = MountRecords(Home(site.home, site.home, site.home, site.home))
    for file in (released / "home/mounts").iterdir():
        record = msgspec.json.decode(file.read_bytes(), type=MountRecord)
        records.log_file(path := site.folder / record.path.name)
        records.save(msgspec.structs.replace(record, folder=os.fsencode(path)))


@pytest.fixture(scope="package")
def upgraded(tmp_path_factory, released):
    """The release's home after `up`, which has brought its mounts back. `survey` is from just then."""
    with closing(Site(tmp_path_factory.mktemp("upgraded"))) as site:
        lay_out_home(site, released)
        with connect(site.embedded.url) as connection:
            tables = connection.execute("select tablename from pg_tables where schemaname = 'cairnfs'")
            site.had_rows = {
                name: connection.execute(f"select from cairnfs.{name} limit 1").rowcount > 0
                for (name,) in tables.fetchall()
            }
        site.call("up")
        site.survey = survey(site.folder, partial(site.json, TZ="UTC"))
        yield site


@pytest.fixture(scope="package")
def restored(tmp_path_factory, released):
    """A new home with the release's backup, and the same mounts."""
    with closing(Site(tmp_path_factory.mktemp("restored"))) as site:
        site.call("backup", "restore", released / "backup.tar")
        _execute(site.embedded.url, _SET_CLOCK)
        site.call("source", "set", "/db", _add_shop(site, released))
        site.call("up", site.folder / "owner")
        site.mount("clerk")
        site.mount("learner")
        site.mount("owner", "--workspace", "flows", name="flows")
        site.survey = survey(site.folder, partial(site.json, TZ="UTC"))
        yield site


@pytest.fixture(scope="package", params=["upgraded", "restored"])
def opened(request):
    return request.getfixturevalue(request.param)
