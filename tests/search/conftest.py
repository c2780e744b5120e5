"""A home of search's own, so that its worker and model disturb no other test."""

import itertools
import secrets
from contextlib import closing

import pytest

from tests.services.endpoints import KEY
from tests.site import Site

_numbers = itertools.count()


class Finder:
    """One test's folder, as the owner and as a guest have it mounted. Paths start at that folder."""

    def __init__(self, site, roots):
        self.site, (self.root, self.guest_root) = site, roots
        self.here = f"/test-{next(_numbers)}"
        self.own, self.guest = self.root / self.here[1:], self.guest_root / self.here[1:]
        self.own.mkdir()

    def write(self, **files):
        self.put({f"{name}.md": text for name, text in files.items()})

    def put(self, files):
        for name, content in files.items():
            (self.own / name).parent.mkdir(parents=True, exist_ok=True)
            (self.own / name).write_bytes(content.encode() if isinstance(content, str) else content)

    def wait(self):
        return self.site.json("index", "--wait")

    def hits(self, query, *options, path=""):
        found = self.site.json("search", *options, "--", query, f"{self.here}/{path}")
        return [hit | {"path": hit["path"].removeprefix(f"{self.here}/")} for hit in found]

    def paths(self, query, *options, path=""):
        return [hit["path"] for hit in self.hits(query, *options, path=path)]

    def through(self, root, name, *, folder="search"):
        """The lines of a file in .vfs that are about this test's folder."""
        lines = (root / ".vfs" / folder / name).read_text().splitlines()
        return [
            line.removeprefix(f"{self.here}/") for line in lines if line.startswith((f"{self.here}/", "#"))
        ]


@pytest.fixture(scope="package")
def search_site(tmp_path_factory, s3, endpoints_server):
    bucket = f"search-{secrets.token_hex(4)}"
    s3.make_bucket(bucket)
    with closing(Site(tmp_path_factory.mktemp("search"), **s3.environment(), MODEL_KEY=KEY)) as site:
        site.call("init", "--store", f"s3://{bucket}/prefix")
        site.call("index", "model", "large", "--url", endpoints_server.url, "--key", "env:MODEL_KEY")
        site.call("agent", "add", "guest")
        yield site


@pytest.fixture(scope="package")
def search_roots(search_site):
    return search_site.mount("owner"), search_site.mount("guest")


@pytest.fixture
def finder(search_site, search_roots, endpoints):
    return Finder(search_site, search_roots)
