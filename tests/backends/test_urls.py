"""A database URL keeps its meaning when its login is taken out or replaced."""

import pytest
from psycopg.conninfo import conninfo_to_dict

from backends.postgres.driver.urls import with_login, without_password


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ada:hunter2@db.example:6543/app?sslrootcert=/etc/c++/root.crt",
        "postgresql://ada:hunter2@[::1]:5432,db.example:5433/app?options=-c%20jit%3Doff",
        "postgres:///app?host=/run/a+b&user=ada&%70assword=hunter2",
    ],
)
def test_only_the_login_changes(url):
    options = conninfo_to_dict(url)
    assert conninfo_to_dict(without_password(url)) | {"password": "hunter2"} == options
    assert "hunter2" not in without_password(url)
    login = {"user": "mount", "password": "a/b@c+d"}
    assert conninfo_to_dict(with_login(url, **login, database="app")) == options | login


@pytest.mark.parametrize(
    "option", ["sslpassword", "oauth_client_secret", "scram_client_key", "scram_server_key"]
)
def test_no_secret_of_libpq_is_shown(option):
    url = f"postgresql://db.example/app?{option}=hunter2"
    assert conninfo_to_dict(url)[option] == "hunter2"
    assert without_password(url) == "postgresql://db.example/app"
