import os
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from psycopg.conninfo import conninfo_to_dict

from tests.services.proxy import PostgresProxy
from tests.systemd.namespaces import Namespace

ROOT = Path(__file__).parents[2]


def proxy_to(site) -> tuple[PostgresProxy, str]:
    server = conninfo_to_dict(site.embedded.url)
    proxy = PostgresProxy(Path(f"{server['host']}/.s.PGSQL.{server['port']}"))
    address = f"{server['user']}@127.0.0.1:{proxy.port}/{server['dbname']}"
    return proxy, f"postgresql://{address}?sslmode=disable&gssencmode=disable"


@pytest.fixture
def public():
    """Other users cannot pass through pytest's folders."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.fixture(scope="session")
def database_over_tcp(site):
    proxy, url = proxy_to(site)
    with closing(proxy):
        yield url


@pytest.fixture
def host(s3, planner_root, database_over_tcp, public, tmp_path):
    """Root on a host with an empty home. It reaches the shared site only by the files in $CREDENTIALS."""
    keys = s3.environment()
    (credentials := tmp_path / "credentials").mkdir()
    (credentials / "cairnfs.database").write_text(f"\ufeff{database_over_tcp}\r\n")
    (credentials / "cairnfs.aws").write_text(
        f"[default]\naws_access_key_id = {keys.pop('AWS_ACCESS_KEY_ID')}\n"
        f"aws_secret_access_key = {keys.pop('AWS_SECRET_ACCESS_KEY')}\n"
    )
    environment = keys | {
        "PATH": f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin",
        "PYTHONPATH": ROOT,
        "MOUNTCTL_HOME": public / "home",
        "CREDENTIALS": credentials,
        "T": public,
    }
    with closing(Namespace(environment)) as namespace:
        namespace.run("mount -t tmpfs -o mode=755 none $T; mkdir $T/{volume,inside}")
        # As systemd makes all of a host's mounts.
        namespace.run("mount -t tmpfs -o mode=755 none $T/volume; mount --make-shared $T/volume")
        yield namespace
        namespace.run('! grep -q " $T/volume/workspace " /proc/mounts || umount -fl $T/volume/workspace')
