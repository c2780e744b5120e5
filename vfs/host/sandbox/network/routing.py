"""Where a sandbox's connection goes: its names, the policy's verdict, and a record of what was stopped."""

import errno
import socket
from collections.abc import Sequence
from ipaddress import ip_address
from typing import NamedTuple

import trio

from vfs.host.sandbox.network.namespace import INSIDE, MAX_BLOCKED, STAND_INS, own_networks
from vfs.host.sandbox.network.policy import LOOPBACK, Address, Network, Policy, Target, is_private_name
from vfs.host.sandbox.network.proxies import WEB_PORTS, Proxies, Proxy

_OWN_ADDRESSES_SECONDS = 1
_MAX_LOOKUPS = 16


class Route(NamedTuple):
    """The ways to a target that the policy allows. Only these addresses are dialled, never its name."""

    addresses: Sequence[Address]
    proxy: Proxy | None


class Router:
    """`blocked` has what the policy refused, and `failures` why other targets could not be reached.

    `sending` has the connections that may still hold bytes from the sandbox. `waited_at` is the limit of
    open connections, once one has had to wait for it.
    """

    def __init__(self, policy: Policy, proxies: Proxies) -> None:
        self.policy, self._proxies = policy, proxies
        self.blocked: dict[Target, None] = {}
        self.failures: dict[Target, str] = {}
        self.sending: set[object] = set()
        self.waited_at: int | None = None
        self.stand_ins: dict[str, Address] = {}
        self._names: dict[Address, str] = {}
        taken = {INSIDE[0], *(target.host for target in policy.named)}
        self._unused = (address for address in STAND_INS.hosts() if address not in taken)
        self._own: list[Network] = []
        self._own_until = -float("inf")
        self._own_lock = trio.Lock()
        # Slow lookups must not take the threads that the mount needs.
        self.lookups = trio.CapacityLimiter(_MAX_LOOKUPS)
        for host, _ in policy.named:
            if isinstance(host, str):
                self.stand_in(host)

    def stand_in(self, name: str) -> Address:
        if name not in self.stand_ins:
            if not (address := next(self._unused, None)):
                raise OSError(errno.ENOSPC, "too many names have been looked up")
            self.stand_ins[name], self._names[address] = address, name
        return self.stand_ins[name]

    def target_at(self, address: Address, port: int) -> Target:
        """What the sandbox means by an address."""
        # A server on localhost may listen at either of its addresses.
        if address in LOOPBACK and self.policy.names(target := Target("localhost", port)):
            return target
        return Target(self._names.get(address, address), port)

    def note_blocked(self, target: Target) -> None:
        # Programs try both addresses of localhost.
        twin = target._replace(host=LOOPBACK[0])
        if target.host == LOOPBACK[1] and (twin in self.blocked or self.policy.names(twin)):
            return
        if len(self.blocked) < MAX_BLOCKED:
            self.blocked[target] = None

    def note_failure(self, target: Target, reason: str) -> None:
        if len(self.failures) < MAX_BLOCKED:
            self.failures[target] = reason

    async def own(self) -> list[Network]:
        async with self._own_lock:
            if trio.current_time() > self._own_until:
                self._own = await own_networks()
                self._own_until = trio.current_time() + _OWN_ADDRESSES_SECONDS
        return self._own

    async def route(self, target: Target) -> Route | None:
        """None if it is blocked. A name that is not allowed is not looked up, which could carry data out."""
        policy, host = self.policy, target.host
        if policy.names(target) or policy.internet:
            proxy = self._proxies.proxy_for(target)
            if proxy and policy.names(target) and target.port in (None, *WEB_PORTS):
                return Route([], proxy)
            try:
                found = await self._look_up(host) if isinstance(host, str) else [host]
            except socket.gaierror:
                # Behind a proxy, often only the proxy can look up the internet's names.
                if not proxy:
                    raise
                if policy.names(target) or not is_private_name(str(host)):
                    return Route([], proxy)
                found = []
            if allowed := policy.admits(target, found, await self.own() if policy.internet else ()):
                # The proxy picks among a name's addresses for itself.
                return Route(allowed, proxy if allowed == found else None)
        self.note_blocked(target)
        return None

    async def _look_up(self, name: str) -> list[Address]:
        if name == "localhost":
            return [*LOOPBACK]
        found = await trio.to_thread.run_sync(
            lambda: socket.getaddrinfo(name, None, type=socket.SOCK_STREAM),
            abandon_on_cancel=True,
            limiter=self.lookups,
        )
        return [ip_address(entry[4][0]) for entry in found]
