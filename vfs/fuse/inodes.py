"""What the kernel believes about inodes and names, and correcting it when the workspace changes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import NamedTuple

import trio

from vfs.core.nodes import Handle, Node
from vfs.fuse.generated import Alias
from vfs.fuse.libfuse import expire_entry, pyfuse3

# Past this many inodes, the kernel is asked to forget the oldest files.
MAX_INODES = 100_000
# How long after passing a name a walk may take to send its request.
_WALK_IN_FLIGHT = 0.05

Key = tuple[int, bytes]


class Notifier:
    """Tells the kernel to drop what it has cached.

    A notification waits for requests that are under way, so it is sent from a thread. Those for one inode go
    in order. Those for different inodes never wait for each other.
    """

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._queues: dict[int, list[Callable[[], object]]] = {}
        self._sent: dict[int, trio.Event] = {}
        self._threads = trio.CapacityLimiter(16)

    def send(self, inode: int, notification: Callable[[], object]) -> trio.Event:
        """Returns an event that is set once it has been sent."""
        if inode not in self._queues:
            earlier = self._sent.get(inode)
            self._queues[inode], self._sent[inode] = [], trio.Event()
            self._nursery.start_soon(self._send, inode, earlier, self._sent[inode])
        self._queues[inode].append(notification)
        return self._sent[inode]

    def pending(self, inode: int) -> trio.Event | None:
        """An event that is set once all that waits for this inode has been sent."""
        return self._sent.get(inode)

    async def drain(self) -> None:
        for sent in list(self._sent.values()):
            await sent.wait()

    async def _send(self, inode: int, earlier: trio.Event | None, sent: trio.Event) -> None:
        if earlier is not None:
            await earlier.wait()
        batch = self._queues.pop(inode)
        await trio.to_thread.run_sync(_send_all, batch, limiter=self._threads, abandon_on_cancel=True)
        if self._sent[inode] is sent:
            del self._sent[inode]
        sent.set()


def _send_all(notifications: list[Callable[[], object]]) -> None:
    for notification in notifications:
        # The kernel may have forgotten the inode, or the mount may be ending.
        with suppress(OSError):
            notification()


@dataclass(slots=True)
class Known:
    node: Node
    is_folder: bool
    lookups: int = 0
    # The folder that it was last found in.
    parent: int = 0
    keys: list[Key] = field(default_factory=list)
    # Names that it has lost, or may have. The kernel can still hold each, until that name's event is set.
    old_keys: dict[Key, trio.Event] = field(default_factory=dict)
    # The bytes that its cached pages belong to.
    content_version: tuple[int, int] | None = None
    attributes_stale: bool = False
    # How many of its handles go through the cached pages, and whether it may ever have had any.
    cached_handles: int = 0
    is_touched: bool = False


class _Displacement(NamedTuple):
    # Set once the kernel has been told.
    told: trio.Event
    # When the name was found to be wrong; None if all that is known is that anything may have changed.
    found_at: float | None


class Inodes:
    def __init__(self, root: Node, notifier: Notifier) -> None:
        self.notifier = notifier
        self._known = {root.inode: Known(root, is_folder=True, lookups=1)}
        self._names: dict[Key, int] = {}
        # Names that a request is changing, and what they have been said to hold meanwhile.
        self._changing: dict[Key, list[int | None]] = {}
        # Inodes that the kernel may reach by a name that is no longer theirs.
        self._displaced: dict[int, _Displacement] = {}
        # Names that the kernel is being told to drop, with the inode that each had.
        self._dropping: dict[Key, int] = {}
        self._trim_at = MAX_INODES

    def __getitem__(self, inode: int) -> Known:
        return self._known[inode]

    def node(self, inode: int) -> Node:
        return self._known[inode].node

    def remember(self, folder: int, name: bytes, node: Node, *, is_folder: bool) -> None:
        """The kernel is being given this entry."""
        known = self._known.get(node.inode) or self._known.setdefault(node.inode, Known(node, is_folder))
        known.lookups += 1
        self.name(folder, name, node)
        # A folder has only one name in the kernel, so finding it anew ends the old one.
        if node.inode in self._displaced and (is_folder or self._displaced[node.inode].told.is_set()):
            del self._displaced[node.inode]
        if len(self._known) > self._trim_at:
            self._trim()

    def remember_alias(self, key: Key, alias: Alias) -> None:
        """It has the name for one walk only, so there is never an entry to correct."""
        self.deny(key)
        self._known[alias.inode] = Known(alias, is_folder=False, lookups=1, parent=key[0])

    def name(self, folder: int, name: bytes, node: Node) -> None:
        key, known = (folder, name), self._known[node.inode]
        known.node, known.parent = node, folder
        known.old_keys.pop(key, None)
        if self._names.get(key) != node.inode:
            self.deny(key)
            self._names[key] = node.inode
            known.keys.append(key)

    def unname(self, folder: int, name: bytes) -> Known | None:
        inode = self._names.pop((folder, name), None)
        if inode is None:
            return None
        self._known[inode].keys.remove((folder, name))
        return self._known[inode]

    def deny(self, key: Key) -> bool:
        """A reply is taking a name from the kernel; returns whether it had it. A rename that is under way may
        still hold the name, and a notification is sent only once that has ended."""
        if known := self.unname(*key):
            self._note_old(known, key, self.notifier.send(key[0], partial(expire_entry, *key)))
        return known is not None

    def _note_old(self, known: Known, key: Key, told: trio.Event) -> None:
        known.old_keys = self.stale_aliases(known.node.inode, key) | {key: told}

    def forget(self, inode: int, lookups: int) -> None:
        known = self._known[inode]
        known.lookups -= lookups
        if known.lookups <= 0:
            for key in known.keys:
                del self._names[key]
            del self._known[inode]
            self._displaced.pop(inode, None)
            self._trim_at = max(MAX_INODES, min(self._trim_at, len(self._known) + MAX_INODES // 10))

    @contextmanager
    def changing(self, *keys: Key) -> Iterator[None]:
        """The kernel will update these names itself, so they are compared only afterwards."""
        for key in keys:
            self._changing[key] = []
        try:
            yield
        finally:
            for key in keys:
                if said := self._changing.pop(key, None):
                    self.entry_changed(*key, said[-1])

    def displaced_on_path(self, inode: int) -> list[int]:
        """Those of an inode and its folders that the kernel may have reached by an outdated name."""
        if not self._displaced:
            return []
        # A hard-linked file has several paths, and names recorded at different times can form a loop.
        above, queue = {inode}, [inode]
        while queue:
            if known := self._known.get(queue.pop()):
                folders = {known.parent, *(folder for folder, _ in known.keys)} - above
                above |= folders
                queue += folders
        return [inode for inode in above if inode in self._displaced]

    def named(self, key: Key) -> int | None:
        """The inode that the kernel has under a name, even a name that it is about to drop."""
        return self._names.get(key) or self._dropping.get(key)

    def names_of(self, inode: int) -> set[bytes]:
        """Those by which a walk may have come to it."""
        known = self._known.get(inode)
        return {name for _, name in (*known.keys, *known.old_keys)} if known else set()

    def other_keys(self, inode: int, key: Key) -> list[Key]:
        known = self._known.get(inode)
        return [other for other in known.keys if other != key] if known else []

    def stale_aliases(self, inode: int, key: Key | None = None) -> dict[Key, trio.Event]:
        """The old names, other than `key`, under which the kernel may still have an inode."""
        known = self._known.get(inode)
        old = known.old_keys if known else {}
        return {other: told for other, told in old.items() if other != key and not told.is_set()}

    def is_surely_wrong(self, folder: int) -> bool:
        """Whether a folder's path has changed so lately that a walk may have used the old one."""
        found = (self._displaced[inode] for inode in self.displaced_on_path(folder))
        since = trio.current_time() - _WALK_IN_FLIGHT
        return any(at is not None and (at > since or not told.is_set()) for told, at in found)

    def accept(self, displaced: int) -> None:
        """A fresh walk came through it. One that has no name now is reached only from inside, and stays."""
        if self._displaced[displaced].told.is_set() and self._known[displaced].keys:
            del self._displaced[displaced]

    def entry_changed(self, folder: int, name: bytes, inode: int | None) -> None:
        key = (folder, name)
        if key in self._changing:
            self._changing[key].append(inode)
        elif (believed := self._names.get(key)) is not None and believed != inode:
            self.unname(folder, name)
            self._dropping[key] = believed
            told = self.notifier.send(folder, partial(self._drop_old, key, believed))
            self._displace(believed, key, told, trio.current_time())

    def _drop_old(self, key: Key, inode: int) -> None:
        """Runs in the notifier's thread."""
        try:
            pyfuse3.invalidate_entry(pyfuse3.InodeT(key[0]), key[1])
        finally:
            if self._dropping.get(key) == inode:
                del self._dropping[key]

    def _displace(self, inode: int, key: Key, told: trio.Event, found_at: float | None) -> None:
        self._displaced[inode] = _Displacement(told, found_at)
        self._note_old(self._known[inode], key, told)

    def attributes_changed(self, inode: int) -> None:
        # A generated file's are never cached, and a notification would void a size that is on its way.
        if (known := self._known.get(inode)) and not known.node.is_generated:
            # The kernel may not have read the reply that first tells it of this inode, so open does it again.
            known.attributes_stale = True
            self.drop_attributes(inode)

    def drop_attributes(self, inode: int) -> None:
        with suppress(OSError):
            pyfuse3.invalidate_inode(pyfuse3.InodeT(inode), attr_only=True)

    def content_changed(self, inode: int) -> None:
        if known := self._known.get(inode):
            known.content_version, known.is_touched = None, True
            self.attributes_changed(inode)
            # With no content version, the next open drops the pages.
            if known.cached_handles:
                self.notifier.send(inode, partial(pyfuse3.invalidate_inode, pyfuse3.InodeT(inode)))

    def opened(self, inode: int, handle: Handle) -> bool:
        """Returns whether the kernel may keep the pages that it has."""
        known = self._known[inode]
        is_unchanged = handle.content_version is not None and handle.content_version == known.content_version
        if known.attributes_stale:
            known.attributes_stale = False
            self.drop_attributes(inode)
        elif not known.is_touched and (data := handle.cached_bytes()):
            # This spares a READ and a GETATTR. It cannot block, since no request can hold a page of the file.
            with suppress(OSError):
                pyfuse3.notify_store(pyfuse3.InodeT(inode), 0, data)
                is_unchanged = True
        known.is_touched = True
        # A direct open leaves the cached pages as they are.
        if not handle.direct:
            known.content_version = handle.content_version
            known.cached_handles += 1
        return is_unchanged

    def closed(self, inode: int, handle: Handle) -> None:
        if known := self._known.get(inode):
            known.cached_handles -= not handle.direct
            if isinstance(known.node, Alias):
                known.node.note_closed(handle)

    def truncating(self, inode: int) -> None:
        known = self._known[inode]
        known.content_version, known.is_touched = None, True

    def everything_changed(self) -> None:
        for inode in self._known:
            self.attributes_changed(inode)
        for key, inode in self._names.items():
            self._displace(inode, key, self.notifier.send(key[0], partial(expire_entry, *key)), None)

    def _trim(self) -> None:
        """The names stay on record until the kernel forgets them, since it may look them up again first."""
        self._trim_at = max(MAX_INODES, len(self._known) + MAX_INODES // 10)
        files = (known for known in self._known.values() if not known.is_folder)
        for known in islice(files, MAX_INODES // 5):
            for folder, name in known.keys:
                self.notifier.send(folder, partial(pyfuse3.invalidate_entry, pyfuse3.InodeT(folder), name))
