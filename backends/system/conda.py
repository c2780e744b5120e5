"""Installs the conda-forge packages that a lock names, with no conda on the machine."""

import errno
import hashlib
import json
import os
import platform
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Callable
from pathlib import Path

from backends.errors import CairnError
from backends.system.durable import exclusive

CHANNEL = "conda-forge"
PLATFORMS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}


class CondaEnvironment:
    """The packages of `lock`, in a folder of `cache` that is named for them and so never changes.

    On a processor that the lock has no list for, its `specs` are solved at the first install.
    """

    def __init__(self, lock: Path, cache: Path) -> None:
        self._name = lock.name.partition(".")[0]
        locked = tomllib.loads(lock.read_text())
        packages = locked.get(PLATFORMS.get(platform.machine(), ""), {})
        self._request = json.dumps({"channel": CHANNEL, "specs": locked["specs"], "packages": packages})
        digest = hashlib.sha256(self._request.encode()).hexdigest()
        self.prefix = cache / f"{self._name}-{digest[:12]}"
        self._marker = self.prefix / ".installed"

    def program(self, name: str) -> Path:
        return self.prefix / "bin" / name

    def installed(self) -> bool:
        # The prefix is written into the programs, so a cache that was moved does not count.
        return self._marker.exists() and self._marker.read_bytes() == bytes(self.prefix)

    def install(self, say: Callable[[str], None]) -> None:
        if self.installed():
            return
        try:
            self.prefix.parent.mkdir(parents=True, exist_ok=True)
            with exclusive(self.prefix.with_suffix(".lock")) as lock:
                if not self.installed():
                    say(f"Downloading {self._name} from {CHANNEL} into {self.prefix.parent} (only once).")
                    self._install_afresh(lock)
        except OSError as error:
            raise self._failure(str(error)) from error

    def _install_afresh(self, lock: int) -> None:
        shutil.rmtree(self.prefix, ignore_errors=True)
        # A child process has its own umask, and keeps rattler's threads and memory out of ours.
        # It shares the lock, so that nobody starts again while it outlives a killed parent.
        child = subprocess.run(
            [sys.executable, "-P", str(Path(__file__).with_name("conda_install.py")), self.prefix],
            input=self._request,
            capture_output=True,
            text=True,
            errors="replace",
            umask=0o022,
            pass_fds=[lock],
            check=False,
        )
        if child.returncode != 0:
            shutil.rmtree(self.prefix, ignore_errors=True)
            raise self._failure(" ".join(child.stderr.split()) or f"exit status {child.returncode}")
        # Otherwise a power cut could keep the marker and lose the files.
        subprocess.run(["sync", "--file-system", self.prefix], check=False)
        self._marker.write_bytes(bytes(self.prefix))

    def _failure(self, reason: str) -> CairnError:
        cache = self.prefix.parent
        what = f"Could not install {self._name}"
        if any(os.strerror(code) in reason for code in (errno.ENOSPC, errno.EDQUOT)):
            return CairnError(
                errno.ENOSPC, f"{what}: the disk of {cache} is full; free 500 MB and try again."
            )
        if any(os.strerror(code) in reason for code in (errno.EACCES, errno.EROFS, errno.ENOTDIR)):
            return CairnError(
                errno.EACCES, f"{what}: {cache} cannot be written; make it a folder that you own."
            )
        root_cause = reason.rpartition("Caused by: ")[2]
        return CairnError(
            errno.EIO,
            f"{what} from {CHANNEL} ({root_cause}): check the network and HTTPS_PROXY, and try again.",
        )
