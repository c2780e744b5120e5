"""Three-way merging for stale saves, branches, requests and undo, by each file's format.
Pure functions of bytes, which refuse rather than guess."""

from vfs.formats.merge.files import (
    MERGE_LIMIT,
    Merged,
    appends_stand_alone,
    is_markdown,
    join_append,
    merge,
    merge_keeping_ours,
    reapply,
    undo_append,
)
