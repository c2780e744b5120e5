"""One Postgres data folder, its server process and the user that runs it, since Postgres refuses root.

Callers keep two changes from running at once.
"""

import errno
import fcntl
import os
import pwd
import re
import shutil
import signal
import stat
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from backends.errors import CairnError
from backends.system.durable import exclusive, sync_folder

SUPERUSER = "postgres"

_POLL_SECONDS = 0.01
_EXIT_SECONDS = 60
_RECOVERY_SECONDS = 600
_PID_LINE, _STATUS_LINE = 0, 7
_NO_SPACE = re.compile("No space left on device|Disk quota exceeded|Check free disk space")

SYSTEM_USER = "cairnfs"
SYSTEM_DATA = Path("/var/lib/cairnfs")
SYSTEM_CACHE = Path("/var/cache/cairnfs")


class Cluster:
    """One Postgres server. It keeps `data`, `postgres.log` and `processes.lock` in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.data = folder / "data"
        self.log = folder / "postgres.log"
        self._lock = folder / "processes.lock"
        self._pid_file = self.data / "postmaster.pid"

    def exists(self) -> bool:
        return self.data.exists()

    def running(self) -> bool:
        return self._pid() is not None

    def create(self, programs: Path, options: Sequence[str], statement: str) -> None:
        """Runs initdb with `options`, then `statement`. The data folder appears only once both are done."""
        unfinished = self.data.with_suffix(".new")
        initdb = (programs / "initdb", "-D", unfinished, "-U", SUPERUSER, "-E", "UTF8", "--locale=C.UTF-8")
        single_user = (programs / "postgres", "--single", "-D", unfinished, "-c", "exit_on_error=on")
        with self._claim() as lock:
            shutil.rmtree(unfinished, ignore_errors=True)
            make_private(unfinished)
            self._run([*initdb, *options], lock)
            self._run([*single_user, "postgres"], lock, statement)
            unfinished.rename(self.data)
            sync_folder(self.data.parent)

    def start(self, programs: Path, settings: Mapping[str, str], stale: Sequence[Path] = ()) -> None:
        """Returns when the server accepts connections. `stale` is what a dead one may have left behind."""
        if self._await_ready():
            return
        command: list[str | Path] = ["setsid", "--fork", programs / "postgres", "-D", self.data]
        command += [f"--{name}={value}" for name, value in settings.items()]
        with self._claim() as lock:
            for path in (self._pid_file, *stale):
                path.unlink(missing_ok=True)
            with suppress(FileNotFoundError):
                self.log.replace(self.log.with_suffix(".log.old"))
            self._run(command, lock)
        if not self._await_ready():
            raise self._failure()

    def stop(self) -> None:
        if pid := self._pid():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGINT)
        if self._lock.exists():
            with self._claim():
                pass

    def _pid(self) -> int | None:
        pid = self._pid_file_line(_PID_LINE)
        if not (pid.isdigit() and self._in_use()):
            return None
        try:
            command = Path(f"/proc/{pid}/cmdline").read_bytes()
        except OSError:
            return None
        return int(pid) if command.partition(b"\0")[0].endswith(b"/postgres") else None

    def _pid_file_line(self, number: int) -> str:
        try:
            return self._pid_file.read_text(errors="replace").split("\n")[number].strip()
        except (FileNotFoundError, IndexError):
            return ""

    def _in_use(self) -> bool:
        try:
            with self._lock.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def _await_ready(self) -> bool:
        """False once no process is left that could become ready."""
        deadline = time.monotonic() + _RECOVERY_SECONDS
        while self._in_use():
            if self._pid_file_line(_STATUS_LINE) == "ready" and self.running():
                return True
            if time.monotonic() > deadline:
                raise CairnError(
                    errno.ETIMEDOUT, f"Postgres is still not ready: see why in {self.log}, and try again."
                )
            time.sleep(_POLL_SECONDS)
        return False

    @contextmanager
    def _claim(self) -> Iterator[int]:
        """Waits until no process works on the data, and yields the lock for the next one to inherit."""
        deadline = time.monotonic() + _EXIT_SECONDS
        with open(self._lock, "ab", opener=_private) as file:
            while True:
                with suppress(BlockingIOError):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                if time.monotonic() > deadline:
                    raise CairnError(
                        errno.EBUSY,
                        f"Postgres processes still use {self.data}: wait, or end those that "
                        f"`fuser {self._lock}` lists, and try again.",
                    )
                time.sleep(_POLL_SECONDS)
            yield file.fileno()

    def _run(self, command: Sequence[str | Path], lock: int, text: str = "") -> None:
        account = system_account()
        with open(self.log, "ab", opener=_private) as log:
            finished = subprocess.run(
                command,
                input=text.encode(),
                stdout=log,
                stderr=log,
                pass_fds=[lock],
                cwd="/",
                # The caller's PG* settings would redirect the server, and its secrets are no business of it.
                env={"PATH": os.defpath},
                user=account.pw_uid if account else None,
                group=account.pw_gid if account else None,
                extra_groups=[] if account else None,
                check=False,
            )
        if finished.returncode != 0:
            raise self._failure()

    def _failure(self) -> CairnError:
        text = self.log.read_text(errors="replace")
        # A full disk may have kept the reason out of the log.
        if _NO_SPACE.search(text) or shutil.disk_usage(self.log.parent).free < 1 << 20:
            return disk_full(self.log.parent)
        reasons = re.findall(r"(?:FATAL|PANIC|error): +(.*)", text) or text.strip().splitlines()[-1:]
        reason = reasons[0] if reasons else "it gave no reason"
        return CairnError(
            errno.EIO, f"Postgres did not start ({reason}): see {self.log}, fix that and try again."
        )


def disk_full(folder: Path) -> CairnError:
    return CairnError(
        errno.ENOSPC, f"The disk of {folder} is too full for Postgres: free 200 MB and try again."
    )


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def system_account() -> pwd.struct_passwd | None:
    """The user to switch to, added on first use, or None if the caller can run Postgres as itself."""
    if os.geteuid() != 0:
        return None
    with suppress(KeyError):
        return pwd.getpwnam(SYSTEM_USER)
    options = ["--system", "--user-group", "--home-dir", "/nonexistent", "--shell", "/usr/sbin/nologin"]
    with exclusive(make_passable(SYSTEM_DATA) / "useradd.lock"), suppress(FileNotFoundError):
        useradd = shutil.which("useradd") or "/usr/sbin/useradd"
        subprocess.run([useradd, *options, SYSTEM_USER], capture_output=True, check=False)
    try:
        return pwd.getpwnam(SYSTEM_USER)
    except KeyError:
        raise CairnError(
            errno.EPERM,
            "Postgres does not run as root, and a user for it could not be added: "
            f"run `useradd {' '.join(options)} {SYSTEM_USER}` and try again.",
        ) from None


def reachable(folder: Path) -> bool:
    """Whether the server's user can pass through `folder`, a resolved path that exists."""
    return os.geteuid() != 0 or all(p.stat().st_mode & stat.S_IXOTH for p in (folder, *folder.parents))


def reachable_cache(downloads: Path) -> Path:
    """`downloads`, or the system's cache if the server's user could not run programs from there."""
    downloads = downloads.resolve()
    if os.geteuid() != 0:
        return downloads
    downloads.mkdir(parents=True, exist_ok=True)
    return downloads if reachable(downloads) else make_passable(SYSTEM_CACHE)


def make_passable(folder: Path) -> Path:
    """Makes a folder that is ours alone to manage, open to the server's user whatever the umask."""
    folder.mkdir(exist_ok=True)
    folder.chmod(0o755)
    return folder


def make_private(folder: Path) -> None:
    """Makes a folder that only the server's user can open, and refuses one that another user put there."""
    account = system_account()
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid not in (os.geteuid(), account and account.pw_uid):
        raise CairnError(errno.EACCES, f"{folder} is not a folder of this user: move it away and try again.")
    folder.chmod(0o700)
    if account:
        os.chown(folder, account.pw_uid, account.pw_gid, follow_symlinks=False)
