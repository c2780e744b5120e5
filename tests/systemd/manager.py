"""Stands in for systemd's manager: it starts a unit's command as the unit says, and listens."""

import queue
import secrets
import shlex
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

WATCHDOG_SECONDS = 0.4


def settings_of(unit: Path, instance: str = "") -> list[tuple[str, str]]:
    text = "%".join(part.replace("%i", instance) for part in unit.read_text().split("%%"))
    return [tuple(line.split("=", 1)) for line in text.splitlines() if "=" in line and line[0] != "#"]


class Service:
    """`drop_in` is added to the unit's Environment. `program` replaces mountctl."""

    def __init__(self, unit: Path, instance="", *, abstract=False, program=None, **drop_in):
        self._folder = tempfile.TemporaryDirectory(dir="/tmp")
        folder, settings = Path(self._folder.name), settings_of(unit, instance)
        address = f"@cairnfs-test-{secrets.token_hex(8)}" if abstract else str(folder / "notify")
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind(address.replace("@", "\0"))
        self._messages = queue.SimpleQueue()
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()
        environment = {"PATH": "/usr/bin:/bin", "CREDENTIALS_DIRECTORY": str(folder)}
        environment |= {"AWS_EC2_METADATA_DISABLED": "true"}
        for key, value in settings:
            name, _, source = value.partition(":")
            if key == "Environment":
                environment |= dict(word.split("=", 1) for word in shlex.split(value))
            elif key == "LoadCredential" and Path(source).exists():
                (folder / name).write_bytes(Path(source).read_bytes())
            elif key == "SetCredential" and not (folder / name).exists():
                (folder / name).write_text(source.replace("\\n", "\n"))
            elif (key, value) == ("Type", "notify"):
                environment["NOTIFY_SOCKET"] = address
            elif key == "WatchdogSec":
                environment["WATCHDOG_USEC"] = str(int(WATCHDOG_SECONDS * 1e6))
        environment |= drop_in
        command = []
        for word in shlex.split(dict(settings)["ExecStart"]):
            command += environment[word[1:]].split() if word.startswith("$") else [word.replace("$$", "$")]
        self._log = folder / "log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*(program or command[:1]), *command[1:]],
                env=environment, cwd="/", stdin=subprocess.DEVNULL, stdout=log, stderr=log,
            )  # fmt: skip

    def _listen(self) -> None:
        while message := self._socket.recv(4096):
            self._messages.put(message.decode())

    @property
    def log(self) -> str:
        return self._log.read_text()

    def next(self, seconds=30.0) -> str | None:
        with suppress(queue.Empty):
            return self._messages.get(timeout=seconds)
        return None

    def pending(self) -> list[str]:
        return list(iter(lambda: self.next(0), None))

    def await_ready(self) -> None:
        while (message := self.next(0.1)) is None:
            assert self.process.poll() is None, self.log
        assert message == "READY=1"

    def is_fed(self) -> bool:
        self.pending()
        return [self.next(10) for _ in range(3)] == ["WATCHDOG=1"] * 3

    def starves(self) -> bool:
        """Whether it soon stays silent for two whole periods."""
        deadline = time.monotonic() + 5
        while self.next(2 * WATCHDOG_SECONDS):
            if time.monotonic() > deadline:
                return False
        return self.process.poll() is None

    def stop(self) -> None:
        self.pending()
        self.process.send_signal(signal.SIGTERM)
        assert "STOPPING=1" in iter(self.next, None), self.log
        assert self.process.wait(30) == 0, self.log

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self._socket.shutdown(socket.SHUT_RD)
        self._listener.join()
        self._socket.close()
        self._folder.cleanup()
