"""An application's database inside the embedded server. Each test has a schema of its own."""

import itertools
import secrets

import pytest

from backends.postgres.driver.connection import connect
from tests.backends.tables.application import Application

_numbers = itertools.count()


@pytest.fixture(scope="session")
def application_url(site):
    name = f"application_{secrets.token_hex(4)}"
    with connect(site.embedded.url) as admin:
        admin.execute(f"create database {name}")
    url = site.embedded.url.replace("/cairnfs?", f"/{name}?")
    with connect(url) as admin:
        admin.execute(f"alter database {name} set synchronous_commit = off")
        # Unlike what the source asks for, so that nothing passes by luck.
        admin.execute(f"alter database {name} set timezone = 'Asia/Tokyo'")
        admin.execute(f"alter database {name} set datestyle = 'German'")
        admin.execute(f"alter database {name} set bytea_output = 'escape'")
        admin.execute(f"alter database {name} set extra_float_digits = -3")
        admin.execute("create extension vector; create extension hstore")
    return url


@pytest.fixture
def app(application_url):
    application = Application(application_url, f"app_{next(_numbers)}_{secrets.token_hex(2)}")
    yield application
    application.admin.close()
