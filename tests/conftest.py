"""Real servers and mounts. Starting a mount takes a second, so most tests share the same few."""

import itertools
import secrets
from contextlib import closing
from unittest.mock import patch

import pytest

from tests.rules.team import COMPANIES, PEOPLE, Team, record
from tests.services.clusters import copying_new_clusters
from tests.services.endpoints import Endpoints
from tests.services.forking import Forked, forking
from tests.services.minio import Minio
from tests.site import Site
from vfs.host.interpreter import collect_as_usual, collect_rarely

_numbers = itertools.count()

# Each of these folders has servers of its own, which only one process should have to start. They run first:
# they are long, and a worker that they start on the shared site indexes all that has been written there.
_KEPT_TOGETHER = ["sources", "server", "workflows", "search", "hosted", "backup", "sync", "upgrade"]
# Long tests come next and the quickest last, so that no process is left working alone at the end.
_FIRST = [*_KEPT_TOGETHER, "hidden", "test_manual.py", "faults", "systemd", "sandbox"]
_LAST = ["rules", "transfer", "fuzz", "formats"]
_ORDER = [*_FIRST, None, *_LAST]


def pytest_sessionstart():
    collect_rarely()


def pytest_collection_finish():
    collect_as_usual()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    def folder(item):
        return item.nodeid.partition("::")[0].split("/")[1]

    items.sort(key=lambda item: _ORDER.index(folder(item) if folder(item) in _ORDER else None))
    for item in items:
        is_kept = folder(item) in _KEPT_TOGETHER
        item.add_marker(pytest.mark.xdist_group(folder(item) if is_kept else item.module.__name__))


@pytest.fixture(scope="session", autouse=True)
def _one_initdb(tmp_path_factory):
    with copying_new_clusters(tmp_path_factory.mktemp("template") / "data"):
        yield


@pytest.fixture(scope="session", autouse=True)
def _one_import():
    with forking():
        yield


@pytest.fixture
def unforked():
    """For a test that reads a process's arguments or environment in /proc, which has the fork server's."""
    with patch.object(Forked, "servers", None):
        yield


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    server = Minio(tmp_path_factory.mktemp("s3"))
    server.start()
    yield server
    server.stop()


@pytest.fixture(scope="session")
def endpoints_server():
    with closing(Endpoints()) as server:
        yield server


@pytest.fixture
def endpoints(endpoints_server):
    endpoints_server.reset()
    yield endpoints_server
    endpoints_server.reset()


@pytest.fixture(scope="session")
def site(tmp_path_factory, s3):
    """The embedded database with an S3 store. Tests must leave it running and sound."""
    bucket = f"site-{secrets.token_hex(4)}"
    s3.make_bucket(bucket)
    with closing(Site(tmp_path_factory.mktemp("site"), **s3.environment())) as shared:
        shared.call("init", "--store", f"s3://{bucket}/prefix")
        # A worker that one test starts indexes what all have written, and embedding that takes minutes.
        shared.call("index", "model", "none")
        yield shared


@pytest.fixture
def new_site(tmp_path):
    """A home in which nothing has been run yet."""
    with closing(Site(tmp_path)) as own:
        yield own


@pytest.fixture(scope="session")
def planner_root(site):
    """Its view is all of the workspace, by the shortest way through the checks."""
    site.call("agent", "add", "planner", "write:/")
    return site.mount("planner")


@pytest.fixture(scope="session")
def executor_root(site):
    """Its view is as good as all of the workspace, but every check runs."""
    site.call("agent", "add", "executor", "write:/", "hide:/hidden-from-executor")
    return site.mount("executor")


@pytest.fixture(scope="session")
def guest_root(site):
    """A test gives this agent its rules, with `agent set`."""
    site.call("agent", "add", "guest")
    return site.mount("guest")


@pytest.fixture
def here(planner_root):
    """The workspace path of a new, empty folder."""
    name = f"test-{next(_numbers)}"
    (planner_root / name).mkdir()
    return f"/{name}"


@pytest.fixture
def planner(planner_root, here):
    return planner_root / here[1:]


@pytest.fixture
def executor(executor_root, here):
    return executor_root / here[1:]


@pytest.fixture
def guest(guest_root, here):
    return guest_root / here[1:]


@pytest.fixture(scope="session")
def whole_team(site):
    return Team(site, "ruled")


@pytest.fixture
def team(whole_team):
    yield whole_team.begin()
    whole_team.end()


@pytest.fixture
def crm(team):
    team.write(
        {
            "companies/BASE.yaml": COMPANIES,
            "people/BASE.yaml": PEOPLE,
            "companies/acme.md": record(name="Acme"),
            "people/ada.md": record(name="Ada", email="ada@acme.example", company="acme"),
        }
    )
    return team
