"""A sandbox's only way to the network."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, closing

import trio

from vfs.host.sandbox.network.firewall import ruleset
from vfs.host.sandbox.network.name_server import serve_names
from vfs.host.sandbox.network.namespace import Namespace
from vfs.host.sandbox.network.routing import Router
from vfs.host.sandbox.network.tcp import connection_places, relay_tcp
from vfs.host.sandbox.network.udp import relay_udp

_DRAIN_SECONDS, _LOOK_SECONDS = 10, 0.02


@asynccontextmanager
async def gateway(router: Router, pid: int) -> AsyncIterator[None]:
    """Serves the network namespace of a process. Afterwards the router knows all that was blocked."""
    with ExitStack() as stack:
        namespace = stack.enter_context(closing(Namespace(pid)))
        opened = await namespace.set_up(ruleset(router.policy, router.stand_ins, await router.own()))
        dns, *others = (stack.enter_context(trio.socket.from_stdlib_socket(one)) for one in opened)
        places = connection_places()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(serve_names, dns, router)
            for tcp, udp, raw in zip(others[::3], others[1::3], others[2::3], strict=True):
                nursery.start_soon(relay_tcp, tcp, router, places)
                nursery.start_soon(relay_udp, udp, raw, router)
            yield
            for address, port in await namespace.blocked():
                router.note_blocked(router.target_at(address, port))
            await _drain(router)
            nursery.cancel_scope.cancel()


async def _drain(router: Router) -> None:
    """Sends what the command wrote just before it ended, as the kernel would."""
    with trio.move_on_after(_DRAIN_SECONDS):
        while router.sending:  # noqa: ASYNC110
            await trio.sleep(_LOOK_SECONDS)
    await trio.sleep(_LOOK_SECONDS)
