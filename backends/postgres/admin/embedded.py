"""The default database: a private Postgres with pgvector, on a socket that only its user can open."""

import errno
import hashlib
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from backends.errors import CairnError
from backends.postgres.admin.cluster import (
    SUPERUSER,
    SYSTEM_DATA,
    Cluster,
    disk_full,
    make_passable,
    make_private,
    reachable,
    reachable_cache,
)
from backends.system.conda import CondaEnvironment
from backends.system.durable import exclusive, write_file

DATABASE = "cairnfs"

_LOCK = Path(__file__).with_name("postgres18.lock")
_PORT = 5432
_SOCKET = f".s.PGSQL.{_PORT}"
_MAX_SOCKET_PATH_LENGTH = 107
_INITDB = [
    "--locale-provider=builtin",
    "--builtin-locale=C.UTF-8",
    "--auth-local=trust",
    "--auth-host=reject",
]
_SETTINGS = {
    "listen_addresses": "",
    "port": str(_PORT),
    "fsync": "on",
    "synchronous_commit": "on",
    "jit": "off",
    "shared_preload_libraries": "plpgsql",
    "max_connections": "300",
    "shared_buffers": "256MB",
    # Rare checkpoints mean few full-page writes, and recycled WAL files are the cheapest to sync.
    "checkpoint_timeout": "15min",
    "min_wal_size": "256MB",
    "max_wal_size": "2GB",
    "random_page_cost": "1.1",
    # Ordinary refusals are SQL errors, which rank below `log`. Statements may hold tokens.
    "log_min_messages": "log",
    "log_min_error_statement": "panic",
    "log_checkpoints": "off",
}


class EmbeddedPostgres:
    """The server of one home. Its data is in `folder`, unless the server's user cannot reach that.

    Then it is in a folder of SYSTEM_DATA, which `folder/system-id` names and whose `home` points back.
    """

    def __init__(self, folder: Path, downloads: Path) -> None:
        self._folder = folder.resolve()
        self._downloads = downloads
        self._system_id = self._folder / "system-id"
        self._created = self._folder / "created"

    @property
    def url(self) -> str:
        host = quote(str(self._socket_folder()), safe="/")
        return f"postgresql://{SUPERUSER}@/{DATABASE}?host={host}&port={_PORT}"

    @property
    def folders(self) -> list[Path]:
        """Whoever reaches one of these has the whole database."""
        return [self._folder, SYSTEM_DATA, self._socket_folder()]

    def program(self, name: str) -> Path:
        """Where a program such as psql is, once `start` has installed it."""
        return self._environment().program(name)

    def exists(self) -> bool:
        return self._cluster().exists()

    def running(self) -> bool:
        return self._cluster().running()

    def start(self, say: Callable[[str], None]) -> None:
        with self._changing():
            environment = self._environment()
            environment.install(say)
            programs = environment.prefix / "bin"
            self._place()
            cluster = self._cluster()
            if not cluster.exists():
                self._create(cluster, programs, say)
            if not self._created.exists():
                write_file(self._created, b"")

            sockets = self._socket_folder()
            make_private(sockets)
            if cluster.running() and not (sockets / _SOCKET).exists():
                cluster.stop()
            settings = _SETTINGS | {"unix_socket_directories": f'"{sockets}"'}
            cluster.start(programs, settings, stale=[sockets / _SOCKET, sockets / f"{_SOCKET}.lock"])

    def stop(self) -> None:
        if self._folder.exists():
            with self._changing():
                self._cluster().stop()

    def destroy(self) -> None:
        if not self._folder.exists():
            return
        with self._changing():
            base, cluster = self._base(), self._cluster()
            cluster.stop()
            self._created.unlink(missing_ok=True)
            # Renamed first, so that an interruption cannot leave half a database that counts as one.
            unfinished = cluster.data.with_suffix(".new")
            shutil.rmtree(unfinished, ignore_errors=True)
            with suppress(FileNotFoundError):
                cluster.data.rename(unfinished)
            for folder in (self._socket_folder(), base, self._folder):
                with suppress(FileNotFoundError):
                    shutil.rmtree(folder)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with exclusive(self._folder / "change.lock"):
                self._refuse_copy()
                yield
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise disk_full(Path(error.filename or self._folder)) from error
            raise CairnError(
                error.errno or errno.EIO,
                f"The embedded Postgres cannot use {error.filename or self._folder} ({error.strerror}): "
                "fix that, or set MOUNTCTL_HOME to a folder that you own.",
            ) from error

    def _environment(self) -> CondaEnvironment:
        return CondaEnvironment(_LOCK, reachable_cache(self._downloads))

    def _cluster(self) -> Cluster:
        return Cluster(self._base())

    def _base(self) -> Path:
        return SYSTEM_DATA / self._system_id.read_text().strip() if self._system_id.exists() else self._folder

    def _socket_folder(self) -> Path:
        beside = self._base() / "socket"
        fits = len(bytes(beside / _SOCKET)) <= _MAX_SOCKET_PATH_LENGTH
        # libpq splits a host at commas, and Postgres's own list syntax gives quotes a meaning.
        if fits and str(beside).isprintable() and not set(',"') & set(str(beside)):
            return beside
        # Not TMPDIR or XDG_RUNTIME_DIR: every process must find the same folder, also after a logout.
        return Path("/var/tmp") / f"cairnfs-{hashlib.sha256(bytes(beside)).hexdigest()[:16]}"

    def _place(self) -> None:
        if not self._system_id.exists():
            if reachable(self._folder):
                return
            if self.exists():
                raise CairnError(
                    errno.EACCES,
                    f"Postgres does not run as root, and its user can no longer reach {self._folder}: "
                    "give others search permission (chmod o+x) on it and on the folders above it.",
                )
            write_file(self._system_id, secrets.token_hex(8).encode())
        make_passable(SYSTEM_DATA)
        write_file(make_passable(self._base()) / "home", bytes(self._folder))

    def _refuse_copy(self) -> None:
        """A home that was moved keeps its data in SYSTEM_DATA, but a copy must not share the original's."""
        with suppress(FileNotFoundError):
            other = Path(os.fsdecode((self._base() / "home").read_bytes())) / self._system_id.name
            if not other.samefile(self._system_id) and other.read_bytes() == self._system_id.read_bytes():
                raise CairnError(
                    errno.EEXIST,
                    f"{self._folder} is a copy of {other.parent}, whose database is in {self._base()}: "
                    "remove one of the two folders.",
                )

    def _create(self, cluster: Cluster, programs: Path, say: Callable[[str], None]) -> None:
        if self._created.exists():
            raise CairnError(
                errno.ENOENT,
                f"The database in {cluster.data} is gone: put it back, "
                f"or remove {self._folder} to start with an empty one.",
            )
        say(f"Creating a private Postgres database in {cluster.data}.")
        cluster.create(programs, _INITDB, f"create database {DATABASE}")
