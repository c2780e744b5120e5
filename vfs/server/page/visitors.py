"""Who is signed in. It is kept in memory, so a restart signs everyone out."""

import hashlib
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import trio

LINK_SECONDS = 3600
SIGN_IN_SECONDS = 7 * 24 * 3600
# With one token. More push out its own oldest, and nobody else's.
MAX_BROWSERS = 32


@dataclass(eq=False)
class Visitor:
    # None for whoever started the server.
    token: str | None = field(repr=False)
    expires: float
    csrf: str = field(default_factory=lambda: secrets.token_urlsafe(32), repr=False)
    # What the last change did, for the next page to say.
    notice: str = ""
    left: trio.Event = field(default_factory=trio.Event)


def digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode(errors="replace")).digest()


class Visitors:
    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._by_cookie: dict[bytes, Visitor] = {}
        self._links: dict[bytes, float] = {}

    def new_link_secret(self) -> str:
        secret = secrets.token_urlsafe(32)
        self._links[digest(secret)] = self._clock() + LINK_SECONDS
        return secret

    def spend_link(self, secret: str) -> bool:
        return self._clock() < self._links.pop(digest(secret), 0)

    def admit(self, token: str | None) -> str:
        """Returns the cookie's value, which is no token and so opens no other door."""
        now, everyone = self._clock(), self._by_cookie.values()
        same = [one for one in everyone if one.token == token]
        for visitor in [*(one for one in everyone if one.expires <= now), *same[: 1 - MAX_BROWSERS]]:
            self.dismiss(visitor)
        cookie = secrets.token_urlsafe(32)
        self._by_cookie[digest(cookie)] = Visitor(token, now + SIGN_IN_SECONDS)
        return cookie

    def find(self, cookie: str) -> Visitor | None:
        visitor = self._by_cookie.get(digest(cookie))
        return visitor if visitor and self._clock() < visitor.expires else None

    def dismiss(self, visitor: Visitor) -> None:
        self._by_cookie = {key: one for key, one in self._by_cookie.items() if one is not visitor}
        visitor.left.set()
