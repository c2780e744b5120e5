"""The core: a workspace's tree, content, commits, views and locks, as one agent sees them.

`open_workspace` is the way in. Doors and features use only the names below.
"""

from backends import CairnError, UnfinishedError
from backends.postgres.errors import ChangedError, EndedError
from backends.postgres.records import (
    Agent,
    AuditEntry,
    Branch,
    Conflict,
    Holder,
    Kept,
    ListedLock,
    MovedHide,
    OutsideChange,
    Quota,
    Source,
    SourceVersion,
    Stat,
)
from backends.postgres.requests import (
    LAST_BYTE,
    MAIN,
    Attributes,
    LockRequest,
    Logged,
    RenameMode,
    Selection,
    Tree,
)
from vfs.workspace.agents import check_label, group_rules, is_label, quota_text
from vfs.workspace.audit import AuditQuery
from vfs.workspace.blocks import BlockStore
from vfs.workspace.bulk import BulkReader
from vfs.workspace.bulk_saving import NewText
from vfs.workspace.changes import ClashesError, Comparison, Outcome
from vfs.workspace.checks import BrokenRuleError, Content
from vfs.workspace.client_view import View, glob_matches
from vfs.workspace.commits import Errand, errand
from vfs.workspace.compare import lines_as_text
from vfs.workspace.conflicts import Side, at_version
from vfs.workspace.diffs import Diff
from vfs.workspace.durations import duration_text, parse_duration
from vfs.workspace.encodings import LEGACY_ENCODING, legacy_as_utf8
from vfs.workspace.events import Watch
from vfs.workspace.files import Bookmark, Files, Found, no_such, written_in
from vfs.workspace.forgetting import Forgotten
from vfs.workspace.fsck import check_workspace
from vfs.workspace.hub import Hub
from vfs.workspace.importing import Imported, Progress
from vfs.workspace.log import Save, undone_text
from vfs.workspace.merge import MERGE_LIMIT
from vfs.workspace.merge.formats import keeps_both_insertions
from vfs.workspace.merge_bases import MAX_COUNTER
from vfs.workspace.names import (
    ANY_FILE,
    READINGS,
    has_file_type,
    is_backup,
    is_mkstemp,
    is_record_name,
    is_scratch,
    is_set_aside,
    scratch_for,
    scratch_targets,
)
from vfs.workspace.nodes import Caller, Handle, Node, Observer, Page, is_writing, virtual_inode
from vfs.workspace.outside import Assessment, Outside
from vfs.workspace.paths import is_within, name_bytes, name_text, normal_path, path_text, printable, shown
from vfs.workspace.private import LastingFile, PrivateFile
from vfs.workspace.processes import Process, process_of
from vfs.workspace.programs import (
    Attention,
    attention_in_source,
    compares_seconds,
    ignores_size,
    is_copier,
    is_shell,
    lists_only_names,
    names_to_add,
    opens_for_children,
)
from vfs.workspace.put import Condition, Putting, UnmetError, as_chunks, version_of
from vfs.workspace.read_effects import when_read, when_read_whole
from vfs.workspace.reading import Reading
from vfs.workspace.recent import Recent
from vfs.workspace.refusals import RejectedFile
from vfs.workspace.review import Review
from vfs.workspace.row_masks import UNSAFE_IN_NAME, column_name
from vfs.workspace.sizes import parse_size
from vfs.workspace.snapshots import Snapshot, TooLargeError
from vfs.workspace.source_bases import Fingerprints
from vfs.workspace.source_versions import Versions, copies_and_drafts, how_to_force, unsettled
from vfs.workspace.tasks import Mutex
from vfs.workspace.text_files import GIVE_ENCODING, about, bytes_for, line_end_of, whole_file, with_line_ends
from vfs.workspace.views import Level, compile_glob, parse_rules, rule_text
from vfs.workspace.when import is_when, time_at
from vfs.workspace.workspace import Access, Options, Workspace, open_workspace

__all__ = [
    "ANY_FILE",
    "GIVE_ENCODING",
    "LAST_BYTE",
    "LEGACY_ENCODING",
    "MAIN",
    "MAX_COUNTER",
    "MERGE_LIMIT",
    "READINGS",
    "UNSAFE_IN_NAME",
    "Access",
    "Agent",
    "Assessment",
    "Attention",
    "Attributes",
    "AuditEntry",
    "AuditQuery",
    "BlockStore",
    "Bookmark",
    "Branch",
    "BrokenRuleError",
    "BulkReader",
    "CairnError",
    "Caller",
    "ChangedError",
    "ClashesError",
    "Comparison",
    "Condition",
    "Conflict",
    "Content",
    "Diff",
    "EndedError",
    "Errand",
    "Files",
    "Fingerprints",
    "Forgotten",
    "Found",
    "Handle",
    "Holder",
    "Hub",
    "Imported",
    "Kept",
    "LastingFile",
    "Level",
    "ListedLock",
    "LockRequest",
    "Logged",
    "MovedHide",
    "Mutex",
    "NewText",
    "Node",
    "Observer",
    "Options",
    "Outcome",
    "Outside",
    "OutsideChange",
    "Page",
    "PrivateFile",
    "Process",
    "Progress",
    "Putting",
    "Quota",
    "Reading",
    "Recent",
    "RejectedFile",
    "RenameMode",
    "Review",
    "Save",
    "Selection",
    "Side",
    "Snapshot",
    "Source",
    "SourceVersion",
    "Stat",
    "TooLargeError",
    "Tree",
    "UnfinishedError",
    "UnmetError",
    "Versions",
    "View",
    "Watch",
    "Workspace",
    "about",
    "as_chunks",
    "at_version",
    "attention_in_source",
    "bytes_for",
    "check_label",
    "check_workspace",
    "column_name",
    "compares_seconds",
    "compile_glob",
    "copies_and_drafts",
    "duration_text",
    "errand",
    "glob_matches",
    "group_rules",
    "has_file_type",
    "how_to_force",
    "ignores_size",
    "is_backup",
    "is_copier",
    "is_label",
    "is_mkstemp",
    "is_record_name",
    "is_scratch",
    "is_set_aside",
    "is_shell",
    "is_when",
    "is_within",
    "is_writing",
    "keeps_both_insertions",
    "legacy_as_utf8",
    "line_end_of",
    "lines_as_text",
    "lists_only_names",
    "name_bytes",
    "name_text",
    "names_to_add",
    "no_such",
    "normal_path",
    "open_workspace",
    "opens_for_children",
    "parse_duration",
    "parse_rules",
    "parse_size",
    "path_text",
    "printable",
    "process_of",
    "quota_text",
    "rule_text",
    "scratch_for",
    "scratch_targets",
    "shown",
    "time_at",
    "undone_text",
    "unsettled",
    "version_of",
    "virtual_inode",
    "when_read",
    "when_read_whole",
    "whole_file",
    "with_line_ends",
    "written_in",
]
