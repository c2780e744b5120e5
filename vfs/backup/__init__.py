"""A database's rows and blocks as one file, and back again.

`docs/backup.md` gives the format, which every later release must be able to restore.
"""
