"""The one error type: an errno for programs, a sentence for people, and its cause."""

import errno


class CairnError(Exception):
    """`message` says what happened and what to do. It never holds a secret."""

    def __init__(self, code: int, message: str, path: bytes | None = None) -> None:
        super().__init__(message)
        self.errno = code
        self.message = message
        # The workspace path that was refused, where there is one.
        self.path = path


class UnfinishedError(CairnError):
    """Text is refused as it stands, but more bytes at its end could put it right."""


class ProvisionalError(CairnError):
    """A load is refused as it stands, and is likely wrong, but a later line could still make it valid."""


class OutageError(CairnError):
    """The database or the store did not answer, so the same request is worth repeating."""

    def __init__(self, message: str) -> None:
        super().__init__(errno.EIO, message)
