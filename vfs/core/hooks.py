"""All that features add to the core. `vfs/features.py` fills it in."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from backends.postgres.api.calls import Calls
from backends.postgres.replies import Stat
from vfs.core.commit.validation import Rules
from vfs.core.nodes import Node
from vfs.core.session.metadata_cache import MetadataCache


class Attached(Protocol):
    """What a feature shows in one tree, in place of the stored nodes that carry its mark."""

    @property
    def is_connected(self) -> bool: ...

    async def shown_for(self, mark: int, stored: Node) -> Node: ...

    def note_listing(self, folder: int) -> None: ...

    async def close_removed(self) -> None:
        """Called now and then, while it `is_connected`."""

    async def aclose(self) -> None: ...


class VirtualNames(Protocol):
    """The names in one tree's stored folders that open, though nothing is stored under them."""

    async def node(self, folder: int, name: bytes) -> Node | None:
        """Asked for every missing name, so it should seldom take a trip to Postgres."""


@dataclass(slots=True)
class Hooks:
    """What the features of one workspace have registered. The defaults add nothing."""

    # Validates the files that Postgres asks about. By default it refuses them.
    rules: Rules = field(default_factory=Rules)
    # Called once for each tree, when a name is first found missing there.
    virtual_names: Callable[[MetadataCache], VirtualNames] | None = None
    # By a file's name, what must be done before a version of it is opened to read.
    on_read: dict[bytes, Callable[[Calls, Stat], Awaitable[None]]] = field(default_factory=dict)
    # Called with no paths once gc has forgotten versions. After a purge, it gets the path and then the paths
    # of the copies that went with it.
    on_collected: list[Callable[[Sequence[bytes]], Awaitable[None]]] = field(default_factory=list)
