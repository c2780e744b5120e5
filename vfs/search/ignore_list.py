"""The list of globs that search skips."""

import errno

from backends import CairnError
from vfs.core.access.globs import compile_glob
from vfs.search.models import require_owner
from vfs.workspace import Workspace

_MAX_GLOBS = 200


async def change_ignored(workspace: Workspace, globs: list[str], *, remove: bool) -> list[str]:
    """Returns the list as it then is."""
    await require_owner(workspace)
    before = (await workspace.search_calls.setup()).ignored
    for glob in globs:
        if not glob.isprintable():
            raise CairnError(
                errno.EINVAL, "A glob on this list is printable text. Write ? for any other byte."
            )
        if glob.startswith("!"):
            raise CairnError(errno.EINVAL, "This list has no exceptions. Take a glob off it with --remove.")
        if remove and glob not in before:
            raise CairnError(errno.ENOENT, f"{glob} is not on the list. See mountctl index ignore.")
    after = [glob for glob in before if glob not in globs] if remove else [*dict.fromkeys(before + globs)]
    if len(after) > _MAX_GLOBS:
        raise CairnError(errno.E2BIG, f"The list has at most {_MAX_GLOBS} globs. Cover more paths with each.")
    if after != before:
        await workspace.search_calls.change({}, [compile_glob(glob) for glob in after])
    return after
