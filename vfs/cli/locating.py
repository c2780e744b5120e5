"""A PATH argument is a workspace path, or a path inside one of this host's mounts."""

import errno
import os

from backends import CairnError
from vfs.cli.mount_points import our_mounts, real_path
from vfs.cli.settings import Settings
from vfs.workspace import normal_path


def locate(settings: Settings, path: str | None) -> tuple[Settings, bytes]:
    """Returns the workspace path, and settings for the workspace that the mount shows."""
    if path is None:
        return settings, b""
    local, table = real_path(path), our_mounts()
    for folder in (local, *local.parents):
        if folder in table:
            workspace = table[folder].source.partition("@")[2]
            if settings.workspace not in (None, workspace):
                raise CairnError(
                    errno.EINVAL,
                    f"{folder} shows workspace {workspace}, not {settings.workspace}. Drop --workspace.",
                )
            return settings._replace(workspace=workspace), normal_path(bytes(local.relative_to(folder)))
    return settings, normal_path(os.fsencode(path))


def rule_in_workspace(rule: str) -> str:
    """A glob that starts with a mount's folder means the same place in the workspace."""
    access, colon, glob = rule.partition(":")
    for folder in our_mounts():
        if f"{glob}/".startswith(f"{folder}/"):
            return f"{access}{colon}{glob.removeprefix(str(folder)) or '/'}"
    return rule
