"""The past and what is pending: diffs, undo, branches, change requests, conflicts, audit and gc."""
