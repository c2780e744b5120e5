"""An application database's errors, turned into ours by SQLSTATE."""

import errno

from psycopg import pq

from backends.errors import CairnError, OutageError
from backends.tables.model import RevealingError, unnamed_refusal

# By state, and failing that by class.
_ERRNOS = {
    "42501": errno.EACCES,
    "28": errno.EACCES,
    "44": errno.EACCES,
    "25006": errno.EROFS,
    "40": errno.EAGAIN,
    "55P03": errno.EAGAIN,
    "53100": errno.ENOSPC,
    # No such table, column or schema.
    "42P01": errno.ESTALE,
    "42703": errno.ESTALE,
    "3F000": errno.ESTALE,
    "58": errno.EIO,
    "F0": errno.EIO,
    "HV": errno.EIO,
    "XX": errno.EIO,
}


class RefusalError(RevealingError):
    """The server answered with an error, and the connection is still sound."""

    def __init__(self, code: int, message: str, state: str, context: str, column: str) -> None:
        super().__init__(code, message)
        self.state = state
        self.context = context
        self.column = column
        self.unnamed = unnamed_refusal(state)

    @property
    def bad_value(self) -> bool:
        return self.state.startswith("22")


class LostError(OutageError):
    """The connection to a source has been lost."""

    def __init__(self, reason: str) -> None:
        reason = reason.strip().partition("\n")[0] or "the connection was lost"
        super().__init__(f"The source's database is unavailable ({reason}). Try again once it is back.")


def translate(result: pq.abc.PGresult) -> CairnError:
    def field(name: pq.DiagnosticField) -> str:
        return (result.error_field(name) or b"").decode(errors="replace")

    fields = pq.DiagnosticField
    state, message = field(fields.SQLSTATE), field(fields.MESSAGE_PRIMARY)
    if state == "57014":
        return OutageError(f"The source's database gave up on the request ({message}).")
    if state[:2] in ("", "08", "57") or field(fields.SEVERITY_NONLOCALIZED) in ("FATAL", "PANIC"):
        return LostError(message)
    if state.startswith("53") and state not in _ERRNOS:
        return OutageError(f"The source's database is short of resources ({message}). Try again later.")
    # Triggers raise states of their own, so what is not known is taken for a refused value.
    code = _ERRNOS.get(state) or _ERRNOS.get(state[:2], errno.EINVAL)
    if state == "42704" and field(fields.SOURCE_FUNCTION) == "typenameType":
        code = errno.ESTALE
    text = f"{message.removesuffix('.')}. {field(fields.MESSAGE_DETAIL)}".strip()
    refusal = RefusalError(code, text, state, field(fields.CONTEXT), field(fields.COLUMN_NAME))
    # A foreign key's message names both its tables.
    if refusal.unnamed and state not in ("23001", "23503"):
        refusal.summary, refusal.table = f"{message.removesuffix('.')}.", field(fields.TABLE_NAME)
    return refusal


def no_answer(seconds: float) -> OutageError:
    return OutageError(f"The source's database gave no answer within {seconds:g} s.")


def changed(name: str) -> CairnError:
    return CairnError(errno.ESTALE, f"The table {name} has been changed or dropped. Try again.")


def untouched(name: str, verb: str) -> CairnError:
    return CairnError(
        errno.EACCES,
        f"The database did not let a row of {name} be {verb}: row security or a trigger forbids it, "
        "or the row is gone.",
    )


def commit_unknown(cause: CairnError) -> CairnError:
    """Not an `OutageError`, since a repeat could apply the change twice."""
    return CairnError(
        errno.EIO,
        f"{cause.message} The commit was sent, so the change may have landed. Check before you repeat it.",
    )
