"""mountctl run --allow-host and --net, among servers in namespaces of the test's own."""

import json
import re
import subprocess
import zipfile

import pip
import pytest

from tests.sandbox.world import FAR, OWN, OWN6, PRIVATE, PRIVATE6, PROXY, PUBLIC, PUBLIC6, TLS_PROXY, USER
from tests.site import soon

# Prints those of its arguments that answer.
PROBE = """
import socket, sys
def answers(kind, host, port):
    if kind == "unix":
        return not socket.socket(socket.AF_UNIX).connect("\\0" + host)
    if kind == "txt":
        client = socket.socket(type=socket.SOCK_DGRAM)
        client.connect((open("/etc/resolv.conf").read().split()[1], 53))
        client.send(bytes.fromhex("0001 0100 0001 0000 0000 0000 01 61 02 6263 00 0010 0001"))
        return client.recv(512).endswith(b"hello")
    if kind == "udp":
        family, _, _, _, address = socket.getaddrinfo(host, port)[0]
        client = socket.socket(family, socket.SOCK_DGRAM)
        client.settimeout(20)
        client.connect(address)
        client.send(b"ping")
        return client.recv(9) == b"ping"
    client = socket.create_connection((host, port), 20)
    client.sendall(b"GET /hello HTTP/1.0\\r\\n\\r\\n")
    return client.makefile().read().endswith("hello\\n")
for probe in sys.argv[1:]:
    try:
        answers(*probe.split()) and print(probe)
    except OSError:
        pass
"""
INTERNET = [
    *(f"tcp {host} 80" for host in ("api.example", "other.example", "six.example", PUBLIC, PUBLIC6)),
    *(f"udp {host} 7" for host in ("api.example", PUBLIC, PUBLIC6)),
    *("tcp api.example 8080", f"tcp ::ffff:{PUBLIC} 80", "txt - -"),
]
NEARBY = [
    *(
        f"tcp {host} 80"
        for host in ("localhost", "127.0.0.1", "127.0.0.2", "::1", "::ffff:127.0.0.1", "0.0.0.0")
    ),
    *(f"tcp {host} 80" for host in (OWN, OWN6, f"::ffff:{OWN}", PRIVATE, PRIVATE6, f"::ffff:{PRIVATE}")),
    *(f"tcp {host} 80" for host in ("loop.example", "own.example", "db.example")),
    *(f"tcp {host} 8080" for host in ("localhost", "db.example", PRIVATE)),
    *(f"udp {host} 7" for host in ("127.0.0.1", OWN, PRIVATE)),
    "unix world -",
]


def probe(world, *options, **more):
    """What answered, and what was reported."""
    done = world.mountctl(
        "--json", "run", "visitor", *options, "--", "python3", "-c", PROBE, *INTERNET, *NEARBY, **more
    )
    assert done.returncode == 0, done.stderr
    answered, brace, summary = done.stdout.partition("{")
    return set(answered.splitlines()), set(json.loads(brace + summary)["blocked"]), done.stderr


def test_the_host_itself_reaches_every_server(world):
    assert world.on_host("python3", "-c", PROBE, *INTERNET, *NEARBY).stdout.splitlines() == INTERNET + NEARBY


def test_net_has_the_internet_and_of_the_rest_only_what_is_named(world):
    answered, blocked, said = probe(world, "--net", "--allow-host", f"{PRIVATE}:8080", user=0)
    assert answered == {*INTERNET, f"tcp {PRIVATE} 8080", "tcp db.example 8080"}
    assert blocked == {
        *(f"{host}:80" for host in ("127.0.0.1", "127.0.0.2", OWN, f"[{OWN6}]", PRIVATE, f"[{PRIVATE6}]")),
        *("loop.example", "own.example", "db.example:80", "127.0.0.1:8080", f"{OWN}:7", f"{PRIVATE}:7"),
    }
    assert "Blocked: own.example is not a public address. To allow it: --allow-host own.example\n" in said


def test_allow_host_has_those_hosts_and_nothing_else(world):
    hosts = ("API.example.:80", "db.example", "localhost:8080", f"[{PUBLIC6}]:7")
    answered, blocked, said = probe(world, *(f"--allow-host={host}" for host in hosts))
    assert answered == {
        *("tcp api.example 80", "tcp db.example 80", "tcp db.example 8080", "tcp localhost 8080"),
        f"udp {PUBLIC6} 7",
    }
    assert {"other.example", "api.example:8080", "api.example:7", f"{PUBLIC}:80", "127.0.0.1:80"} < blocked
    assert "Blocked: other.example. To allow it: --allow-host other.example\n" in said


CROWD = """
import resource, socket
print(resource.getrlimit(resource.RLIMIT_NOFILE)[0])
resource.setrlimit(resource.RLIMIT_NOFILE, (400, 400))
def fetch(client):
    client.sendall(b"GET /hello HTTP/1.0\\r\\n\\r\\n")
    with client, client.makefile() as reply:
        return reply.read().split()[-1]
clients = [socket.create_connection(("127.0.0.1", 80), 20) for _ in range(110)]
print({fetch(client) for client in (clients.pop(99), *clients)})
"""


def test_connections_are_held_to_the_hard_limit_of_descriptors_and_then_wait(world):
    command = ("run", "visitor", "--allow-host", "127.0.0.1", "--", "python3", "-c", CROWD)
    done = world.on_host("prlimit", "--nofile=128:400", *world.program, *command)
    assert done.stdout == "128\n{'hello'}\n", done.stderr
    assert "Limit: connections waited, since 100 were open." in done.stderr


TOOLS = """
curl -fsS https://$HOST/hello http://$HOST/hello
python3 -c "import urllib.request as web; print(web.urlopen('https://$HOST/hello').read().decode(), end='')"
node -e "fetch('https://$HOST/hello').then(reply => reply.text()).then(text => process.stdout.write(text))"
git clone -q https://$HOST/repository /tmp/clone && git -C /tmp/clone log --format=%s
python3 /opt/pip download -q --no-index -d /tmp https://$HOST/hello-1-py3-none-any.whl
ls /tmp/*.whl
head -c 3000000 /dev/zero > /tmp/upload; curl -fsS -H Expect: -T /tmp/upload http://$HOST/
python3 -m http.server 8099 -d /etc 2> /dev/null >&2 &
until curl -fs localhost:8099/group; do sleep 0.1; done
getent hosts secret.example
curl -s https://other.example/hello https://$HOST:8080/; env | grep -i _proxy || echo no more
printf 'GET /last HTTP/1.0\\r\\nHost: other.example\\r\\n\\r\\n' > /dev/tcp/$HOST/80
"""


@pytest.fixture(scope="module")
def downloads(world):
    """What git and pip fetch."""
    making = """git init -q --bare repository; cd repository
        tree=$(git mktree < /dev/null)
        git update-ref HEAD $(git -c user.name=a -c user.email=a@b commit-tree -m hello $tree)
        git update-server-info"""
    subprocess.run(["sh", "-ec", making], cwd=world.files, check=True)
    with zipfile.ZipFile(world.files / "hello-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("hello-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: hello\nVersion: 1\n")
        wheel.writestr("hello-1.dist-info/WHEEL", "Wheel-Version: 1.0\n")


def test_ordinary_tools_work_unchanged_behind_the_hosts_proxy(world, downloads):
    trusting = ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO")
    world.log.write_text("")
    done = world.mountctl(
        *("run", "visitor", "--allow-host", FAR, "--allow-host", "localhost", "--env", f"HOST={FAR}"),
        *("--ro-bind", f"{world.certificate}:/opt/ca.pem", "--ro-bind", f"{pip.__path__[0]}:/opt/pip"),
        *(f"--env={name}=/opt/ca.pem" for name in trusting),
        *("--env", "HTTPS_PROXY", "--", "bash", "-c", TOOLS),
        HTTPS_PROXY=TLS_PROXY,
        SSL_CERT_FILE=world.certificate,
        http_proxy=PROXY,
    )
    expected = "hello\n" * 5 + f"/tmp/hello-1-py3-none-any.whl\nvisitor:x:{USER}:\nno more\n"
    assert done.stdout == expected, done.stderr
    assert re.findall(r"Blocked: (\S+)\.", done.stderr) == ["secret.example", "other.example"]
    assert f"Not reached: {FAR}:8080: this host's proxy answered 403.\n" in done.stderr
    soon(lambda: f"proxy GET http://{FAR}/last\n" in world.log.read_text())
    log = world.log.read_text()
    assert "took 3000000\n" in log
    assert "other.example" not in log
    assert {line for line in log.splitlines() if line.startswith("dns")} == {f"dns {FAR}."}


def test_the_proxy_is_no_way_round(world):
    world.log.write_text("")
    answered, _, _ = probe(
        world, "--net", HTTPS_PROXY=PROXY, HTTP_PROXY=PROXY, NO_PROXY=f"other.example,{PUBLIC}/32"
    )
    assert answered == {*INTERNET}
    assert [line for line in world.log.read_text().splitlines() if line.startswith("proxy")] == [
        "proxy GET http://api.example/hello",
        "proxy GET http://six.example/hello",
        f"proxy GET http://[{PUBLIC6}]/hello",
        "proxy CONNECT api.example:8080",
    ]
