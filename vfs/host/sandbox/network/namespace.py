"""Setting up a sandbox's network namespace from outside, with iproute2 and nftables.

The rules pass connections to the gateway, and refuse at `connect` what it is sure to refuse. Nothing rests on
them: the namespace has no interface but loopback, and the gateway judges each connection again.
"""

import errno
import fcntl
import json
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from ipaddress import IPv4Address, IPv4Network, IPv6Address, ip_address, ip_network
from pathlib import Path

import trio

from backends import CairnError
from vfs.host.sandbox.network import sockets
from vfs.host.sandbox.network.policy import PRIVATE, Address, Network, Policy, Target

# Inside, a name resolves to one of these, so that the gateway knows which name a connection is for.
STAND_INS = IPv4Network("198.18.0.0/15")
# The sandbox's own addresses, at which the gateway listens.
INSIDE: tuple[Address, ...] = (IPv4Address("198.18.0.1"), IPv6Address("fdca:19f5::1"))
# No program in the sandbox can want it, since none may bind a low port.
GATEWAY_PORT = 1
MAX_BLOCKED = 1000

_FAMILIES = {4: ("ip", "127.0.0.0/8"), 6: ("ip6", "::1")}
SYSTEM_PATH = "/usr/sbin:/sbin"

_PACKAGES = {"ip": "iproute2", "nft": "nftables", "nsenter": "util-linux"}
# From linux/nsfs.h.
_NS_GET_USERNS = 0xB701


def ruleset(policy: Policy, stand_ins: Mapping[str, Address], own: Iterable[Network]) -> str:
    """`stand_ins` has the address of each name in the policy."""
    named = [(stand_ins[host] if isinstance(host, str) else host, port) for host, port in policy.named]
    closed = [*PRIVATE, *own]
    lines = ["table inet sandbox {"]
    for inside in INSIDE:
        lines += _chains(inside, named, closed, internet=policy.internet)
    return "\n".join(
        [
            *lines,
            "chain prerouting { type filter hook prerouting priority mangle",
            "tcp flags & (syn | ack) != syn accept",
            "meta nfproto vmap { ipv4 : goto judge4, ipv6 : goto judge6 }",
            "}\n}\n",
        ]
    )


def _chains(
    inside: Address, named: list[tuple[Address, int | None]], closed: list[Network], *, internet: bool
) -> Iterator[str]:
    version = inside.version
    ip, loopback = _FAMILIES[version]
    has_ports = "meta l4proto { tcp, udp }"
    local = f"{ip} daddr {{ {loopback}, {inside} }}"
    relay, block = f"goto relay{version}", f"goto block{version}"
    for name in ("blocked", "served"):
        yield f"set {name}{version} {{"
        yield f"type ipv{version}_addr . inet_service; flags dynamic; size {MAX_BLOCKED}; }}"

    yield f"chain relay{version} {{"
    yield f"{has_ports} tproxy {ip} to {Target(inside, GATEWAY_PORT)} accept"
    yield "reject; }"

    yield f"chain block{version} {{"
    yield f"{has_ports} add @blocked{version} {{ {ip} daddr . th dport }}"
    yield "meta l4proto tcp reject with tcp reset"
    yield "reject; }"

    yield f"chain judge{version} {{"
    # The sandbox's own servers come before the host's.
    yield f"{local} meta l4proto tcp socket transparent 0 add @served{version} {{ {ip} daddr . th dport }}"
    yield f"{local} {has_ports} socket transparent 0 accept"
    yield f"{local} meta l4proto != {{ tcp, udp }} accept"
    yield f"{ip} daddr {inside} meta l4proto udp accept"
    for address, port in named:
        if address.version == version:
            yield f"{ip} daddr {address} {has_ports} {f'th dport {port}' if port else ''} {relay}"
    yield f"{local} meta l4proto udp accept"
    yield f"{local} {block}"
    if internet:
        yield from [f"ip daddr {STAND_INS} {relay}"] * (version == 4)
        yield from (f"{ip} daddr {network} {block}" for network in closed if network.version == version)
    yield f"{relay if internet else block}; }}"


def blocked_in(listing: bytes) -> list[tuple[Address, int]]:
    """What the rules refused, from `nft --json list sets`. A server that was yet to start is left out."""
    sets = [entry["set"] for entry in json.loads(listing)["nftables"] if "set" in entry]
    found = [(one["name"][:-1], *element["concat"]) for one in sets for element in one.get("elem", ())]
    served = {port for name, _, port in found if name == "served"}
    tried = [(ip_address(address), port) for name, address, port in found if name == "blocked"]
    return [
        (address, port)
        for address, port in tried
        if address not in INSIDE and not (address.is_loopback and port in served)
    ]


def local_networks(listing: bytes) -> list[Network]:
    """A host's own addresses, from `ip -json route show table all type local`."""
    routes = json.loads(listing or b"[]")
    return [ip_network(route["dst"], strict=False) for route in routes if route["dst"] != "default"]


def _program(name: str) -> str:
    """Its path, or only its name if it is not installed."""
    return shutil.which(name, path=f"{os.environ.get('PATH', os.defpath)}:{SYSTEM_PATH}") or name


def require_programs() -> None:
    if missing := [name for name in _PACKAGES if _program(name) == name]:
        raise CairnError(
            errno.ENOSYS,
            f"--net and --allow-host need {' and '.join(missing)}, which this host lacks.",
            fix=f"Run sudo apt-get install {' '.join(_PACKAGES[name] for name in missing)}.",
        )


async def _output(*command: str, stdin: bytes | int = b"", pass_fds: tuple[int, ...] = ()) -> bytes:
    try:
        # In a session of its own, so that Ctrl-C is for the command alone.
        done = await trio.run_process(
            command,
            stdin=stdin,
            capture_stdout=True,
            capture_stderr=True,
            pass_fds=pass_fds,
            start_new_session=True,
        )
    except subprocess.CalledProcessError as error:
        said = " ".join(error.stderr.decode(errors="replace").split())[-300:]
        raise CairnError(
            errno.EPERM,
            f"The sandbox's network could not be set up ({said}). It needs Linux 5.10 or later, with the "
            "modules nf_tables, nft_tproxy, nft_socket and nft_reject_inet.",
        ) from None
    return done.stdout


async def own_networks() -> list[Network]:
    """The addresses of this host, outside the sandbox."""
    command = (_program("ip"), "-json", "route", "show", "table", "all", "type", "local")
    return local_networks(await _output(*command))


class Namespace:
    """The network namespace of a process, which this keeps for as long as it is open.

    The user who made it has all powers over it from outside. What runs in it has none.
    """

    def __init__(self, pid: int) -> None:
        self._net = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
        self._owner = fcntl.ioctl(self._net, _NS_GET_USERNS)
        os.set_inheritable(self._owner, False)
        has_ipv6 = (path := Path(f"/proc/{pid}/net/if_inet6")).exists() and path.read_text()
        self._addresses = INSIDE if has_ipv6 else INSIDE[:1]

    def close(self) -> None:
        os.close(self._net)
        os.close(self._owner)

    async def _run(self, *command: str, stdin: bytes | int = b"") -> bytes:
        entering = (f"--user=/proc/self/fd/{self._owner}", f"--net=/proc/self/fd/{self._net}")
        return await _output(
            *(_program("nsenter"), "--preserve-credentials", *entering, *command),
            stdin=stdin,
            pass_fds=(self._owner, self._net),
        )

    async def set_up(self, ruleset: str) -> list[socket.socket]:
        """Routes every address to loopback, where the rules take over. Returns what `sockets` opens."""
        routes = "".join(
            f"address add {address} dev lo {'nodad' * (address.version == 6)}\n"
            f"route add local {type(address)(0)}/0 dev lo src {address}\n"
            for address in self._addresses
        )
        await self._run(_program("ip"), "-batch", "-", stdin=routes.encode())
        await self._run(_program("nft"), "--file", "-", stdin=ruleset.encode())
        ours, theirs = socket.socketpair()
        with ours, theirs:
            program = (sys.executable, "-I", "-S", sockets.__file__)
            await self._run(*program, str(GATEWAY_PORT), *map(str, self._addresses), stdin=theirs.fileno())
            descriptors = socket.recv_fds(ours, 1, 1 + 3 * len(INSIDE))[1]
        return [socket.socket(fileno=descriptor) for descriptor in descriptors]

    async def blocked(self) -> list[tuple[Address, int]]:
        return blocked_in(await self._run(_program("nft"), "--json", "list", "sets"))
