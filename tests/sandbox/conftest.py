from pathlib import Path

import pytest
from psycopg.conninfo import conninfo_to_dict

from tests.sandbox.world import World
from tests.site import MOUNTCTL


@pytest.fixture(scope="session")
def world(site):
    """Its agent is `visitor`."""
    site.call("agent", "add", "visitor")
    server = conninfo_to_dict(site.embedded.url)
    with World(Path(f"{server['host']}/.s.PGSQL.{server['port']}"), MOUNTCTL) as made:
        yield made
