"""The oldest supported Postgres, as a user's own server would be: TCP, passwords and no pgvector."""

import secrets
import shutil
import tempfile
import weakref
from pathlib import Path

from backends.postgres.admin.cluster import SUPERUSER, Cluster, make_passable, reachable, reachable_cache
from backends.system.conda import CondaEnvironment
from tests.services.host import downloads, free_port


class Postgres15:
    """Restarts on the same port and data. The data goes when this object does, or the process exits."""

    def __init__(self) -> None:
        self.port = free_port()
        self._password = secrets.token_hex(16)
        self.superuser_url = f"postgresql://{SUPERUSER}:{self._password}@127.0.0.1:{self.port}/postgres"
        parent = None if reachable(Path(tempfile.gettempdir()).resolve()) else "/tmp"
        folder = make_passable(Path(tempfile.mkdtemp(prefix="cairnfs-postgres15-", dir=parent)))
        self._cluster = Cluster(folder)
        weakref.finalize(self, _discard, self._cluster, folder)

    def start(self) -> None:
        packages = CondaEnvironment(Path(__file__).with_name("postgres15.lock"), reachable_cache(downloads()))
        packages.install(print)
        programs = packages.prefix / "bin"
        if not self._cluster.exists():
            options = ["--no-sync", "--auth-local=reject", "--auth-host=scram-sha-256"]
            self._cluster.create(programs, options, f"alter role {SUPERUSER} password '{self._password}'")
        settings = {"listen_addresses": "127.0.0.1", "port": str(self.port), "unix_socket_directories": ""}
        self._cluster.start(programs, settings)

    def stop(self) -> None:
        self._cluster.stop()


def _discard(cluster: Cluster, folder: Path) -> None:
    cluster.stop()
    shutil.rmtree(folder)
