"""The control folder, `.vfs`, and the guide, `WORKSPACE.md`.

They let an agent that has only a shell do all that it may, with plain files.
"""
