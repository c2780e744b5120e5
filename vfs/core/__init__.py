"""The filesystem: a workspace's tree and content, as one agent sees them.

A write goes down through the subpackages in this order: `fs` (names and open files), `write` (deciding what a
save commits), `commit` (sending it), `session` (the connection and its cache) and `content` (the bytes).
The modules beside this one are what all of those share.
"""
