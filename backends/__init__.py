"""The outside systems: Postgres, S3 and the folder store.

Each module speaks to one of them, and turns its errors into `CairnError` at its edge.
"""

from backends.errors import CairnError, OutageError, ProvisionalError, UnfinishedError, suppress_errno

__all__ = ["CairnError", "OutageError", "ProvisionalError", "UnfinishedError", "suppress_errno"]
