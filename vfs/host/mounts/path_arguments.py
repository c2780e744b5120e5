"""A PATH argument is a workspace path, or a path inside one of this host's mounts."""

import errno
import os

from backends import CairnError
from vfs.formats.paths import is_within, normal_path
from vfs.host.mounts.mount_points import our_mounts, real_path
from vfs.host.settings import Settings


def locate(settings: Settings, path: str | None) -> tuple[Settings, bytes]:
    """Returns the workspace path, and settings for the workspace and branch that the mount shows."""
    if path is None:
        return settings, b""
    found = _in_mount(settings, path)
    return found[:2] if found else (settings, normal_path(os.fsencode(path)))


def is_local_file(path: str) -> bool:
    """Whether it names a file or a pipe of this host's, outside its mounts."""
    is_mounted = not our_mounts().keys().isdisjoint(real_path(path).parents)
    return not is_mounted and os.path.exists(path) and not os.path.isdir(path)


def working_place(settings: Settings) -> tuple[Settings, bytes]:
    """Inside a mount, its agent and the working folder's path; elsewhere, the root."""
    found = _in_mount(settings, ".")
    if found is None:
        return settings, b""
    settings, path, agent = found
    if settings.branch or is_within(path, b"/.vfs"):
        raise CairnError(errno.EINVAL, "A transaction starts from the live tree. Run it outside this branch.")
    return settings if settings.agent or settings.token else settings._replace(agent=agent), path


def searched_place(settings: Settings, path: str | None, branch: str | None) -> tuple[Settings, bytes]:
    """A path in a mount is searched as that mount shows it. With no path, the working folder says which."""
    found = _in_mount(settings, path or ".") if path or not settings.workspace else None
    if found and not (settings.agent or settings.token):
        settings = settings._replace(agent=found[2])
    settings, where = locate(settings, path or ("." if found else None))
    if (settings.branch or "").startswith("(transaction"):
        raise CairnError(
            errno.EINVAL, "A transaction is only for its own mount. Use .vfs/search or .vfs/grep there."
        )
    return settings._replace(branch=branch or settings.branch), where if path else b""


def _in_mount(settings: Settings, path: str) -> tuple[Settings, bytes, str] | None:
    local, table = real_path(path), our_mounts()
    for folder in (local, *local.parents):
        if folder in table:
            agent, workspace, branch = table[folder].shows
            if settings.workspace not in (None, workspace):
                raise CairnError(
                    errno.EINVAL,
                    f"{folder} shows workspace {workspace}, not {settings.workspace}. Drop --workspace.",
                )
            inside = normal_path(bytes(local.relative_to(folder)))
            if is_within(inside, b"/.vfs/branches") and len(parts := inside.split(b"/", 4)) > 3:
                branch, inside = os.fsdecode(parts[3]), normal_path(b"".join(parts[4:]))
            return settings._replace(workspace=workspace, branch=branch), inside, agent
    return None


def glob_in_workspace(glob: str) -> str:
    """A glob that starts with a mount's folder means the same place in the workspace."""
    for folder in our_mounts():
        if f"{glob}/".startswith(f"{folder}/"):
            return glob.removeprefix(str(folder)) or "/"
    return glob


def rule_in_workspace(rule: str) -> str:
    access, colon, glob = rule.partition(":")
    return f"{access}{colon}{glob_in_workspace(glob)}"
