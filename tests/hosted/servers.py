"""Postgres as a provider runs it: TLS only, no superuser for its customer, and PgBouncer in front.

The roles and privileges imitate those that supabase/postgres sets up in migrations/db.
"""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from backends.postgres.admin import embedded
from backends.postgres.admin.cluster import SUPERUSER, Cluster, make_passable, reachable_cache, system_account
from backends.postgres.driver.connection import connect
from backends.system.conda import CondaEnvironment
from tests.services.host import downloads, free_port
from tests.services.proxy import PostgresProxy
from tests.site import soon

CUSTOMER, PASSWORD = "customer", "hunter2hunter2"
API_ROLES = ("anon", "authenticated", "service_role")

_ROLES = f"""
create role {CUSTOMER} login nosuperuser createdb createrole replication bypassrls password '{PASSWORD}';
alter role {CUSTOMER} set search_path = "$user", public, extensions;
create role anon nologin;
create role authenticated nologin;
create role service_role nologin bypassrls;
"""
# Supabase's default privileges hold in public alone. These hold in every schema, which is worse.
_PROJECT = f"""
create schema extensions;
create extension vector schema extensions;
grant all on schema public, extensions to {CUSTOMER};
grant usage on schema public, extensions to {", ".join(API_ROLES)};
""" + "".join(
    f"alter default privileges for role {CUSTOMER} grant all on {kind} to {', '.join(API_ROLES)};"
    for kind in ("tables", "functions", "sequences", "schemas")
)

# Sessions take turns, so that whatever is left in one is missed at once. TLS records are as large as can be.
_POOLER = """
[databases]
{databases}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = {folder}/users
auth_user = {superuser}
pool_mode = transaction
default_pool_size = 4
server_round_robin = 1
pkt_buf = 65536
client_tls_sslmode = allow
client_tls_cert_file = {folder}/server.crt
client_tls_key_file = {folder}/server.key
server_tls_sslmode = require
"""


def connections_of(pid, port) -> int:
    sockets = {os.path.realpath(link).rpartition("[")[2][:-1] for link in Path(f"/proc/{pid}/fd").iterdir()}
    rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:])
    return sum(row[9] in sockets and row[2].endswith(f":{port:04X}") for row in rows)


def make_certificate(folder: Path, name: str) -> Path:
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    files = ["-keyout", folder / f"{name}.key", "-out", folder / f"{name}.crt"]
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command.split(), *names, *files], check=True, capture_output=True)
    return folder / f"{name}.crt"


class Provider:
    """It has the databases `app` and `spare`. The pooler calls them `app_pooled`, `app_session` and so on."""

    def __init__(self) -> None:
        self.port, self.pooler_port = free_port(), free_port()
        self._folder = make_passable(Path(tempfile.mkdtemp(prefix="cairnfs-provider-", dir="/tmp")))
        self._cluster, self._password = Cluster(self._folder), secrets.token_hex(16)
        self._pooler: subprocess.Popen[bytes] | None = None
        self.certificate = make_certificate(self._folder, "server")

    def url(self, database="app", *, user=CUSTOMER, password=PASSWORD):
        port = self.pooler_port if database.endswith(("_pooled", "_session")) else self.port
        login = f"{user}:{password}" if password else user
        options = f"sslmode=verify-full&sslrootcert={self.certificate}"
        return f"postgresql://{login}@127.0.0.1:{port}/{database}?{options}"

    def as_superuser(self, database="app"):
        return connect(self.url(database, user=SUPERUSER, password=self._password))

    def start(self) -> None:
        if account := system_account():
            shutil.chown(self._folder / "server.key", account.pw_uid)
        self._start_postgres()
        with self.as_superuser("postgres") as connection:
            connection.execute(_ROLES)
            for name in ("app", "spare"):
                connection.execute(f"create database {name}")
                connection.execute(f"grant all on database {name} to {CUSTOMER} with grant option")
                with self.as_superuser(name) as inside:
                    inside.execute(_PROJECT)
        self._start_pooler()

    def restart_pooler(self) -> None:
        self._kill_pooler()
        self._start_pooler()

    def close(self) -> None:
        self._kill_pooler()
        self._cluster.stop()
        shutil.rmtree(self._folder)

    def _kill_pooler(self) -> None:
        if self._pooler:
            self._pooler.kill()
            self._pooler.wait()

    def _start_postgres(self) -> None:
        packages = CondaEnvironment(
            Path(embedded.__file__).with_name("postgres18.lock"), reachable_cache(downloads())
        )
        packages.install(print)
        programs = packages.prefix / "bin"
        options = ["--no-sync", "--auth-local=reject", "--auth-host=reject"]
        self._cluster.create(programs, options, f"alter role {SUPERUSER} password '{self._password}'")
        (self._cluster.data / "pg_hba.conf").write_text("hostssl all all 127.0.0.1/32 scram-sha-256\n")
        settings = {"listen_addresses": "127.0.0.1", "port": str(self.port), "unix_socket_directories": ""}
        tls = {"ssl_cert_file": str(self.certificate), "ssl_key_file": str(self._folder / "server.key")}
        self._cluster.start(programs, settings | tls | {"ssl": "on", "fsync": "off"})

    def _start_pooler(self) -> None:
        databases = "\n".join(
            f"{name}_{alias} = host=127.0.0.1 port={self.port} dbname={name} {more}"
            for name in ("app", "spare")
            for alias, more in (("pooled", ""), ("session", "pool_mode=session pool_size=20"))
        )
        files = {
            "users": f'"{SUPERUSER}" "{self._password}"\n',
            "pgbouncer.ini": _POOLER.format(
                databases=databases, port=self.pooler_port, folder=self._folder, superuser=SUPERUSER
            ),
        }
        account = system_account()
        for name, text in files.items():
            (self._folder / name).touch(0o600)
            (self._folder / name).write_text(text)
            if account:
                shutil.chown(self._folder / name, account.pw_uid)
        self.pooler_log = self._folder / "pgbouncer.log"
        with self.pooler_log.open("ab") as log:
            self._pooler = subprocess.Popen(
                [shutil.which("pgbouncer") or "/usr/sbin/pgbouncer", self._folder / "pgbouncer.ini"],
                stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd="/", user=account and account.pw_uid,
            )  # fmt: skip
        soon(lambda: socket.create_connection(("127.0.0.1", self.pooler_port)).close() is None)


class TenantProxy(PostgresProxy):
    """As Supavisor does, it takes only users named ROLE.PROJECT, and passes on ROLE."""

    PROJECT = "abcdefghijklmnopqrst"

    def _read_request(self, stream, *, first):
        name, message = super()._read_request(stream, first=first)
        if first:
            body = message[4:].replace(f".{self.PROJECT}\0".encode(), b"\0")
            if body == message[4:]:
                raise EOFError
            message = (len(body) + 4).to_bytes(4) + body
        return name, message
