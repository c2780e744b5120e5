"""From a write buffer to a commit's ops: flush, put, and the merging of stale saves."""
