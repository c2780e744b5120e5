"""Catching a request whose path the kernel resolved from a name that has since changed.

ESTALE makes the kernel walk the path again, asking for every name. It does that once, so the second walk
must pass, whatever it finds.

A rename needs more. The kernel takes its source from the cache, looks up its target, and returns 0 without a
request if both are one inode. So an inode is not given a new name while the kernel may hold an old one.
Dropping a name takes its folder's lock, which a rename holds, so a lookup that has waited in vain is refused.
"""

import errno
from collections.abc import Callable
from dataclasses import dataclass, field

import trio

from vfs.fuse.inodes import Inodes, Key
from vfs.fuse.libfuse import pyfuse3
from vfs.fuse.syscalls import is_making_a_name

# A second walk that ends in a stat sends no request to say so, and is taken to be over after this long.
_WALK_SECONDS = 5.0
# How long a lookup waits for the kernel to drop a name. It may itself hold the lock that this needs.
_DROP_SECONDS = 0.05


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
    # The same, where that lookup is refused again only if the reason still holds.
    rechecks: Key | None = None
    # The last names of the first walk's path. This walk has asked for all that leads to them, so it may find
    # one whatever else the kernel holds. Any other lookup may be the next system call's.
    last_names: set[bytes] = field(default_factory=set)
    # Its last lookup, and the inode found. `repeats` if the kernel had another there, and so asks once more.
    found: tuple[Key, int] | None = None
    repeats: bool = False


class StalePaths:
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
                    raise self._again(thread, inodes, making)
                self._inodes.accept(displaced)

    async def await_drops(self, thread: int, key: Key, inode: int) -> bool:
        """Gives the kernel time to drop the names that could get this lookup, or the next, refused. Returns
        whether it has waited."""
        events = [*self._inodes.stale_aliases(inode, key).values()]
        if events and is_making_a_name(thread):
            return False
        if self._peek(thread) and (inside := self._inodes.notifier.pending(inode)) is not None:
            events.append(inside)
        if events:
            with trio.move_on_after(_DROP_SECONDS):
                for event in events:
                    await event.wait()
        return bool(events)

    def check_aliases(self, thread: int, key: Key, inode: int, cached: int | None) -> None:
        """For a lookup that has found `inode`, where the kernel had `cached`. Comes before `check_lookup`."""
        walk = self._peek(thread)
        is_repeat = bool(walk and walk.rechecks == key and not walk.has_begun)
        if aliases := self._inodes.stale_aliases(inode, key):
            is_last = walk and (key[1] in walk.last_names or (walk.repeats and walk.found == (key, inode)))
            # A rename's second walk can find its source just before another mount moves it.
            has_source = walk and walk.found and walk.found[0] in aliases
            if (not is_last or has_source or is_repeat) and not is_making_a_name(thread):
                refusal = self._again(thread, (), key)
                self._inodes.deny(key)
                self._second[thread].rechecks = key if cached and not is_repeat else None
                raise refusal
        if walk:
            walk.last_names.discard(key[1])
            walk.found, walk.repeats = (key, inode), cached not in (None, inode)

    def check_lookup(self, thread: int, key: Key, *, found: bool, was_wrong: bool) -> None:
        """mkdir and its like do not walk again after a lookup, so only a surely wrong path is refused."""
        walk = self._take(thread)
        if walk and walk.asks_anew == key and not walk.has_begun:
            raise self._again(thread, (), key)
        if walk and walk.missing is None:
            walk.has_begun, walk.missing = True, None if found else key
            self._second[thread] = walk
        elif was_wrong or self._inodes.is_surely_wrong(key[0]):
            refusal = self._again(thread, (), key)
            if self._inodes.deny(key):
                self._second[thread].asks_anew = key
            raise refusal

    def end(self, thread: int) -> None:
        """For a walk that has failed."""
        self._second.pop(thread, None)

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

    def _peek(self, thread: int) -> _SecondWalk | None:
        walk = self._second.get(thread)
        return walk if walk and walk.until > trio.current_time() and walk.missing is None else None

    def _again(self, thread: int, refused: tuple[int, ...], key: Key | None = None) -> pyfuse3.FUSEError:
        now = trio.current_time()
        self._second = {other: walk for other, walk in self._second.items() if walk.until > now}
        names = {name for inode in refused for name in self._inodes.names_of(inode)}
        self._second[thread] = _SecondWalk(
            now + _WALK_SECONDS, refused, last_names=names | {key[1]} if key else names
        )
        return pyfuse3.FUSEError(errno.ESTALE)
