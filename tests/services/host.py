"""What test servers take from the machine: a cache of downloads and a loopback port."""

import os
import socket
from pathlib import Path


def downloads() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cairnfs"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
