"""Catching a request whose path the kernel resolved from a name that has since changed.

ESTALE makes the kernel walk the path again, asking for every name. It does that once, so the second walk
must pass, whatever it finds.
"""

import errno
from collections.abc import Callable
from dataclasses import dataclass

import trio

from vfs.fuse.inodes import Inodes, Key
from vfs.fuse.libfuse import pyfuse3

# A second walk that ends in a stat sends no request to say so, and is taken to be over after this long.
_WALK_SECONDS = 5.0


@dataclass(slots=True)
class _SecondWalk:
    until: float
    # What the first walk came to. A walk that looks up no name, as for ".", can only come there again.
    refused: tuple[int, ...]
    has_begun: bool = False
    # The name that it did not find. Only a request to make that name can still belong to it.
    missing: Key | None = None
    # If the refusal was of a name that the kernel had cached, it only drops that name and asks for it anew.
    asks_anew: Key | None = None


class Walks:
    def __init__(self, inodes: Inodes) -> None:
        self._inodes = inodes
        self._second: dict[int, _SecondWalk] = {}

    def check_end(self, thread: int, *inodes: int, making: Key | None = None) -> None:
        """For the request that a walk was made for."""
        walk = self._take(thread)
        is_second = walk and (walk.has_begun or walk.refused == inodes) and walk.missing in (None, making)
        for inode in inodes:
            for displaced in self._inodes.displaced_on_path(inode):
                if not is_second:
                    raise self._again(thread, inodes)
                self._inodes.accept(displaced)

    def check_lookup(self, thread: int, key: Key, *, found: bool, was_wrong: bool) -> None:
        """mkdir and its like do not walk again after a lookup, so only a surely wrong path is refused."""
        walk = self._take(thread)
        if walk and walk.asks_anew == key and not walk.has_begun:
            raise self._again(thread, ())
        if walk and walk.missing is None:
            walk.has_begun, walk.missing = True, None if found else key
            self._second[thread] = walk
        elif was_wrong or self._inodes.is_surely_wrong(key[0]):
            refusal = self._again(thread, ())
            if self._inodes.unname(*key):
                self._second[thread].asks_anew = key
            raise refusal

    def later_check(self, thread: int, folder: int) -> Callable[[], None]:
        """For a request that may learn of a change only once it is under way."""
        accepted = set(self._inodes.displaced_on_path(folder))

        def check() -> None:
            if not accepted.issuperset(self._inodes.displaced_on_path(folder)):
                raise self._again(thread, (folder,))

        return check

    def check_link(self, thread: int, inode: int) -> None:
        """For a symbolic link, which is read in the middle of a walk."""
        walk = self._take(thread)
        if walk and walk.missing is None:
            self._second[thread] = walk
        elif self._inodes.displaced_on_path(inode):
            raise self._again(thread, ())

    def _take(self, thread: int) -> _SecondWalk | None:
        walk = self._second.pop(thread, None)
        return walk if walk and walk.until > trio.current_time() else None

    def _again(self, thread: int, refused: tuple[int, ...]) -> pyfuse3.FUSEError:
        now = trio.current_time()
        self._second = {other: walk for other, walk in self._second.items() if walk.until > now}
        self._second[thread] = _SecondWalk(now + _WALK_SECONDS, refused)
        return pyfuse3.FUSEError(errno.ESTALE)
