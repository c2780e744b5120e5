"""The S3 server that a benchmark stores its content in."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from bench.checks import BenchError
from tests.services import minio


class S3Server(Protocol):
    endpoint: str

    def make_bucket(self, name: str) -> None: ...

    def environment(self) -> dict[str, str]: ...


@contextmanager
def running_minio(folder: Path, versions: dict[str, str]) -> Iterator[S3Server]:
    server = minio.Minio(folder)
    try:
        try:
            server.start()
        except RuntimeError as error:
            raise BenchError(str(error)) from error
        locked = re.search(r"minio-server-([\d.]+)", Path(minio.__file__).with_suffix(".lock").read_text())
        versions["MinIO"] = locked[1] if locked else "unknown"
        yield server
    finally:
        server.stop()
