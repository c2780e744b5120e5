"""The one error type: an errno for programs, a sentence for people, and its cause."""

import errno

_SHOWN = 60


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


def refusal(
    reason: str, line: int | None = None, column: int | str | None = None, *, is_final: bool = True
) -> CairnError:
    """It is not final if more lines could put it right."""
    if line is not None:
        reason = f"line {line}: {reason}" if column is None else f"line {line}, column {column}: {reason}"
    return (CairnError if is_final else UnfinishedError)(errno.EINVAL, reason)


def shown(text: str) -> str:
    """Short, and on one line."""
    return repr(text if len(text) <= _SHOWN else text[:_SHOWN] + "...")
