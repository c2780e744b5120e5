"""cairnfs: one shared workspace for agents.

The core is `vfs.workspace`, and the other packages stand on it.
"""
