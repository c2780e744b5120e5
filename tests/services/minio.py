"""A real S3 server on loopback."""

import http.client
import secrets
import subprocess
import time
from contextlib import closing
from pathlib import Path

import boto3

from backends.system.conda import CondaEnvironment
from tests.services.host import downloads, free_port

REGION = "us-east-1"


class Minio:
    def __init__(self, folder: Path) -> None:
        self.port = free_port()
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self._folder = folder
        self._access_key = "cairnfs-test"
        self._secret_key = secrets.token_hex(16)
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        if self._process:
            return
        packages = CondaEnvironment(Path(__file__).with_name("minio.lock"), downloads())
        packages.install(print)
        data, log = self._folder / "data", self._folder / "minio.log"
        data.mkdir(parents=True, exist_ok=True)
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                [packages.program("minio"), "server", "--quiet", "--address", f"127.0.0.1:{self.port}", data],
                env={
                    "HOME": str(self._folder),
                    "MINIO_ROOT_USER": self._access_key,
                    "MINIO_ROOT_PASSWORD": self._secret_key,
                    "MINIO_BROWSER": "off",
                    "MINIO_UPDATE": "off",
                    "MINIO_CALLHOME_ENABLE": "off",
                },
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        deadline = time.monotonic() + 60
        while not self._ready():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"MinIO did not start:\n{log.read_text()}")
            time.sleep(0.02)

    def stop(self) -> None:
        """Ends it at once, as an outage would."""
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None

    def make_bucket(self, name: str) -> None:
        session = boto3.Session(self._access_key, self._secret_key, region_name=REGION)
        with closing(session.client("s3", endpoint_url=self.endpoint)) as client:
            client.create_bucket(Bucket=name)

    def environment(self) -> dict[str, str]:
        return {
            "AWS_ACCESS_KEY_ID": self._access_key,
            "AWS_SECRET_ACCESS_KEY": self._secret_key,
            "AWS_REGION": REGION,
            "AWS_DEFAULT_REGION": REGION,
            "AWS_ENDPOINT_URL": self.endpoint,
            # It outranks the general setting, so the developer's own must not show through.
            "AWS_ENDPOINT_URL_S3": self.endpoint,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def _ready(self) -> bool:
        try:
            with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=5)) as connection:
                connection.request("GET", "/minio/health/cluster")
                return connection.getresponse().status == http.HTTPStatus.OK
        except OSError:
            return False
