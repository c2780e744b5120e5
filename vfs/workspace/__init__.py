"""The core: a workspace's tree, content, commits, views and locks, as one agent sees them.

`open_workspace` is the way in. Doors and features use only the names below.
"""

from backends import CairnError
from backends.postgres.records import Agent, Conflict, Holder, ListedLock, Stat
from backends.postgres.requests import LAST_BYTE, Attributes, LockRequest, RenameMode
from vfs.workspace.agents import check_label
from vfs.workspace.blocks import BlockStore
from vfs.workspace.checking import check_workspace
from vfs.workspace.conflicts import Side
from vfs.workspace.durations import parse_duration
from vfs.workspace.history import Save
from vfs.workspace.importing import Imported
from vfs.workspace.nodes import Caller, Handle, Node, Observer, Page, is_writing, virtual_inode
from vfs.workspace.paths import normal_path, printable, shown
from vfs.workspace.views import rule_text
from vfs.workspace.workspace import Access, Options, Workspace, open_workspace

__all__ = [
    "LAST_BYTE",
    "Access",
    "Agent",
    "Attributes",
    "BlockStore",
    "CairnError",
    "Caller",
    "Conflict",
    "Handle",
    "Holder",
    "Imported",
    "ListedLock",
    "LockRequest",
    "Node",
    "Observer",
    "Options",
    "Page",
    "RenameMode",
    "Save",
    "Side",
    "Stat",
    "Workspace",
    "check_label",
    "check_workspace",
    "is_writing",
    "normal_path",
    "open_workspace",
    "parse_duration",
    "printable",
    "rule_text",
    "shown",
    "virtual_inode",
]
