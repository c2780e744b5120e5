"""Making sure that a store is the one that belongs to a database, by a mark that is left in it."""

import errno
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from backends import CairnError, suppress_errno
from backends.blobs.store import Store, open_store
from backends.postgres.admin.owner import Admin
from backends.postgres.replies import Installation
from backends.retry import retry_blocking
from vfs.core.content.blocks import BlockStore

T = TypeVar("T")

# Long enough to ride out a hiccup, and short enough to report a wrong address promptly.
_RETRY_SECONDS = 4.0


def retried(work: Callable[[], T]) -> T:
    return retry_blocking(work, _RETRY_SECONDS)


def _mark(installation: Installation) -> str:
    return f"{installation.id.hex}/cairnfs-store"


def is_marked(store: Store, installation: Installation) -> bool:
    with suppress_errno(errno.ENOENT):
        retried(partial(store.get, _mark(installation)))
        return True
    return False


def mark(store: Store, installation: Installation) -> None:
    """Also proves that the store can be written to."""
    retried(
        partial(store.put, _mark(installation), b"This folder holds the content of a cairnfs database.\n")
    )


def require_own_store(given: str | None, installation: Installation) -> str:
    """Returns its URL: the one that is given, or else the one that the database names."""
    store = open_store(url := given or installation.store or "")
    if not is_marked(store, installation):
        raise wrong_store(store, installation)
    return url


def wrong_store(store: Store, installation: Installation) -> CairnError:
    if store.url == installation.store:
        fix = "Check that it is the same place on this host, or set MOUNTCTL_STORE to where it is."
    else:
        fix = f"Use {installation.store}, or copy all of that there first and run mountctl init --store."
    return CairnError(errno.EIO, f"{store.url} does not hold this database's content.", fix=fix)


def remove_workspace(admin: Admin, name: str, store: str | None) -> None:
    """Removes its rows, and then its blocks."""
    installation = admin.installation()
    blocks = BlockStore(require_own_store(store, installation), installation.id, admin.remove_workspace(name))
    retried(lambda: blocks.store.delete([key for key, _ in blocks.store.sizes(blocks.prefix)]))
