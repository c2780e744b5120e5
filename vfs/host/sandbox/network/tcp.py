"""Relaying a sandbox's TCP connections."""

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
        return (
            os.strerror(error.errno)
            if error.errno and error.strerror.startswith("Error ")
            else error.strerror
        )
    return "the connection broke"
