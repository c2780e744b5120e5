"""Which hosts a sandbox may reach. These are pure functions, which look nothing up."""

import errno
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import NamedTuple

from backends import CairnError

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network
Host = Address | str

LOOPBACK: tuple[Address, ...] = (IPv4Address("127.0.0.1"), IPv6Address("::1"))

# What IANA's registries do not call globally reachable. `is_global` differs between versions of Python.
PRIVATE: tuple[Network, ...] = tuple(
    map(
        ip_network,
        (
            *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12"),
            *("192.0.0.0/24", "192.0.2.0/24", "192.88.99.0/24", "192.168.0.0/16", "198.18.0.0/15"),
            *("198.51.100.0/24", "203.0.113.0/24", "224.0.0.0/3"),
            # Azure's host services.
            "168.63.129.16/32",
            # All that is outside 2000::/3; and within it tunnels, which can lead to any IPv4 address.
            *("::/3", "4000::/2", "8000::/1", "2001::/23", "2002::/16", "2001:db8::/32", "3fff::/20"),
        ),
    )
)
_HOLDING_IPV4 = (IPv6Network("::ffff:0:0/96"), IPv6Network("64:ff9b::/96"))
_PRIVATE_DOMAINS = (".localhost", ".localdomain", ".local", ".internal", ".lan", ".home.arpa", ".svc")
# A last label that is a number would be read as an address, as in 0x7f.1.
_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*(?!(?:[0-9]+|0x[0-9a-f]*)$)[a-z0-9_-]{1,63}")
_HOST_AND_PORT = re.compile(r"(?:\[([^]]*:[^]]*)\]|([^:]+))(?::([0-9]{1,5}))?")


class Target(NamedTuple):
    """A host and a port. With no port it is all of the host."""

    host: Host
    port: int | None = None

    def __str__(self) -> str:
        host = f"[{self.host}]" if isinstance(self.host, IPv6Address) else str(self.host)
        return host if self.port is None else f"{host}:{self.port}"


def parse_host(text: str) -> Host | None:
    """An address or a name in its one spelling, or None if the text is neither."""
    with suppress(ValueError):
        # A zone, as in fe80::1%eth0, names an interface that the sandbox does not have.
        address = ip_address(text.replace("%", "?"))
        return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address
    with suppress(UnicodeError):
        name = text.removesuffix(".").encode("idna").decode().lower()
        return name if len(name) < 254 and _NAME.fullmatch(name) else None
    return None


def parse_target(given: str) -> Target:
    text = given.strip()
    if host := parse_host(text):
        return Target(host)
    found = _HOST_AND_PORT.fullmatch(text)
    if found and (host := parse_host(found[1] or found[2])) and 0 < int(found[3] or 1) < 1 << 16:
        return Target(host, int(found[3]) if found[3] else None)
    # A URL may hold a password.
    what = "a URL" if "://" in text or "@" in text else repr(text[:80])
    raise CairnError(
        errno.EINVAL,
        f"--allow-host: {what} is not HOST or HOST:PORT. Give it once for each host, like api.example.com, "
        "10.0.0.5:5432 or [2001:db8::1]:443.",
    )


def is_public(address: Address, own: Iterable[Network]) -> bool:
    """Whether an address is on the internet, and is none of this host's `own`."""
    if any(address in network for network in _HOLDING_IPV4):
        address = IPv4Address(address.packed[-4:])
    return not any(address in network for network in (*PRIVATE, *own))


def is_private_name(name: str) -> bool:
    """Whether a name can only mean something on a private network."""
    return "." not in name or name.endswith(_PRIVATE_DOMAINS)


class Policy:
    """The hosts that were named, and with `internet` every public address too."""

    def __init__(self, hosts: Sequence[str], *, internet: bool) -> None:
        self.internet = internet
        self.named = [*map(parse_target, hosts)]
        self.named += [
            Target(one, port) for host, port in self.named if host == "localhost" for one in LOOPBACK
        ]

    def names(self, target: Target) -> bool:
        """A target with no port is named if any port of its host is."""
        return any(
            host == target.host and (None in (port, target.port) or port == target.port)
            for host, port in self.named
        )

    def admits(self, target: Target, addresses: Sequence[Address], own: Sequence[Network]) -> list[Address]:
        """Those of a target's addresses that the sandbox may reach."""
        return [
            address
            for address in addresses
            if self.names(target)
            or (self.internet and (is_public(address, own) or self.names(Target(address, target.port))))
        ]
