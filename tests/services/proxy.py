"""Loopback proxies that fail on request, at a moment of the test's choosing."""

import re
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Literal

# `before`: the server never gets the request. `after`: it has carried it out, and the client is not told.
# `late`: the client is cut off at once, and the server gets the request when the trap's action is over.
Moment = Literal["before", "after", "late"]


@dataclass
class Trap:
    request: bytes
    moment: Moment
    action: Callable[[], object]
    sprung: threading.Event = field(default_factory=threading.Event)

    def wait(self) -> None:
        assert self.sprung.wait(60), f"no {self.request.decode()} came"


def _sever(*ends: socket.socket) -> None:
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)


class Proxy:
    def __init__(self, upstream: Path | int) -> None:
        """`upstream` is a Unix socket, or a port on loopback."""
        self._upstream = upstream
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        # How often each fault has met a request.
        self.hits: Counter[str] = Counter()
        self._down = False
        self._flowing = threading.Event()
        self._flowing.set()
        self._lock = threading.Lock()
        self._trap: Trap | None = None
        self._clients: set[socket.socket] = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def trap(self, request: str, moment: Moment, action: Callable[[], object] = lambda: None) -> Trap:
        """Cuts the connection of the next such request, and runs `action` at that very moment."""
        self._trap = trap = Trap(request.encode(), moment, action)
        return trap

    def go_down(self) -> None:
        self._down = True
        _sever(*self._clients.copy())

    def hang(self) -> None:
        """Connections stay open, and no request gets through."""
        self._flowing.clear()

    def heal(self) -> None:
        self._down, self._trap = False, None
        self._flowing.set()

    def close(self) -> None:
        self.go_down()
        self._flowing.set()
        _sever(self._listener)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        is_unix = isinstance(self._upstream, Path)
        with client, socket.socket(socket.AF_UNIX if is_unix else socket.AF_INET) as server:
            self._clients.add(client)
            with suppress(OSError, EOFError), client.makefile("rb") as requests:
                if self._down:
                    self.hits["down"] += 1
                else:
                    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    server.connect(str(self._upstream) if is_unix else ("127.0.0.1", self._upstream))
                    self._relay(requests, client, server)
            self._clients.discard(client)
            _sever(client, server)

    def _relay(self, requests: BinaryIO, client: socket.socket, server: socket.socket) -> None:
        withheld, answered = threading.Event(), threading.Event()
        reply = bytearray()

        def relay_replies() -> None:
            with suppress(OSError):
                while data := server.recv(1 << 16):
                    if not withheld.is_set():
                        client.sendall(data)
                        continue
                    reply.extend(data)
                    if self._is_whole(reply):
                        answered.set()
            answered.set()
            _sever(client)

        threading.Thread(target=relay_replies, daemon=True).start()
        first = True
        while True:
            name, request = self._read_request(requests, first=first)
            first = False
            if not self._flowing.is_set():
                self.hits["hang"] += 1
                self._flowing.wait()
            if self._answers_itself(client):
                continue
            if (trap := self._take_trap(name)) is None:
                server.sendall(request)
                continue
            withheld.set()
            if trap.moment == "late":
                _sever(client)
                trap.action()
            if trap.moment != "before":
                with suppress(OSError):
                    server.sendall(request)
                answered.wait()
            if trap.moment == "after" and not self._is_success(reply):
                # Nothing was carried out, so this is not yet the moment that was asked for.
                self._trap = trap
                return
            if trap.moment != "late":
                trap.action()
            self.hits[trap.moment] += 1
            trap.sprung.set()
            return

    def _take_trap(self, name: bytes) -> Trap | None:
        with self._lock:
            trap = self._trap
            if trap is None or trap.request != name:
                return None
            self._trap = None
            return trap

    def _answers_itself(self, client: socket.socket) -> bool:
        return False

    def _read_request(self, stream: BinaryIO, *, first: bool) -> tuple[bytes, bytes]:
        """Its name, and its bytes."""
        raise NotImplementedError

    def _is_whole(self, reply: bytearray) -> bool:
        raise NotImplementedError

    def _is_success(self, reply: bytearray) -> bool:
        raise NotImplementedError


def _exactly(stream: BinaryIO, size: int) -> bytes:
    if len(data := stream.read(size)) < size:
        raise EOFError
    return data


class PostgresProxy(Proxy):
    """A request is named after its prepared statement. Clients must not ask for encryption."""

    def _read_request(self, stream: BinaryIO, *, first: bool) -> tuple[bytes, bytes]:
        message = self._read_message(stream, 4 if first else 5)
        if first or message[:1] != b"B":
            return b"", message
        name, messages = message[5:].split(b"\0", 2)[1], [message]
        while messages[-1][:1] != b"S":
            messages.append(self._read_message(stream, 5))
        return name, b"".join(messages)

    def _read_message(self, stream: BinaryIO, head_size: int) -> bytes:
        head = _exactly(stream, head_size)
        return head + _exactly(stream, int.from_bytes(head[-4:]) - 4)

    def _is_whole(self, reply: bytearray) -> bool:
        # ReadyForQuery, outside any transaction: the server sends it only once the commit is on disk.
        return b"Z\0\0\0\5I" in reply

    def _is_success(self, reply: bytearray) -> bool:
        return self._is_whole(reply) and b"SERROR\0" not in reply


class S3Proxy(Proxy):
    """A request is named after its method."""

    delay = 0.0
    # The status with which to answer every request.
    failure: int | None = None

    def heal(self) -> None:
        self.delay, self.failure = 0.0, None
        super().heal()

    def _read_request(self, stream: BinaryIO, *, first: bool) -> tuple[bytes, bytes]:
        head = b""
        while not head.endswith(b"\r\n\r\n"):
            head += stream.readline() or _exactly(stream, 1)
        length = re.search(rb"(?im)^content-length: *(\d+)", head)
        return head.partition(b" ")[0], head + _exactly(stream, int(length[1]) if length else 0)

    def _answers_itself(self, client: socket.socket) -> bool:
        if delay := self.delay:
            self.hits["slow"] += 1
            time.sleep(delay)
        if failure := self.failure:
            self.hits["5xx"] += 1
            client.sendall(b"HTTP/1.1 %d Failing\r\nContent-Length: 0\r\n\r\n" % failure)
        return failure is not None

    def _is_whole(self, reply: bytearray) -> bool:
        return b"\r\n\r\n" in reply

    def _is_success(self, reply: bytearray) -> bool:
        return reply.startswith(b"HTTP/1.1 200")
