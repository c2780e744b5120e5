"""cairnfs: one shared workspace for agents.

`vfs.core` is the filesystem, and `vfs.workspace` wires it together. The other packages stand on those.
"""
