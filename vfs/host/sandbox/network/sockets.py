"""A program that opens the gateway's sockets in a sandbox's network namespace, and sends them to its parent.

A socket stays in the namespace where it was made, and a process with threads cannot enter one.
"""

import socket
import sys

# From linux/in.h and linux/in6.h.
_IP_RECVORIGDSTADDR, _IPV6_RECVORIGDSTADDR, _IPV6_TRANSPARENT = 20, 74, 75
_UDP_CHECKSUM_OFFSET = 6


def _transparent(address: str, port: int) -> list[socket.socket]:
    """A TCP listener and a UDP socket that take traffic for any address, and a socket that replies as any."""
    family, level, transparent, destination = (
        (socket.AF_INET6, socket.IPPROTO_IPV6, _IPV6_TRANSPARENT, _IPV6_RECVORIGDSTADDR)
        if ":" in address
        else (socket.AF_INET, socket.IPPROTO_IP, socket.IP_TRANSPARENT, _IP_RECVORIGDSTADDR)
    )
    tcp, udp = socket.socket(family), socket.socket(family, socket.SOCK_DGRAM)
    raw = socket.socket(family, socket.SOCK_RAW, socket.IPPROTO_UDP)
    for one in (tcp, udp, raw):
        one.setsockopt(level, transparent, 1)
        one.bind((address, port))
    tcp.listen(socket.SOMAXCONN)
    udp.setsockopt(level, destination, 1)
    if family == socket.AF_INET6:
        raw.setsockopt(level, socket.IPV6_CHECKSUM, _UDP_CHECKSUM_OFFSET)
    return [tcp, udp, raw]


def main(port: str, *addresses: str) -> None:
    """Sends the name server's socket, and then three for each address, to standard input."""
    dns = socket.socket(type=socket.SOCK_DGRAM)
    dns.bind((addresses[0], 53))
    made = [dns, *(one for address in addresses for one in _transparent(address, int(port)))]
    socket.send_fds(socket.socket(fileno=0), [b"."], [one.fileno() for one in made])


if __name__ == "__main__":
    main(*sys.argv[1:])
