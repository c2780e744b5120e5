"""Relaying a sandbox's TCP connections and UDP datagrams."""

import errno
import os
import resource
import socket
import struct
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from ipaddress import ip_address

import h11
import trio

from backends import CairnError
from vfs.host.sandbox.network.policy import Address, Target
from vfs.host.sandbox.network.proxies import HTTP_PORT, WEB_PORTS
from vfs.host.sandbox.network.routing import Route, Router

_CHUNK = 1 << 18
_CONNECT_SECONDS = 30
# Before a host's next address is tried too (RFC 8305).
_HEAD_START_SECONDS = 0.25
_LAST_WORDS_SECONDS = 1
_MAX_CONNECTIONS = 1024
_FAILURES = (OSError, CairnError, trio.BrokenResourceError, trio.TooSlowError, h11.ProtocolError)
_MAX_DATAGRAM_SIZE = 1 << 16
_IDLE_SECONDS = 60
_MAX_FLOWS = 64
_MAX_QUEUED = 64

Endpoint = tuple[Address, int]


def connection_places() -> trio.Semaphore:
    """Each connection takes two descriptors, and half of this process's are left for the mount.

    It raises this process's limit of descriptors. A sandbox that has been started keeps the user's own.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    descriptors = min(4 * _MAX_CONNECTIONS, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, descriptors), hard))
    return trio.Semaphore(descriptors // 4, max_value=descriptors // 4)


async def relay_tcp(listener: trio.socket.SocketType, router: Router, places: trio.Semaphore) -> None:
    async def serve(inner: trio.SocketStream) -> None:
        router.sending.add(inner)
        async with inner:
            address, port, *_ = inner.socket.getsockname()
            if not await _relay(inner, router.target_at(ip_address(address), port), router):
                # A reset, so that the program does not take it for the end of the data.
                inner.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        router.sending.discard(inner)
        places.release()

    accepting = trio.SocketListener(listener)
    async with trio.open_nursery() as nursery:
        while True:
            try:
                inner = await accepting.accept()
            except OSError:
                await trio.sleep(_HEAD_START_SECONDS)
                continue
            if not places.value:
                router.waited_at = places.max_value
            try:
                await places.acquire()
            except trio.Cancelled:
                inner.socket.close()
                raise
            nursery.start_soon(serve, inner)


async def _relay(inner: trio.SocketStream, target: Target, router: Router) -> bool:
    """Returns whether both sides ended in order."""
    async with AsyncExitStack() as stack:
        try:
            with trio.fail_after(_CONNECT_SECONDS):
                if not (route := await router.route(target)):
                    return False
                outer, send = await _open(inner, target, route, stack)
        except _FAILURES as error:
            router.note_failure(target, _reason(error))
            return False
        router.failures.pop(target, None)

        async def receive() -> None:
            try:
                await _copy(outer, inner)
            except _FAILURES:
                nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(receive)
            try:
                await send()
            except _FAILURES:
                # A server that stops reading may have said why, and that is still to be passed on.
                nursery.cancel_scope.relative_deadline = _LAST_WORDS_SECONDS
            router.sending.discard(inner)
    return not nursery.cancel_scope.cancel_called


async def _open(
    inner: trio.SocketStream, target: Target, route: Route, stack: AsyncExitStack
) -> tuple[trio.abc.Stream, Callable[[], Awaitable[None]]]:
    """Returns the stream to the target, and what sends the sandbox's bytes down it."""
    assert target.port is not None
    if proxy := route.proxy:
        try:
            outer = await stack.enter_async_context(await proxy.connect())
            if target.port == HTTP_PORT:
                return outer, partial(proxy.forward, inner, outer, target)
            await inner.send_all(await proxy.open_tunnel(outer, target))
            return outer, partial(_copy, inner, outer)
        except _FAILURES:
            # Proxy variables are about the web. This host's ssh and psql connect directly.
            if target.port in WEB_PORTS or not route.addresses:
                raise
            await stack.aclose()
    outer = await stack.enter_async_context(await _dial(route.addresses, target.port))
    return outer, partial(_copy, inner, outer)


async def _dial(addresses: Sequence[Address], port: int) -> trio.SocketStream:
    """A stream to whichever address answers first. trio's own function would look the name up again."""
    streams: list[trio.SocketStream] = []
    errors: list[OSError] = []

    async def attempt(address: Address, failed: trio.Event) -> None:
        try:
            streams.append(await trio.open_tcp_stream(str(address), port))
            nursery.cancel_scope.cancel()
        except OSError as error:
            errors.append(error)
            failed.set()

    async with trio.open_nursery() as nursery:
        for address in addresses:
            nursery.start_soon(attempt, address, failed := trio.Event())
            with trio.move_on_after(_HEAD_START_SECONDS):
                await failed.wait()
    for late in streams[1:]:
        late.socket.close()
    if not streams:
        raise errors[0]
    return streams[0]


async def _copy(source: trio.abc.Stream, sink: trio.abc.Stream) -> None:
    while data := await source.receive_some(_CHUNK):
        await sink.send_all(data)
    if isinstance(sink, trio.abc.HalfCloseableStream):
        with suppress(trio.BrokenResourceError):
            await sink.send_eof()


def _reason(error: BaseException) -> str:
    """In words that hold nothing of a proxy's URL."""
    while cause := error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__:
        error = cause
    if isinstance(error, trio.TooSlowError | trio.Cancelled):
        return os.strerror(errno.ETIMEDOUT)
    if isinstance(error, OSError) and error.strerror:
        is_reworded = error.strerror.startswith("Error ")
        return os.strerror(error.errno) if error.errno and is_reworded else error.strerror
    return "the connection broke"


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
