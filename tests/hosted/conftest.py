"""One provider, one home that owns a database there, and one that has joined it. Both use the pooler."""

import secrets
from contextlib import closing

import pytest

from tests.hosted.servers import Provider
from tests.services.endpoints import KEY
from tests.site import Site


@pytest.fixture(scope="package")
def provider():
    with closing(Provider()) as servers:
        servers.start()
        yield servers


@pytest.fixture(scope="package")
def first(tmp_path_factory, provider, s3, endpoints_server):
    s3.make_bucket(bucket := f"hosted-{secrets.token_hex(4)}")
    with closing(Site(tmp_path_factory.mktemp("first"), **s3.environment(), MODEL_KEY=KEY)) as site:
        site.call("init", "--store", f"s3://{bucket}/prefix", MOUNTCTL_DATABASE=provider.url("app_pooled"))
        site.call("index", "model", "large", "--url", endpoints_server.url, "--key", "env:MODEL_KEY")
        site.call("agent", "add", "remote", "read:/", "write:/shared", "propose:/proposed", "hide:/private")
        yield site


@pytest.fixture(scope="package")
def second(tmp_path_factory, first, s3):
    with closing(Site(tmp_path_factory.mktemp("second"), **s3.environment())) as site:
        site.run("join", "-", stdin=first.call("agent", "invite", "remote"))
        yield site


@pytest.fixture(scope="package")
def near(first):
    """The owner's mount, on the first host."""
    root = first.mount("owner")
    for name in ("shared", "proposed", "private"):
        (root / name).mkdir()
    return root


@pytest.fixture(scope="package")
def far(second, near):
    """The invited agent's mount, on the second host."""
    return second.mount("remote")


@pytest.fixture
def new_host(tmp_path, s3):
    with closing(Site(tmp_path, **s3.environment())) as site:
        yield site
