"""The HTTP transport, against a server on loopback."""

import ssl
import subprocess
import threading
import time
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from backends import OutageError
from backends.http import Address, Transport


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        if self.path == "/garbled":
            self.wfile.write(b"hunter2\r\n\r\n")
            return
        self.send_response(307)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        with suppress(OSError):
            for _ in range(100):
                self.wfile.write(b"x")
                time.sleep(0.02 * (self.path == "/slow"))


@contextmanager
def served(context=None):
    """Gives a transport, the paths that were asked for, and the failures that were explained."""
    failures = []

    def explain(failure):
        failures.append(failure)
        return OutageError("No answer.")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths = []
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            with closing(Transport(Address(bool(context), *server.server_address), explain)) as transport:
                yield transport, server.paths, failures
        finally:
            server.shutdown()


def get(transport, path, limit=1000, seconds=10):
    deadline = time.monotonic() + seconds
    with transport.request("GET", path, {}, None, deadline) as response:
        return response.status, transport.read(response, limit, deadline)


def test_no_redirect_is_followed_and_a_body_is_cut_at_its_limit():
    with served() as (transport, paths, _):
        assert get(transport, "/", limit=3) == (307, b"xxx")
        assert paths == ["/"]


def test_a_body_that_trickles_does_not_outlast_the_deadline():
    with served() as (transport, _, failures), pytest.raises(OutageError):
        get(transport, "/slow", seconds=0.2)
    assert not failures[0].is_unsent


def test_a_failure_is_not_repeated_and_quotes_nothing_that_the_server_sent():
    with served() as (transport, paths, failures), pytest.raises(OutageError) as raised:
        get(transport, "/garbled")
    assert paths == ["/garbled"]
    assert "hunter2" not in repr(failures)
    assert (raised.value.__cause__, raised.value.__suppress_context__) == (None, True)


def test_a_certificate_that_is_not_trusted_gets_no_request(tmp_path):
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost -keyout key -out certificate"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "certificate", tmp_path / "key")
    with served(context) as (transport, paths, failures), pytest.raises(OutageError):
        get(transport, "/")
    assert "signed certificate" in failures[0].untrusted
    assert paths == []


def test_the_callers_own_error_is_not_taken_for_the_servers():
    with (
        served() as (transport, _, _),
        pytest.raises(OSError, match="full"),
        transport.request("GET", "/", {}, None),
    ):
        raise OSError("The disk is full.")
