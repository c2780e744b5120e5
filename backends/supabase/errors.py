"""The refusals of the gateway, PostgREST and Storage, turned into ours."""

import errno
import json
from collections.abc import Callable

from backends.errors import CairnError, OutageError
from backends.tables.model import RevealingError, unnamed_refusal

_MAX_REASON_LENGTH = 1000
# After these, nothing has been changed: no database connection, no schema cache, or a rollback.
_NOT_APPLIED = (
    *("PGRST000", "PGRST002", "PGRST003", "40001", "40P01", "53300", "55P03"),
    *("SlowDown", "LockTimeout"),
)
# Storage before July 2026 sends no `code` with a 4xx. Its `error` is the code, or one of these.
_OLDER_CODES = {
    "not_found": "NoSuchKey",
    "Not found": "NoSuchKey",
    "Bucket not found": "NoSuchBucket",
    "Duplicate": "KeyAlreadyExists",
    "acquiring_lock_timeout": "LockTimeout",
}
_ERRNOS = {
    "42501": errno.EACCES,
    "InvalidJWT": errno.EACCES,
    "NoSuchKey": errno.ENOENT,
    "NoSuchBucket": errno.ENOENT,
    "KeyAlreadyExists": errno.ESTALE,
    "ResourceAlreadyExists": errno.ESTALE,
    "42P01": errno.ENOENT,
    "PGRST205": errno.ENOENT,
    "53100": errno.ENOSPC,
    "25006": errno.EROFS,
    "DatabaseReadOnly": errno.EROFS,
    "57014": errno.EIO,
}
# Classes of SQLSTATE that PostgREST answers with 500, though they are the request's fault.
_BAD_REQUESTS = ("09", "21", "42", "54", "55", "P0")


class RefusedError(RevealingError):
    """The server refused a request. `code` is its own: a SQLSTATE, PostgREST's or Storage's."""

    def __init__(self, number: int, message: str, status: int, code: str, details: str) -> None:
        super().__init__(number, message)
        self.status = status
        self.code = code
        self.details = details
        self.unnamed = unnamed_refusal(code)


class NotAppliedError(OutageError):
    """The request is known to have changed nothing, so even a write may be sent again."""


def translate(status: int, body: bytes, scrubbed: Callable[[str], str]) -> CairnError:
    if 300 <= status < 400:
        return CairnError(
            errno.EIO, "Supabase answered with a redirect, which is not followed. Give the project's own URL."
        )
    fields = _fields(body)
    code, details = fields.get("code", ""), scrubbed(fields.get("details", ""))
    # Storage answers 400 to most faults, and gives the real status in the body.
    if fields.get("statusCode", "").isdecimal():
        status, name = int(fields["statusCode"]), fields.get("error", "")
        code = code or _OLDER_CODES.get(name, name if name.isalpha() else "")
    words = (fields.get("message") or fields.get("error") or f"HTTP {status}", details, fields.get("hint"))
    reason = scrubbed(". ".join(part.rstrip(".") for part in words if part))[:_MAX_REASON_LENGTH]

    if code in _NOT_APPLIED or status in (423, 429):
        return NotAppliedError(f"Supabase is unavailable ({reason}). Try again once it is back.")
    if code in _ERRNOS:
        number = _ERRNOS[code]
    elif status in (401, 403):
        number = errno.EACCES
    elif status == 413:
        number = errno.EFBIG
    elif status == 404 and not code:
        return CairnError(errno.EIO, f"No Supabase API answers there ({reason}). Check the project's URL.")
    elif (status >= 500 or status == 408) and not code.startswith(_BAD_REQUESTS):
        return OutageError(f"Supabase is unavailable ({reason}). Check that the project is not paused.")
    else:
        number = errno.EINVAL
    return RefusedError(number, f"Supabase refused: {reason}.", status, code, details)


def _fields(body: bytes) -> dict[str, str]:
    try:
        found = json.loads(body)
    except ValueError:
        return {}
    return {name: str(value) for name, value in found.items() if value} if isinstance(found, dict) else {}


def unexpected() -> CairnError:
    return CairnError(errno.EIO, "The answer is not one that Supabase gives. Check the project's URL.")


def needs_postgres(what: str) -> CairnError:
    return CairnError(
        errno.EINVAL,
        f"Supabase's REST API cannot {what}. For that, add a source with the project's Postgres URL.",
    )
