"""Who a Postgres server runs as, and where that user can go. Postgres refuses to run as root."""

import errno
import os
import pwd
import shutil
import stat
import subprocess
from contextlib import suppress
from pathlib import Path

from backends.errors import CairnError
from backends.system.file_lock import exclusive

SYSTEM_USER = "cairnfs"
SYSTEM_DATA = Path("/var/lib/cairnfs")
SYSTEM_CACHE = Path("/var/cache/cairnfs")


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
