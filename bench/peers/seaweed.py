"""A SeaweedFS server, with its metadata in a Postgres of the same build and settings as ours."""

import http.client
import json
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import boto3
import psycopg
from psycopg.conninfo import conninfo_to_dict

from backends.postgres.admin.embedded import EmbeddedPostgres
from bench.checks import check
from bench.command import say
from bench.deployment import durable_postgres_version
from bench.peers.daemon import running
from tests.services.host import downloads, free_port
from tests.services.minio import REGION

_SERVICES = ("master", "volume", "filer", "s3")
_ACCESS_KEY = "cairnfs-bench"
_TABLE = """
    create table filemeta (
        dirhash bigint, name varchar(65535), directory varchar(65535), meta bytea, primary key (dirhash, name)
    )
"""
_FILER = '''
[postgres]
enabled = true
hostname = "{host}"
port = {port}
username = "{user}"
database = "{dbname}"
sslmode = "disable"
connection_max_idle = 10
connection_max_open = 50
connection_max_lifetime_seconds = 300
enableUpsert = true
upsertQuery = """INSERT INTO "%[1]s" (dirhash, name, directory, meta) VALUES ($1, $2, $3, $4)
  ON CONFLICT (dirhash, name) DO UPDATE SET directory = EXCLUDED.directory, meta = EXCLUDED.meta"""
'''


class Seaweed:
    """Its filer serves its own mounts, and its gateway can be the others' S3 server."""

    def __init__(self) -> None:
        ports: set[int] = set()
        while len(ports) < 2 * len(_SERVICES):
            ports.add(free_port())
        self.http = {service: ports.pop() for service in _SERVICES}
        self.grpc = {service: ports.pop() for service in _SERVICES}
        self.filer = f"127.0.0.1:{self.http['filer']}.{self.grpc['filer']}"
        self.endpoint = f"http://127.0.0.1:{self.http['s3']}"
        self.secret_key = secrets.token_hex(16)

    def make_bucket(self, name: str) -> None:
        session = boto3.Session(_ACCESS_KEY, self.secret_key, region_name=REGION)
        with closing(session.client("s3", endpoint_url=self.endpoint)) as client:
            client.create_bucket(Bucket=name)

    def environment(self) -> dict[str, str]:
        return {
            "AWS_ACCESS_KEY_ID": _ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
            "AWS_DEFAULT_REGION": REGION,
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def ready(self) -> bool:
        """The gateway answers before there is a volume to write to, so both are asked."""
        return _answers(self.http["s3"], "/status") and _answers(self.http["master"], "/dir/assign")


@contextmanager
def running_seaweed(weed: str, folder: Path, versions: dict[str, str]) -> Iterator[Seaweed]:
    (folder / "data").mkdir(parents=True)
    server, postgres = Seaweed(), EmbeddedPostgres(folder / "postgres", downloads())
    with ExitStack() as cleanup:
        cleanup.callback(postgres.destroy)
        postgres.start(say)
        versions["Postgres"] = durable_postgres_version(postgres.url)
        with psycopg.connect(postgres.url) as connection:
            connection.execute(_TABLE)
        (folder / "filer.toml").write_text(_FILER.format_map(conninfo_to_dict(postgres.url)))
        keys = {"accessKey": _ACCESS_KEY, "secretKey": server.secret_key}
        identity = {"name": "bench", "actions": ["Admin", "Read", "Write", "List"], "credentials": [keys]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        for service, port in server.grpc.items():
            # No option moves these sockets.
            cleanup.callback(Path(f"/tmp/seaweedfs-{service}-grpc-{port}.sock").unlink, missing_ok=True)
        cleanup.enter_context(running(_command(weed, folder, server), folder, server.ready))
        # A filer that does not find its configuration falls back to LevelDB, which would be no fair match.
        server.make_bucket("probe")
        with psycopg.connect(postgres.url) as connection:
            stored = connection.execute("select 1 from filemeta where name = 'probe'").fetchone()
        check(stored, "its metadata did not go to Postgres")
        yield server


def _command(weed: str, folder: Path, server: Seaweed) -> list[str]:
    return [
        weed, "-logtostderr", f"-config_dir={folder}", "server", f"-dir={folder / 'data'}",
        "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-metricsPort=0",
        *(f"-{service}.port={port}" for service, port in server.http.items()),
        *(f"-{service}.port.grpc={port}" for service, port in server.grpc.items()),
        # Each bucket takes 7 volumes, so the default maximum of 8 is too few.
        "-volume.max=64",
        "-filer", f"-filer.localSocket={folder / 'filer.sock'}",
        "-s3", "-s3.port.iceberg=0", f"-s3.config={folder / 's3.json'}",
        f"-s3.localSocket={folder / 's3.sock'}",
    ]  # fmt: skip


def _answers(port: int, path: str) -> bool:
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        connection.request("GET", path)
        return connection.getresponse().status == http.HTTPStatus.OK
