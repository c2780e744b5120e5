"""An installation to break: each mount reaches Postgres and S3 through proxies of its own."""

import os
import secrets
import shutil
import signal
from contextlib import suppress
from pathlib import Path

import psycopg
from psycopg.conninfo import conninfo_to_dict

from tests.services.minio import Minio
from tests.services.proxy import PostgresProxy, S3Proxy
from tests.site import Site

COMMIT = "api_commit"


class Host:
    """One agent's mount, and its two ways out."""

    def __init__(self, site: Site, s3: Minio, agent: str, options: tuple[object, ...]) -> None:
        self._site, self._options, self.agent = site, options, agent
        server = conninfo_to_dict(site.embedded.url)
        self.database = PostgresProxy(Path(f"{server['host']}/.s.PGSQL.{server['port']}"))
        self.store = S3Proxy(s3.port)
        endpoint = f"http://127.0.0.1:{self.store.port}"
        self._environment = {
            "MOUNTCTL_DATABASE": f"postgresql://{server['user']}@127.0.0.1:{self.database.port}/"
            f"{server['dbname']}?sslmode=disable&gssencmode=disable",
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ENDPOINT_URL_S3": endpoint,
        }
        self.mount()

    def mount(self) -> None:
        self.root = self._site.mount(self.agent, *self._options, **self._environment)
        self.pid = self._site.pid(self.root)

    def kill(self) -> None:
        os.kill(self.pid, signal.SIGKILL)

    def heal(self) -> None:
        self.database.heal()
        self.store.heal()


class Rig:
    def __init__(self, folder: Path, s3: Minio) -> None:
        bucket = f"faults-{secrets.token_hex(4)}"
        s3.make_bucket(bucket)
        self._s3 = s3
        self.hosts: list[Host] = []
        self.site = Site(folder, **s3.environment())
        self.site.expected_warnings.append("no heartbeat")
        self.cache = self.site.home / "cache"
        self.site.call("init", "--store", f"s3://{bucket}")
        [(data,)] = self.sql("show data_directory")
        self._pid_file = Path(data) / "postmaster.pid"

    def host(self, agent: str, *options: object) -> Host:
        self.site.call("agent", "add", agent, "write:/")
        self.hosts.append(Host(self.site, self._s3, agent, options))
        return self.hosts[-1]

    def fresh_mount(self) -> Path:
        """A mount that has seen nothing, with an empty cache and no proxy."""
        shutil.rmtree(self.cache, ignore_errors=True)
        return self.site.mount("owner", name=f"fresh-{secrets.token_hex(4)}")

    def sql(self, query: str) -> list[tuple]:
        with psycopg.connect(self.site.embedded.url, autocommit=True) as connection:
            return connection.execute(query).fetchall()

    def crash_postgres(self) -> None:
        """kill -9 for the server and all its children, so that none of them can tidy up."""
        server = int(self._pid_file.read_text().partition("\n")[0])
        os.kill(server, signal.SIGSTOP)
        children = []
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                if int(stat.read_text().rpartition(")")[2].split()[1]) == server:
                    children.append(int(stat.parent.name))
        for pid in (*children, server):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def stop_postgres(self) -> None:
        self.site.embedded.stop()

    def start_postgres(self) -> None:
        self.site.embedded.start(lambda _: None)

    def heal(self) -> None:
        for host in self.hosts:
            host.heal()
        self.start_postgres()

    def close(self) -> None:
        """Ends with fsck."""
        try:
            self.heal()
        finally:
            try:
                self.site.close()
            finally:
                for host in self.hosts:
                    host.database.close()
                    host.store.close()
