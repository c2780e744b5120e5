"""A plain folder kept in step with a workspace over REST, for a host with no FUSE and no database.

It decides only what to send and fetch. Views, rules and merging are the server's.
"""
