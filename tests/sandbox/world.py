"""A host and its network, in two network namespaces that lead nowhere else.

As a program, it is the servers in one of them.
"""

import base64
import http.server
import select
import shlex
import socket
import socketserver
import ssl
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import urlsplit

import dns.message
import dns.rcode
import dns.rrset

from tests.systemd.namespaces import DROP_MOUNTS

OWN, OWN6, PUBLIC, PUBLIC6, PRIVATE, PRIVATE6 = (
    *("11.0.0.1", "2a00::1"),
    *("11.0.0.2", "2a00::2"),
    *("10.0.0.2", "fd00::2"),
)
HOSTS = f"""127.0.0.1 localhost loop.example
{PUBLIC} api.example other.example
{PUBLIC6} six.example
{PRIVATE} db.example
{OWN} own.example
"""
# Only the proxy knows where this is.
FAR = "far.example"
PROXY = "http://me:p%40ss@127.0.0.1:3128"
TLS_PROXY = "https://me:p%40ss@api.example:3129"
USER = 65534


def as_on_a_desktop(scratch: Path) -> str:
    """Commands that, in a mount namespace of the test's own, give every user FUSE and this Python."""
    lines = [f"mount -t tmpfs none {scratch}", f"mknod -m 666 {scratch}/fuse c 10 229"]
    lines.append(f"mount --bind {scratch}/fuse /dev/fuse")
    needed = [Path(path).resolve() for path in (Path(__file__).parents[2], sys.prefix, sys.base_prefix)]
    closed = {above for path in needed for above in path.parents if not above.stat().st_mode & 0o001}
    for n, path in enumerate(needed):
        lines.append(f"mkdir {scratch}/{n}; mount --bind {path} {scratch}/{n}")
    lines += [f"mkdir -p {above}; mount -t tmpfs none {above}" for above in sorted(closed)]
    lines += [f"mkdir -p {path}; mount --bind {scratch}/{n} {path}" for n, path in enumerate(needed)]
    return "\n".join(lines)


class World(ExitStack):
    """`files` is served over HTTP and HTTPS at every address. `log` has a line for each request."""

    def __init__(self, database_socket: Path, mountctl: list[str]) -> None:
        super().__init__()
        self.program = mountctl
        self.files = Path(self.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        self.files.chmod(0o755)
        self._scratch, self.log, self.certificate = (self.files / name for name in ("own", "log", "ca.pem"))
        self._scratch.mkdir()
        (self.files / "hello").write_text("hello\n")
        (self.files / "hosts").write_text(HOSTS)
        (self.files / "resolv.conf").write_text("nameserver 127.0.0.1\n")
        making = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=world "
            f"-keyout key.pem -out ca.pem -addext subjectAltName=DNS:api.example,DNS:other.example,DNS:{FAR}"
        )
        subprocess.run(making.split(), cwd=self.files, check=True, capture_output=True)
        remote = self._start("remote", "")
        own_socket = self._scratch / database_socket.name
        self._database = f"postgresql://postgres@/cairnfs?host={self._scratch}&port={own_socket.suffix[1:]}"
        self._host = self._start(
            "host",
            f"""mount --bind hosts /etc/hosts; mount --bind resolv.conf /etc/resolv.conf
            ip link add out type veth peer name out netns {remote}
            ip address add {OWN}/24 dev out; ip address add {OWN6}/64 dev out nodad; ip link set out up
            nsenter -t {remote} -n sh -ec 'ip link set out up
                for a in {PUBLIC}/24 {PRIVATE}/32; do ip address add $a dev out; done
                for a in {PUBLIC6}/64 {PRIVATE6}/128; do ip address add $a dev out nodad; done'
            ip route add {PRIVATE} dev out; ip route add {PRIVATE6} dev out
            exec 9< {database_socket.parent}
            {as_on_a_desktop(self._scratch)}
            touch {own_socket}
            mount --no-canonicalize --bind /proc/self/fd/9/{own_socket.name} {own_socket}""",
        )

    def _start(self, name: str, script: str) -> int:
        script = f"{DROP_MOUNTS}\nip link set lo up\n{script}\nexec {sys.executable} {__file__} {name}"
        command = ["unshare", "--net", "--mount", "bash", "-ec", script]
        servers = self.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=self.files)
        )
        assert servers.stdout.readline() == b"ready\n"
        return servers.pid

    def on_host(self, *command, user=USER, **variables) -> subprocess.CompletedProcess:
        home = self._scratch / f"home-{user}"
        variables |= {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": home, "TMPDIR": self._scratch}
        variables |= {"MOUNTCTL_HOME": home / "cairnfs", "MOUNTCTL_DATABASE": self._database}
        variables |= {"AWS_EC2_METADATA_DISABLED": "true"}
        entering = f"nsenter -t {self._host} -n -m setpriv --reuid {user} --regid {user} --clear-groups"
        done = subprocess.run(
            [*shlex.split(entering), *map(str, command)],
            capture_output=True,
            text=True,
            timeout=100,
            env={name: str(value) for name, value in variables.items()},
            stdin=subprocess.DEVNULL,
            check=False,
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def mountctl(self, *arguments, **options) -> subprocess.CompletedProcess:
        return self.on_host(*self.program, *arguments, **options)


def _note(line: str) -> None:
    with open("log", "a") as log:
        log.write(f"{line}\n")


class _Files(http.server.SimpleHTTPRequestHandler):
    def do_PUT(self):
        size = len(self.rfile.read(int(self.headers["Content-Length"])))
        _note(f"took {size}")
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        _note(f"{sys.argv[1]} {self.server.server_address[1]} {self.path}")


class _Proxy(socketserver.StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        verb, target, _ = self.rfile.readline().decode().split()
        headers = b"".join(iter(self.rfile.readline, b"\r\n"))
        _note(f"proxy {verb} {target}")
        url = urlsplit(target if "://" in target else f"//{target}")
        if base64.b64encode(b"me:p@ss") not in headers or (verb == "CONNECT" and url.port != 443):
            self.wfile.write(b"HTTP/1.1 403 Forbidden\r\n\r\n")
            return
        with socket.create_connection((url.hostname.replace(FAR, PUBLIC), url.port or 80)) as server:
            if verb == "CONNECT":
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                server.sendall(f"{verb} {url.path} HTTP/1.1\r\n".encode() + headers + b"\r\n")
            other = {server: self.connection, self.connection: server}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                other[ready].sendall(data)


class _Server(socketserver.ThreadingTCPServer):
    address_family, daemon_threads, request_queue_size = socket.AF_INET6, True, 128

    def handle_error(self, *_):
        """A probe hangs up without a word."""


def _look_up(packet: bytes) -> bytes:
    """It knows only a TXT record for each name."""
    query = dns.message.from_wire(packet)
    response, [question] = dns.message.make_response(query), query.question
    _note(f"dns {question.name}")
    if question.rdtype.name == "TXT":
        response.answer.append(dns.rrset.from_text(question.name, 60, "IN", "TXT", "hello"))
    else:
        response.set_rcode(dns.rcode.NXDOMAIN)
    return response.to_wire()


def _serve_udp(address: str, port: int, answer: Callable[[bytes], bytes]) -> None:
    server = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM)
    server.setsockopt(socket.SOL_IP, 15, 1)  # IP_FREEBIND, since the address may be still to come.
    server.bind((address, port))
    while True:
        data, client = server.recvfrom(1 << 16)
        with suppress(OSError):
            server.sendto(answer(data), client)


def _serve(name: str) -> None:
    servers = [_Server(("::", port), _Files) for port in (443, 80, 8080)]
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("ca.pem", "key.pem")
    servers += [_Server(("::", port), _Proxy) for port in (3128, 3129)]
    for server in (servers[0], servers[-1]):
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    for server in servers:
        threading.Thread(target=server.serve_forever, daemon=True).start()
    for address in (OWN, "127.0.0.1") if name == "host" else (PUBLIC, PUBLIC6, PRIVATE):
        threading.Thread(target=_serve_udp, args=[address, 7, bytes], daemon=True).start()
    threading.Thread(target=_serve_udp, args=["127.0.0.1", 53, _look_up], daemon=True).start()
    with socket.socket(socket.AF_UNIX) as abstract:
        abstract.bind("\0world")
        abstract.listen()
        print("ready", flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    _serve(sys.argv[1])
