"""The nftables rules in a sandbox's network namespace.

They pass connections to the gateway, and refuse at `connect` what it is sure to refuse. Nothing rests on
them: the namespace has no interface but loopback, and the gateway judges each connection again.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from ipaddress import IPv4Address, IPv4Network, IPv6Address, ip_address, ip_network

from vfs.host.sandbox.network.policy import PRIVATE, Address, Network, Policy, Target

# Inside, a name resolves to one of these, so that the gateway knows which name a connection is for.
STAND_INS = IPv4Network("198.18.0.0/15")
# The sandbox's own addresses, at which the gateway listens.
INSIDE: tuple[Address, ...] = (IPv4Address("198.18.0.1"), IPv6Address("fdca:19f5::1"))
# No program in the sandbox can want it, since none may bind a low port.
GATEWAY_PORT = 1
MAX_BLOCKED = 1000

_FAMILIES = {4: ("ip", "127.0.0.0/8"), 6: ("ip6", "::1")}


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
