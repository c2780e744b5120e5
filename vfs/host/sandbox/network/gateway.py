"""A sandbox's only way to the network: the DNS server that it asks, and the relays."""

import socket
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, closing, suppress

import dns.exception
import dns.message
import dns.rcode
import dns.resolver
import dns.rrset
import trio
from dns.flags import RA
from dns.rdatatype import AAAA, PTR, A

from backends import CairnError
from vfs.host.sandbox.network.namespace import Namespace, ruleset
from vfs.host.sandbox.network.policy import Target, parse_host
from vfs.host.sandbox.network.relays import connection_places, relay_tcp, relay_udp
from vfs.host.sandbox.network.routing import Router

_DRAIN_SECONDS, _LOOK_SECONDS = 10, 0.02
_TTL_SECONDS = 60
_MAX_QUERIES = 256


@asynccontextmanager
async def gateway(router: Router, pid: int) -> AsyncIterator[None]:
    """Serves the network namespace of a process. Afterwards the router knows all that was blocked."""
    with ExitStack() as stack:
        namespace = stack.enter_context(closing(Namespace(pid)))
        opened = await namespace.set_up(ruleset(router.policy, router.stand_ins, await router.own()))
        name_server, *others = (stack.enter_context(trio.socket.from_stdlib_socket(one)) for one in opened)
        places = connection_places()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_serve_names, name_server, router)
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


async def _serve_names(server: trio.socket.SocketType, router: Router) -> None:
    places = trio.Semaphore(_MAX_QUERIES)

    async def reply(packet: bytes, client: tuple[str, int]) -> None:
        with suppress(dns.exception.DNSException, OSError):
            response = await _respond(dns.message.from_wire(packet), router)
            await server.sendto(response.to_wire(max_size=65_000), client)
        places.release()

    async with trio.open_nursery() as nursery:
        while True:
            await places.acquire()
            nursery.start_soon(reply, *await server.recvfrom(4096))


async def _respond(query: dns.message.Message, router: Router) -> dns.message.Message:
    if len(query.question) != 1:
        raise dns.exception.FormError
    response, [question] = dns.message.make_response(query), query.question
    response.flags |= RA
    name = parse_host(question.name.to_text())
    try:
        if not isinstance(name, str) or question.rdtype == PTR:
            response.set_rcode(dns.rcode.NXDOMAIN)
        elif question.rdtype in (A, AAAA) or not router.policy.internet:
            if not await router.route(Target(name)):
                response.set_rcode(dns.rcode.NXDOMAIN)
            elif question.rdtype == A:
                address = str(router.stand_in(name))
                response.answer.append(dns.rrset.from_text(question.name, _TTL_SECONDS, "IN", A, address))
        else:
            found = await trio.to_thread.run_sync(
                lambda: dns.resolver.resolve(question.name, question.rdtype, raise_on_no_answer=False),
                abandon_on_cancel=True,
                limiter=router.lookups,
            )
            response.answer += found.response.answer
    except (OSError, CairnError, dns.exception.DNSException) as error:
        is_unknown = isinstance(error, dns.resolver.NXDOMAIN) or (
            isinstance(error, socket.gaierror) and error.errno != socket.EAI_AGAIN
        )
        if name and router.policy.names(Target(name)):
            router.note_failure(Target(name), "this host cannot look it up")
        response.set_rcode(dns.rcode.NXDOMAIN if is_unknown else dns.rcode.SERVFAIL)
    return response
