import errno
import os
import secrets
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from backends.blobs.store import open_store
from backends.errors import CairnError, OutageError
from tests.services.memory_s3 import MemoryS3
from tests.services.minio import Minio

BLOCK = os.urandom(4 << 20)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Minio(tmp_path_factory.mktemp("minio"))
    server.start()
    server.make_bucket("blocks")
    yield server
    server.stop()


@pytest.fixture
def minio(server, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    no_files = dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"], os.devnull)
    for name, value in (server.environment() | no_files).items():
        monkeypatch.setenv(name, value)
    server.start()
    return server


@pytest.fixture(params=["folder", "s3"])
def store(request, tmp_path):
    if request.param == "folder":
        return open_store(str(tmp_path / "a store"))
    request.getfixturevalue("minio")
    return open_store(f"s3://blocks/{secrets.token_hex(4)}/a prefix")


@pytest.fixture
def answering(minio):
    """A store whose server gives one fixed answer, for faults that MinIO cannot be made to show."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(self.server.answer)

    with HTTPServer(("127.0.0.1", 0), Handler) as fake:
        threading.Thread(target=fake.serve_forever, args=[0.01]).start()

        def make(status, body, missing=0):
            fake.answer = (
                f"HTTP/1.0 {status} X\r\nContent-Length: {len(body) + missing}\r\n\r\n{body}".encode()
            )
            return open_store(f"s3://blocks?endpoint=http://127.0.0.1:{fake.server_port}")

        yield make
        fake.shutdown()


def failure(call, *arguments):
    with pytest.raises(CairnError) as caught:
        call(*arguments)
    return caught.value


def test_blocks_written_in_parallel_read_back(store):
    store.check()
    blocks = {f"w/1/ff/{n}": BLOCK[n:] for n in range(8)} | {"w/empty": b""}
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(store.put, blocks, blocks.values()))
        assert list(pool.map(open_store(store.url).get, blocks)) == list(blocks.values())


def test_a_missing_object_is_enoent(store):
    assert failure(store.get, "w/nothing").errno == errno.ENOENT


def test_sizes_lists_by_any_prefix_and_delete_removes(store):
    assert list(store.sizes("")) == []
    for key in ("a/1/x", "a/12/y", "a/2/z", "ab/c"):
        store.put(key, key.encode())
    assert dict(store.sizes("a/1")) == {"a/1/x": 5, "a/12/y": 6}
    assert dict(store.sizes("a/1/")) == {"a/1/x": 5}
    store.delete([])
    store.delete(iter([*(f"gone/{n}" for n in range(1000)), "a/1/x", "a/12/y"]))
    assert dict(store.sizes("")) == {"a/2/z": 5, "ab/c": 4}


@pytest.mark.usefixtures("minio")
@pytest.mark.parametrize("has_object_lock", [False, True])
def test_a_server_gets_the_digests_that_it_requires(has_object_lock):
    with closing(MemoryS3()) as memory:
        memory.has_object_lock = has_object_lock
        store = open_store(f"s3://blocks?endpoint={memory.endpoint}")
        for key in "abc":
            store.put(key, b"data")
        store.delete("ab")
        assert memory.objects == {"c": b"data"}
        assert memory.requests["PUT"] == 3 + has_object_lock


def test_a_folder_store_is_private(tmp_path):
    open_store(str(tmp_path / "store")).put("a/b", b"x")
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")} == {0o600, 0o700}


@pytest.mark.parametrize("key", ["../out", "/out", "a//b", ""])
def test_a_key_cannot_leave_the_folder(tmp_path, key):
    assert failure(open_store(str(tmp_path / "store")).get, key).errno == errno.EINVAL


def test_a_full_disk_is_enospc_and_leaves_nothing(tmp_path, monkeypatch):
    def full(_descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    store = open_store(str(tmp_path))
    monkeypatch.setattr(os, "fsync", full)
    assert failure(store.put, "key", BLOCK).errno == errno.ENOSPC
    assert list(tmp_path.iterdir()) == []


def test_a_file_is_no_store(tmp_path):
    (tmp_path / "file").touch()
    assert "make it a folder" in failure(open_store(str(tmp_path / "file")).check).message


def test_a_folder_store_does_not_import_boto3(tmp_path):
    script = (
        "import sys, backends.blobs.store as s; s.open_store(sys.argv[1]); assert 'boto3' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


@pytest.mark.parametrize(
    "url",
    [
        "",
        "relative/hunter2",
        "gs://me:hunter2@bucket",
        "file://host/hunter2",
        "s3://",
        "s3://me:hunter2@bucket/p",
        "s3://me:hunter2/more@bucket/p",
        "s3://bucket?secret_key=hunter2",
        "s3://bucket?hunter2",
        "s3://bucket/a/../hunter2",
        "s3://bucket?endpoint=hunter2",
        "s3://bucket?endpoint=http://me:hunter2@127.0.0.1",
    ],
)
def test_a_bad_url_is_refused_without_being_repeated(url):
    error = failure(open_store, url)
    assert error.errno == errno.EINVAL
    assert "hunter2" not in error.message


def test_a_missing_bucket_is_named(minio):
    store = open_store("s3://absent/p")
    for error in (failure(store.check), failure(store.get, "k"), failure(store.put, "k", BLOCK)):
        assert "no bucket absent" in error.message
        assert error.errno != errno.ENOENT


@pytest.mark.parametrize("setting", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_wrong_credentials_are_not_an_outage(minio, monkeypatch, setting):
    monkeypatch.setenv(setting, "hunter2")
    store = open_store("s3://blocks")
    for error in (failure(store.check), failure(store.put, "k", BLOCK)):
        assert error.errno == errno.EACCES
        assert "hunter2" not in error.message


def test_half_a_credential_says_what_to_set(minio, monkeypatch):
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert "AWS_SECRET_ACCESS_KEY" in failure(lambda: open_store("s3://blocks").check()).message


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_credentials_file_that_cannot_be_read_is_named(minio, monkeypatch, tmp_path, encoding):
    (file := tmp_path / "keys").write_text("[default]\naws_secret_access_key = hunter2\n", encoding)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file))
    message = failure(lambda: open_store("s3://absent/p").check()).message
    assert f"{file} cannot be read" in message
    assert "hunter2" not in message


def test_a_store_recovers_from_an_outage(minio):
    store = open_store("s3://blocks/outage")
    store.put("k", b"before")
    minio.stop()
    for error in (failure(store.get, "k"), failure(store.put, "k", BLOCK), failure(store.check)):
        assert isinstance(error, OutageError)
        assert minio.endpoint in error.message
    minio.start()
    assert store.get("k") == b"before"


@pytest.mark.parametrize(
    ("status", "code"), [(500, "InternalError"), (503, "SlowDown"), (429, "Busy"), (400, "RequestTimeout")]
)
def test_a_struggling_server_is_an_outage(answering, status, code):
    assert isinstance(failure(answering(status, f"<Error><Code>{code}</Code></Error>").get, "k"), OutageError)


def test_a_truncated_body_is_an_outage(answering):
    assert isinstance(failure(answering(200, "half", missing=4).get, "k"), OutageError)


def test_a_full_server_is_enospc(answering):
    store = answering(507, "<Error><Code>XMinioStorageFull</Code></Error>")
    assert failure(store.get, "k").errno == errno.ENOSPC


@pytest.mark.parametrize("page", ["<html><body>Welcome</body></html>", "Welcome"])
def test_a_web_page_is_no_store(answering, page):
    assert "endpoint" in failure(answering(200, page).check).message
