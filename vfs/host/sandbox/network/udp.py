"""Relaying a sandbox's UDP datagrams."""

import socket
import struct
from contextlib import suppress
from ipaddress import ip_address

import trio

from backends import CairnError
from vfs.host.sandbox.network.policy import Address
from vfs.host.sandbox.network.routing import Router

_MAX_DATAGRAM_SIZE = 1 << 16
_IDLE_SECONDS = 60
_MAX_FLOWS = 64
_MAX_QUEUED = 64

Endpoint = tuple[Address, int]


async def relay_udp(server: trio.socket.SocketType, raw: trio.socket.SocketType, router: Router) -> None:
    """A flow is one client's datagrams to one destination. The one that was idle longest makes room."""
    flows: dict[tuple[Endpoint, Endpoint], trio.MemorySendChannel[bytes]] = {}
    async with trio.open_nursery() as nursery:
        while True:
            data, [(_, _, original)], _, sender = await server.recvmsg(_MAX_DATAGRAM_SIZE, 64)
            assert isinstance(sender, tuple)
            key = (ip_address(sender[0]), sender[1]), _endpoint_in(original)
            if not (queue := flows.pop(key, None)) or not queue.statistics().open_receive_channels:
                queue, datagrams = trio.open_memory_channel[bytes](_MAX_QUEUED)
                nursery.start_soon(_relay_flow, *key, datagrams, raw, router)
            flows[key] = queue
            with suppress(trio.WouldBlock):
                queue.send_nowait(data)
            if len(flows) > _MAX_FLOWS:
                flows.pop(next(iter(flows))).close()


async def _relay_flow(
    client: Endpoint,
    destination: Endpoint,
    datagrams: trio.MemoryReceiveChannel[bytes],
    raw: trio.socket.SocketType,
    router: Router,
) -> None:
    async def pass_replies(outer: trio.socket.SocketType) -> None:
        with suppress(OSError):
            while True:
                await _send_as(raw, destination, client, await outer.recv(_MAX_DATAGRAM_SIZE))
                idle.relative_deadline = _IDLE_SECONDS
        idle.cancel()

    with datagrams, suppress(OSError, CairnError), trio.move_on_after(_IDLE_SECONDS) as idle:
        router.sending.add(datagrams)
        try:
            route = await router.route(router.target_at(*destination))
        finally:
            router.sending.discard(datagrams)
        if not route or not route.addresses:
            return
        # Nothing tells which address would answer, and IPv4 is the likelier.
        address = min(route.addresses, key=lambda one: one.version)
        family = socket.AF_INET if address.version == 4 else socket.AF_INET6
        with trio.socket.socket(family, socket.SOCK_DGRAM) as outer:
            await outer.connect((str(address), destination[1]))
            async with trio.open_nursery() as nursery:
                nursery.start_soon(pass_replies, outer)
                with suppress(OSError):
                    async for data in datagrams:
                        await outer.send(data)
                        idle.relative_deadline = _IDLE_SECONDS
                idle.cancel()


def _endpoint_in(sockaddr: bytes) -> Endpoint:
    """From a sockaddr_in, which has 16 bytes, or a sockaddr_in6."""
    return ip_address(sockaddr[4:8] if len(sockaddr) == 16 else sockaddr[8:24]), int.from_bytes(sockaddr[2:4])


async def _send_as(raw: trio.socket.SocketType, source: Endpoint, client: Endpoint, data: bytes) -> None:
    """The kernel fills in the checksum for IPv6, and IPv4 needs none."""
    header = struct.pack("!4H", source[1], client[1], 8 + len(data), 0)
    sender = (
        # An in_pktinfo, for IP_PKTINFO.
        (socket.IPPROTO_IP, 8, struct.pack("i4s4x", 0, source[0].packed))
        if source[0].version == 4
        else (socket.IPPROTO_IPV6, socket.IPV6_PKTINFO, struct.pack("16si", source[0].packed, 0))
    )
    await raw.sendmsg([header, data], [sender], 0, (str(client[0]), 0))
