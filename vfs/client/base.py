"""What the parts of a `Client` share."""

import errno
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from pathlib import Path
from typing import Annotated, TypeVar

from msgspec import Meta

from backends import CairnError
from vfs.core.commit.committer import CommitContext, commit_context
from vfs.formats.paths import name_bytes, normal_path
from vfs.workspace import Workspace

T = TypeVar("T")

MAX_ITEMS = 1000

WorkspacePath = Annotated[str, Meta(description="A path from the workspace's root, like /specs/a.md.")]
When = Annotated[str | int, Meta(description="A commit's number, a tag, a local time, or an age like 2h.")]
Limit = Annotated[int, Meta(ge=1, le=MAX_ITEMS, description="How many to give at most.")]
Number = Annotated[int, Meta(ge=1, lt=1 << 31)]
Offset = Annotated[int, Meta(ge=0)]
Message = Annotated[str, Meta(description="Why, for the history and for whoever reviews it.")]


def path_in(text: str) -> bytes:
    try:
        return normal_path(name_bytes(text))
    except UnicodeEncodeError:
        raise CairnError(
            errno.EINVAL, "That path is not valid Unicode. Spell it as a listing does."
        ) from None


async def first(items: AsyncGenerator[T, None], limit: int | None) -> list[T]:
    """With no limit, all of them."""
    found: list[T] = []
    async with aclosing(items):
        async for item in items:
            found.append(item)
            if limit is not None and len(found) >= limit:
                break
    return found


class ClientBase:
    def __init__(self, workspace: Workspace, downloads: Path, *, merges_writes: bool = True) -> None:
        """`downloads` is where this host keeps models. With `merges_writes`, as on a mount, a write is merged
        with what others have saved since the agent read the file. Without, it would leave a conflict."""
        self.workspace, self._downloads, self._merges_writes = workspace, downloads, merges_writes

    @contextmanager
    def _changing(self, message: str = "") -> Iterator[CommitContext]:
        """A refusal goes to `.vfs/errors` and the audit trail."""
        try:
            with commit_context(message) as own:
                yield own
        except CairnError as error:
            self.workspace.note_refusal(error)
            raise
