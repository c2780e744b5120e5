"""A database's rows and blocks as one file, and back again.

`docs/backup.md` gives the format, which every later release must be able to restore.
"""

from vfs.backup.archive import Manifest, Totals
from vfs.backup.create import create
from vfs.backup.encryption import identities_in, recipients_in
from vfs.backup.places import Input, opened_input
from vfs.backup.restore import restore, verify

__all__ = [
    "Input",
    "Manifest",
    "Totals",
    "create",
    "identities_in",
    "opened_input",
    "recipients_in",
    "restore",
    "verify",
]
