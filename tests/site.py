"""One host's installation, driven as a user drives it: a home, mountctl, and real mounts."""

import json
import os
import subprocess
import time
from contextlib import nullcontext
from pathlib import Path
from subprocess import PIPE
from unittest.mock import patch

from click.testing import CliRunner, Result

from backends.postgres.admin.embedded import EmbeddedPostgres
from backends.postgres.driver.spares import keeping_spares
from backends.system.keyring import Keyring
from tests.services.forking import MOUNTCTL, Forked
from tests.services.host import downloads
from vfs.cli.main import mountctl
from vfs.host.settings import Home, read_config
from vfs.host.worker import workers

# On a busy machine a worker is slow even to start, and its indexer more so.
WORKER_SECONDS = 40


def soon(probe, seconds=5):
    """Waits until `probe` returns something true, and returns that."""
    deadline = time.monotonic() + seconds
    while True:
        began = time.monotonic()
        try:
            if result := probe():
                return result
        except OSError as error:
            result = error
        assert time.monotonic() < deadline, f"still {result!r} after {seconds} s"
        # A probe that is a command or a new connection would take the processor from what it waits for.
        time.sleep(min(max(4 * (time.monotonic() - began), 0.01), 0.4))


def shell(script, *, check=True, timeout=60, **variables):
    """Runs bash with `variables` in its environment, from outside any mount.

    With `check`, every command must succeed, except where `set -e` does not look: after `!` or before `&&`.
    """
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(
        ["bash", "-ec" if check else "-c", script], capture_output=True, text=True, errors="replace",
        env=environment, cwd="/", timeout=timeout, stdin=subprocess.DEVNULL, check=False,
    )  # fmt: skip
    assert not check or done.returncode == 0, done.stderr
    return done


class Site:
    def __init__(self, folder: Path, **environment: str) -> None:
        self.folder = folder
        self.home = folder / "home"
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("MOUNTCTL_", "AWS_", "PG"))}
        self.environment = inherited | {"MOUNTCTL_HOME": str(self.home), "AWS_EC2_METADATA_DISABLED": "true"}
        self.environment |= environment
        # Parts of warnings that a test has provoked on purpose.
        self.expected_warnings: list[str] = []

    @property
    def embedded(self) -> EmbeddedPostgres:
        return EmbeddedPostgres(self.home / "postgres", downloads())

    @property
    def keyring(self) -> Keyring:
        return Keyring(str(self.home / "secrets.key"))

    def run(self, *arguments, check=True, stdin="", **environment):
        """mountctl as a process. Whether it fails or not, it must not show a traceback."""
        with Forked(
            [*MOUNTCTL, *map(str, arguments)], stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True,
            errors="replace", env=self.environment | environment, cwd=self.folder,
        ) as process:  # fmt: skip
            try:
                output = process.communicate(stdin, timeout=110)
            finally:
                process.kill()
        done = subprocess.CompletedProcess(process.args, process.returncode, *output)
        assert "Traceback" not in done.stderr, done.stderr
        assert not check or done.returncode == 0, done.stderr
        return done

    def call(self, *arguments, **environment) -> str:
        return self.invoke(*arguments, **environment).stdout

    def invoke(self, *arguments, **environment) -> Result:
        """mountctl in this process, which is much quicker. A failure raises its CairnError."""
        variables = self.environment | environment
        # Most of a call's cost is its new connection. Tests of other servers count those, or cut them.
        is_embedded = "MOUNTCTL_DATABASE" not in variables and (self.home / "postgres").exists()
        with (
            patch.dict(os.environ, variables, clear=True),
            keeping_spares() if is_embedded else nullcontext(),
        ):
            result = CliRunner().invoke(mountctl, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result

    def json(self, *arguments, **environment):
        return json.loads(self.call("--json", *arguments, **environment))

    def mount(self, agent, *options, name=None, **environment) -> Path:
        path = self.folder / (name or agent)
        self.call("mount", agent, path, *options, **environment)
        return path

    def pid(self, mount: Path) -> int:
        return next(entry["pid"] for entry in self.json("status")["mounts"] if entry["path"] == str(mount))

    def stop_workers(self) -> None:
        workers.stop_all(Home(self.home, self.home, self.home, self.home))

    def _has_joined(self) -> bool:
        return "token" in read_config(Home(self.home / "config.toml", self.home, self.home, self.home))

    def close(self) -> None:
        """Fails on a damaged workspace, or on a warning in a process's log that no test expected."""
        try:
            self.stop_workers()
            state = self.json("status")
            for entry in state["mounts"] + state["stopped"]:
                self.call("unmount", "--force", entry["path"])
            if state["running"] and not (self.environment.get("MOUNTCTL_TOKEN") or self._has_joined()):
                self.call("fsck")
        finally:
            self.embedded.destroy()
        for log in (*self.home.glob("mounts/*.log"), *self.home.glob("workers/*.log")):
            text = log.read_text(errors="replace")
            surprises = [
                line
                for line in text.splitlines()
                if any(word in line for word in (" WARNING ", " ERROR ", "Traceback"))
                and not any(expected in line for expected in self.expected_warnings)
            ]
            assert not surprises, text[-4000:]
