"""The wording that refusals share."""

import errno

from backends import CairnError, UnfinishedError

_SHOWN = 60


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
